"""The forms in which a cell shows a report, a comparison or a sweep: text, picture and payload."""

from __future__ import annotations

import base64
import contextlib
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from ..core.changes import ViewData
from ..core.errors import RooflineError, tvm_cause
from ..core.sweep import SweepData
from ..report.table import records_frame, sweep_frame
from . import payload, text
from .sweep.payload import lines_by_key, sweep_json
from .sweep.summary import sweep_text

if TYPE_CHECKING:
    import pandas as pd

Shown = ViewData | SweepData
Bundle = dict[str, Any]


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
    return sweep_frame(data, rows) if isinstance(data, SweepData) else records_frame(rows)


def bundle_of(
    data: Shown, live_bundle: Callable[[], tuple[Bundle, Bundle]], table: str | None = None
) -> Bundle | tuple[Bundle, Bundle]:
    """Gather the widget, the picture and the table, for a front end to show the best that it can.

    A terminal gets the table alone. A form that cannot be made is left out. On Colab the result
    comes with metadata, which says how to load the widget.
    """
    bundle: Bundle = {"text/plain": "A roofline report."}
    metadata: Bundle = {}
    with attempt("Drawing the table"):
        bundle["text/plain"] = table or (
            sweep_text(data) if isinstance(data, SweepData) else text.to_text(data)
        )
    if in_terminal():
        return bundle
    with attempt("Drawing the widget"):
        live, metadata = live_bundle()
        bundle = live | bundle
    bundle = with_picture(bundle, [data])
    return (bundle, metadata) if metadata else bundle


def in_terminal() -> bool:
    from IPython.terminal.interactiveshell import TerminalInteractiveShell

    return isinstance(get_ipython(), TerminalInteractiveShell)


def say(message: str) -> None:
    print(f"roofline: {message}", file=sys.stderr)


@contextlib.contextmanager
def attempt(step: str, comfort: str = "The report itself is whole.") -> Iterator[None]:
    """If the block fails, say so in a line, and go on."""
    try:
        yield
    except RooflineError as error:
        say(f"{error} {comfort}")
    except Exception as error:
        say(f"{step} failed ({type(error).__name__}: {tvm_cause(error)}). {comfort}")


def with_picture(bundle: Bundle, views: Sequence[Shown]) -> Bundle:
    """Adds the views' picture to a widget's bundle, and the output that stands by for it."""
    with attempt("Drawing the picture"):
        png = base64.b64encode(_stacked([to_png(data) for data in views])).decode()
        bundle = {**bundle, "image/png": png}
        # nbconvert warns of an output that has no form for Markdown or LaTeX.
        publish({"application/javascript": _standby(png), "text/plain": ""})
    return bundle


def _stacked(pictures: Sequence[bytes]) -> bytes:
    """Join pictures one under the other, since an output holds only one."""
    if len(pictures) == 1:
        return pictures[0]
    from PIL import Image

    images = [Image.open(io.BytesIO(picture)) for picture in pictures]
    size = max(image.width for image in images), sum(image.height for image in images)
    whole, top, file = Image.new("RGB", size, "white"), 0, io.BytesIO()
    for image in images:
        whole.paste(image, (0, top))
        top += image.height
    whole.save(file, "png")
    return file.getvalue()


def publish(bundle: dict[str, str]) -> None:
    """Add an output to the current cell, if this is a notebook."""
    if (shell := get_ipython()) is not None and hasattr(shell, "kernel"):
        shell.display_pub.publish(bundle)


def _standby(png: str) -> str:
    """A script that shows the picture for as long as the next output shows nothing.

    JupyterLab after a restart, and nbconvert's page when offline, choose the widget, fail to
    load it, and never turn to the picture beside it. GitHub runs no script, and needs none.
    """
    return payload.asset("standby.js").replace("PICTURE_IN_BASE64", png)
