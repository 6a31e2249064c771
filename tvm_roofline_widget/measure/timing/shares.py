"""Divides each row's total time between the user's runs, and between its call sites."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...core.findings import SHORTEST_US, RunCalls, Times
from ...core.rows import VM_LOOP, Amounts, Part
from ..capture.call_stats import CallStats
from ..capture.run import Entry, Run
from ..capture.sites import BatchTotals
from .measurements import Measurements

_ANY_SITE = -2
_PartKey = tuple[str | None, str | None, str | None]


class _InBatch(NamedTuple):
    entry: Entry
    batch: BatchTotals[CallStats]
    calls: int
    observed_us: float


class Shares:
    """Whichever way a row is divided, the shares add up to its total."""

    def __init__(self, run: Run, measured: Measurements, times: Mapping[CallStats, Times]) -> None:
        self._run, self._repeats, self._times = run, measured.repeats, times
        self._batch_us: dict[tuple[CallStats, int], float] = {}
        self._entry_us: dict[Entry, dict[CallStats, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        self._call_us: dict[Entry, dict[tuple[CallStats, int], float]] = {}
        self._varied = set(filter(_has_mean_counts, run.rows))
        found: dict[CallStats, list[_InBatch]] = defaultdict(list)
        for entry in run.entries:
            for batch in entry.batches:
                for stats, (calls, observed_us) in batch.rows.items():
                    if stats in times:
                        found[stats].append(_InBatch(entry, batch, calls, observed_us))
        for stats, batches in found.items():
            total_us = stats.calls * times[stats].time_us
            weights = self._weights(stats, batches, total_us)
            shares = _scaled(weights, [b.calls for b in batches], total_us)
            for (entry, batch, *_), time_us in zip(batches, shares, strict=True):
                self._batch_us[stats, batch.order] = time_us
                self._entry_us[entry][stats] += time_us

    def call_us(self, entry: Entry, stats: CallStats, pc: int) -> float | None:
        """The time of one call at a place in the bytecode."""
        if entry not in self._call_us:
            self._call_us[entry] = self._by_site(entry)
        known = self._call_us[entry]
        return known.get((stats, pc), known.get((stats, _ANY_SITE)))

    def parts(self) -> dict[CallStats, tuple[Part, ...]]:
        sums: dict[CallStats, dict[_PartKey, Part]] = defaultdict(dict)
        for entry in self._run.entries:
            for stats, pc, part in self._places(entry):
                old = sums[stats].get(names := part[:3], Part(*names, 0, 0.0))
                us = (old.time_us or 0) + part.calls * (self.call_us(entry, stats, pc) or 0)
                amounts = part.amounts if stats in self._varied else None
                amounts = amounts and amounts.plus(old.amounts)
                sums[stats][names] = Part(
                    *names, old.calls + part.calls, us if stats in self._times else None, amounts
                )
        return {stats: tuple(lines.values()) for stats, lines in sums.items()}

    def runs(self, numbers: Mapping[CallStats, int]) -> tuple[RunCalls, ...]:
        batches = [(batch, entry) for entry in self._run.entries for batch in entry.batches]
        return tuple(
            RunCalls(
                _name(entry),
                batch.runs,
                tuple(
                    (
                        *(numbers[stats], calls, self._batch_us.get((stats, batch.order))),
                        batch.amounts[stats] if stats in self._varied else None,
                    )
                    for stats, (calls, _) in batch.rows.items()
                ),
                batch.tokens,
            )
            for batch, entry in sorted(batches, key=lambda pair: pair[0].order)
        )

    def _places(self, entry: Entry) -> Iterator[tuple[CallStats, int, Part]]:
        """Each row's calls at each program counter, as yet without their time."""
        name, placed = _name(entry), {stats for stats, _ in entry.sites}
        for (stats, pc), at in entry.sites.items():
            layer, operator = (at.site.layer, at.site.operator) if at.site else (None, None)
            yield stats, pc, Part(layer, operator, name, at.calls, None, at.amounts)
        for stats, calls in entry.calls.items():
            if stats not in placed:
                amounts = Amounts()
                for batch in entry.batches if stats in self._varied else ():
                    amounts = amounts.plus(batch.amounts.get(stats))
                operator = stats.function if entry.kernel else None
                yield stats, _ANY_SITE, Part(None, operator, name, calls, None, amounts)

    def _weights(
        self, stats: CallStats, batches: Sequence[_InBatch], total_us: float
    ) -> list[float]:
        times = self._times[stats]
        is_loop = stats.function == VM_LOOP
        if times.method == "observed" and not is_loop:
            return _less_cold_starts(batches, total_us)
        if stats in self._varied and not stats.on_cpu:  # Only a few of its calls were timed.
            return [batch.batch.amounts[stats].bytes for batch in batches]
        each_us = {}
        for entry in {batch.entry for batch in batches}:
            repeats = self._repeats.get(entry)
            if repeats and (samples := repeats.samples_us.get(stats)):
                each_us[entry] = statistics.median(samples)
            elif not is_loop:
                each_us[entry] = times.time_us
        return [
            b.calls * each_us[b.entry] if b.entry in each_us else b.observed_us for b in batches
        ]

    def _by_site(self, entry: Entry) -> dict[tuple[CallStats, int], float]:
        totals = self._entry_us[entry]
        found = {(stats, _ANY_SITE): us / entry.calls[stats] for stats, us in totals.items()}
        places: dict[CallStats, list[tuple[CallStats, int]]] = defaultdict(list)
        for place in entry.sites:
            places[place[0]].append(place)
        repeated = self._repeats[entry].site_us if entry in self._repeats else {}
        for stats, own in places.items():
            if len(own) == 1 or stats not in totals:
                continue
            sites, method = [entry.sites[place] for place in own], self._times[stats].method
            if method == "isolated" or not stats.on_cpu:
                continue  # Timed alone, all its calls are alike.
            each_us = [site.mean_us for site in sites]
            if method == "in_model" and all(place in repeated for place in own):
                each_us = [repeated[place] for place in own]
            calls = [site.calls for site in sites]
            weights = [n * us for n, us in zip(calls, each_us, strict=True)]
            for place, n, us in zip(
                own, calls, _scaled(weights, calls, totals[stats]), strict=True
            ):
                found[place] = us / n
        return found


def _has_mean_counts(stats: CallStats) -> bool:
    known = stats.as_run is not None and stats.as_run.work.quality != "unknown"
    return known and stats.variants is not None and len(stats.variants.called) > 1


def _name(entry: Entry) -> str:
    return entry.kernel.function if entry.kernel else entry.name


def _less_cold_starts(batches: Sequence[_InBatch], total_us: float) -> list[float]:
    """What was observed beyond the total is a cold start, and comes off the first runs."""
    found = [batch.observed_us for batch in batches]
    excess_us = math.fsum(found) - total_us
    least_us = min(batch.observed_us / batch.calls for batch in batches)
    for at, batch in enumerate(batches):
        if excess_us > 0 and batch.batch is batch.entry.batches[0]:
            cold_us = min(excess_us, found[at] - batch.calls * least_us)
            found[at], excess_us = found[at] - cold_us, excess_us - cold_us
    return found


def _scaled(weights_us: Sequence[float], calls: Sequence[int], total_us: float) -> list[float]:
    floored = [max(us, n * SHORTEST_US) for us, n in zip(weights_us, calls, strict=True)]
    factor = total_us / math.fsum(floored)
    return [factor * us for us in floored]
