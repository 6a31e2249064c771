"""Works out the columns of one row. docs/columns.md defines them."""

from __future__ import annotations

from dataclasses import replace

from ..data.findings import Finding
from ..data.roofs import ComputeRoof, MemoryRoof, Roofs
from ..data.rows import Detail, Row
from ..data.work import Argument
from .levels import memory_roof


def make_row(name: str, finding: Finding, machine: Roofs | None) -> Row:
    """All but `time_pct` and `advice`, which depend on the other rows."""
    counted = finding.counted
    row = Row(
        name,
        finding.function,
        _shapes(finding.arguments),
        finding.calls,
        finding.kind,
        detail=Detail(
            finding.tir.script, counted.work.reason if counted else None, finding.tir.operators
        ),
    )
    if times := finding.times:
        row = replace(
            row,
            time_us=times.median_us,
            time_iqr_us=times.iqr_us,
            samples=times.samples,
            total_time_us=finding.calls * times.median_us,
            timing=times.method,
        )
    if counted is None:
        return row
    work = counted.work
    row = replace(
        row,
        flops=work.flops,
        special_ops=work.special_ops,
        int_ops=work.int_ops,
        bytes=work.bytes,
        scratch_bytes=work.scratch_bytes,
        accessed_bytes=work.accessed_bytes,
        count_quality=work.quality,
        dtype=counted.traits.dtype,
    )
    if work.flops is None or work.int_ops is None or work.bytes is None:
        return row
    operations = work.flops + work.int_ops
    row = replace(row, intensity=operations / work.bytes if work.bytes else None)
    if row.time_us:
        row = replace(
            row,
            gflop_per_s=operations / row.time_us / 1e3,
            gbyte_per_s=work.bytes / row.time_us / 1e3,
        )
    if machine is None:
        return row
    compute, memory = _compute_roof(finding, machine), memory_roof(finding, machine)
    return _judged(row, operations, work.bytes, compute, memory)


def _shapes(arguments: tuple[Argument, ...]) -> str:
    return ", ".join("_" if argument is None else str(argument) for argument in arguments)


def _compute_roof(finding: Finding, machine: Roofs) -> ComputeRoof | None:
    assert finding.counted is not None
    traits = finding.counted.traits
    if traits.dtype is None:
        return None
    if traits.tensor_unit:
        roof = machine.compute_roof(traits.dtype, tensor=True)
        # A CPU's roof for a type covers its dot-product instructions; a GPU's does not.
        if roof or machine.kind == "gpu":
            return roof
    return machine.compute_roof(traits.dtype)


def _judged(
    row: Row, operations: int, size: int, compute: ComputeRoof | None, memory: MemoryRoof | None
) -> Row:
    if compute:
        row = replace(row, compute_roof=compute.name, peak_gflop_per_s=compute.gflop_per_s)
    if memory:
        row = replace(row, memory_roof=memory.name, peak_gbyte_per_s=memory.gbyte_per_s)
    if (operations and not compute) or (size and not memory) or not (operations or size):
        return row
    compute_us = operations / compute.gflop_per_s / 1e3 if compute else 0.0
    memory_us = size / memory.gbyte_per_s / 1e3 if memory else 0.0
    roof_us = max(compute_us, memory_us)
    row = replace(
        row, bound="compute" if compute_us > memory_us else "memory", roof_time_us=roof_us
    )
    if not row.time_us:
        return row
    return replace(
        row,
        efficiency_pct=100 * roof_us / row.time_us,
        recoverable_us=max(0.0, row.calls * (row.time_us - roof_us)),
    )
