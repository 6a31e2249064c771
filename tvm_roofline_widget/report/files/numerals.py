"""Reads the numbers of a table, with the decimal mark that the table as a whole shows."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

from ...core.rows import Column
from ...core.schema import Unreadable, show
from .sheet import Line, Sheet

UNKNOWN_SPELLINGS = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "-nan(ind)", "null", "none"}
)
"""How spreadsheets, pandas, R and C++ spell a missing value, in lower case."""


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    # Groups of three, or of two and then three as in India.
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{2,3}})*[{thousands}][0-9]{{3}}"
    fraction = rf"[{mark}][0-9]*"
    exponent = "[eE][-+]?[0-9]{1,3}"
    return re.compile(
        rf"[-+]?(?:(?:[0-9]+(?:{fraction})?|[{mark}][0-9]+)(?:{exponent})?|{grouped}(?:{fraction})?)"
    )


_PATTERNS = {".": _pattern(".", ", '\u2019"), ",": _pattern(",", ". '\u2019")}
_TO_PLAIN = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}
_LONGEST = 150
_DIGITS, _PLAIN_FLOAT = re.compile("[0-9]+"), re.compile(r"[0-9]+\.?[0-9]*")


class Numerals:
    """The number columns of one table."""

    def __init__(self, sheet: Sheet, columns: Mapping[str, Column]) -> None:
        self._columns = columns
        self._positions = sheet.positions(columns)
        self._mark = self._decimal_mark(sheet)

    def value(
        self, line: Line, title: str, unknown: frozenset[str] = UNKNOWN_SPELLINGS
    ) -> int | float | None:
        """The number in a cell; None if the cell says that it is unknown, or is not there."""
        column, text = self._columns[title], self._text(line, title)
        # Nearly every cell is as we wrote it, and Decimal takes three times as long.
        plain = _PLAIN_FLOAT if column.type is float and self._mark == "." else _DIGITS
        if len(text) < 30 and plain.fullmatch(text):
            return int(text) if column.type is int else float(text)
        if column.optional and text.lower() in unknown:
            return None
        number = _parse(text, self._mark, column)
        if number is None:
            raise Unreadable(
                f"line {line.number}: `{title}` is {show(text)}, but must be a "
                f"{'whole ' * (column.type is int)}number. Give it as a plain number, with no unit "
                f"or date format{', or leave the cell empty' * column.optional}."
            )
        return int(number) if column.type is int else float(number)

    def step(self, line: Line, title: str) -> float:
        """The worth of the last digit shown: 0.01 for 1.25, and 10000 for 4.19E+06."""
        number = _parse(self._text(line, title), self._mark, self._columns[title])
        return 0.0 if number is None else float(Decimal((0, (1,), int(number.as_tuple().exponent))))

    def _text(self, line: Line, title: str) -> str:
        position = self._positions.get(title)
        text = "" if position is None else line.cells[position].strip()
        text = text if text.isascii() else unicodedata.normalize("NFKC", text)
        is_percent = text.endswith("%") and title.lower().endswith(("_pct", "optimal"))
        return text[:-1].rstrip() or text if is_percent else text

    def _decimal_mark(self, sheet: Sheet) -> str:
        """Values like 0,25 and 1,234.5 can be read in one way only, and settle 1,234."""
        evidence: dict[str, str] = {}
        ambiguous = None
        for line in sheet.lines:
            for title in self._positions:
                text = self._text(line, title)
                if "," not in text and ("." not in text or _settled(text, evidence)):
                    continue
                if "e" in text or "E" in text:
                    continue
                marks = [m for m in ".," if _parse(text, m, self._columns[title]) is not None]
                where = f"line {line.number}: `{title}` is {show(text)}"
                if len(marks) == 1:
                    evidence.setdefault(marks[0], where)
                # Between commas, a point is what we and TVM write.
                elif marks and ambiguous is None and ("," in text or sheet.delimiter != ","):
                    ambiguous = where
        if len(evidence) == 2:
            raise Unreadable(
                f"it mixes decimal points ({evidence['.']}) with decimal commas ({evidence[',']}). "
                "A spreadsheet may have taken points for thousands separators: import the "
                "original again with the point as its decimal mark, and export that."
            )
        if ambiguous and not evidence:
            raise Unreadable(
                f"{ambiguous}, which may hold a decimal mark or a thousands separator, and no "
                "other number shows which. Export it with no thousands separator and 4 or more "
                "decimals."
            )
        return next(iter(evidence), ".")


def _settled(text: str, evidence: Mapping[str, str]) -> bool:
    """Whether `text` cannot contradict a decimal point that is already known."""
    return "." in evidence and text[-4:-3] != "."


def _parse(text: str, mark: str, column: Column) -> Decimal | None:
    if "e" in text or "E" in text:
        mark = "," if "," in text else "."  # a mantissa has no thousands
    if len(text) > _LONGEST or not _PATTERNS[mark].fullmatch(text):
        return None
    number = Decimal(text.translate(_TO_PLAIN[mark]))
    return None if column.type is int and number != number.to_integral_value() else number
