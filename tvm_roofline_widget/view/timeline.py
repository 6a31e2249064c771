"""A timeline and its memory in few bytes. js/src/model/run.ts is the other side."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..core.rows import ReportData, computes, share_pct
from ..core.schema import finite
from ..core.timeline import Block, Timeline

_NS, _PS = 1e-3, 1e-6


def timelines(report: ReportData, row_ids: Mapping[str, int]) -> list[dict[str, Any]]:
    ids = [row_ids[row.name] for row in report.rows]
    return [_encoded(report, timeline, ids) for timeline in report.timelines if timeline.events]


def _encoded(report: ReportData, timeline: Timeline, ids: Sequence[int]) -> dict[str, Any]:
    """Encode a timeline in whole ticks, with starts and sizes as differences, which compress."""
    tick_us = _PS if report.is_estimate else _NS
    sites: dict[tuple[int, str | None], int] = {}
    at_site = [sites.setdefault((ids[e.row], e.layer), len(sites)) for e in timeline.events]
    times = [finite(event.time_us) for event in timeline.events]
    return {
        "entry": timeline.entry,
        "notes": timeline.notes,
        "tick_us": tick_us,
        "events": at_site,
        "sites": list(sites),
        "starts": _steps(round((finite(e.start_us) or 0) / tick_us) for e in timeline.events),
        "times": [None if us is None else round(us / tick_us) for us in times],
        "memory": _memory(report, timeline, ids),
    }


def _memory(report: ReportData, timeline: Timeline, ids: Sequence[int]) -> dict[str, Any] | None:
    if timeline.peak is None:
        return None
    calls: dict[str | None, list[int]] = defaultdict(list)
    for index, event in enumerate(timeline.events):
        if computes(report.rows[event.row].kind):
            calls[event.layer].append(index)

    def row_of(block: Block) -> int | None:
        """The row of the first call of the block's layer while it is held."""
        own = calls[block.layer] if block.layer or block.kind == "scratch" else []
        at = bisect.bisect_left(own, block.first)
        return ids[timeline.events[own[at]].row] if own[at:] and own[at] <= block.last else None

    peak_bytes = timeline.peak_bytes
    holders = [
        block._asdict() | {"share": share_pct(block.bytes, peak_bytes), "row": row_of(block)}
        for block in timeline.at_peak
    ]
    return {
        "peak": timeline.peak,
        "peak_bytes": peak_bytes,
        "live": [(kind, _steps(timeline.live_bytes(kind))) for kind in timeline.kinds],
        "holders": holders,
    }


def _steps(values: Iterable[int]) -> list[int]:
    return [after - before for before, after in itertools.pairwise([0, *values])]
