"""Reads the numbers of a table, with the decimal mark that the table as a whole shows."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from ...core.rows import Column
from ...core.schema import Unreadable, show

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


class NumberCell(NamedTuple):
    """A cell that should hold a number, and where it stands."""

    line: int
    title: str
    column: Column
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: `{self.title}` is {show(_numeral(self))}"


def number_in(cell: NumberCell, mark: str) -> int | float | Decimal | None:
    """Read a cell's number, or None if the cell says that it is unknown."""
    column, text = cell.column, _numeral(cell)
    # Nearly every cell is as we wrote it, and Decimal takes three times as long.
    plain = _PLAIN_FLOAT if column.type is float and mark == "." else _DIGITS
    if len(text) < 30 and plain.fullmatch(text):
        return int(text) if column.type is int else float(text)
    if column.optional and text.lower() in UNKNOWN_SPELLINGS:
        return None
    if text.lower() in ("inf", "-inf"):
        return float(text)
    if (number := _parse(text, mark, column)) is None:
        raise Unreadable(
            f"{cell}, but must be a {'whole ' * (column.type is int)}number. Give it as a plain "
            f"number, with no unit or date format{', or leave the cell empty' * column.optional}."
        )
    return number


def decimal_mark(cells: Iterable[NumberCell], delimiter: str) -> str:
    """Find a table's decimal mark. Values like 0,25 and 1,234.5 show it, and settle 1,234."""
    evidence: dict[str, NumberCell] = {}
    ambiguous = None
    for cell in cells:
        text = _numeral(cell)
        # Once a decimal point is known, only a point before three digits can contradict it.
        telling = "," in text or ("." in text and ("." not in evidence or text[-4:-3] == "."))
        if not telling or "e" in text.lower():
            continue
        marks = [mark for mark in ".," if _parse(text, mark, cell.column) is not None]
        if len(marks) == 1:
            evidence.setdefault(marks[0], cell)
        # Between commas, a point is what we and TVM write.
        elif marks and ambiguous is None and ("," in text or delimiter != ","):
            ambiguous = cell
    if len(evidence) == 2:
        raise Unreadable(
            f"it mixes decimal points ({evidence['.']}) with decimal commas ({evidence[',']}). "
            "A spreadsheet may have taken points for thousands separators: import the "
            "original again with the point as its decimal mark, and export that."
        )
    if ambiguous and not evidence:
        raise Unreadable(
            f"{ambiguous}, which may hold a decimal mark or a thousands separator, and no other "
            "number shows which. Export it with no thousands separator and 4 or more decimals."
        )
    return next(iter(evidence), ".")


def _numeral(cell: NumberCell) -> str:
    """A cell's text without blanks, full-width forms, and the sign of a column of percentages."""
    text = cell.text.strip()
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    is_percent = text.endswith("%") and cell.title.lower().endswith(("_pct", "optimal"))
    return text[:-1].rstrip() or text if is_percent else text


def _parse(text: str, mark: str, column: Column) -> Decimal | None:
    if "e" in text or "E" in text:
        mark = "," if "," in text else "."  # a mantissa has no thousands
    if len(text) > _LONGEST or not _PATTERNS[mark].fullmatch(text):
        return None
    number = Decimal(text.translate(_TO_PLAIN[mark]))
    return None if column.type is int and number != number.to_integral_value() else number
