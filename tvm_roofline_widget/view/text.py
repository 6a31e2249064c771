"""A report or a comparison as a table for a terminal."""

import itertools
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

from ..core.changes import ComparisonData, ViewData
from ..core.roofs import Roofs
from ..core.rows import ReportData, Row, heaviest_first, share_pct
from ..core.words import UNKNOWN, byte_size, duration, number, percent, plural, printable, shorten
from ..report.memory_fit import fit
from ..report.rollup_lines import rollup_columns, rollup_lines
from .changes import shifts, signed
from .headline import Headline, headline
from .layer_names import in_brief, layers_of
from .marks import reports
from .notes import roof_sign

LINE_WIDTH = 100
_NAME_WIDTH = 36

# A heading that starts with "<" marks a column that is aligned left.
_MEASURED = ("<name", "calls", "total", "share", "GFLOP/s", "GB/s", "<bound", "of roof")
_ESTIMATED = ("<name", "calls", "total at roof", "share", "FLOP/byte", "<bound")
_CHANGES = ("<before", "<after", "time before", "time after", "difference", "<change")
_EXTRA = {
    "runs_per_s": "runs/s",
    "roof_runs_per_s": "runs/s at the roofs",
    "entry": "<entry",
    "tokens": "tokens",
    "context": "context",
}
"""The columns of a roll-up that follow its sums. The headline has the tokens a second."""
_SIGNS = {
    "≤": "a count that is an upper bound",
    "≥": "a kernel that lacks one of its two roofs, and is held to the other",
    "~": "a kernel with an upper bound for a count and a roof missing: it may be off either way",
}


def to_text(data: ViewData, max_rows: int | None = 15) -> str:
    """The headline, the heaviest rows, advice and warnings. `max_rows=None` gives every row."""
    head = headline(data)
    table = _changes(data, max_rows) if isinstance(data, ComparisonData) else _rows(data, max_rows)
    excess = _excess(reports(data)[0], max_rows)
    return _whole(data, head, _leading_changes(head), table, excess, _leads(head))


def rollup_text(data: ReportData, by: str, depth: int | None = None) -> str:
    """The headline, every line of a roll-up, and the warnings."""
    lines, estimate = rollup_lines(data, by, depth), data.is_estimate
    inexact = roof_sign(data.rows)
    extra = list(rollup_columns(data, by))[8:]
    if estimate:
        extra = [name if name != "runs_per_s" else "" for name in extra]

    def cells(name: Any, calls: int | None, *sums: Any) -> list[str]:
        time_us, pct, flops, size, roof_us, of_roof, *more = sums
        work = [number(flops), UNKNOWN if size is None else byte_size(size)]
        if estimate:
            figures = [duration(roof_us), percent(share_pct(roof_us, data.weight_us)), *work]
        else:
            figures = [duration(time_us), percent(pct), *work, duration(roof_us), percent(of_roof)]
        counted = UNKNOWN if calls is None else f"{calls:,}"
        shown = (_cell(value) for name, value in zip(extra, more, strict=True) if name in _EXTRA)
        return [printable(str(name)), counted, *figures, *shown]

    headings = [f"<{by}", "runs" if by == "entry" else "calls"]
    headings += ["total at roof" if estimate else "total", "share", "FLOPs", "bytes"]
    headings += [] if estimate else ["at the roofs", "of roof"]
    headings += [_EXTRA[name] for name in extra if name in _EXTRA]
    table = align(headings, [cells(*line) for line in lines])
    caveat = [f"Some lines hold {_SIGNS[inexact]}."] if inexact else []
    return _whole(data, headline(data), table + caveat)


def _cell(value: str | int | float | None) -> str:
    if isinstance(value, str):
        return printable(value)
    return f"{value:,}" if isinstance(value, int) else number(value)


def _whole(data: ViewData, head: Headline, *blocks: list[str]) -> str:
    peak = fit(data) if isinstance(data, ReportData) and not data.is_estimate else None
    return under_headline(head, *blocks, peak=peak)


def under_headline(head: Headline, *blocks: list[str], peak: str | None = None) -> str:
    """The blocks of lines, between the summary and the warnings."""
    summary = _summary(head) + ([peak] if peak else [])
    warnings = [_paragraph(f"Warning: {warning}", "", "  ") for warning in head.warnings]
    return "\n\n".join("\n".join(block) for block in (summary, *blocks, warnings) if block)


def _summary(head: Headline) -> list[str]:
    lines = [printable(f"{head.title} on {head.machine}")]
    if head.estimate:
        lines.append("Estimate: not measured. Real kernels take longer than at their roofs.")
    if head.figures:
        lines.append("; ".join(f"{figure.value} {figure.caption}" for figure in head.figures))
    if head.shares:
        lines.append(", ".join(f"{share.name} {percent(share.pct)}" for share in head.shares))
    return lines + [_paragraph(remark, "", "") for remark in head.remarks]


def _rows(report: ReportData, max_rows: int | None) -> list[str]:
    rows = heaviest_first(report.rows)
    shown, rest = rows[:max_rows], rows[len(rows[:max_rows]) :]
    if report.is_estimate:
        total = report.weight_us or 0
        headings: Sequence[str] = _ESTIMATED
        cells = [_estimated_cells(row, total) for row in shown]
    else:
        headings, cells = _MEASURED, [_measured_cells(row) for row in shown]
    names = [_name(row.name, max_rows) for row in shown]
    cells = [[name, *line] for name, line in zip(names, cells, strict=True)]
    lines = align(*_with_layers(headings, cells, shown, max_rows))
    if rest:
        lines.append(f"… and {plural(len(rest), 'more row')}")
    signs = {roof_sign([row]) for row in shown}
    return lines + legend_of(signs | {"≤"} if "~" in signs else signs)


def legend_of(signs: Collection[str]) -> list[str]:
    return [f"{sign} marks {meaning}." for sign, meaning in _SIGNS.items() if sign in signs]


def _with_layers(
    headings: Sequence[str], cells: list[list[str]], rows: Sequence[Row], max_rows: int | None
) -> tuple[Sequence[str], list[list[str]]]:
    """Adds a last column for the rows' layers, if any has one."""
    width = _NAME_WIDTH if max_rows else 2 * _NAME_WIDTH
    layers = [in_brief(layers_of(row), width) for row in rows]
    if not any(layers):
        return headings, cells
    return (*headings, "<layer"), [[*line, name] for line, name in zip(cells, layers, strict=True)]


def _excess(report: ReportData, max_rows: int | None) -> list[str]:
    """Both counts of the kernels that execute far more than their result needs."""
    rows = [row for row in heaviest_first(report.rows)[:max_rows] if row.excess]
    cells = [[_name(r.name, max_rows), f"{r.useful_ops:,}", f"{r.executed_ops:,}"] for r in rows]
    lines = align(("<name", "useful", "executed"), cells)
    return ["Rates and roofs count only the useful operations of a call:", *lines] if rows else []


def _measured_cells(row: Row) -> list[str]:
    rates = (number(row.gflop_per_s), number(row.gbyte_per_s))
    times = [f"{row.calls:,}", duration(row.measured_us), percent(row.time_pct)]
    efficiency = _at_roof(row, percent(row.efficiency_pct))
    return [*times, *(_at_most(row, rate) for rate in rates), _bound(row), efficiency]


def _estimated_cells(row: Row, total: float) -> list[str]:
    at_roof, share = _at_roof(row, duration(row.weight_us)), share_pct(row.weight_us, total)
    return [f"{row.calls:,}", at_roof, percent(share), number(row.intensity), _bound(row)]


def _bound(row: Row) -> str:
    if row.bound == "memory" and row.memory_roof:
        return f"memory ({printable(row.memory_roof.partition(' ')[0])})"
    return row.bound or (UNKNOWN if row.kind == "kernel" else f"({row.kind})")


def _at_most(row: Row, text: str) -> str:
    return f"≤{text}" if row.count_quality == "upper_bound" and text != UNKNOWN else text


def _at_roof(row: Row, text: str) -> str:
    return text if text == UNKNOWN else roof_sign([row]) + text


def _changes(data: ComparisonData, max_rows: int | None) -> list[str]:
    shown, cells = shifts(data)[:max_rows], []
    for shift in shown:
        change = shift.change
        names = [_name(" + ".join(side), max_rows) or "-" for side in (change.before, change.after)]
        times = [duration(change.before_us), duration(change.after_us), signed(shift.added_us)]
        cells.append([*names, *times, shift.verdict])
    heaviest = [(shift.after or shift.before)[0] for shift in shown]
    lines = align(*_with_layers(_CHANGES, cells, heaviest, max_rows))
    if rest := len(data.changes) - len(shown):
        lines.append(f"… and {plural(rest, 'more group')}")
    return lines


def _leading_changes(head: Headline) -> list[str]:
    lines = []
    for heading, own in itertools.groupby(head.changes, lambda change: change.heading):
        lines.append(f"{heading}:")
        lines += [f"  {_place(c.name, c.layers)}: {c.time}, {c.verdict}" for c in own]
    return lines


def _place(name: str, layers: str) -> str:
    return shorten(name, 60) + (f" in {layers}" if layers else "")


def _name(name: str, max_rows: int | None) -> str:
    """Whoever asks for every row gets whole names too, to search for."""
    return printable(name) if max_rows is None else shorten(name, _NAME_WIDTH)


def align(headings: Sequence[str], cells: list[list[str]]) -> list[str]:
    if not cells:
        return []
    table = [[heading.lstrip("<") for heading in headings], *cells]
    # One very long name overflows its own line instead of widening all of them.
    widths = [min(max(map(len, column)), 2 * _NAME_WIDTH) for column in zip(*table, strict=True)]
    sides = ["<" if heading.startswith("<") else ">" for heading in headings]
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [template.format(*line).rstrip() for line in table]


def _leads(head: Headline) -> list[str]:
    lines = [f"{head.leads_title}:"] if head.leads else []
    for rank, lead in enumerate(head.leads, 1):
        lines.append(f"{rank}. {_place(lead.name, lead.layers)}: {lead.reason}")
        if lead.advice:
            lines.append(_paragraph(lead.advice, "   ", "   "))
    return lines


def _paragraph(text: str, first: str, later: str) -> str:
    wrap = textwrap.TextWrapper(
        LINE_WIDTH, first, later, break_long_words=False, break_on_hyphens=False
    )
    return wrap.fill(printable(text))


def machine_text(machine: Roofs) -> str:
    threads = f", {plural(machine.threads, 'thread')}" if machine.threads else ""
    rows = [
        (roof.name, roof.gflop_per_s, "GOP/s" if "int" in roof.dtype else "GFLOP/s")
        for roof in machine.compute
        if not roof.ceiling
    ]
    rows += [(roof.name, roof.gbyte_per_s, "GB/s") for roof in machine.memory]
    width = max([17, *(len(name) for name, _, _ in rows)])
    lines = [f"  {name:<{width}} {rate:>12,.1f} {unit}" for name, rate, unit in rows]
    heading = f"Machine {machine.name!r}{threads}, {machine.source}"
    return "\n".join([heading, *lines, *machine.notes])
