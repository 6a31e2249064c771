"""Works out one row's columns, and the roofs that it is held to. docs/columns.md defines them."""

import math
from dataclasses import replace

from ..data.findings import Finding, Times
from ..data.roofs import LEVELS, ComputeRoof, MemoryRoof, Roofs
from ..data.rows import COLUMNS, Detail, Row
from ..data.work import Traits

_READ_ONLY_BELOW = 0.04
_BALANCED_FROM = 0.45
# Real caches are not least-recently-used: they keep part of a working set that overflows them.
_OVERFLOW_THAT_STILL_HITS = 4
_SHARE_THAT_HELPS = 0.05


def make_row(name: str, finding: Finding, machine: Roofs | None) -> Row:
    """All but `time_pct` and `advice`, which depend on the other rows."""
    counted, calls = finding.counted, finding.calls
    shapes = ", ".join("_" if argument is None else str(argument) for argument in finding.arguments)
    detail = Detail(
        finding.tir.script, counted.work.reason if counted else None, finding.tir.operators
    )
    row = Row(name, finding.function, shapes, calls, finding.kind, detail=detail)
    if finding.times:
        row = with_times(row, finding.times)
    if counted is None:
        return row
    work = counted.work
    counts = {column: value for column, value in vars(work).items() if column in COLUMNS}
    row = replace(row, **counts, count_quality=work.quality, dtype=counted.traits.dtype)
    if work.flops is None or work.int_ops is None or work.bytes is None:
        return row
    operations = work.flops + work.int_ops
    row = with_rates(row, operations, work.bytes)
    if machine is None:
        return row
    compute, memory = _compute_roof(counted.traits, machine), memory_roof(finding, machine)
    row, roof_us = with_roofs(row, operations, work.bytes, compute, memory)
    lacks_roof = (operations and not compute) or (work.bytes and not memory)
    if lacks_roof or not (operations or work.bytes):
        return row
    by_compute = roof_us.get("compute", 0) > roof_us.get("memory", 0)
    row = replace(row, bound="compute" if by_compute else "memory")
    return with_roof_time(row, max(roof_us.values()))


def with_times(row: Row, times: Times) -> Row:
    row = replace(row, time_us=times.median_us, time_iqr_us=times.iqr_us, samples=times.samples)
    return replace(row, total_time_us=row.calls * times.median_us, timing=times.method)


def with_rates(row: Row, operations: int, size: int) -> Row:
    row, us = replace(row, intensity=operations / size if size else None), row.time_us
    if us:
        row = replace(row, gflop_per_s=operations / us / 1e3, gbyte_per_s=size / us / 1e3)
    return row


def with_roofs(
    row: Row, operations: int, size: int, compute: ComputeRoof | None, memory: MemoryRoof | None
) -> tuple[Row, dict[str, float]]:
    """The row with its roofs named, and the time at each of those that it has."""
    roof_us = {}
    if compute:
        row = replace(row, compute_roof=compute.name, peak_gflop_per_s=compute.gflop_per_s)
        roof_us["compute"] = operations / compute.gflop_per_s / 1e3
    if memory:
        row = replace(row, memory_roof=memory.name, peak_gbyte_per_s=memory.gbyte_per_s)
        roof_us["memory"] = size / memory.gbyte_per_s / 1e3
    return row, roof_us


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
        roof = machine.compute_roof(traits.dtype, tensor=True)
        # A CPU's roof for a type covers its dot-product instructions; a GPU's does not.
        if roof or machine.kind == "gpu":
            return roof
    return machine.compute_roof(traits.dtype)


def memory_roof(finding: Finding, machine: Roofs) -> MemoryRoof | None:
    """The roof of the level that the kernel's bytes come from; for a mix, the nearest in speed.

    A kernel that beats that roof, while a part of its data may well sit nearer, was served from
    nearer, and is held to the nearer level.
    """
    if finding.counted is None or finding.counted.work.bytes is None:
        return None
    size = finding.counted.work.bytes
    written = sum(use.written_bytes or 0 for use in finding.counted.traits.uses)
    found = (_binding(machine, level, written / size if size else 0) for level in LEVELS)
    roofs = [roof for roof in found if roof]
    if not roofs:
        return None
    blended = _blended_gbyte_per_s(finding, roofs)
    chosen = min(
        reversed(range(len(roofs))), key=lambda n: abs(math.log(roofs[n].gbyte_per_s / blended))
    )
    while (
        chosen
        and finding.times
        and size / finding.times.median_us / 1e3 > roofs[chosen].gbyte_per_s
        and _share_within(finding, roofs[chosen - 1], _OVERFLOW_THAT_STILL_HITS) > _SHARE_THAT_HELPS
    ):
        chosen -= 1
    return roofs[chosen]


def _blended_gbyte_per_s(finding: Finding, roofs: list[MemoryRoof]) -> float:
    """The rate if each byte came from its own level, one level after the other."""
    nearer = seconds = 0.0
    for roof in roofs:
        within = 1.0 if roof is roofs[-1] else max(nearer, _share_within(finding, roof, 1))
        seconds += (within - nearer) / roof.gbyte_per_s
        nearer = within
    return 1 / seconds


def _share_within(finding: Finding, roof: MemoryRoof, times_capacity: int) -> float:
    """The share of the kernel's bytes that were last used within so many capacities."""
    total = sum(size for size, _ in finding.reuse)
    if roof.capacity_bytes is None or not total:
        return 0.0
    reach = roof.capacity_bytes * times_capacity
    return sum(size for size, distance in finding.reuse if distance <= reach) / total


def _binding(machine: Roofs, level: str, written_share: float) -> MemoryRoof | None:
    """A mix between reading and copying can reach whichever of the two roofs is higher."""
    read, both = machine.memory_roof(level, "read"), machine.memory_roof(level, "read+write")
    if read is None or both is None:
        return read or both
    if written_share < _READ_ONLY_BELOW:
        return read
    if written_share >= _BALANCED_FROM:
        return both
    return max(read, both, key=lambda roof: roof.gbyte_per_s)
