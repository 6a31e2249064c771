"""What the front end draws of a sweep. js/src/sweep.ts is the other side."""

import json
from dataclasses import asdict
from typing import Any

from ...core.sweep import SweepData, sizes_in_words
from ...report.files.csv_write import lines_as_csv
from ...report.sweep_lines import sweep_columns, sweep_lines
from ..payload import file_stem, page_of
from .charts import curves, trail_roofs, trails
from .summary import sweep_headline, sweep_legend, sweep_table, sweep_text
from .trails import tracks


def lines_by_key(data: SweepData) -> dict[str, dict[str, Any]]:
    """Each point's line under the name that selects it, such as "batch=1, seq=64"."""
    keys = (sizes_in_words(data.symbols, point.sizes) for point in data.points)
    return dict(zip(keys, sweep_lines(data), strict=True))


def sweep_csv(data: SweepData) -> str:
    return lines_as_csv(sweep_columns(data), (line.values() for line in sweep_lines(data)))


def sweep_json(data: SweepData) -> str:
    """ASCII JSON."""
    headings, table = sweep_table(data)
    payload = {
        "headline": asdict(sweep_headline(data)),
        "points": list(lines_by_key(data)),
        "tracks": [[track.name, asdict(trails(data, track))] for track in tracks(data)],
        "roofs": [asdict(roof) for roof in trail_roofs(data)],
        "curves": [asdict(lines) for lines in curves(data)],
        "headings": headings,
        "table": table,
        "legend": sweep_legend(data),
        "stem": f"{file_stem(data.label)}-sweep",
        "csv": [sweep_csv(data)],
    }
    return json.dumps(payload, separators=(",", ":"))


def sweep_page(data: SweepData) -> str:
    return page_of(sweep_headline(data).title, sweep_text(data), sweep_json(data))
