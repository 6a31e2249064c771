"""A log that serves one of the user's calls at a time, and knows whose calls it holds."""

from collections.abc import Callable
from typing import Any

from ...tvm_glue.callees import Callee
from ...tvm_glue.hook.log import Position
from ...tvm_glue.hook.records import Segment
from ...tvm_glue.logged_call import CallEnd
from ...tvm_glue.watched_vm import new_log
from .backlog import Backlog, Batch, BatchStart
from .entry_calls import EntryCalls
from .log_reader import LogReader
from .run import Run

SKIPPED = "your instrument skips some of its calls"
ESTIMATED_CALLS_NOTE = (
    "A time_evaluator with min_repeat_ms does not say how often it ran, so `calls` of {!r} is "
    "estimated from its duration."
)
UNFINISHED_NOTE = (
    "A call of {!r} was still running in another thread when the block ended, and is left out."
)


class CallLog:
    """`release` is called with it when a call has ended."""

    def __init__(
        self, run: Run, reader: LogReader, backlog: Backlog, release: Callable[["CallLog"], object]
    ) -> None:
        self.log = new_log(self._consume)
        self._open: tuple[Run, LogReader, Backlog] | None = run, reader, backlog
        self._release = release
        self._starts: list[BatchStart] = []
        self._call: tuple[Callee, EntryCalls] | None = None
        self._call_start = Position(0, 0, 0)
        """Of the call that is running."""

    def begin(self, callee: Callee, calls: EntryCalls, batch: Batch, source: int) -> None:
        self._call_start = here = self.log.position
        self.log.state.source = source
        starts = self._starts
        if not starts or starts[-1].batch is not batch:
            if starts and starts[-1].calls == here.calls:
                starts.pop()
            starts.append(BatchStart(batch, here.calls, here.addresses))
        self._call = callee, calls

    def end(self, outcome: CallEnd, result: Any) -> None:
        assert self._call is not None
        (callee, calls), batch = self._call, self._starts[-1].batch
        entry, runs, seconds = calls.entry, 1, outcome.seconds
        if seconds is None:
            entry.failed = True
            if calls.source.is_vm or batch is calls.first:
                entry.unsafe_reason = "one of its runs failed"
        else:
            batch.seconds += seconds - outcome.nested_s
            if timer := callee.timer:
                runs = timer.runs(result, seconds)
                batch.runs_estimated |= bool(timer.min_repeat_ms)
                if not calls.source.is_vm:
                    batch.timed = runs, timer.samples_s(result)
                    if timer.min_repeat_ms and self._open:
                        self._open[0].note(ESTIMATED_CALLS_NOTE.format(callee.name))
            if batch is calls.first:
                entry.first.runs = runs
            entry.runs += runs
            entry.shortest_s = min(entry.shortest_s, seconds / runs)
        if batch is calls.first:
            calls.nans.look(result, has_outputs=seconds is not None and not callee.timer)
        batch.runs += runs
        if tokens := outcome.tokens:
            batch.tokens = tokens.times(runs).plus(batch.tokens)
        if outcome.skipped:
            entry.unsafe_reason = SKIPPED
        self._call = None
        self._release(self)

    def close(self) -> None:
        """Hand over the calls that have ended. Another thread may be in the middle of one."""
        with self.log.lock:
            end, call = self.log.position, self._call
            if call and self._open:
                end = self._call_start
                self._open[0].note(UNFINISHED_NOTE.format(call[1].entry.name))
            if end.calls:
                self._consume(self.log.segment(end))
            self._open = None
            self.log.consume = lambda _: None

    def _consume(self, segment: Segment) -> None:
        starts = [start for start in self._starts if start.calls < len(segment.ids)]
        self._starts = [BatchStart(self._starts[-1].batch, 0, 0)]
        self._call_start = Position(0, 0, 0)
        if self._open:
            run, reader, backlog = self._open
            with run.tolerating("Some calls are missing, because reading our log failed"):
                backlog.add(reader, segment, starts)
