"""Turns the calls that TVM's removed profiler listed into rows of ours."""

from __future__ import annotations

import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...base.words import listed
from ...data.findings import Times
from ...data.roofs import UNNAMED_MACHINE, Roofs
from ...data.rows import Detail, Kind, ReportData, Row
from ...report.assemble import row_names, with_shares
from ...report.verdicts import with_rates, with_roof_time, with_roofs, with_times
from .peaks import OldCall, Peaks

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
    return ReportData(
        rows=tuple(map(rows.__getitem__, order)),
        machine=Roofs(
            UNNAMED_MACHINE,
            int(threads or 0) if known_threads else None,
            tuple(peaks.compute),
            (peaks.memory,) if peaks.memory else (),
            kind="gpu" if on_gpu else "cpu",
        ),
        label=LABEL,
        # Its own total was timed with the profiler on, so it is no `wall_time_us`.
        warnings=tuple(warnings),
        environment={"source": "TVM's removed profiler"}
        | {k: v if isinstance(v, str) else f"{v:.12g}" for k, v in settings.items()},
        sequence=tuple(index[i] for i in map(_identity, calls) if i in index),
    )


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
    row, roof_us = with_roofs(row, flops, traffic, peaks.compute_roof(first), peaks.memory)
    return with_roof_time(row, roof_us[row.bound]) if row.bound and row.bound in roof_us else row
