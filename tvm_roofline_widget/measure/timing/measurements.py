"""What the repeats and the isolated timings of a run say about each of its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.findings import SHORTEST_US, Reuse, Times
from ...core.rows import Timing
from ..capture.call_stats import CallStats
from ..capture.log_reader import Call
from ..capture.run import Entry, Run
from ..machine.disturbance import CpuTime, waiting_pct
from .reuse import reuse_alone, reuse_of

# Waiting during the user's block says little about calls that took less of it than this.
_OBSERVED_SHARE, _OBSERVED_US = 0.1, 20_000


def summarise(samples_us: Sequence[float], method: Timing) -> Times | None:
    if not samples_us:
        return None
    low, median, high = np.percentile(samples_us, [25, 50, 75]).tolist()
    spread = high - low if len(samples_us) > 1 else None
    return Times(method, max(median, SHORTEST_US), spread, len(samples_us))


def blend(parts: Sequence[tuple[Times, int]]) -> Times:
    """One figure for timings of the same row in several places, weighted by their calls."""
    times, weights = zip(*parts, strict=True)
    spreads = [part.iqr_us for part in times]
    return Times(
        times[0].method,
        float(np.average([part.time_us for part in times], weights=weights)),
        None if None in spreads else float(np.average(spreads, weights=weights)),
        sum(part.samples for part in times),
    )


@dataclass
class Repeats:
    """The samples from the repeats of one entry."""

    samples_us: dict[CallStats, list[float]] = field(default_factory=dict)
    """For each row, the mean of its calls in each repeat."""
    calls: dict[CallStats, int] = field(default_factory=dict)
    """In one repeat."""
    wall_us: list[float] = field(default_factory=list)
    """Repeats with no hook."""
    history: list[Call] = field(default_factory=list)
    """Of the last repeat."""
    site_us: dict[tuple[CallStats, int], float] = field(default_factory=dict)
    """The median time of a call, by row and program counter."""


@dataclass(frozen=True)
class Measurements:
    """All that was timed after the user's own calls."""

    repeats: Mapping[Entry, Repeats] = field(default_factory=dict)
    alone: Mapping[CallStats, Times] = field(default_factory=dict)
    """Rows that were timed one by one on a device."""
    cpu_time: CpuTime = field(default_factory=CpuTime)
    """While the repeats ran."""

    def waiting_pct(self, run: Run, times: Mapping[CallStats, Times]) -> float | None:
        """The waiting for a CPU in the repeats, and in the user's calls if those give much time."""
        spent = [(stats.calls * t.time_us, t.method) for stats, t in times.items() if stats.on_cpu]
        observed_us = sum(us for us, method in spent if method == "observed")
        if observed_us > max(_OBSERVED_SHARE * sum(us for us, _ in spent), _OBSERVED_US):
            return waiting_pct(self.cpu_time, run.cpu_time)
        return waiting_pct(self.cpu_time) if spent else None

    def reuse(
        self, run: Run, times: Mapping[CallStats, Times]
    ) -> dict[CallStats, tuple[Reuse, ...]]:
        """Each row's reuse, from the same calls that its time comes from."""
        methods = {stats: timed.method for stats, timed in times.items()}
        kernels = [stats for stats in run.rows if stats.build]
        observed = {stats for stats in kernels if methods.get(stats, "observed") == "observed"}
        reuse = reuse_of(run.history) if observed else {}
        for entry in run.entries:
            if any(stats in observed and stats not in reuse for stats in entry.calls):
                # Its calls have left the history.
                reuse = reuse_of(entry.first.in_order.history()) | reuse
        for repeated in self.repeats.values():
            found = reuse_of(repeated.history)
            reuse |= {stats: found[stats] for stats in found if stats not in observed}
        for stats in kernels:
            if methods.get(stats) == "isolated" or stats not in reuse:
                reuse[stats] = reuse_alone(stats)
        return reuse

    def one_run_of_each(self, run: Run) -> Iterator[CallStats]:
        """The calls of kernels and externs in one run of each entry, in order."""
        if all(entry.walked for entry in run.entries):
            yield from (stats for stats, _ in run.history)
        yield from (entry.kernel for entry in run.entries if entry.kernel)
        for entry in run.entries:
            if not entry.kernel:
                repeated = self.repeats.get(entry)
                calls = repeated.history if repeated else entry.first.in_order.history()
                yield from (stats for stats, _ in calls)
