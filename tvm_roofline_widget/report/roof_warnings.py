"""Warnings that a row is above its roof, lacks one, or is not held to the one you might expect."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..base.words import listed
from ..data.findings import Findings
from ..data.roofs import Roofs
from ..data.rows import IMPLAUSIBLE_PCT, Row
from ..data.work import Counted


def roof_warnings(rows: Sequence[Row], machine: Roofs) -> Iterator[str]:
    yield from machine.notes
    exact = (row for row in rows if row.count_quality == "exact")
    if above := [row for row in exact if (row.efficiency_pct or 0) > IMPLAUSIBLE_PCT]:
        remedy = (
            "the roofs were measured while the machine was busier: "
            "`measure_machine(refresh=True)` measures them again"
            if machine.source == "measured"
            else "the roofs are not this machine's"
        )
        highest = max(row.efficiency_pct or 0 for row in above)
        yield (
            f"{listed(row.name for row in above)} ran above the roof, at up to {highest:.0f}%. "
            f"Either LLVM removed work that the TIR holds, or {remedy}."
        )
    unroofed = [row for row in rows if row.dtype and row.intensity and row.compute_roof is None]
    if unroofed:
        dtypes = ", ".join(sorted({row.dtype for row in unroofed if row.dtype}))
        names = listed(row.name for row in unroofed)
        yield f"{names} cannot be judged: {machine.name} lacks their roof for {dtypes}."
    if any(row.time_us for row in rows) and machine.source == "data sheet":
        yield f"The times are held to the data sheet of {machine.name}, not to measured roofs."


def tensor_core_warnings(findings: Findings, machine: Roofs) -> Iterator[str]:
    """Why GPU kernels that could use tensor cores are not held to their roof."""
    functions: dict[str | None, list[str]] = defaultdict(list)
    for row in findings.rows if machine.kind == "gpu" else ():
        if row.counted and _could_use_tensor_cores(row.counted, machine):
            functions[row.counted.traits.dtype].append(row.function)
    remedy = "dlight emits them on CUDA, for a matmul whose three sizes all exceed 64."
    archs = (row.tir.cuda_arch or "" for row in findings.rows)
    if arch := next((arch for arch in archs if arch[-1:].isalpha()), None):
        remedy = (
            f'dlight emits none for the arch "{arch}". It does for "{arch[:-1]}": set that in '
            "target=."
        )
    for dtype, names in functions.items():
        yield (
            f"The TIR of {listed(dict.fromkeys(names))} has no tensor-core intrinsic, so the "
            f"{dtype} tensor roof does not apply. {remedy}"
        )


def _could_use_tensor_cores(counted: Counted, machine: Roofs) -> bool:
    """Whether it is a reduction whose verdict that roof would change."""
    work, traits = counted.work, counted.traits
    if traits.dtype is None or traits.tensor_unit or traits.elementwise or not work.bytes:
        return False
    if machine.compute_roof(traits.dtype, tensor=True) is None:
        return False
    plain, memory = machine.compute_roof(traits.dtype), machine.memory_roof("DRAM", "read")
    intensity = ((work.flops or 0) + (work.int_ops or 0)) / work.bytes
    return plain is None or memory is None or intensity * memory.gbyte_per_s > plain.gflop_per_s
