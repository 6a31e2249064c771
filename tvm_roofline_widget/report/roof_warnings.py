"""Warnings that a row is above its roof, lacks one, or is held to a data sheet."""

from collections.abc import Iterator, Sequence

from ..core.roofs import Roofs
from ..core.rows import IMPLAUSIBLE_PCT, Row, RunDevice
from ..core.words import listed


def roof_warnings(rows: Sequence[Row], machine: Roofs, device: RunDevice | None) -> Iterator[str]:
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
    yield from _missing_roofs(rows, machine)
    if any(row.time_us for row in rows) and machine.source == "data sheet":
        ran = f" are from {device.name}, and" if device else ""
        yield f"The times{ran} are held to the data sheet of {machine.name}, not to measured roofs."


def _missing_roofs(rows: Sequence[Row], machine: Roofs) -> Iterator[str]:
    if unroofed := [row for row in rows if row.missing_roof == "compute"]:
        dtypes = ", ".join(sorted({row.dtype or "their type" for row in unroofed}))
        yield (
            f"The least time of {listed(row.name for row in unroofed)} rests on memory alone: "
            f"{machine.name} lacks their roof for {dtypes}. The true one may be longer, and "
            "`bound` is not known. A machine file can add that roof."
        )
    if unroofed := [row for row in rows if row.missing_roof == "memory"]:
        yield (
            f"The least time of {listed(row.name for row in unroofed)} rests on arithmetic alone: "
            f"{machine.name} has no memory roof."
        )
