"""Notices what a spreadsheet did to a table, from the columns that follow from others."""

from __future__ import annotations

import math
from typing import Any

from ..base.words import plural
from ..data.rows import COLUMNS
from .numerals import Numerals
from .schema import MAX_NUMBER
from .sheet import Line

_OPERATIONS = "flops + int_ops"
_COUNTS = tuple(title for title, column in COLUMNS.items() if column.type is int)
# Each column equals: factor * numerator / denominator.
_RELATIONS = (
    ("time_us", 1.0, "total_time_us", "calls"),
    ("intensity", 1.0, _OPERATIONS, "bytes"),
    ("gflop_per_s", 1e-3, _OPERATIONS, "time_us"),
    ("gbyte_per_s", 1e-3, "bytes", "time_us"),
    ("efficiency_pct", 100.0, "roof_time_us", "time_us"),
)


class Checks:
    """Gathers warnings over the lines of one table."""

    def __init__(self, numerals: Numerals) -> None:
        self._numerals = numerals
        self._contradictions: list[str] = []
        self._rounded: list[str] = []
        self._share = 0.0
        self._share_slack = 0.0
        self._has_shares = False

    def review(self, line: Line, values: dict[str, Any]) -> None:
        """Check one line's numbers, and restore in `values` those that were rounded to 0."""
        if values["time_pct"] is not None:
            self._has_shares = True
            self._share += values["time_pct"]
            self._share_slack += self._numerals.step(line, "time_pct") / 2
        for title in _COUNTS:
            ends_in_zero = values[title] and values[title] % 10 == 0
            if ends_in_zero and self._numerals.step(line, title) > 1:
                self._rounded.append(f"line {line.number}, `{title}`")

        known = dict(values)
        if values["flops"] is not None and values["int_ops"] is not None:
            known[_OPERATIONS] = values["flops"] + values["int_ops"]
        for title, factor, above, below in _RELATIONS:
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
        if title == _OPERATIONS:
            return self._step(line, "flops") + self._step(line, "int_ops")
        step = self._numerals.step(line, title)
        return 0.0 if title in _COUNTS and step <= 1 else step

    def warnings(self) -> list[str]:
        """Each kind once."""
        found = []
        if self._has_shares and abs(self._share - 100) > self._share_slack + 1e-6:
            cause = "the file is truncated, or rows were taken out"
            found.append(
                f"The rows' `time_pct` adds up to {self._share:.8g}, not 100: "
                f"{cause if self._share < 100 else 'rows were added or changed'}. "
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
