"""Reads our CSV back, and notices what a spreadsheet has done to it."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.roofs import LEVELS, UNNAMED_MACHINE, AccessKind, ComputeRoof, MemoryRoof, Roofs
from ...core.rows import COLUMNS, Column, ReportData, Row, RunDevice, heaviest_first
from ...core.schema import (
    ADDED_COLUMNS,
    CELLS,
    MAX_NUMBER,
    VERSION_KEY,
    Unreadable,
    check_version,
    show,
)
from ...core.words import listed, plural
from .csv_write import CSV_VERSION, DEVICE_KEY, NEEDS_QUOTE
from .numerals import UNKNOWN_SPELLINGS, Numerals
from .sheet import Line, Sheet, key, truncated, validated_line

_REQUIRED = ("name", "calls", "kind", "time_us", "timing")
_NUMBERS = {title: column for title, column in COLUMNS.items() if column.type is not str}
_ABSENT = dict.fromkeys(COLUMNS.keys() - _NUMBERS) | {"shapes": "", "count_quality": "unknown"}
_KEYS = {key(title) for title in COLUMNS}

_EXECUTED = "flops + int_ops"
_COUNTS = tuple(title for title, column in COLUMNS.items() if column.type is int)
# Each column equals: factor * numerator / denominator.
_RELATIONS = (
    ("time_us", 1.0, "total_time_us", "calls"),
    ("intensity", 1.0, "useful_ops", "bytes"),
    ("gflop_per_s", 1e-3, "useful_ops", "time_us"),
    ("gbyte_per_s", 1e-3, "bytes", "time_us"),
    ("efficiency_pct", 100.0, "roof_time_us", "time_us"),
)


def is_header(titles: set[str]) -> bool:
    """Whether a line is the header of our table, in this version of the format or a later one."""
    return len(titles & _KEYS) >= (2 if key(VERSION_KEY) in titles else len(_REQUIRED))


def read_csv(sheet: Sheet) -> ReportData:
    """The report that a table of ours describes."""
    positions = sheet.positions(COLUMNS)
    lines, notes = _without_notes(sheet, positions)
    sheet = Sheet(sheet.header, lines, sheet.delimiter)
    _check_version(sheet)
    missing = [title for title in COLUMNS if title not in positions and title not in ADDED_COLUMNS]
    if missing and not lines:
        raise Unreadable("it is truncated: it has part of a header and no rows. Copy it again.")
    if needed := [title for title in _REQUIRED if title in missing]:
        raise Unreadable(f"it has no column {_titles(needed)}. Export the whole table.")

    numerals = Numerals(sheet, _NUMBERS)
    checks = _Consistency(numerals)
    rows: dict[str, tuple[Line, Row]] = {}
    for line in lines:
        values = {title: numerals.value(line, title) for title in _NUMBERS}
        cells = validated_line(CELLS, line, values | _texts(line, positions))
        checks.review(line, cells)
        row = Row(**cells)
        if row.name in rows:
            raise Unreadable(
                f"lines {rows[row.name][0].number} and {line.number} have the same `name`, "
                f"{show(row.name)}. Keep one report in a file, and each of its rows once."
            )
        rows[row.name] = line, row

    warnings = checks.warnings()
    if missing:
        warnings.append(f"The file has no column {_titles(missing)}, so that is not known.")
    if notes:
        warnings.append(f"Lines that are not rows of the table were left out: {notes}.")
    ordered = heaviest_first(row for _, row in rows.values())
    machine, device = _machine(rows.values(), warnings), _device(sheet, warnings)
    return ReportData(tuple(ordered), machine, warnings=tuple(warnings), device=device)


def _titles(titles: Iterable[str]) -> str:
    return ", ".join(f"`{title}`" for title in titles)


def _without_notes(sheet: Sheet, positions: Mapping[str, int]) -> tuple[list[Line], str]:
    """The rows, and the numbers of lines like totals, units and remarks, which have no `kind`."""
    telling = [positions[t] for t in ("function", "kind", "timing") if t in positions]
    rows: list[Line] = []
    notes: list[Line] = []
    for line in sheet.lines:
        (rows if not telling or any(line.cells[i].strip() for i in telling) else notes).append(line)
    return rows, listed((line.number for line in notes), 5)


def _check_version(sheet: Sheet) -> None:
    """A table with no such column is a DataFrame of ours that pandas wrote."""
    position = sheet.positions([VERSION_KEY]).get(VERSION_KEY)
    if position is None:
        return
    for line in sheet.lines:
        text = line.cells[position].strip()
        if not text:
            raise truncated(line.number, f"has no `{VERSION_KEY}`")
        # A spreadsheet may show 1 as 1.000, so only the digits before any mark count.
        whole = text.replace(",", ".").partition(".")[0].lower().removesuffix("e+0")
        if not re.fullmatch("[1-9][0-9]{0,8}", whole):
            raise Unreadable(
                f"line {line.number}: `{VERSION_KEY}` is {show(text)}, but must be from 1 to "
                f"{CSV_VERSION}. Its cells may have slipped out of their columns: export the table "
                "again."
            )
        check_version(int(whole), CSV_VERSION)


def _texts(line: Line, positions: Mapping[str, int]) -> dict[str, Any]:
    texts = {
        t: _text(line.cells[at], COLUMNS[t]) for t, at in positions.items() if t not in _NUMBERS
    }
    return _ABSENT | {"function": texts["name"]} | texts


def _text(cell: str, column: Column) -> str | None:
    if column.optional and cell.strip().lower() in UNKNOWN_SPELLINGS:
        return None
    if column.choices:
        return cell.strip().lower()
    # Some spreadsheets drop our quote on import, and then a name's own must stay.
    return cell[1:] if cell.startswith("'") and NEEDS_QUOTE.match(cell, 1) else cell


def _device(sheet: Sheet, warnings: list[str]) -> RunDevice | None:
    position = sheet.positions([DEVICE_KEY]).get(DEVICE_KEY)
    if position is None:
        return None
    cells = (_text(line.cells[position].strip(), Column(str, True)) for line in sheet.lines)
    names = list(dict.fromkeys(filter(None, cells)))
    if len(names) > 1:
        warnings.append("Rows name different devices: the file may mix several reports.")
    return RunDevice(listed(names)) if names else None


def _machine(rows: Iterable[tuple[Line, Row]], warnings: list[str]) -> Roofs:
    """The roofs that the rows name. Ceilings, and roofs that no row is held to, are not there."""
    compute: dict[str, ComputeRoof] = {}
    memory: dict[str, MemoryRoof] = {}
    uneven: set[str] = set()
    for line, row in rows:
        if row.compute_roof and row.peak_gflop_per_s:
            name, peak = row.compute_roof, row.peak_gflop_per_s
            roof = ComputeRoof.named(name, peak)
            if abs(compute.setdefault(name, roof).gflop_per_s / peak - 1) > 0.01:
                uneven.add(name)
        if row.memory_roof and row.peak_gbyte_per_s:
            peak = row.peak_gbyte_per_s
            level = _memory_roof(line, row.memory_roof, peak)
            if abs(memory.setdefault(level.name, level).gbyte_per_s / peak - 1) > 0.01:
                uneven.add(level.name)
    if uneven:
        warnings.append(
            f"Rows give different values for the roof {_titles(sorted(uneven))}: the file may mix "
            "several reports. The first value is drawn."
        )
    by_name = tuple(compute[name] for name in sorted(compute))
    by_level = sorted(memory.values(), key=lambda roof: (LEVELS.index(roof.level), roof.access))
    return Roofs(UNNAMED_MACHINE, None, by_name, tuple(by_level), source="given")


def _memory_roof(line: Line, name: str, peak: float) -> MemoryRoof:
    access: AccessKind = "read+write" if "write" in name.lower() else "read"
    for level in LEVELS:
        if name.strip().upper().startswith(level):
            return MemoryRoof(level, access, peak)
    raise Unreadable(
        f"line {line.number}: `memory_roof` is {show(name)}, but must start with one of "
        f"{', '.join(LEVELS)}. Correct the cell, or export the table again."
    )


class _Consistency:
    """Gathers warnings over the lines of one table."""

    def __init__(self, numerals: Numerals) -> None:
        self._numerals = numerals
        self._contradictions: list[str] = []
        self._rounded: list[str] = []
        self._shares: list[float] = []
        self._share_slack = 1e-6

    def review(self, line: Line, values: dict[str, Any]) -> None:
        """Check one line's numbers, and restore in `values` those that were rounded to 0."""
        if values["time_pct"] is not None:
            self._shares.append(values["time_pct"])
            self._share_slack += self._numerals.step(line, "time_pct") / 2
        for title in _COUNTS:
            ends_in_zero = values[title] and values[title] % 10 == 0
            if ends_in_zero and self._numerals.step(line, title) > 1:
                self._rounded.append(f"line {line.number}, `{title}`")

        known = dict(values)
        if values["flops"] is not None and values["int_ops"] is not None:
            known[_EXECUTED] = values["flops"] + values["int_ops"]
        for title, factor, numerator, below in _RELATIONS:
            # Rows from format 1 have no useful operations, and their rates rest on all of them.
            by_executed = numerator == "useful_ops" and known[numerator] is None
            above = _EXECUTED if by_executed else numerator
            if known[title] is None or not known.get(above) or not known[below]:
                continue
            expected = factor * known[above] / known[below]
            if math.isclose(known[title], expected, rel_tol=1e-6):
                continue
            above_step, below_step = self._step(line, above), self._step(line, below)
            least = factor * (known[above] - above_step) / (known[below] + below_step)
            most = factor * (known[above] + above_step) / (known[below] - below_step / 2)
            step = self._step(line, title)
            if not least - step <= known[title] <= most + step:
                self._contradictions.append(
                    f"on line {line.number}, `{title}` is {known[title]:g}, but `{above}` and "
                    f"`{below}` give {expected:g}"
                )
            elif known[title] == 0 and expected <= MAX_NUMBER:
                values[title] = expected  # a log axis has no place for 0

    def _step(self, line: Line, title: str) -> float:
        """How far rounding may have moved a cell. A count shown in full has not moved."""
        if title == _EXECUTED:
            return self._step(line, "flops") + self._step(line, "int_ops")
        step = self._numerals.step(line, title)
        return 0.0 if title in _COUNTS and step <= 1 else step

    def warnings(self) -> list[str]:
        """Each kind once."""
        found, share = [], sum(self._shares)
        if self._shares and abs(share - 100) > self._share_slack:
            cause = "the file is truncated, or rows were taken out"
            found.append(
                f"The rows' `time_pct` adds up to {share:.8g}, not 100: "
                f"{cause if share < 100 else 'rows were added or changed'}. "
                "Totals cover the rows that are there."
            )
        if self._contradictions:
            found.append(
                f"Columns contradict each other in {plural(len(self._contradictions), 'place')}: "
                f"{self._contradictions[0]}. The values are shown as the file has them; unless "
                "you changed them on purpose, export the table again."
            )
        if self._rounded:
            found.append(
                f"Counts are in scientific notation in {plural(len(self._rounded), 'place')} "
                f"({self._rounded[0]}), so they may be rounded even where `count_quality` says "
                "exact. Format those columns as whole numbers before you export them."
            )
        return found
