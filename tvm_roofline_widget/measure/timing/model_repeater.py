"""Runs a model again on a VM of our own, one run at a time, with the hook or without."""

import collections
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any

import numpy as np

from ...tvm_glue.empty_calls import EmptyCalls
from ...tvm_glue.hook.records import Segment
from ...tvm_glue.runtime_modules import set_instrument
from ...tvm_glue.watched_vm import new_log, pc_address
from ..capture.call_stats import CallStats
from ..capture.log_reader import LoggedCalls, LogReader, summed_by_site
from ..capture.run import Entry, Run
from .calibration import HookedRun, TimedRun, calibrate
from .interleave import less_waiting
from .measurements import Repeats

_KEPT_TIMES = 1 << 20
_SHORTEST_WAIT_NS = 50_000


class ModelRepeater:
    """Neither the user's instrument nor their threads meet its runs."""

    def __init__(self, run: Run, entry: Entry, heartbeat: Callable[[], object]) -> None:
        assert entry.source is not None
        self._entry, self._heartbeat = entry, heartbeat
        self._reader = LogReader(run, [entry.source])
        self._segments: list[Segment] = []
        self._log = new_log(self._segments.append)
        self._log.on_tick = heartbeat
        self._log.skip_tables()
        self._empty_calls = EmptyCalls()
        self._empty = self._empty_calls.measure()
        self._sees_waiting = thread_time() != thread_time()  # Some systems count it in ticks.
        self._calls: dict[CallStats, int] = {}
        """In one run."""
        self._hooked: list[HookedRun] = []
        self._bare: list[TimedRun] = []
        self._latest_ns: collections.deque[Any] = collections.deque()
        """The time of each call, in the latest runs that took the same path."""
        self._pcs: Any = np.zeros(0, np.int32)
        self.renew()

    def renew(self) -> None:
        """Go on with a new VM, and with what the entry has kept by now."""
        assert self._entry.kept is not None
        self._vm, self.call = self._entry.kept.on_new_vm(self._entry.name)

    def bare(self) -> float:
        """One run with no hook. Returns its seconds."""
        self._bare.append(self._timed_run())
        return self._bare[-1].elapsed_us / 1e6

    def hooked(self, *, as_bare: bool = False) -> float:
        """One run that gives each row a sample. Returns its seconds.

        With `as_bare` it counts as a run with no hook too, for a model too long to feel the hook.
        """
        log, segments = self._log, self._segments
        segments.clear()
        log.follow(pc_address(self._vm))
        set_instrument(self._vm, log.hook)
        try:
            timed = self._timed_run()
        finally:
            set_instrument(self._vm, None)
            log.end_run()
        empty_us = self._empty_calls.reading_ns() / 1e3
        log.drain()
        self._reader.learn(b"".join(segment.words for segment in segments))
        ids, times_ns, pcs = map(self._joined, ("ids", "times_ns", "pcs"))
        totals = list(self._reader.totals(0, ids, None, times_ns))
        calls = {stats: count for _, stats, count, _ in totals}
        if calls != self._calls or not np.array_equal(pcs, self._pcs):
            self._calls, self._pcs, self._hooked = calls, pcs, []
            self._latest_ns = collections.deque(maxlen=1 + _KEPT_TIMES // len(pcs))
        readings_us = np.array([total_ns for *_, total_ns in totals]) / 1e3
        long_us = times_ns[times_ns > _SHORTEST_WAIT_NS].sum() / 1e3
        self._hooked.append(HookedRun(timed, readings_us, long_us, empty_us))
        self._latest_ns.append(times_ns)
        if as_bare:
            self._bare.append(timed)
        self._heartbeat()
        return timed.elapsed_us / 1e6

    def finish(self) -> Repeats:
        """After at least one run with the hook."""
        calls = np.array(list(self._calls.values()), float)
        empty_ns = 1e3 * float(np.median([run.empty_us for run in self._hooked]))
        # The machine's speed may have changed since the loop was timed, as the readings tell.
        slowdown = max(empty_ns, 1) / max(self._empty.reading_ns, 1)
        least_loop_us = calls.sum() * self._empty.loop_ns * slowdown / 1e3
        found = calibrate(calls, self._hooked, self._bare, least_loop_us)
        samples_us = dict(zip(self._calls, found.samples_us.tolist(), strict=True))
        repeats = Repeats(samples_us, dict(self._calls), found.wall_us.tolist())
        if loop := self._entry.loop:
            samples_us[loop], repeats.calls[loop] = found.loop_us.tolist(), 1
        repeats.history = LoggedCalls.of(self._reader, self._segments).history()
        medians_ns = np.median(self._latest_ns, axis=0)
        sums = summed_by_site(0, self._joined("ids"), self._pcs, medians_ns)
        repeats.site_us = {
            (pattern.stats, pc): (total_ns / count - empty_ns) / 1e3
            for _, pattern, pc, count, total_ns in self._reader.site_totals(*sums)
        }
        return repeats

    def _joined(self, column: str) -> Any:
        return np.concatenate([getattr(segment, column) for segment in self._segments])

    def _timed_run(self) -> TimedRun:
        seconds, results = 0.0, []

        def run() -> list[float]:
            nonlocal seconds
            start = perf_counter()
            results.append(self.call())  # held, so that freeing it is not timed
            seconds = perf_counter() - start
            return [seconds]

        (on_cpu_s,) = less_waiting(run, 1) if self._sees_waiting else run()
        return TimedRun(1e6 * seconds, 1e6 * (seconds - on_cpu_s))
