"""Reads the calls in an old report, from its JSON or its CSV."""

import re
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from ...data.rows import Column, ReportData
from ..numerals import UNKNOWN_SPELLINGS, Numerals
from ..schema import DAMAGED, Number, Text, validated, wrong
from ..sheet import Sheet, key, validated_line
from .peaks import Microseconds, OldCall, Tagged
from .rows import to_report

_TEXTS = ("Name", "Device", "Argument Shapes", "Hash", "Bound")
_NUMBERS = {
    "Duration (us)": Column(float),
    **dict.fromkeys(("Count", "Estimated FLOPs", "Loaded Bytes"), Column(int, True)),
    **dict.fromkeys(("FLOP/s", "Bandwidth", "Percent of Theoretical Optimal"), Column(float, True)),
}
_NOT_FINITE = UNKNOWN_SPELLINGS | {"inf", "-inf"}

# The quotes around the tag cannot occur inside a JSON string, so no name is touched.
_BARE_NUMBER = re.compile(r'("(?:ratio|percent|microseconds)"\s*:\s*)-?(?:nan(?:\(ind\))?|inf)')


class _DeviceTotal(BaseModel):
    duration_us: Microseconds[Number | None] = Field(None, alias="Duration (us)")


class _OldReport(BaseModel):
    calls: list[OldCall]
    configuration: dict[Text, Tagged[Number | Text | None]] = {}
    device_metrics: dict[Text, _DeviceTotal]


_OLD_REPORT, _OLD_CALL = TypeAdapter(_OldReport), TypeAdapter(OldCall)


def mend_old_json(text: str) -> str:
    """`text` without the bare `nan` and `inf` that C++ streams wrote into it."""
    return _BARE_NUMBER.sub(r"\1null", text) if '"microseconds"' in text else text


def is_old_header(titles: set[str]) -> bool:
    return {key("Name"), key("Duration (us)")} <= titles and bool(
        {"device", "percent", "count"} & titles
    )


def read_old_json(document: dict[str, Any]) -> ReportData:
    """The report in a document that `Report.json()` wrote."""
    saved = validated(_OLD_REPORT, document, DAMAGED)
    settings = {title: value for title, value in saved.configuration.items() if value is not None}
    for title, value in settings.items():
        if "Peak" in title and isinstance(value, str):
            raise wrong(f"configuration.{title}", value, "must be a number")
    for device, total in saved.device_metrics.items():
        if total.duration_us is not None:
            settings[f"Profiled time on {device} (us)"] = total.duration_us
    return to_report(saved.calls, settings)


def read_old_csv(sheet: Sheet) -> ReportData:
    """The report in a table that `Report.csv()` wrote."""
    positions = sheet.positions(_TEXTS)
    # Each call names its device, and a spreadsheet's line of totals or units does not.
    device = positions.get("Device", positions["Name"])
    lines = [line for line in sheet.lines if line.cells[device].strip()]
    numerals = Numerals(Sheet(sheet.header, lines, sheet.delimiter), _NUMBERS)
    calls = []
    for line in lines:
        values: dict[str, Any] = {title: line.cells[at] or None for title, at in positions.items()}
        values["Bound"] = (values.get("Bound") or "").strip().lower() or None
        values |= {title: numerals.value(line, title, _NOT_FINITE) for title in _NUMBERS}
        calls.append(validated_line(_OLD_CALL, line, values))
    left_out = [line.number for line in sheet.lines if not line.cells[device].strip()]
    return to_report(calls, {}, left_out)
