"""Turns a log's records into rows, and its calls into totals and into calls in order."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from ...core.rows import Kind, computes
from ...tvm_glue.hook.records import Record, Segment, decode
from ...tvm_glue.tensors import spec_bytes
from .build import Build
from .cache_kernels import builds_numbered
from .call_stats import CallStats
from .kinds import ALLOC_STORAGE, INVOKE_CLOSURE, READS_DATA, uses_cache
from .run import HISTORY_CALLS, Call, CallPattern, LoggedModule, Run
from .variants import Variant

Numbers = npt.NDArray[np.int64]


class LogReader:
    """Reads the segments of one log, which must come in order."""

    def __init__(self, run: Run, sources: Sequence[LoggedModule]) -> None:
        # The Run comes to hold us, and a cycle would keep its tensors.
        self._run, self._sources = weakref.proxy(run), sources
        self._patterns: dict[CallPattern, int] = {}
        self._pattern_of_record = np.zeros(0, np.int64)
        self._variants: dict[int, tuple[CallStats, Variant]] = {}
        """By the id of a record."""
        self._real_name = functools.cache(Build.real_name)
        self._bytes: Callable[[Any], int] = functools.cache(spec_bytes)
        self._index()

    def learn(self, words: bytes) -> None:
        """Decode a segment's new records."""
        if words:
            numbers = []
            for number, record in enumerate(decode(words), len(self._pattern_of_record)):
                pattern = self._pattern(record)
                numbers.append(self._patterns.setdefault(pattern, len(self._patterns)))
                if variants := pattern.stats.variants:
                    variant = variants.of(record.arguments, record.tables)
                    self._variants[number] = pattern.stats, variant
            self._pattern_of_record = np.append(self._pattern_of_record, numbers)
            self._index()

    def totals(
        self, groups: Numbers | int, ids: Any, calls: Numbers | None, times_ns: Any
    ) -> Iterator[tuple[int, CallStats, int, float]]:
        """(group, row, calls, nanoseconds) for each row in each group."""
        call_stats = self._stats_of_pattern[self._pattern_of_record[ids]]
        found = (column.tolist() for column in summed(groups, call_stats, calls, times_ns))
        for group, stats, count, total in zip(*found, strict=True):
            yield group, self._call_stats[stats], count, total

    def site_totals(
        self, groups: Numbers, ids: Numbers, pcs: Numbers, calls: Numbers, times_ns: Any
    ) -> Iterator[tuple[int, CallPattern, int, int, float]]:
        """The lines of `summed_by_site` with their patterns, but for the VM's bookkeeping."""
        patterns, known = self._pattern_of_record[ids], list(self._patterns)
        kept = ~self._is_bookkeeping[patterns]
        columns = (column[kept].tolist() for column in (groups, patterns, pcs, calls, times_ns))
        for group, pattern, pc, count, total_ns in zip(*columns, strict=True):
            yield group, known[pattern], pc, count, total_ns

    def variants(self, ids: Numbers, *columns: Numbers) -> Iterator[tuple[Any, ...]]:
        """The row, the variant and the other columns, of the lines that have a variant."""
        kept = self._varies[self._pattern_of_record[ids]]
        for number, *rest in zip(*(c[kept].tolist() for c in (ids, *columns)), strict=True):
            yield *self._variants[number], *rest

    def calls(
        self, ids: Any, addresses: Numbers, *, last: int | None = None
    ) -> Iterator[tuple[CallPattern, dict[int, int]]]:
        """Those that touch data, with their tensors' addresses; or else the last that compute."""
        wanted = self._touches if last is None else self._computes
        chosen = np.flatnonzero(wanted[self._pattern_of_record[ids]])
        return self.with_addresses(ids, addresses, chosen if last is None else chosen[-last:])

    def with_addresses(
        self, ids: Any, addresses: Numbers, chosen: Numbers | slice
    ) -> Iterator[tuple[CallPattern, dict[int, int]]]:
        patterns, known = self._pattern_of_record[ids], list(self._patterns)
        sizes = self._address_counts[patterns]
        starts = np.cumsum(sizes) - sizes
        for number, start in zip(patterns[chosen].tolist(), starts[chosen].tolist(), strict=True):
            pattern = known[number]
            own = addresses[start : start + len(pattern.tensors)].tolist()
            yield pattern, dict(zip(pattern.tensors, own, strict=True))

    def _pattern(self, record: Record) -> CallPattern:
        source = self._sources[record.source]
        name, kind = record.name, _kind_of(record) if source.is_vm else None
        if source.builds and not source.is_vm:
            name = self._real_name(source.builds[0], name)
        builds = source.builds if record.library is None else builds_numbered(record.library)
        stats = self._run.stats(
            *(builds, source, name, record.arguments),
            on_cpu=record.on_cpu,
            kind=kind,
            device_index=record.device_index,
            relayed=record.library is not None,
        )
        values = (*record.arguments, record.result)
        sizes = tuple(self._bytes(values[position]) for position in record.tensors)
        made = sizes[0] if stats.kind != "vm" and -1 in record.tensors else 0
        elements = record.elements if name == ALLOC_STORAGE else None
        return CallPattern(stats, record.tensors, made, sizes, record.on_cpu, elements)

    def _index(self) -> None:
        numbers: dict[CallStats, int] = {}
        patterns = self._patterns
        self._stats_of_pattern = np.array(
            [numbers.setdefault(p.stats, len(numbers)) for p in patterns], np.int64
        )
        self._call_stats = list(numbers)
        self._address_counts = np.array([len(pattern.tensors) for pattern in patterns], np.int64)
        self._computes = np.array([computes(pattern.stats.kind) for pattern in patterns], bool)
        self._varies = np.array([p.stats.variants is not None for p in patterns], bool)
        self._is_bookkeeping = np.array([pattern.stats.kind == "vm" for pattern in patterns], bool)
        self._touches = np.array(
            [p.stats.kind != "vm" or p.stats.function in READS_DATA for p in patterns], bool
        )


def _kind_of(record: Record) -> Kind | None:
    """Where a VM's call has another kind than its name tells."""
    if record.name == INVOKE_CLOSURE and record.passes_function:
        return "extern"  # The closure is a packed function, which the hook does not see.
    only_dispatches = record.has_calls and uses_cache(record.name)
    return "vm" if record.is_relax_function or only_dispatches else None


def summed(
    groups: Numbers | int, keys: Any, calls: Numbers | None, times_ns: Any
) -> tuple[Any, ...]:
    """Group, key, calls and time, with one line for each pair of a group and a key."""
    width = int(keys.max(initial=0)) + 1
    pairs, line = np.unique(groups * width + keys, return_inverse=True)
    counts = np.bincount(line, calls).astype(np.int64)
    return *divmod(pairs, width), counts, np.bincount(line, times_ns)


def summed_by_site(groups: Numbers | int, ids: Any, pcs: Any, times_ns: Any) -> tuple[Any, ...]:
    """Group, record, program counter, calls and time, with one line for each of the first three."""
    width = int(pcs.max(initial=0)) + 2  # -1 is a counter too
    groups_found, keys, *sums = summed(
        groups, ids.astype(np.int64) * width + pcs + 1, None, times_ns
    )
    return groups_found, keys // width, keys % width - 1, *sums


@dataclass
class LoggedCalls:
    """Calls in order, as they were logged. They can be read once their records are decoded."""

    parts: list[tuple[LogReader, Any, Numbers, Any]] = field(default_factory=list)
    """Each has its reader, its records' ids, its addresses and its program counters."""

    @classmethod
    def of(cls, reader: LogReader, segments: Sequence[Segment]) -> "LoggedCalls":
        return cls([(reader, s.ids, s.addresses, s.pcs) for s in segments])

    def __len__(self) -> int:
        return sum(len(ids) for _, ids, *_ in self.parts)

    def touching(self, limit: int) -> Iterator[tuple[CallPattern, dict[int, int]]]:
        """Those among the first `limit` calls that touch data."""
        for reader, ids, addresses, _ in self.parts:
            yield from reader.calls(ids[:limit], addresses)
            limit = max(0, limit - len(ids))

    def steps(self, limit: int) -> Iterator[tuple[CallPattern, int, dict[int, int]]]:
        """Each of the first `limit` calls, with its program counter."""
        for reader, ids, addresses, pcs in self.parts:
            calls = reader.with_addresses(ids[:limit], addresses, slice(None))
            for (pattern, tensors), pc in zip(calls, pcs[:limit].tolist(), strict=True):
                yield pattern, pc, tensors
            limit = max(0, limit - len(ids))

    def history(self) -> list[Call]:
        """The last of those that compute."""
        found: list[Call] = []
        for reader, ids, addresses, _ in reversed(self.parts):
            if room := HISTORY_CALLS - len(found):
                found[:0] = [
                    (pattern.stats, {at: address for at, address in tensors.items() if at >= 0})
                    for pattern, tensors in reader.calls(ids, addresses, last=room)
                ]
        return found
