"""The forms of whatever a cell or a widget shows: a report, a comparison or a sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..core.changes import ViewData
from ..core.sweep import SweepData
from . import payload, text
from .sweep.payload import lines_by_key, sweep_json
from .sweep.summary import sweep_text

if TYPE_CHECKING:
    import pandas as pd

Shown = ViewData | SweepData


def to_text(data: Shown) -> str:
    return sweep_text(data) if isinstance(data, SweepData) else text.to_text(data)


def to_json(data: Shown) -> str:
    return sweep_json(data) if isinstance(data, SweepData) else payload.to_json(data)


def to_png(data: Shown) -> bytes:
    from . import figure
    from .sweep.figure import sweep_png

    return sweep_png(data) if isinstance(data, SweepData) else figure.to_png(data)


def rows_by_key(data: Shown) -> Mapping[str, Any]:
    """What can be pinned, under the name that selects it."""
    return lines_by_key(data) if isinstance(data, SweepData) else payload.rows_by_key(data)


def frame_of(data: Shown, rows: Sequence[Any]) -> pd.DataFrame:
    """Some of `rows_by_key` as a table."""
    from ..report.table import sweep_frame, to_dataframe

    return sweep_frame(data, rows) if isinstance(data, SweepData) else to_dataframe(rows)
