"""The rows of a report as a pandas DataFrame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..data.rows import COLUMNS, Row

_INT64_MAX = 2**63 - 1


def to_dataframe(rows: Sequence[Row]) -> pd.DataFrame:
    """One line for each row, in nullable types: unknown is NA, and counts stay exact."""
    return pd.DataFrame(
        {
            name: column([getattr(row, name) for row in rows], kind.type)
            for name, kind in COLUMNS.items()
        }
    )


def column(values: Sequence[Any], kind: type) -> pd.Series[Any]:
    """`values` of the Python type `kind`, or None, in the nullable pandas type that holds them."""
    if kind is int and any(value is not None and value > _INT64_MAX for value in values):
        # An upper bound can pass 2**63, and only Python's own integers keep that exact.
        return pd.Series([pd.NA if value is None else value for value in values], dtype=object)
    dtype = {int: "Int64", float: "Float64", bool: "boolean", str: "string"}[kind]
    return pd.Series(values, dtype=dtype)
