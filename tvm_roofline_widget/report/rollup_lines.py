"""A roll-up as the lines of a table."""

import collections
import numbers
from collections.abc import Iterator
from typing import Any

from ..core.errors import RooflineError
from ..core.rows import ReportData, Runs, Tokens, Total, share_pct
from ..core.words import did_you_mean
from .phases import has_tokens, is_timed, per_second, phases_of
from .rollups import roll_up

GROUPINGS = ("layer", "operator", "entry", "run")
TOTAL_COLUMNS: dict[str, type] = {
    "calls": int,
    "total_time_us": float,
    "time_pct": float,
    "total_flops": int,
    "total_bytes": int,
    "total_roof_time_us": float,
    "efficiency_pct": float,
}
_RATES: dict[str, type] = {"runs_per_s": float, "roof_runs_per_s": float}
_OF_TOKENS: dict[str, dict[str, type]] = {
    "entry": {"tokens": int, "tokens_per_s": float, "roof_tokens_per_s": float},
    "run": {"entry": str, "tokens": int, "context": int},
}


def rollup_columns(data: ReportData, by: str) -> dict[str, type]:
    columns = {
        by: int if by == "run" else str,
        **TOTAL_COLUMNS,
        **(_RATES if by == "entry" else {}),
    }
    return columns | (_OF_TOKENS.get(by, {}) if has_tokens(data) else {})


def rollup_lines(data: ReportData, by: Any, depth: Any = None) -> list[tuple[Any, ...]]:
    """With the cells of `rollup_columns`."""
    _check(data, by, depth)
    whole_us, width = sum(r.measured_us or 0 for r in data.rows), len(rollup_columns(data, by))

    def line(name: object, total: Total) -> tuple[Any, ...]:
        return name, total.calls, total.time_us, share_pct(total.time_us, whole_us), *total[2:]

    if by == "run":
        each = enumerate((run for runs in data.runs for run in _each_run(runs)), 1)
        return [
            (*line(number, run.total), run.entry, *(run.tokens or (None, None)))[:width]
            for number, run in each
        ]
    lines = roll_up(data.rows, by, depth)
    if by != "entry":
        return [line(name, total) for name, total in lines.items()]
    counts: collections.Counter[str] = collections.Counter()
    for runs in data.runs:
        counts[runs.entry] += runs.number
    found, phases = [], phases_of(data)
    for name, total in lines.items():
        count = counts.get(name)
        times_us = total.time_us if is_timed(data, name) else None, total.roof_time_us
        runs_per_s = [per_second(count, us) for us in times_us]
        phase = phases.get(name)
        tokens = (
            (phase.tokens, phase.tokens_per_s, phase.roof_tokens_per_s) if phase else (None,) * 3
        )
        found.append((name, count, *line(name, total)[2:], *runs_per_s, *tokens))
    return [cells[:width] for cells in found]


def _check(data: ReportData, by: Any, depth: Any) -> None:
    if depth is not None and by != "layer":
        raise RooflineError('`depth` cuts the names of layers, so it needs by="layer".')
    if not isinstance(by, str) or by not in GROUPINGS:
        hint = did_you_mean(by, GROUPINGS) if isinstance(by, str) else ""
        raise RooflineError(
            f"There is no roll-up by {by!r}. {hint}Choose from {', '.join(GROUPINGS)}."
        )
    whole = isinstance(depth, numbers.Integral) and not isinstance(depth, bool)
    if depth is not None and not (whole and depth >= 1):
        raise RooflineError(f"The depth is {depth!r}. Give a whole number, 1 or more.")
    if by == "run" and not data.runs:
        raise RooflineError(
            "This report does not list its runs, as no CSV or file of an earlier release does. "
            "Profile again, and keep the report with `save`."
        )


def _each_run(runs: Runs) -> Iterator[Runs]:
    """Runs that were only summed get their mean. Counts stay whole, and add up."""
    number, total = runs.number, runs.total
    for at in range(number):
        calls, flops, size, count, context = (
            None if n is None else (n + at) // number
            for n in (total.calls, total.flops, total.bytes, *(runs.tokens or (None, None)))
        )
        time_us, roof_us = (us and us / number for us in (total.time_us, total.roof_time_us))
        own = Total(calls or 0, time_us, flops, size, roof_us, total.efficiency_pct)
        yield Runs(runs.entry, 1, own, None if count is None else Tokens(count, context))
