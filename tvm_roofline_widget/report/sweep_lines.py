"""A sweep as the lines of a table. docs/sweep.md defines the columns."""

import math
from collections.abc import Iterable
from typing import Any

from ..core.rows import ReportData, Row, share_pct, total_weight_us
from ..core.sweep import SweepData, SweepPoint
from .phases import is_timed
from .rollup_lines import TOTAL_COLUMNS
from .rollups import Share, total_of

FIGURES: dict[str, type] = {
    **TOTAL_COLUMNS,
    "runs_per_s": float,
    "roof_runs_per_s": float,
    "items_per_s": float,
    "roof_items_per_s": float,
    "peak_memory_bytes": int,
    "bound": str,
    "error": str,
    "total_useful_ops": int,
}


def sweep_columns(data: SweepData) -> dict[str, type]:
    return dict.fromkeys(data.symbols, int) | FIGURES


def sweep_lines(data: SweepData) -> list[dict[str, Any]]:
    """A line for each point, with None for what is not known."""
    lines = [sweep_line(data, point) for point in data.points]
    whole_us = sum(line["total_time_us"] or 0 for line in lines)
    return [line | {"time_pct": share_pct(line["total_time_us"], whole_us)} for line in lines]


def sweep_line(data: SweepData, point: SweepPoint) -> dict[str, Any]:
    sizes = dict(zip(data.symbols, point.sizes, strict=True))
    if point.report is None:
        return sizes | dict.fromkeys(FIGURES) | {"error": point.error}
    if data.has_tokens:
        items = sum(runs.tokens.number for runs in point.report.runs if runs.tokens)
    else:
        items = math.prod(sizes[symbol] for symbol in data.item_symbols)
    return sizes | dict.fromkeys(FIGURES) | _figures(point.report, items)


def _figures(report: ReportData, items: int) -> dict[str, Any]:
    total = total_of(Share(row, row.calls, row.measured_us) for row in report.rows)
    useful = sum(row.calls * (row.operations or 0) for row in report.rows)
    figures = {
        "calls": total.calls,
        "total_time_us": total.time_us,
        "total_flops": total.flops,
        "total_useful_ops": None if total.flops is None else useful,
        "total_bytes": total.bytes,
        "total_roof_time_us": total.roof_time_us,
        "efficiency_pct": total.efficiency_pct,
        "peak_memory_bytes": fullest.peak_bytes if (fullest := report.fullest) else None,
        "bound": main_bound(report.rows),
    }
    timed = all(is_timed(report, runs.entry) for runs in report.runs)
    for prefix, time_us in (("", total.time_us if timed else None), ("roof_", total.roof_time_us)):
        if time_us:
            figures[f"{prefix}runs_per_s"] = 1e6 / time_us
            figures[f"{prefix}items_per_s"] = 1e6 * items / time_us
    return figures


def main_bound(rows: Iterable[Row]) -> str | None:
    """That of most of the rows' time at their roofs. None if most of their time has no bound."""
    rows = [row for row in rows if row.kind not in ("alloc", "vm")]
    unjudged_us = total_weight_us(row for row in rows if row.bound is None) or 0
    if 2 * unjudged_us >= (total_weight_us(rows) or 0):
        return None

    def roof_us(bound: str) -> float:
        return sum(row.calls * (row.roof_time_us or 0) for row in rows if row.bound == bound)

    return max(("memory", "compute"), key=roof_us)
