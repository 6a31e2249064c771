"""The interactive view in a notebook."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets

from ..base.errors import RooflineError
from ..base.words import did_you_mean
from ..data.rows import ViewData
from .payload import asset, rows_by_key, to_json

if TYPE_CHECKING:
    import pandas as pd


class OutputWidget(anywidget.AnyWidget):
    """The front end alone, for a cell's output.

    ipywidgets keeps every widget until the kernel stops, so this holds the compressed payload
    and not the report.
    """

    _esm = asset("widget.js")
    _css = asset("widget.css")
    _payload = traitlets.Bytes().tag(sync=True)
    selected = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, data: ViewData) -> None:
        super().__init__(_payload=zlib.compress(to_json(data).encode()))


class _UnknownRowError(RooflineError, traitlets.TraitError):
    """Also a TraitError, on which traitlets rolls a batch of changes back."""


class RooflineWidget(OutputWidget):
    """An interactive roofline. `Report.widget()` makes one.

    `selected` is the list of the pinned rows' names: set it, or `observe` it.
    `selected_dataframe` holds those rows.
    """

    selected_dataframe: traitlets.Instance[pd.DataFrame] = traitlets.Instance(
        "pandas.DataFrame", read_only=True
    )

    def __init__(self, data: ViewData) -> None:
        if not isinstance(data, ViewData):
            raise RooflineError("A RooflineWidget comes from a report: call report.widget().")
        self._data = data
        self._rows = rows_by_key(data)
        super().__init__(data)

    @traitlets.validate("selected")
    def _check_names(self, proposal: Any) -> list[str]:
        for name in proposal.value:
            if name not in self._rows:
                hint = did_you_mean(name, self._rows)
                raise _UnknownRowError(
                    f"No row is named {name!r}. {hint}The table's `name` column lists them."
                )
        return list(dict.fromkeys(proposal.value))

    @traitlets.default("selected_dataframe")
    def _selected_rows(self) -> pd.DataFrame:
        from ..report.table import to_dataframe

        return to_dataframe(tuple(self._rows[name] for name in self.selected))

    @traitlets.observe("selected")
    def _follow_selection(self, _: Any) -> None:
        self.set_trait("selected_dataframe", self._selected_rows())

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from .display import mimebundle

        return mimebundle(self._data, self)
