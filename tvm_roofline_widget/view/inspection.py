"""The inside of a kernel, as text and for the front end."""

from collections.abc import Iterator
from typing import Any

from ..core.inspection import WIDEST_SCALAR, InspectionData, StageRow
from ..core.rows import share_pct
from ..core.words import UNKNOWN, byte_size, duration, number, percent, plural, printable, shorten
from ..report.advice.inside import where
from .text import LINE_WIDTH, align, paragraph

_SHOWN_PCT = 1.0
_MOST_STAGES = 15
_HEADINGS = ("<stage", "lines", "time", "share", "FLOPs", "bytes", "of roof")
_SCALED = ("fma", "arithmetic", "load", "store")


def _summary(data: InspectionData) -> str:
    """What the times rest on, and what they show."""
    if data.time_us is None:
        return "Its code, without times."
    threads = plural(len(data.threads), "thread")
    basis = f"A call takes {duration(data.time_us)} alone, on {threads}; {data.samples:,} samples."
    if data.advice or not data.stages:
        return basis
    top = max(data.stages, key=lambda stage: stage.time_pct or 0)
    roof = "" if top.efficiency_pct is None else f", at {top.efficiency_pct:.0f}% of its own roof"
    return f"{basis} No fault stands out: {top.time_pct:.0f}% of the time is in {where(top)}{roof}."


def _instruction_mix(data: InspectionData) -> list[tuple[str, float]]:
    """The kinds of instruction that take time, in words, with their shares."""

    def label(each: Any) -> str:
        if each.kind not in _SCALED or not each.vector_bits:
            return str(each.kind)
        width = "scalar" if each.vector_bits <= WIDEST_SCALAR else f"{each.vector_bits}-bit"
        return f"{width} {each.kind}"

    shares = [(name, pct) for name, pct in data.shares(label).items() if pct and pct >= _SHOWN_PCT]
    return sorted(shares, key=lambda share: -share[1])


def inspection_text(name: str, data: InspectionData) -> str:
    """Its advice, stages, heaviest lines, instructions and threads."""
    prose = [f"Inside {name}. {_summary(data)}", data.advice, *data.notes]
    parts = ["\n".join(paragraph(text, "", "") for text in prose if text), _stages(data)]
    script, by_line = data.script.split("\n"), data.shares(lambda each: each.line or 1)
    lines = [
        [str(line), percent(pct), shorten(script[line - 1].strip(), LINE_WIDTH - 30)]
        for line, pct in sorted(by_line.items())
        if pct and pct >= _SHOWN_PCT
    ]
    parts.append("\n".join(align(["line", "share", "<text"], lines)))
    if mix := _instruction_mix(data):
        kinds = ", ".join(f"{kind} {pct:.0f}%" for kind, pct in mix)
        parts.append(paragraph(f"Instructions: {kinds}.", "", "  "))
    if len(data.threads) > 1:
        cells = [[str(t.thread), duration(t.busy_us), duration(t.waiting_us)] for t in data.threads]
        parts.append("\n".join(align(["thread", "busy", "waiting"], cells)))
    return "\n\n".join(filter(None, parts))


def _stages(data: InspectionData) -> str:
    heaviest = sorted(data.stages, key=lambda stage: -(stage.time_pct or 0))[:_MOST_STAGES]
    table = align(_HEADINGS, [_cells(data, stage) for stage in data.stages if stage in heaviest])
    more = len(data.stages) - len(heaviest)
    return "\n".join([*table, f"… and {plural(more, 'more stage')}"] if more else table)


def _cells(data: InspectionData, stage: StageRow) -> list[str]:
    lines = "-".join(map(str, dict.fromkeys(stage.lines))) if stage.lines else UNKNOWN
    times = duration(stage.time_us), percent(stage.time_pct)
    if stage.time_pct == 0:  # No sample fell in it.
        times = f"<{duration((data.time_us or 0) / (data.samples or 1))}", "<0.1%"
    work = number(stage.flops), byte_size(stage.bytes), percent(stage.efficiency_pct)
    return [shorten(stage.stage, 40), lines, *times, *work]


def inside_payload(data: InspectionData) -> dict[str, Any]:
    """The front end's `Inside`."""

    def stage_payload(stage: StageRow) -> dict[str, Any]:
        ops, size, time_us = stage.operations, stage.bytes, stage.time_us
        is_placed = data.resolves(stage) and len(data.stages) > 1
        place = (
            (ops / size, ops / time_us / 1e3) if ops and size and time_us and is_placed else None
        )
        return {
            "cells": _cells(data, stage),
            "lines": stage.lines,
            "time_pct": stage.time_pct,
            "place": place,
        }

    busy = ((each.thread, share_pct(each.busy_us, data.time_us)) for each in data.threads)
    return {
        "summary": printable(_summary(data)),
        "script": data.script,
        "notes": list(map(printable, data.notes)),
        "headings": [heading.lstrip("<") for heading in _HEADINGS],
        "stages": list(map(stage_payload, data.stages)),
        "lines": [each for each in data.shares(lambda each: each.line).items() if each[0]],
        "assembly": [(x.text, x.line, x.kind, x.time_pct) for x in data.assembly],
        "instructions": _instruction_mix(data),
        "threads": [(f"thread {thread}", pct) for thread, pct in busy],
    }


def assembly_text(data: InspectionData) -> str:
    """The code, under the lines of the script that it came from, with each instruction's share."""
    script = data.script.split("\n")

    def lines() -> Iterator[str]:
        current = None
        for each in data.assembly:
            if each.kind and each.line and each.line != current:
                yield f"# line {each.line}: {printable(script[each.line - 1].strip())}"
                current = each.line
            text = f"    {each.text}" if each.kind else each.text
            yield f"{text:<64} # {percent(each.time_pct)}" if each.time_pct else text

    return "\n".join(lines())
