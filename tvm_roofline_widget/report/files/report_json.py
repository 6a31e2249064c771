"""A whole report as JSON, written and read back."""

import json
import numbers
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from typing_extensions import NotRequired, TypedDict

from ...core import schema
from ...core.errors import RooflineError
from ...core.gc_pause import gc_paused
from ...core.rows import COLUMNS, Detail, LevelTraffic, ReportData, Row, RunDevice, finite
from ...core.schema import MAX_BYTES, VERSION_KEY, Count, Number, Text, Unreadable, wrong
from ...core.writing import StrPath, write_text
from .machine_file import machine_from_dict, machine_to_dict
from .saved_calls import (
    SavedPart,
    SavedRuns,
    check_parts,
    read_parts,
    read_runs,
    read_timeline,
    saved_runs,
    saved_timeline,
)

JSON_FORMAT = "tvm-roofline-report"
JSON_VERSION = 2
_ENCODE = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class _SavedCrossing(TypedDict):
    roof: Text
    bytes: Annotated[Count, Field(ge=1)]
    gbyte_per_s: Annotated[Number, Field(ge=1 / schema.MAX_NUMBER)]


class _SavedDevice(TypedDict):
    name: Text
    threads: Count | None


class _SavedDetail(TypedDict):
    script: Count | None
    count_reason: Text | None
    operators: list[Text]
    crossings: NotRequired[list[_SavedCrossing]]
    parts: NotRequired[list[SavedPart]]
    part_amounts: NotRequired[list[tuple[Count, Count, Count]]]
    only_weights: NotRequired[bool]


_ADDED = {name: NotRequired[schema.CELL_TYPES[name]] for name in schema.ADDED_COLUMNS}
_SavedRow = TypedDict("_SavedRow", schema.CELL_TYPES | _ADDED | {"detail": _SavedDetail})  # type: ignore[misc]


class _SavedReport(TypedDict):
    format_version: Annotated[Count, Field(ge=1)]
    label: Text | None
    wall_time_us: Number | None
    warnings: list[Text]
    environment: dict[Text, Text]
    device: NotRequired[_SavedDevice | None]
    waiting_pct: NotRequired[Annotated[Number, Field(ge=0, le=100)] | None]
    machine: dict[str, Any]
    sequence: list[Count]
    rows: list[Any]  # checked one by one, so that no second copy of them all is held
    scripts: list[Text]
    runs: NotRequired[list[SavedRuns]]
    run_tokens: NotRequired[list[tuple[Count, Count | None] | None]]
    wall_observed: NotRequired[Annotated[bool, Field(strict=True)]]
    timelines: NotRequired[list[Any]]


_SAVED_REPORT, _SAVED_ROW = TypeAdapter(_SavedReport), TypeAdapter(_SavedRow)


def read_report(document: dict[str, Any]) -> ReportData:
    """The report in a document that `write_json` wrote."""
    schema.check_version(document.get(VERSION_KEY), JSON_VERSION)
    saved = schema.validated(_SAVED_REPORT, document, schema.DAMAGED)
    rows: dict[str, Row] = {}
    for number, entry in enumerate(saved["rows"]):
        row = _read_row(entry, saved["scripts"], f"rows[{number}]")
        if rows.setdefault(row.name, row) is not row:
            raise wrong(f"rows[{number}].name", row.name, "an earlier row has that name")
    for place, index in enumerate(saved["sequence"]):
        if index >= len(rows):
            raise wrong(f"sequence[{place}]", index, f"there are {len(rows)} rows")
    try:
        machine = machine_from_dict(saved["machine"])
    except Unreadable as error:
        raise Unreadable(f"its `machine` is damaged: {error}") from None
    device = RunDevice(**named) if (named := saved.get("device")) else None
    rest = (tuple(saved["warnings"]), saved["environment"], tuple(saved["sequence"]), device)
    return ReportData(
        tuple(rows.values()),
        machine,
        saved["label"],
        saved["wall_time_us"],
        *rest,
        runs=read_runs(saved.get("runs", []), saved.get("run_tokens")),
        timelines=tuple(
            read_timeline(entry, len(rows), f"timelines[{number}]")
            for number, entry in enumerate(saved.get("timelines", ()))
        ),
        waiting_pct=saved.get("waiting_pct"),
        wall_observed=saved.get("wall_observed", False),
    )


def _read_row(entry: Any, scripts: list[str], path: str) -> Row:
    cells: dict[str, Any] = dict(schema.validated(_SAVED_ROW, entry, schema.DAMAGED, at=path))
    saved = cells.pop("detail")
    index = saved["script"]
    if index is not None and index >= len(scripts):
        raise wrong(f"{path}.detail.script", index, f"there are {len(scripts)} scripts")
    script = None if index is None else scripts[index]
    levels = tuple(LevelTraffic(**level) for level in saved.get("crossings", ()))
    parts = read_parts(saved.get("parts", []), saved.get("part_amounts"), path)
    operators, only_weights = tuple(saved["operators"]), saved.get("only_weights", False)
    detail = Detail(script, saved["count_reason"], operators, levels, parts, only_weights)
    check_parts(row := Row(**cells, detail=detail), path)
    return row


@gc_paused()
def write_json(data: ReportData, file: StrPath) -> None:
    """Replace `file` by the report, whole or not at all, and only if `load` can open it."""
    document = _document(data)
    try:
        read_report(document)
    except Unreadable as error:
        raise RooflineError(
            f"The report was not saved, because `load` would refuse it: {error} "
            "`to_csv` still writes its table."
        ) from None
    text = _text(document)
    if len(text) > MAX_BYTES:
        raise RooflineError(
            f"The report was not saved: it takes {len(text):,} bytes, and `load` opens at most "
            f"{MAX_BYTES:,}. `to_csv` writes its table without the TIR text."
        )
    write_text(file, text)


def _document(data: ReportData) -> dict[str, Any]:
    scripts: dict[str, int] = {}
    rows = [_saved_row(row, scripts) for row in data.rows]
    document = {
        "format": JSON_FORMAT,
        VERSION_KEY: JSON_VERSION,
        "label": data.label,
        "wall_time_us": _plain(data.wall_time_us),
        "warnings": list(data.warnings),
        "environment": dict(data.environment),
        "device": data.device and data.device._asdict(),
        "waiting_pct": _plain(data.waiting_pct),
        "machine": machine_to_dict(data.machine),
        "sequence": [int(index) for index in data.sequence],
        "rows": rows,
        "scripts": list(scripts),
        "runs": [list(map(_plain, saved_runs(runs))) for runs in data.runs],
        "timelines": list(map(saved_timeline, data.timelines)),
    }
    if any(runs.tokens for runs in data.runs):
        document["run_tokens"] = [runs.tokens and list(runs.tokens) for runs in data.runs]
    return document | ({"wall_observed": True} if data.wall_observed else {})


def _saved_row(row: Row, scripts: dict[str, int]) -> dict[str, Any]:
    entry = {name: _plain(getattr(row, name)) for name in COLUMNS}
    script = row.detail.script
    entry["detail"] = {
        "script": None if script is None else scripts.setdefault(script, len(scripts)),
        "count_reason": row.detail.count_reason,
        "operators": list(row.detail.operators),
    }
    if row.detail.crossings:
        entry["detail"]["crossings"] = [level._asdict() for level in row.detail.crossings]
    if row.detail.only_weights:
        entry["detail"]["only_weights"] = True
    if row.detail.parts:
        entry["detail"]["parts"] = [list(map(_plain, part[:5])) for part in row.detail.parts]
    if amounts := [list(part.amounts) for part in row.detail.parts if part.amounts]:
        entry["detail"]["part_amounts"] = amounts
    return entry


def _plain(value: Any) -> Any:
    """`value` in a type that strict JSON has: no NumPy scalar, NaN or infinity."""
    if value is None or type(value) in (str, int):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return finite(float(value)) if isinstance(value, numbers.Real) else str(value)


def _text(document: dict[str, Any]) -> str:
    """ASCII, with a line for each key, row and script, so that diff and grep are of use."""
    pieces: list[str] = []
    for key, value in document.items():
        pieces.append(f'{"," if pieces else "{"}\n"{key}":')
        if key in ("rows", "scripts", "runs", "timelines") and value:
            pieces += ["[\n", ",\n".join(map(_ENCODE, value)), "\n]"]
        else:
            pieces.append(_ENCODE(value))
    return "".join([*pieces, "\n}\n"])
