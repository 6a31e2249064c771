"""Works out what changed between two things that were timed by turns."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...core.changes import Change, ComparisonData, OutputDifference
from ...core.paired import PairedSamples, Speedup, group_speedup, is_settled, total_speedup
from ...core.rows import ReportData, total_weight_us
from ...core.words import percent, plural
from . import comparability
from .changes import longest_first
from .groups import Group, group

RowTurns = Mapping[str, Sequence[float]]
"""By a row's name, the time of all its calls in each turn."""

_WIDE = 0.03


def compare_interleaved(
    before: ReportData,
    after: ReportData,
    turns: PairedSamples,
    rows_us: Sequence[RowTurns] = ({}, {}),
    outputs: OutputDifference | None = None,
) -> ComparisonData:
    """`rows_us` is not needed where each side is one kernel."""
    total, groups = total_speedup(turns), group(before, after)
    timed = [found for found in groups if _has_turns(found, rows_us)]

    def speedup_of(found: Group) -> Speedup | None:
        if len(groups) == 1:
            return total
        if found not in timed:
            return None
        sides = zip(found.rows, rows_us, strict=True)
        times_us = [np.sum([each[row.name] for row in rows], axis=0) for rows, each in sides]
        calls = max(sum(row.calls for row in rows) for rows in found.rows)
        return group_speedup(
            turns, times_us, groups=len(timed), calls=calls, misplaced_us=sum(found.misplaced_us)
        )

    count = len(turns.blocks)
    doubt = None if is_settled(turns) else _doubt(total, count)
    differing = outputs.summary if outputs and not outputs.agrees else None
    return ComparisonData(
        before,
        after,
        longest_first(_change(found, speedup_of(found)) for found in groups),
        total.ratio,
        total.interval.excludes_one,
        tuple(filter(None, (differing, doubt, *comparability.notes(before, after)))),
        total.interval,
        count,
        outputs,
        doubt,
    )


def _has_turns(found: Group, rows_us: Sequence[RowTurns]) -> bool:
    sides = zip(found.rows, rows_us, strict=True)
    return all(rows and all(row.name in each for row in rows) for rows, each in sides)


def _change(found: Group, speedup: Speedup | None) -> Change:
    before, after = (tuple(row.name for row in rows) for rows in found.rows)
    old, new = map(total_weight_us, found.rows)
    if speedup is None:
        return Change(before, after, old, new, None, None)
    ratio, interval = speedup
    return Change(before, after, old, new, ratio, interval.excludes_one, interval)


def _doubt(total: Speedup, count: int) -> str | None:
    margin = total.interval.high / total.ratio - 1
    if total.interval.excludes_one or margin <= _WIDE:
        return None
    return (
        f"In {plural(count, 'turn')} each, a change under {percent(100 * margin)} cannot be told "
        "from noise. Raise the budget, or compare when the machine is quiet."
    )
