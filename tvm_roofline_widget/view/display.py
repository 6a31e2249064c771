"""What a report, a comparison or a sweep shows as the value of a cell."""

from __future__ import annotations

import base64
import contextlib
import io
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from ..core.errors import RooflineError, tvm_cause
from .forms import Shown, to_png, to_text
from .payload import asset

if TYPE_CHECKING:
    from .trials import Fixer
    from .widget import OutputWidget

Bundle = dict[str, Any]


def load_drawing() -> None:
    """Import what `mimebundle` will need, which takes half a second."""
    if not _in_terminal():
        from . import figure, widget  # noqa: F401


def _in_terminal() -> bool:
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


def mimebundle(
    data: Shown,
    view: OutputWidget | None = None,
    fixer: Fixer | None = None,
    text: str | None = None,
) -> Bundle | tuple[Bundle, Bundle]:
    """The widget, the picture and the table, for a front end to show the best that it can.

    A terminal gets the table alone. One that cannot be made is left out. `text` replaces the table.
    On Colab the result comes with metadata, which says how to load the widget.
    """
    bundle: Bundle = {"text/plain": "A roofline report."}
    metadata: Bundle = {}
    with attempt("Drawing the table"):
        bundle["text/plain"] = text or to_text(data)
    if _in_terminal():
        return bundle
    with attempt("Drawing the widget"):
        from .widget import OutputWidget

        if view is None:
            view = OutputWidget(data)
            view._offer_fixes(fixer)
        live, metadata = OutputWidget._repr_mimebundle_(view) or ({}, {})
        bundle = live | bundle
    bundle = with_picture(bundle, [data])
    return (bundle, metadata) if metadata else bundle


def with_picture(bundle: Bundle, views: Sequence[Shown]) -> Bundle:
    """Adds the views' picture to a widget's bundle, and the output that stands by for it."""
    with attempt("Drawing the picture"):
        png = base64.b64encode(_stacked([to_png(data) for data in views])).decode()
        bundle = {**bundle, "image/png": png}
        # nbconvert warns of an output that has no form for Markdown or LaTeX.
        publish({"application/javascript": _standby(png), "text/plain": ""})
    return bundle


def _stacked(pictures: Sequence[bytes]) -> bytes:
    """One under the other, since an output holds one picture."""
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
    return asset("standby.js").replace("PICTURE_IN_BASE64", png)
