"""What the repeats and the isolated timings of a run say about each of its rows."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..capture.run import Entry, Run, Tally
from ..data.findings import Times
from .reuse import Reuse, reuse_alone, reuse_of
from .samples import Repeats, blend, summarise


@dataclass(frozen=True)
class Measurements:
    """All that was timed after the user's own calls."""

    repeats: Mapping[Entry, Repeats] = field(default_factory=dict)
    alone: Mapping[Tally, Times] = field(default_factory=dict)
    """Rows that were timed one by one on a device."""

    @functools.cached_property
    def times(self) -> dict[Tally, Times]:
        """A row that several entries share weighs each by the user's calls from it."""
        parts: dict[Tally, list[tuple[Times, int]]] = defaultdict(list)
        for entry, repeated in self.repeats.items():
            for tally, samples in repeated.samples_us.items():
                times = summarise(samples, "isolated" if entry.kernel else "in_model")
                if times and entry.calls[tally]:
                    parts[tally].append((times, entry.calls[tally]))
        blended = {
            tally: blend([part for part in found if part[0].method == "in_model"] or found)
            for tally, found in parts.items()
        }
        return blended | dict(self.alone)

    def reuse(self, run: Run) -> dict[Tally, Reuse]:
        """Each row's reuse comes from the same calls that its time comes from."""
        observed = {tally for tally in run.rows if tally.build and tally not in self.times}
        reuse = reuse_of(run.history) if observed else {}
        for entry in run.entries.values():
            if any(tally in observed and tally not in reuse for tally in entry.calls):
                reuse = reuse_of(entry.first_run) | reuse  # Its calls have left the history.
        for repeated in self.repeats.values():
            reuse |= reuse_of(repeated.history)
        for tally in run.rows:
            alone = tally in self.times and self.times[tally].method == "isolated"
            if tally.build and (alone or tally not in reuse):
                reuse[tally] = reuse_alone(tally)
        return reuse

    def one_run_of_each(self, run: Run) -> Iterator[Tally]:
        histories = [] if run.entries else [run.history]
        for entry in run.entries.values():
            if entry.kernel:
                yield entry.kernel
            else:
                repeated = self.repeats.get(entry)
                histories.append(repeated.history if repeated else entry.first_run)
        for history in histories:
            yield from (tally for tally, _ in history)

    def wall_time_us(self, run: Run) -> float | None:
        """Known only if all of the user's calls are in runs that were repeated with no hook."""
        total, covered = 0.0, 0
        for entry, repeated in self.repeats.items():
            if not repeated.wall_us or not repeated.calls:
                return None
            runs = entry.calls.total() // sum(repeated.calls.values())
            if entry.calls != {tally: runs * calls for tally, calls in repeated.calls.items()}:
                return None  # The user's runs took other branches than the one that was repeated.
            total += runs * statistics.median(repeated.wall_us)
            covered += entry.calls.total()
        return total if covered and covered == sum(tally.calls for tally in run.rows) else None
