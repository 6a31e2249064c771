"""Collects the user's calls of one entry in batches, and turns those into its rows' samples."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.rows import VM_LOOP, Tokens
from ...tvm_glue.callees import Callee
from ...tvm_glue.logged_call import CallEnd
from ...tvm_glue.watched_vm import EmptyCall
from .call_stats import CallStats, Sample
from .log_reader import CallPattern, LoggedCalls, LoggedModule, add_to
from .nan_outputs import NanCheck
from .run import BatchTotals, Entry, Run, SiteCalls
from .saved_arguments import PendingArguments
from .unseen import note_gaps
from .variants import Variant

_SINGLE_RUNS = 2048
"""Later batches grow, so that a million runs give some 14,000 samples."""
# The most that the native hook adds between its readings, with cold caches. It reads the clock too.
_HOOK_NS_A_CALL, _HOOK_NS_A_RUN, _CLOCK_READINGS = 1000, 200_000, 3

ESTIMATED_CALLS_NOTE = (
    "A time_evaluator with min_repeat_ms does not say how often it ran, so `calls` of {!r} is "
    "estimated from its duration."
)

# Calls and nanoseconds, by pattern and program counter.
SiteTotals = dict[tuple[CallPattern, int], tuple[int, float]]


@dataclass(eq=False)
class Batch:
    """Consecutive calls of one entry by the user. They give each of its rows one sample."""

    room: int
    """For more such calls."""
    sites: SiteTotals
    """All the batches after the first share one."""
    in_order: LoggedCalls | None = None
    """If given, it gets the calls, as far as they fit."""
    totals: dict[CallStats, tuple[int, float]] = field(default_factory=dict)
    """Calls and nanoseconds."""
    variants: list[tuple[CallStats, Variant, int]] = field(default_factory=list)
    """With their calls."""
    tokens: Tokens | None = None
    timer_s: tuple[float, ...] = ()
    """The samples of a kernel's time_evaluator, whose runs are logged as one call."""
    runs: int = 0
    runs_estimated: bool = False
    seconds: float = 0.0
    """Of its runs that did not fail, less the calls inside them that are logged apart."""
    order: int = field(default_factory=itertools.count().__next__)


class EntryCalls:
    """An entry while it is being recorded."""

    def __init__(
        self, name: str, source: LoggedModule, nans: NanCheck, saved: PendingArguments | None
    ) -> None:
        self.entry, self.source = Entry(name, source=source), source
        self.first = Batch(0, {}, self.entry.first.in_order)
        self._nans, self._saved = nans, saved
        self._later_sites: SiteTotals = {}
        self._batches = [self.first]
        self._calls = 0

    def next_batch(self, callee: Callee) -> Batch:
        """The batch of a call that is not the first."""
        self._calls += 1
        batch = self._batches[-1]
        alone = callee.timer is not None and not self.source.is_vm
        if alone or batch.room <= 0:
            batch = Batch(1 if alone else 1 + self._calls // _SINGLE_RUNS, self._later_sites)
            self._batches.append(batch)
        batch.room -= 1
        return batch

    def end(self, callee: Callee, batch: Batch, outcome: CallEnd, result: Any) -> None:
        """Take note of how one of its calls ended."""
        entry, runs, seconds, is_first = self.entry, 1, outcome.seconds, batch is self.first
        if seconds is None:
            entry.failed = True
            if self.source.is_vm or is_first:
                entry.unsafe_reason = "one of its runs failed"
        else:
            batch.seconds += seconds - outcome.nested_s
            if timer := callee.timer:
                runs = timer.runs(result, seconds)
                batch.runs_estimated |= bool(timer.min_repeat_ms)
                batch.timer_s = () if self.source.is_vm else timer.samples_s(result)
            entry.runs += runs
            entry.shortest_s = min(entry.shortest_s, seconds / runs)
        if is_first:
            entry.first.runs = runs
            self._nans.look(result, has_outputs=seconds is not None and not callee.timer)
        batch.runs += runs
        if tokens := outcome.tokens:
            batch.tokens = tokens.times(runs).plus(batch.tokens)
        if outcome.skipped:
            entry.unsafe_reason = "your instrument skips some of its calls"

    def finish(self, run: Run, empty: EmptyCall, *, native: bool) -> None:
        """Add the entry to `run`, once the log is decoded. `native` says which hook wrote it."""
        entry, source = self.entry, self.source
        batches, loop_samples = [batch for batch in self._batches if batch.totals], {}
        if source.is_vm and batches and all(s.on_cpu for batch in batches for s in batch.totals):
            entry.loop = run.stats(source.builds, source, VM_LOOP, (), kind="vm")
            loop_samples = _observed_loop(batches, empty, native=native)
        for batch in batches:
            self._add_batch(batch, empty.reading_ns * source.is_vm, loop_samples.get(batch))
        if source.is_vm:
            self._add_sites(empty.reading_ns)
        else:
            entry.kernel = next(iter(entry.calls), None)
            if any(batch.runs_estimated for batch in batches):
                run.note(ESTIMATED_CALLS_NOTE.format(entry.name))
        saved = self._saved() if self._saved else entry.not_kept
        if isinstance(saved, str):
            entry.not_kept = saved
        else:
            entry.kept = saved
        note_gaps(run, entry, source)
        self._nans.warn(run, entry)
        run.entries.append(entry)

    def _add_batch(self, batch: Batch, empty_ns: float, loop: Sample | None) -> None:
        entry = self.entry
        totals = BatchTotals(batch.order, max(batch.runs, 1), {}, {}, batch.tokens)
        entry.batches.append(totals)

        def add(stats: CallStats, calls: int, samples: list[Sample]) -> None:
            stats.calls += calls
            stats.observed += samples
            entry.calls[stats] += calls
            totals.rows[stats] = calls, sum(sample.calls * sample.mean_us for sample in samples)

        for stats, (calls, total_ns) in batch.totals.items():
            if batch.timer_s:
                calls = batch.runs
                samples = [Sample(calls / len(batch.timer_s), 1e6 * s) for s in batch.timer_s]
            else:  # On a device a call returns at its launch, which says nothing of its time.
                mean_us = (total_ns / calls - empty_ns) / 1e3
                samples = [Sample(calls, mean_us)] if stats.on_cpu else []
            add(stats, calls, samples)
            if batch is self.first:
                entry.first.samples[stats] = samples
                entry.first.calls += calls
        if entry.loop and loop:
            add(entry.loop, int(loop.calls), [loop])
        for stats, variant, calls in batch.variants:
            calls = batch.runs if batch.timer_s else calls
            variant.calls += calls
            totals.amounts[stats] = variant.amounts(calls).plus(totals.amounts.get(stats))
        batch.totals, batch.variants = {}, []

    def _add_sites(self, empty_ns: float) -> None:
        source, sites = self.source, self.entry.sites
        for totals in self.first.sites, self._later_sites:
            sums: dict[SiteCalls, tuple[int, float]] = {}
            for (pattern, pc), (calls, total_ns) in totals.items():
                stats = pattern.stats
                size: int | None = 0 if stats.in_cache else sum(pattern.sizes)
                if pattern.elements is not None:
                    size = source.storage_bytes(pc, pattern.elements)
                if stats.kind == "alloc":
                    stats.add_allocated(calls, size)
                if (site := sites.get((stats, pc))) is None:
                    site = sites[stats, pc] = SiteCalls(source.site_of(stats, pc))
                site.calls += calls
                site.most_bytes = max(site.most_bytes, size or 0)
                if totals is self.first.sites:
                    site.first_bytes = site.most_bytes
                if pattern.variant:
                    site.amounts = pattern.variant.amounts(calls).plus(site.amounts)
                add_to(sums, site, calls, total_ns)
            for site, (calls, total_ns) in sums.items():
                site.mean_us = (total_ns / calls - empty_ns) / 1e3


def _observed_loop(
    batches: Sequence[Batch], empty: EmptyCall, *, native: bool
) -> dict[Batch, Sample]:
    """The time of the VM's own loop in each batch, all of whose runs had the hook on them.

    Most of the time between two readings is the hook's own. So the loop gets what it takes for as
    many empty calls, and what a typical run spent there beyond all that the hook can explain.
    """
    sizes, beyond_ns = {}, []
    hook_ns = _HOOK_NS_A_CALL + _CLOCK_READINGS * empty.reading_ns
    for batch in batches:
        calls, read_ns = map(sum, zip(*batch.totals.values(), strict=True))
        sizes[batch] = (runs := _runs(batch)), calls
        beyond_ns.append((1e9 * batch.seconds - read_ns - calls * hook_ns) / runs - _HOOK_NS_A_RUN)
    is_typical = native and len(beyond_ns) > 1  # A single run may have waited for a CPU.
    typical_ns = max(0.0, statistics.median_low(beyond_ns)) if is_typical else 0.0
    return {
        batch: Sample(runs, (calls / runs * empty.loop_ns + typical_ns) / 1e3)
        for batch, (runs, calls) in sizes.items()
    }


def _runs(batch: Batch) -> int:
    """A batch's runs. Where they are an estimate, each row's calls are still a multiple of them."""
    runs = max(batch.runs, 1)
    if not batch.runs_estimated:
        return runs
    if batch.in_order is not None and len({pc for _, pc in batch.sites}) > 1:
        # The first batch has its sites to itself, and some site is passed once in each run.
        return math.gcd(*(calls for calls, _ in batch.sites.values()))
    common = math.gcd(*(calls for calls, _ in batch.totals.values()))
    divisors = (common // n for n in range(1, 2 + 2 * common // runs) if common % n == 0)
    return min(divisors, key=lambda divisor: abs(math.log(divisor / runs)))
