"""The interactive view as one HTML file that needs nothing else."""

from __future__ import annotations

import html
from importlib import resources

from ..base.words import printable
from ..base.writing import StrPath, write_text
from ..data.rows import ComparisonData, ReportData
from .headline import headline
from .payload import asset, to_json
from .text import to_text


def write_page(data: ReportData | ComparisonData, file: StrPath) -> None:
    """Replace `file` by the page. Where scripts are blocked, it shows the text table."""
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    page = template.format(
        title=html.escape(printable(headline(data).title)),
        style=asset("widget.css"),
        text=html.escape(to_text(data)),
        # With no "<" left, nothing in a name can end the script element or open a comment.
        payload=to_json(data).replace("<", "\\u003c"),
        script=asset("widget.js"),
    )
    write_text(file, page)
