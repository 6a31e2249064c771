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
        import pandas as pd

        from ..report.table import column

        changes = self._data.changes
        return pd.DataFrame(
            {
                "before": column([_joined(change.before) for change in changes], str),
                "after": column([_joined(change.after) for change in changes], str),
                "before_us": column([change.before_us for change in changes], float),
                "after_us": column([change.after_us for change in changes], float),
                "speedup": column([change.speedup for change in changes], float),
                "significant": column([change.significant for change in changes], bool),
            }
        )


def _joined(names: tuple[str, ...]) -> str | None:
    return " + ".join(names) if names else None
