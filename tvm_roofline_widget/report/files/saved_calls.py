"""How a report's calls divide, and their order, as JSON: its parts, runs and timelines."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from ...core.rows import Amounts, Part, Row, Runs, Tokens, Total
from ...core.schema import DAMAGED, Count, Number, Text, validated, wrong
from ...core.timeline import Block, Event, MemoryKind, Timeline

MOST_RUNS = 10**10
_Positive = Annotated[Count, Field(ge=1, le=MOST_RUNS)]

SavedPart = tuple[Text | None, Text | None, Text | None, Count, Number | None]
SavedRuns = tuple[
    Text, _Positive, Count, Number | None, Count | None, Count | None, Number | None, Number | None
]


class _SavedTimeline(TypedDict):
    entry: Text
    largest: Annotated[bool, Field(strict=True)]
    notes: list[Text]
    names: list[Text]
    """Events and blocks give each name by its index here."""
    events: list[tuple[Count, Count | None, Number, Number | None]]
    blocks: list[tuple[Count | None, Count | None, MemoryKind, Count, Count, Count]] | None


_SAVED_TIMELINE = TypeAdapter(_SavedTimeline)


def saved_runs(runs: Runs) -> list[Any]:
    return [runs.entry, runs.number, *runs.total]


def read_runs(saved: Sequence[Any], tokens: Sequence[Any] | None) -> tuple[Runs, ...]:
    pairs = _paired(saved, tokens, "run_tokens")
    return tuple(
        Runs(runs[0], runs[1], Total(*runs[2:]), own and Tokens(*own)) for runs, own in pairs
    )


def read_parts(saved: Sequence[Any], amounts: Sequence[Any] | None, path: str) -> tuple[Part, ...]:
    pairs = _paired(saved, amounts, f"{path}.detail.part_amounts")
    return tuple(Part(*part)._replace(amounts=own and Amounts(*own)) for part, own in pairs)


def _paired(items: Sequence[Any], extras: Sequence[Any] | None, key: str) -> list[tuple[Any, Any]]:
    """`extras` is a list that a file may lack, with an element for each item."""
    if extras is not None and len(extras) != len(items):
        raise wrong(f"the length of {key}", len(extras), f"must be {len(items)}")
    return list(zip(items, extras or [None] * len(items), strict=True))


def saved_timeline(timeline: Timeline) -> dict[str, Any]:
    names: dict[str, int] = {}

    def index(name: str | None) -> int | None:
        return None if name is None else names.setdefault(name, len(names))

    events = [[row, index(layer), *times] for row, layer, *times in timeline.events]
    blocks = [[index(name), index(layer), *rest] for name, layer, *rest in timeline.blocks or ()]
    return {
        "entry": timeline.entry,
        "largest": timeline.largest,
        "notes": list(timeline.notes),
        "names": list(names),
        "events": events,
        "blocks": None if timeline.blocks is None else blocks,
    }


def read_timeline(entry: Any, rows: int, path: str) -> Timeline:
    saved = validated(_SAVED_TIMELINE, entry, DAMAGED, at=path)
    names = saved["names"]

    def name(index: int | None) -> str | None:
        if index is not None and index >= len(names):
            raise wrong(f"{path}: an index into names", index, f"there are {len(names)}")
        return None if index is None else names[index]

    events = tuple(Event(row, name(layer), start, us) for row, layer, start, us in saved["events"])
    blocks = tuple(Block(name(b[0]), name(b[1]), *b[2:]) for b in saved["blocks"] or ())
    for at, event in enumerate(events):
        if event.row >= rows:
            raise wrong(f"{path}.events[{at}][0]", event.row, f"there are {rows} rows")
    for at, block in enumerate(blocks):
        if not block.first <= block.last < len(events):
            rule = f"must be from its first event to {len(events) - 1}"
            raise wrong(f"{path}.blocks[{at}][5]", block.last, rule)
    known = None if saved["blocks"] is None else blocks
    return Timeline(saved["entry"], events, known, tuple(saved["notes"]), saved["largest"])


def check_parts(row: Row, path: str) -> None:
    calls = sum(part.calls for part in row.parts)
    if calls != row.calls:
        raise wrong(f"{path}.calls", row.calls, f"its parts have {calls}")
