"""Holds what the hook logged until the user's block has ended, since decoding it takes time.

A full log is only summed up, by batch of runs and by call site, at some nanoseconds a call.
"""

import collections
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...tvm_glue.callees import Callee
from ...tvm_glue.hook.log import Position
from ...tvm_glue.hook.records import Segment
from ...tvm_glue.logged_call import CallEnd
from ...tvm_glue.watched_vm import new_log
from .entry_calls import Batch, EntryCalls
from .log_reader import LoggedCalls, LogReader, add_to, summed
from .run import Run

# With the logs' own buffers, these stay within the LOG_BYTES that the memory cap sets aside.
_UNDECODED_BYTES = 144 << 20
_FIRST_RUN_BYTES = 80 << 20
_FIRST_RUN_CALLS = 1 << 21
_LATEST_CALLS = 1 << 15
_START = Position(0, 0, 0)

UNREADABLE_LOG = "Some calls are missing, because reading our log failed"
UNFINISHED_NOTE = (
    "A call of {!r} was still running in another thread when the block ended, and is left out."
)

# A batch, and where its calls start in a segment.
_BatchStart = tuple[Batch, Position]


class _Sums(NamedTuple):
    """What is left of a segment until it is decoded."""

    reader: LogReader
    words: bytes
    batches: list[Batch]
    """The groups in both sums are indices into these."""
    by_batch: tuple[Any, ...]
    by_site: tuple[Any, ...]

    @property
    def nbytes(self) -> int:
        return len(self.words) + sum(column.nbytes for column in (*self.by_batch, *self.by_site))


class Backlog:
    """The undecoded segments of all of a recording's logs. Any thread may add to it."""

    def __init__(self) -> None:
        self.latest = LoggedCalls()
        self._sums: collections.deque[_Sums] = collections.deque()
        self._bytes = 0
        self._first_run_room = _FIRST_RUN_BYTES
        self._lock = threading.Lock()

    def add(self, reader: LogReader, segment: Segment, starts: Sequence[_BatchStart]) -> None:
        numbers: dict[Batch, int] = {}
        groups = [numbers.setdefault(batch, len(numbers)) for batch, _ in starts]
        sharing: dict[int, int] = {}  # The first of the batches that share sites stands for all.
        site_groups = [sharing.setdefault(id(batch.sites), numbers[batch]) for batch, _ in starts]
        lengths = np.diff([*(start.calls for _, start in starts), len(segment.ids)])
        by_batch = summed(np.repeat(groups, lengths), segment.ids, 0, segment.times_ns)
        by_site = summed(
            np.repeat(site_groups, lengths), segment.ids, segment.pcs, segment.times_ns
        )
        sums = _Sums(reader, segment.words, list(numbers), by_batch, by_site)
        with self._lock:
            self._keep_in_order(reader, segment, starts)
            self._sums.append(sums)
            self._bytes += sums.nbytes
        self.decode(_UNDECODED_BYTES)  # It is over that only with very many distinct calls.

    def decode(self, leave_bytes: int = 0) -> None:
        """Give the batches their totals, from the oldest segments on."""
        with self._lock:
            while self._bytes > leave_bytes:
                reader, words, batches, by_batch, by_site = sums = self._sums.popleft()
                self._bytes -= sums.nbytes
                reader.learn(words)
                for group, pattern, _, calls, total_ns in reader.totals(by_batch):
                    add_to(batches[group].totals, pattern.stats, calls, total_ns)
                    if pattern.variant:
                        batches[group].variants.append((pattern.stats, pattern.variant, calls))
                for group, pattern, pc, calls, total_ns in reader.totals(by_site):
                    if pattern.stats.kind != "vm":
                        add_to(batches[group].sites, (pattern, pc), calls, total_ns)

    def _keep_in_order(
        self, reader: LogReader, segment: Segment, starts: Sequence[_BatchStart]
    ) -> None:
        ends = [start for _, start in starts[1:]]
        ends.append(Position(len(segment.ids), len(segment.addresses), 0))
        for (batch, start), end in zip(starts, ends, strict=True):
            kept = batch.in_order
            if kept is not None and self._first_run_room > 0 and len(kept) < _FIRST_RUN_CALLS:
                ids, pcs = (c[start.calls : end.calls].copy() for c in (segment.ids, segment.pcs))
                addresses = segment.addresses[start.addresses : end.addresses].copy()
                kept.parts.append(
                    (reader, Segment(b"", ids, np.zeros(0, np.int64), addresses, pcs))
                )
                self._first_run_room -= ids.nbytes + addresses.nbytes + pcs.nbytes
        latest = self.latest.parts
        latest.append((reader, replace(segment, words=b"")))
        while len(self.latest) - len(latest[0][1].ids) >= _LATEST_CALLS:
            del latest[0]


class CallLog:
    """A log that serves one of the user's calls at a time, and knows whose calls it holds.

    `release` is called with it when a call has ended.
    """

    def __init__(
        self, run: Run, reader: LogReader, backlog: Backlog, release: Callable[["CallLog"], object]
    ) -> None:
        self.log = new_log(self._consume)
        self._run, self._reader, self._backlog, self._release = run, reader, backlog, release
        self._starts: list[_BatchStart] = []
        self._call: tuple[Callee, EntryCalls] | None = None
        self._call_start = _START
        """Of the call that is running."""

    def begin(self, callee: Callee, calls: EntryCalls, batch: Batch, source: int) -> None:
        self._call_start = here = self.log.position
        self.log.state.source = source
        starts = self._starts
        if not starts or starts[-1][0] is not batch:
            if starts and starts[-1][1].calls == here.calls:
                starts.pop()
            starts.append((batch, here))
        self._call = callee, calls

    def end(self, outcome: CallEnd, result: Any) -> None:
        assert self._call is not None
        callee, calls = self._call
        calls.end(callee, self._starts[-1][0], outcome, result)
        self._call = None
        self._release(self)

    def close(self) -> None:
        """Hand over the calls that have ended. Another thread may be in the middle of one."""
        with self.log.lock:
            end = self.log.position
            if call := self._call:
                end = self._call_start
                self._run.note(UNFINISHED_NOTE.format(call[1].entry.name))
            if end.calls:
                self._consume(self.log.segment(end))
            self.log.consume = lambda _: None

    def _consume(self, segment: Segment) -> None:
        starts = [(batch, start) for batch, start in self._starts if start.calls < len(segment.ids)]
        self._starts, self._call_start = [(self._starts[-1][0], _START)], _START
        with self._run.tolerating(UNREADABLE_LOG):
            self._backlog.add(self._reader, segment, starts)
