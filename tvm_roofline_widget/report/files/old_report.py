"""Reads the JSON and CSV of the profiler that TVM had until 0.23."""

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from ...core.findings import Times
from ...core.roofs import UNNAMED_MACHINE, Roofs
from ...core.rows import Column, Detail, Kind, ReportData, Row
from ...core.schema import DAMAGED, Number, Text, validated, wrong
from ...core.words import listed
from ..assemble import row_names, with_shares
from ..verdicts import with_rates, with_roof_time, with_times
from .numerals import UNKNOWN_SPELLINGS, Numerals
from .old_calls import Microseconds, OldCall, Peaks, Tagged
from .sheet import Sheet, key, validated_line

_TEXTS = ("Name", "Device", "Argument Shapes", "Hash", "Bound")
_NUMBERS = {
    "Duration (us)": Column(float),
    **dict.fromkeys(("Count", "Estimated FLOPs", "Loaded Bytes"), Column(int, True)),
    **dict.fromkeys(("FLOP/s", "Bandwidth", "Percent of Theoretical Optimal"), Column(float, True)),
}
_NOT_FINITE = UNKNOWN_SPELLINGS | {"inf", "-inf"}

# The quotes around the tag cannot occur inside a JSON string, so no name is touched.
_BARE_NUMBER = re.compile(r'("(?:ratio|percent|microseconds)"\s*:\s*)-?(?:nan(?:\(ind\))?|inf)')

LABEL = "Counted by the rules of TVM's removed profiler"
_REASON = (
    "An estimate of TVM's removed profiler, which may be too high or too low: it ignored guards "
    "and symbolic loop extents."
)
_SOURCE = "This report is from TVM's removed profiler, which timed each call once."
_COUNT_RULES = (
    "FLOPs and bytes are counted by the rules of TVM's removed profiler. They are estimates, "
    "neither exact nor upper bounds, so `count_quality` is unknown."
)
_CPU_RULES = (
    "On a CPU that profiler counted every load and store, which is our `accessed_bytes`, and held "
    "them all to the DRAM roof. `bytes` is not known; intensity, bandwidth, bound and efficiency "
    "rest on accessed bytes, and cannot be compared with those of a new report."
)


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


def to_report(
    calls: Sequence[OldCall], settings: Mapping[str, str | float], left_out: Sequence[int] = ()
) -> ReportData:
    """One row for the calls of each function, device and set of shapes."""
    groups: dict[tuple[Any, ...], list[OldCall]] = {}
    for call in calls:
        groups.setdefault(_identity(call), []).append(call)
    peaks = Peaks(calls, settings)
    names = row_names([group[0].name for group in groups.values()])
    made = [_row(name, group, peaks) for name, group in zip(names, groups.values(), strict=True)]
    rows = dict(zip(groups, with_shares(made), strict=True))
    order = sorted(rows, key=lambda identity: -(rows[identity].total_time_us or 0.0))
    index = {identity: i for i, identity in enumerate(order) if rows[identity].kind == "kernel"}

    warnings = [_SOURCE, *peaks.warnings]
    counted = [call for call in calls if call.loaded_bytes is not None]
    if counted:
        warnings.insert(1, _COUNT_RULES)
    if any(not call.on_gpu for call in counted):
        warnings.insert(2, _CPU_RULES)
    if left_out:
        lines = listed(left_out, 5)
        warnings.append(f"Lines that name no device are not calls, and were left out: {lines}.")

    on_gpu = any(call.on_gpu for call in calls)
    threads = settings.get("Number of threads")
    known_threads = not on_gpu and isinstance(threads, float) and 1 <= threads < 2**31
    roofs = tuple(peaks.compute), (peaks.memory,) if peaks.memory else ()
    pool = int(threads or 0) if known_threads else None
    machine = Roofs(UNNAMED_MACHINE, pool, *roofs, kind="gpu" if on_gpu else "cpu")
    environment = {"source": "TVM's removed profiler"}
    environment |= {k: v if isinstance(v, str) else f"{v:.12g}" for k, v in settings.items()}
    sequence = tuple(index[i] for i in map(_identity, calls) if i in index)
    ordered = tuple(rows[identity] for identity in order)
    # Its own total was timed with the profiler on, so it is no `wall_time_us`.
    return ReportData(ordered, machine, LABEL, None, tuple(warnings), environment, sequence)


def _identity(call: OldCall) -> tuple[Any, ...]:
    if _kind(call.name) != "kernel":
        return call.name, call.device
    return call.name, call.device, call.shapes, call.hash, call.flops, call.loaded_bytes


def _kind(name: str) -> Kind:
    if not name.startswith(("VM::", "vm.builtin.")):
        return "kernel"
    if re.search("Alloc(Storage|Tensor)|alloc_(storage|tensor)", name):
        return "alloc"
    return "copy" if re.search(r"DeviceCopy|\.to_device$", name) else "vm"


def _row(name: str, group: Sequence[OldCall], peaks: Peaks) -> Row:
    first = group[0]
    times = [call.duration_us / (call.count or 1) for call in group]
    quartiles = statistics.quantiles(times, method="inclusive") if len(times) > 1 else None
    spread = max(0.0, quartiles[2] - quartiles[0]) if quartiles else None
    shapes = first.shapes or "" if len({call.shapes for call in group}) == 1 else ""
    row = Row(name, first.name, shapes, sum(call.count or 1 for call in group), _kind(first.name))
    row = with_times(row, Times("observed", statistics.median(times), spread, len(times)))
    if first.flops is None or first.loaded_bytes is None:
        return row
    # Where the profiler merged calls, it summed their counts as it did their times.
    flops, traffic = first.flops // (first.count or 1), first.loaded_bytes // (first.count or 1)
    row = replace(row, bytes=traffic) if first.on_gpu else replace(row, accessed_bytes=traffic)
    row = replace(row, flops=flops, dtype=first.dtype if flops else None, bound=first.bound)
    row = with_rates(replace(row, detail=Detail(count_reason=_REASON)), flops, traffic)
    if compute := peaks.compute_roof(first):
        row = replace(row, compute_roof=compute.name, peak_gflop_per_s=compute.gflop_per_s)
    if memory := peaks.memory:
        row = replace(row, memory_roof=memory.name, peak_gbyte_per_s=memory.gbyte_per_s)
    roof_us = row.compute_time_us if row.bound == "compute" else row.memory_time_us
    return with_roof_time(row, roof_us) if row.bound and roof_us is not None else row
