"""What a report or a comparison shows as the value of a cell."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from ..data.rows import ViewData
from .payload import asset
from .text import to_text

if TYPE_CHECKING:
    from .widget import OutputWidget

_WIDGET = "application/vnd.jupyter.widget-view+json"


def load_drawing() -> None:
    """Import what `mimebundle` will need, which takes half a second."""
    if not _in_terminal():
        from . import figure, widget  # noqa: F401


def _in_terminal() -> bool:
    from IPython.terminal.interactiveshell import TerminalInteractiveShell

    return isinstance(get_ipython(), TerminalInteractiveShell)


def mimebundle(data: ViewData, view: OutputWidget | None = None) -> dict[str, Any]:
    """The widget, the picture and the table, for a front end to show the best that it can.

    A terminal gets the table alone.
    """
    if _in_terminal():
        return {"text/plain": to_text(data)}

    from .figure import to_png
    from .widget import OutputWidget

    png = base64.b64encode(to_png(data)).decode()
    view = view or OutputWidget(data)
    publish({"application/javascript": _standby(png)})
    return {
        _WIDGET: {"version_major": 2, "version_minor": 1, "model_id": view.model_id},
        "image/png": png,
        "text/plain": to_text(data),
    }


def publish(bundle: dict[str, str]) -> None:
    """Add an output to the current cell, if this is a notebook."""
    if (shell := get_ipython()) is not None and hasattr(shell, "kernel"):
        shell.display_pub.publish(bundle)


def _standby(png: str) -> str:
    """A script that shows the picture for as long as the next output shows nothing.

    JupyterLab after a restart, and nbconvert's page when offline, choose the widget, fail to
    load it, and never turn to the picture beside it. GitHub runs no script, and needs none.
    """
    return asset("standby.js").replace("PICTURE_IN_BASE64", png)
