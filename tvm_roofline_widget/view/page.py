"""The interactive view as one HTML file that needs nothing else."""

from __future__ import annotations

import html

from ..base.words import printable
from ..base.writing import StrPath, write_text
from ..data.rows import ComparisonData, ReportData
from .headline import headline
from .payload import asset, to_json
from .text import to_text

_PAGE = """<!doctype html>
<html lang="en" class="tvm-roofline-page">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<main><pre>{text}</pre></main>
<script type="application/json" id="payload">{payload}</script>
<script type="module">{script}
roofline.page(document.querySelector("main"), document.getElementById("payload").textContent);
</script>
</body>
</html>
"""


def write_page(data: ReportData | ComparisonData, file: StrPath) -> None:
    """Replace `file` by the page. Where scripts are blocked, it shows the text table."""
    page = _PAGE.format(
        title=html.escape(printable(headline(data).title)),
        style=asset("widget.css"),
        text=html.escape(to_text(data)),
        # With no "<" left, nothing in a name can end the script element or open a comment.
        payload=to_json(data).replace("<", "\\u003c"),
        script=asset("widget.js"),
    )
    write_text(file, page)
