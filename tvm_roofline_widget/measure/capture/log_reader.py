"""Reads the hook's log: which row and call site each call has, as totals or in order."""

import collections
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...core.layers import CallSite
from ...core.rows import Kind, computes
from ...core.work import TensorSpec
from ...tvm_glue.bytecode import Bytecode, Instruction
from ...tvm_glue.callees import Runnable
from ...tvm_glue.hook.records import Record, Segment, decode
from ...tvm_glue.runtime_modules import libraries_in
from ...tvm_glue.tensors import spec_bytes
from ...tvm_glue.vm_fields import origin_of
from .build import Build
from .cache_kernels import builds_numbered
from .call_stats import CallStats, CallTable
from .kinds import ALLOC_STORAGE, INVOKE_CLOSURE, uses_cache
from .saved_builds import builds_of
from .variants import Variant

HISTORY_CALLS = 8192

# A call of a kernel or extern, and the address of its tensor at each position.
Call = tuple[CallStats, dict[int, int]]


class LoggedModule:
    """A VM or a library whose calls are logged. Only a VM has bytecode, and so call sites."""

    def __init__(self, runnable: Runnable, builds: Sequence[Build] | None) -> None:
        module, self.is_vm = runnable.module, runnable.is_vm
        self.builds = self._site_builds = builds_of(module) if builds is None else builds
        self.libraries = libraries_in(module)
        self.bytecode = Bytecode.of(module) if self.is_vm else None
        if self.bytecode and not self.builds:
            # With no kernels, its sites are under its executable, which a VM does not import.
            self._site_builds = builds_of(origin_of(module)[0])

    @functools.cached_property
    def instructions(self) -> dict[int, Instruction]:
        return dict(self.bytecode.calls()) if self.bytecode else {}

    @functools.cached_property
    def _sites(self) -> dict[int, CallSite]:
        """Sites by program counter, for each callee that has as many of them as it has calls."""
        known: dict[tuple[str, str], list[CallSite]] = collections.defaultdict(list)
        functions = {name: s for b in self._site_builds[::-1] for name, s in b.sites.items()}
        for function, sites in functions.items():
            for site in sites:
                known[function, site.callee].append(site)
        calls = collections.Counter(call[:2] for call in self.instructions.values())
        return {
            pc: known[call[:2]][call.ordinal]
            for pc, call in self.instructions.items()
            if len(known[call[:2]]) == calls[call[:2]]
        }

    def site_of(self, stats: CallStats, pc: int) -> CallSite | None:
        return inside(self._sites.get(pc)) if stats.in_cache else self._sites.get(pc)

    def storage_bytes(self, pc: int, elements: int) -> int | None:
        """The size of the storage that an instruction allocates."""
        call = self.instructions.get(pc)
        return spec_bytes(TensorSpec(call.dtype, (elements,))) if call and call.dtype else None


def inside(site: CallSite | None) -> CallSite:
    """The site of a kernel that a KV cache calls there, with arguments of its own."""
    return CallSite("", site.layer if site else None, "attention")


class CallPattern(NamedTuple):
    """What the calls that share a record have in common."""

    stats: CallStats
    variant: Variant | None
    tensors: tuple[int, ...]
    """The positions that have addresses; -1 is the result."""
    sizes: tuple[int, ...]
    """The bytes of each of those tensors."""
    on_cpu: bool
    elements: int | None
    """Of the storage that it allocates."""


# One logged call: its pattern, its program counter, and its tensors' addresses by position.
LoggedCall = tuple[CallPattern, int, dict[int, int]]
_Filter = Callable[[CallPattern], bool]


def summed(groups: Any, ids: Any, pcs: Any, times_ns: Any) -> tuple[Any, ...]:
    """Sum the calls that agree in group, record and program counter; give 0 to ignore one.

    Returns those three, the calls and their nanoseconds, as columns. It decodes nothing.
    """
    records, counters = int(ids.max()) + 1, int(np.max(pcs)) + 2  # -1 is a counter too
    keys = (groups * records + ids.astype(np.int64)) * counters + (pcs + 1)
    keys, line = np.unique(keys, return_inverse=True)
    keys, pcs = divmod(keys, counters)
    return *divmod(keys, records), pcs - 1, np.bincount(line), np.bincount(line, times_ns)


def add_to(totals: dict[Any, tuple[int, float]], key: Any, calls: int, total_ns: float) -> None:
    calls_before, ns_before = totals.get(key, (0, 0.0))
    totals[key] = calls_before + calls, ns_before + total_ns


class LogReader:
    """Reads the segments of one log, which must come in order."""

    def __init__(self, table: CallTable, sources: Sequence[LoggedModule]) -> None:
        # The table is a Run that comes to hold us, and a cycle would keep its tensors.
        self._table, self._sources = weakref.proxy(table), sources
        patterns: dict[CallPattern, int] = {}
        self._patterns, self._pattern_of_record = patterns, np.zeros(0, np.int64)
        self._of_patterns = functools.cache(lambda fact: np.array([fact(p) for p in patterns]))
        self._real_name = functools.cache(Build.real_name)
        self._bytes: Callable[[Any], int] = functools.cache(spec_bytes)

    def learn(self, words: bytes) -> None:
        """Decode a segment's new records."""
        if words:
            found = map(self._pattern, decode(words))
            numbers = [self._patterns.setdefault(p, len(self._patterns)) for p in found]
            self._pattern_of_record = np.append(self._pattern_of_record, numbers)
            self._of_patterns.cache_clear()

    def totals(self, sums: tuple[Any, ...]) -> Iterator[tuple[int, CallPattern, int, int, float]]:
        """The lines of `summed`, each with its pattern in place of its record."""
        groups, ids, *others = sums
        patterns = map(list(self._patterns).__getitem__, self._pattern_of_record[ids].tolist())
        return zip(groups.tolist(), patterns, *(c.tolist() for c in others), strict=True)

    def calls(
        self, segment: Segment, wanted: _Filter, limit: int | None, last: int = 0
    ) -> Iterator[LoggedCall]:
        """The wanted calls among a segment's first `limit`: all of them, or only the `last`."""
        numbers, known = self._pattern_of_record[segment.ids[:limit]], list(self._patterns)
        counts = self._of_patterns(_address_count)[numbers]
        chosen = np.flatnonzero(self._of_patterns(wanted)[numbers])[-last:]
        columns = numbers, segment.pcs, np.cumsum(counts) - counts
        for number, pc, start in zip(*(column[chosen].tolist() for column in columns), strict=True):
            pattern = known[number]
            addresses = segment.addresses[start : start + len(pattern.tensors)].tolist()
            yield pattern, pc, dict(zip(pattern.tensors, addresses, strict=True))

    def _pattern(self, record: Record) -> CallPattern:
        source = self._sources[record.source]
        name, kind = record.name, _kind_of(record) if source.is_vm else None
        if source.builds and not source.is_vm:
            name = self._real_name(source.builds[0], name)
        builds = source.builds if record.library is None else builds_numbered(record.library)
        stats = self._table.stats(
            *(builds, source, name, record.arguments),
            on_cpu=record.on_cpu,
            kind=kind,
            device_index=record.device_index,
            relayed=record.library is not None,
        )
        variant = stats.variants and stats.variants.of(record.arguments, record.tables)
        values = (*record.arguments, record.result)
        sizes = tuple(self._bytes(values[position]) for position in record.tensors)
        elements = record.elements if name == ALLOC_STORAGE else None
        return CallPattern(stats, variant, record.tensors, sizes, record.on_cpu, elements)


@dataclass
class LoggedCalls:
    """Calls in order, as they were logged. They can be read once their records are decoded."""

    parts: list[tuple[LogReader, Segment]] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(len(segment.ids) for _, segment in self.parts)

    def first(self, limit: int, wanted: _Filter = lambda _: True) -> Iterator[LoggedCall]:
        """The wanted calls among the first `limit`."""
        for reader, segment in self.parts:
            yield from reader.calls(segment, wanted, limit)
            limit = max(0, limit - len(segment.ids))

    def history(self) -> list[Call]:
        """The last calls of kernels and externs."""
        found: list[Call] = []
        for reader, segment in reversed(self.parts):
            if room := HISTORY_CALLS - len(found):
                found[:0] = [
                    (pattern.stats, {at: address for at, address in tensors.items() if at >= 0})
                    for pattern, _, tensors in reader.calls(segment, _computes, None, room)
                ]
        return found


def _address_count(pattern: CallPattern) -> int:
    return len(pattern.tensors)


def _computes(pattern: CallPattern) -> bool:
    return computes(pattern.stats.kind)


def _kind_of(record: Record) -> Kind | None:
    """The kind of a VM's call, where it is another than its name tells."""
    if record.name == INVOKE_CLOSURE and record.passes_function:
        return "extern"  # The closure is a packed function, which the hook does not see.
    only_dispatches = record.has_calls and uses_cache(record.name)
    return "vm" if record.is_relax_function or only_dispatches else None
