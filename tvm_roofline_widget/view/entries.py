"""Each entry's share of the rows, and its runs in order, for the widget."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..core.rows import ReportData, finite
from ..report.phases import is_timed
from ..report.rollups import Share
from .icicle import portions

_FEWEST_RUNS = 4
"""For a curve."""


def entries(report: ReportData, row_ids: Mapping[str, int]) -> list[dict[str, Any]]:
    """In order of first run. Kernels that were called directly are left out: each is its own."""
    shares: dict[str, list[Share]] = defaultdict(list)
    for row in report.rows:
        for part in row.parts if row.entry else ():
            if part.entry:
                shares[part.entry].append(Share.of(row, part))
    names = [n for n in dict.fromkeys([*(r.entry for r in report.runs), *shares]) if n in shares]
    return [
        {
            "name": name,
            "portions": portions(shares[name], report, row_ids) if len(names) > 1 else [],
            "runs": _curve(report, name) if is_timed(report, name) else [],
        }
        for name in names
    ]


def _curve(report: ReportData, entry: str) -> list[list[Any]]:
    """Number, context, tokens, time and time at the roofs. Runs that were summed give a mean."""
    points, number = [], 0
    for runs in report.runs:
        if runs.entry == entry and runs.total.time_us is not None:
            count, context = runs.tokens or (None, None)
            sums = (context, count, runs.total.time_us, runs.total.roof_time_us)
            means = [finite(total and float(f"{total / runs.number:.6g}")) for total in sums]
            points.append([number + 1, *means])
        number += runs.number
    return points if len(points) >= _FEWEST_RUNS else []
