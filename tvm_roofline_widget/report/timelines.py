"""Ties a timeline to the rows of its report."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.rows import Row
from ..core.timeline import Timeline


def placed(timeline: Timeline, moved: Sequence[int], rows: Sequence[Row]) -> Timeline:
    """With the rows' new places; and where nothing was timed, with the times at the roofs."""
    events = [event._replace(row=moved[event.row]) for event in timeline.events]
    if all(row.timing == "none" for row in rows):
        now_us = 0.0
        for at, event in enumerate(events):
            events[at] = event._replace(start_us=now_us, time_us=rows[event.row].roof_time_us)
            now_us += events[at].time_us or 0
    return replace(timeline, events=tuple(events))
