"""The ways to look at a report or a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..base.writing import StrPath
from ..data.rows import ComparisonData, ReportData
from ..view.page import write_page
from ..view.text import to_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..view.widget import RooflineWidget


class Viewable:
    """Each view is imported on use: matplotlib and ipywidgets take a second to load."""

    _data: ReportData | ComparisonData

    def to_html(self, file: StrPath) -> None:
        """Write the interactive view as one page that works offline."""
        write_page(self._data, file)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the roofline with matplotlib, on `ax` or on a new figure."""
        from ..view.figure import plot

        return plot(self._data, ax)

    def widget(self) -> RooflineWidget:
        """A new interactive view."""
        from ..view.widget import RooflineWidget

        return RooflineWidget(self._data)

    def __repr__(self) -> str:
        return to_text(self._data)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from ..view.display import mimebundle

        return mimebundle(self._data)


def full_text(result: Viewable) -> str:
    """As `repr`, but with every row."""
    return to_text(result._data, max_rows=None)
