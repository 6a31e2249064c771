"""The roofs that a picture can show, and the few that it shows at first."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

from ..data.rows import ComparisonData, ReportData, is_estimate
from .marks import reports

Limit = Literal["compute", "memory"]

_MINOR_SHARE = 0.03
_APART = 1.7
"""Lines closer than this ratio leave no room for their labels."""
_MAX_CEILINGS = 2
_SAME_WITHIN = 0.1


@dataclass(frozen=True)
class Roof:
    name: str
    limit: Limit
    peak: float
    """GFLOP/s or GB/s."""
    ceiling: bool = False
    """Drawn dashed: no row of the report in front is judged by it."""
    shown: bool = False


def roofs(data: ReportData | ComparisonData) -> list[Roof]:
    """Every roof of the report; of a comparison, also the old roofs that were different."""
    front, behind = reports(data)
    found = _roofs_of(front)
    if behind is None:
        return found
    peaks = {roof.name: roof.peak for roof in found}
    for old in _roofs_of(behind):
        same = math.isclose(old.peak, peaks.get(old.name, 0), rel_tol=_SAME_WITHIN)
        if old.shown and not old.ceiling and not same:
            found.append(replace(old, name=f"{old.name}, before", ceiling=True))
    return found


def _roofs_of(report: ReportData) -> list[Roof]:
    machine = report.machine
    known = [Roof(r.name, "compute", r.gflop_per_s, r.ceiling) for r in machine.compute]
    known += [Roof(r.name, "memory", r.gbyte_per_s) for r in machine.memory]
    by_name = {roof.name: roof for roof in known}
    held: dict[str, float] = defaultdict(float)
    for row in report.rows:
        own: tuple[tuple[Limit, str | None, float | None], ...] = (
            ("compute", row.compute_roof, row.peak_gflop_per_s),
            ("memory", row.memory_roof, row.peak_gbyte_per_s),
        )
        for limit, name, peak in own:
            if name and peak:
                by_name.setdefault(name, Roof(name, limit, peak))
                held[name] += row.weight_us or 0
    found = [roof for roof in by_name.values() if 0 < roof.peak < math.inf]

    shown = set()
    for limit in ("compute", "memory"):
        candidates = [roof for roof in found if roof.limit == limit and not roof.ceiling]
        shown |= {roof.name for roof in _choose(report, candidates, held)}
    if not is_estimate(report):
        shown |= _main_ceilings(report)
    return [replace(roof, shown=roof.name in shown) for roof in found]


def _choose(report: ReportData, candidates: list[Roof], held: dict[str, float]) -> list[Roof]:
    """Among the roofs of one limit, those that hold much of the time and lie well apart."""
    used = sorted((r for r in candidates if r.name in held), key=lambda r: -held[r.name])
    if used and is_estimate(report):
        return used  # the dots lie on them
    least = _MINOR_SHARE * sum(held[roof.name] for roof in used)
    wanted = [roof for roof in used if held[roof.name] >= least]
    # Readers look for main memory, whatever the kernels are held to.
    wanted += [roof for roof in candidates if roof.name == "DRAM read"]
    chosen: list[Roof] = []
    for roof in wanted or candidates[:1]:
        if all(not 1 / _APART < roof.peak / other.peak < _APART for other in chosen):
            chosen.append(roof)
    if used:  # no dot may seem to float above every line
        highest = max(used, key=lambda roof: roof.peak)
        rates = (
            r.gflop_per_s if highest.limit == "compute" else r.gbyte_per_s for r in report.rows
        )
        if max(rate or 0 for rate in rates) > max(roof.peak for roof in chosen):
            chosen.append(highest)
    return chosen


def _main_ceilings(report: ReportData) -> set[str]:
    """The lowest ceilings of the heaviest kernel's type, which explain where slow kernels sit."""
    dtype = next((row.dtype for row in report.rows if row.compute_roof), None)
    ceilings = [r for r in report.machine.compute if r.ceiling and r.dtype == dtype]
    return {r.name for r in sorted(ceilings, key=lambda r: r.gflop_per_s)[:_MAX_CEILINGS]}
