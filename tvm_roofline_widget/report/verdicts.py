"""Works out one row's columns, and the roofs that it is held to. docs/columns.md defines them."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from ..core.findings import Finding, Reuse, Times
from ..core.roofs import LEVELS, ComputeRoof, MemoryRoof, Roofs
from ..core.rows import COLUMNS, Detail, LevelTraffic, Row
from ..core.work import Traits
from .tensor_cores import unused_tensor_roof

_READ_ONLY_BELOW = 0.04
_BALANCED_FROM = 0.45
_KEEPS_NOTHING_FROM = 4
"""In capacities. DRAM is probed on at least so many: what a cache keeps there is in its rate."""


def make_row(name: str, finding: Finding, machine: Roofs | None) -> Row:
    """Work out all columns but `time_pct` and `advice`, which depend on the other rows."""
    counted, calls = finding.counted, finding.calls
    shapes = ", ".join("_" if argument is None else str(argument) for argument in finding.arguments)
    reason, parts = counted.work.reason if counted else None, finding.parts
    only_weights = finding.weights.only_calls >= calls > 0
    detail = Detail(finding.tir.script, reason, finding.tir.operators, (), parts, only_weights)
    row = Row(name, finding.function, shapes, calls, finding.kind, detail=detail)
    # A kernel that was called directly is its own entry, but no Relax function.
    entries = (part.entry for part in parts if part.entry and part.entry != finding.function)
    layer, entry = (", ".join(dict.fromkeys(names)) or None for names in (row.layers, entries))
    row = replace(row, layer=layer, entry=entry)
    if finding.times:
        row = with_times(row, finding.times)
    if counted is None:
        return row
    work = counted.work
    counts = {column: value for column, value in vars(work).items() if column in COLUMNS}
    row = replace(row, **counts, count_quality=work.quality, dtype=counted.traits.dtype)
    if row.operations is None or work.bytes is None:
        return row
    row = with_rates(row, row.operations, work.bytes)
    if machine is None:
        return row
    written = sum(use.written_bytes or 0 for use in counted.traits.uses)
    reuse = finding.reuse or (Reuse(work.bytes, sys.maxsize, written),)
    levels = _level_traffic(work.bytes, reuse, machine)
    row = replace(row, detail=replace(detail, crossings=levels))
    if slowest := max(reversed(levels), key=lambda level: level.time_us, default=None):
        row = replace(row, memory_roof=slowest.roof, peak_gbyte_per_s=slowest.gbyte_per_s)
        row = replace(row, roof_bytes=slowest.bytes)
    if compute := _compute_roof(counted.traits, machine):
        row = replace(row, compute_roof=compute.name, peak_gflop_per_s=compute.gflop_per_s)
    return _with_verdict(row)


def _with_verdict(row: Row) -> Row:
    """Add the least time, which either roof gives, and the bound, which takes both."""
    compute_us, memory_us = row.compute_time_us or 0, row.memory_time_us or 0
    if not (compute_us or memory_us):
        return row
    if (compute_us or not row.operations) and (memory_us or not row.bytes):
        row = replace(row, bound="compute" if compute_us > memory_us else "memory")
    return with_roof_time(row, max(compute_us, memory_us))


def with_times(row: Row, times: Times) -> Row:
    row = replace(row, time_us=times.time_us, time_iqr_us=times.iqr_us, samples=times.samples)
    return replace(row, total_time_us=row.calls * times.time_us, timing=times.method)


def with_rates(row: Row, operations: int, size: int) -> Row:
    row, us = replace(row, intensity=operations / size if size else None), row.time_us
    if us:
        row = replace(row, gflop_per_s=operations / us / 1e3, gbyte_per_s=size / us / 1e3)
    return row


def with_roof_time(row: Row, roof_us: float) -> Row:
    row = replace(row, roof_time_us=roof_us)
    if row.time_us is None:
        return row
    efficiency = 100 * roof_us / row.time_us if row.time_us else None
    recoverable_us = max(0.0, row.calls * (row.time_us - roof_us))
    return replace(row, efficiency_pct=efficiency, recoverable_us=recoverable_us)


def _compute_roof(traits: Traits, machine: Roofs) -> ComputeRoof | None:
    if traits.dtype is None:
        return None
    if traits.tensor_unit:
        roof = machine.compute_roof(traits.dtype, tensor=True, sum_dtype=traits.sum_dtype)
        # A CPU's roof for a type covers its dot-product instructions; a GPU's does not.
        if roof or machine.kind == "gpu":
            return roof
    roofs = (machine.compute_roof(traits.dtype), unused_tensor_roof(traits, machine))
    return max(filter(None, roofs), key=lambda roof: roof.gflop_per_s, default=None)


def _level_traffic(size: int, reuse: Sequence[Reuse], machine: Roofs) -> tuple[LevelTraffic, ...]:
    """The bytes that must cross each level of memory, innermost first (see docs/roofs.md).

    All `size` bytes cross the innermost level, and those that it misses cross the next.
    """
    total = sum(part.size for part in reuse)
    found, held = [], 0
    for level in LEVELS:
        missed = [(part, 1 - _kept_share(held, part.distance)) for part in reuse]
        crossing = sum(part.size * share for part, share in missed)
        if not total or not (level_bytes := round(size * crossing / total)):
            break
        written = sum(part.written * share for part, share in missed)
        if roof := _roof_for_mix(machine, level, written / crossing):
            found.append(LevelTraffic(roof.name, level_bytes, roof.gbyte_per_s))
            held = max(held, roof.capacity_bytes or 0)
    return tuple(found)


def _kept_share(capacity: int, distance: float) -> float:
    """The share that a cache still holds. Unlike LRU, real ones keep part of what overflows."""
    if distance <= capacity:
        return 1.0
    return max(0.0, (_KEEPS_NOTHING_FROM * capacity / distance - 1) / (_KEEPS_NOTHING_FROM - 1))


def _roof_for_mix(machine: Roofs, level: str, written_share: float) -> MemoryRoof | None:
    """Choose a level's roof. A mix of reading and copying can reach the higher of the two."""
    read, both = machine.memory_roof(level, "read"), machine.memory_roof(level, "read+write")
    if read is None or both is None:
        return read or both
    if written_share < _READ_ONLY_BELOW:
        return read
    if written_share >= _BALANCED_FROM:
        return both
    return max(read, both, key=lambda roof: roof.gbyte_per_s)
