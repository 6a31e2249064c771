"""The comparison that users hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..data.rows import ComparisonData
from .viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Viewable):
    """Two reports side by side: what became faster or slower, and whether that is noise."""

    _data: ComparisonData

    def __init__(self, data: ComparisonData) -> None:
        self._data = data

    @property
    def speedup(self) -> float | None:
        """The total time before over the total time after; None if either is not known."""
        return self._data.speedup

    @property
    def significant(self) -> bool | None:
        """Whether the totals differ by more than their noise; None if that cannot be told."""
        return self._data.significant

    @property
    def warnings(self) -> list[str]:
        """Why the two reports may not be like for like."""
        return list(self._data.warnings)

    def to_dataframe(self) -> pd.DataFrame:
        """One line for each group, longest time first. Its rows' names are joined by ` + `."""
        from ..report.table import changes_to_dataframe

        return changes_to_dataframe(self._data.changes)
