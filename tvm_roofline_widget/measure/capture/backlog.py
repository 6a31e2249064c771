"""Holds what the hook logged until the user's block has ended, since decoding it takes time.

A full log is only summed up, by batch of runs and by call site, at some nanoseconds a call.
"""

import collections
import itertools
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core.rows import Amounts, Tokens
from ...tvm_glue.hook.records import Segment
from .call_stats import CallStats
from .log_reader import LoggedCalls, LogReader, summed, summed_by_site
from .run import CallPattern
from .variants import Variant

LOG_BYTES = 256 << 20
"""What a recording's logs may take, at most."""
_UNDECODED_BYTES = 144 << 20
_FIRST_RUN_BYTES = 80 << 20
_FIRST_RUN_CALLS = 1 << 21
_LATEST_CALLS = 1 << 15


@dataclass(eq=False)
class SiteTotals:
    """Calls and nanoseconds, by pattern and program counter. Several batches may share it."""

    found: dict[tuple[CallPattern, int], tuple[int, float]] = field(default_factory=dict)
    amounts: dict[tuple[CallStats, int], Amounts] = field(default_factory=dict)


@dataclass(eq=False)
class Batch:
    """Consecutive calls of one entry by the user. They give each of its rows one sample."""

    room: int
    """For more such calls."""
    sites: SiteTotals
    in_order: LoggedCalls | None = None
    """If given, it gets the calls, as far as they fit."""
    totals: dict[CallStats, tuple[int, float]] = field(default_factory=dict)
    """Calls and nanoseconds."""
    variants: list[tuple[CallStats, Variant, int]] = field(default_factory=list)
    """With their calls."""
    tokens: Tokens | None = None
    timed: tuple[int, tuple[float, ...]] | None = None
    """The runs and samples of a kernel's time_evaluator, which is logged as one call."""
    runs: int = 0
    runs_estimated: bool = False
    seconds: float = 0.0
    """Of its runs that did not fail, less the calls inside them that are logged apart."""
    order: int = field(default_factory=itertools.count().__next__)


class BatchStart(NamedTuple):
    """Where a batch's calls start in a segment."""

    batch: Batch
    calls: int
    addresses: int


class _Sums(NamedTuple):
    reader: LogReader
    words: bytes
    batches: list[Batch]
    columns: tuple[Any, ...]
    sites: list[SiteTotals]
    site_columns: tuple[Any, ...]

    @property
    def nbytes(self) -> int:
        return len(self.words) + sum(c.nbytes for c in (*self.columns, *self.site_columns))


class Backlog:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self.latest = LoggedCalls()
        self._sums: collections.deque[_Sums] = collections.deque()
        self._bytes = 0
        self._first_run_room = _FIRST_RUN_BYTES
        self._lock = threading.Lock()

    def add(self, reader: LogReader, segment: Segment, starts: Sequence[BatchStart]) -> None:
        numbers: dict[Batch, int] = {}
        groups = [numbers.setdefault(start.batch, len(numbers)) for start in starts]
        lengths = np.diff([*(start.calls for start in starts), len(segment.ids)])
        columns = summed(np.repeat(groups, lengths), segment.ids, None, segment.times_ns)
        owners: dict[SiteTotals, int] = {}
        groups = [owners.setdefault(start.batch.sites, len(owners)) for start in starts]
        calls = segment.ids, segment.pcs, segment.times_ns
        by_site = summed_by_site(np.repeat(groups, lengths), *calls)
        sums = _Sums(reader, segment.words, list(numbers), columns, list(owners), by_site)
        with self._lock:
            self._keep_in_order(reader, segment, starts)
            self._sums.append(sums)
            self._bytes += sums.nbytes
            while self._bytes > _UNDECODED_BYTES:  # only with very many distinct calls
                self._decode_oldest()

    def decode(self) -> None:
        """Give every batch its totals."""
        with self._lock:
            while self._sums:
                self._decode_oldest()

    def _keep_in_order(
        self, reader: LogReader, segment: Segment, starts: Sequence[BatchStart]
    ) -> None:
        ends = [start[1:] for start in starts[1:]] + [(len(segment.ids), len(segment.addresses))]
        for (batch, call, address), (call_end, address_end) in zip(starts, ends, strict=True):
            kept = batch.in_order
            if kept is not None and self._first_run_room > 0 and len(kept) < _FIRST_RUN_CALLS:
                ids, addresses = segment.ids[call:call_end], segment.addresses[address:address_end]
                pcs = segment.pcs[call:call_end]
                kept.parts.append((reader, ids.copy(), addresses.copy(), pcs.copy()))
                self._first_run_room -= ids.nbytes + addresses.nbytes + pcs.nbytes
        latest = self.latest.parts
        latest.append((reader, segment.ids, segment.addresses, segment.pcs))
        while len(self.latest) - len(latest[0][1]) >= _LATEST_CALLS:
            del latest[0]

    def _decode_oldest(self) -> None:
        sums = self._sums.popleft()
        self._bytes -= sums.nbytes
        sums.reader.learn(sums.words)
        for number, stats, calls, total_ns in sums.reader.totals(*sums.columns):
            add_to(sums.batches[number].totals, stats, calls, total_ns)
        for number, pattern, pc, calls, total_ns in sums.reader.site_totals(*sums.site_columns):
            add_to(sums.sites[number].found, (pattern, pc), calls, total_ns)
        numbers, ids, counts, _ = sums.columns
        for stats, variant, number, calls in sums.reader.variants(ids, numbers, counts):
            sums.batches[number].variants.append((stats, variant, calls))
        numbers, ids, pcs, counts, _ = sums.site_columns
        for stats, variant, number, pc, calls in sums.reader.variants(ids, numbers, pcs, counts):
            amounts = sums.sites[number].amounts
            amounts[stats, pc] = variant.amounts(calls).plus(amounts.get((stats, pc)))


def add_to(
    totals: dict[Any, tuple[int, float]], key: Any, calls: int, total_ns: float
) -> tuple[int, float]:
    calls_before, ns_before = totals.get(key, (0, 0.0))
    totals[key] = calls_before + calls, ns_before + total_ns
    return totals[key]
