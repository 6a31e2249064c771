"""The rows of a report as a pandas DataFrame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ..core.changes import Change, OutputLine
from ..core.rows import COLUMNS, ReportData, Row
from ..core.steps import OptimizationStep
from ..core.sweep import SweepData
from ..core.timeline import Block
from .rollup_lines import rollup_columns, rollup_lines
from .sweep_lines import sweep_columns

_INT64_MAX = 2**63 - 1


def to_dataframe(rows: Sequence[Row]) -> pd.DataFrame:
    """One line for each row, in nullable types: unknown is NA, and counts stay exact."""
    return _frame([vars(row) for row in rows], {name: c.type for name, c in COLUMNS.items()})


def rollup_frame(data: ReportData, by: Any, depth: Any = None) -> pd.DataFrame:
    """A line for each layer, operator, entry or run."""
    lines, types = rollup_lines(data, by, depth), rollup_columns(data, by)
    return _frame([dict(zip(types, line, strict=True)) for line in lines], types)


def sweep_frame(data: SweepData, lines: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    return _frame(lines, sweep_columns(data))


def memory_frame(blocks: Sequence[Block]) -> pd.DataFrame:
    types = {"name": str, "layer": str, "kind": str, "bytes": int}
    return _frame([block._asdict() for block in blocks], types)


def changes_to_dataframe(changes: Sequence[Change]) -> pd.DataFrame:
    sides = dict.fromkeys(("before", "after"), str)
    lines = [vars(c) | {side: " + ".join(vars(c)[side]) or None for side in sides} for c in changes]
    times = dict.fromkeys(("before_us", "after_us", "speedup"), float)
    return _frame(lines, {**sides, **times, "significant": bool})


def outputs_frame(lines: Sequence[OutputLine]) -> pd.DataFrame:
    figures = dict.fromkeys(("max_abs", "max_rel", "cosine"), float)
    return _frame([line._asdict() for line in lines], {"name": str, **figures, "agrees": bool})


def steps_frame(steps: Sequence[OptimizationStep]) -> pd.DataFrame:
    words = dict.fromkeys(("name", "kind", "outcome", "reason"), str)
    return _frame([step._asdict() for step in steps], {**words, "saved_us": float})


def _frame(lines: Sequence[Mapping[str, Any]], types: Mapping[str, type]) -> pd.DataFrame:
    return pd.DataFrame({n: _column([line[n] for line in lines], t) for n, t in types.items()})


def _column(values: Sequence[Any], kind: type) -> pd.Series[Any]:
    """`values` of the Python type `kind`, or None, in the nullable pandas type that holds them."""
    if kind is int and any(value is not None and value > _INT64_MAX for value in values):
        # An upper bound can pass 2**63, and only Python's own integers keep that exact.
        return pd.Series([pd.NA if value is None else value for value in values], dtype=object)
    dtype = {int: "Int64", float: "Float64", bool: "boolean", str: "string"}[kind]
    return pd.Series(values, dtype=dtype)
