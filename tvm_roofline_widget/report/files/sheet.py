"""Finds a table in delimited text, however a spreadsheet laid it out, and reads its values."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ...core.rows import Column
from ...core.schema import MAX_BYTES, Unreadable, validated
from ...core.words import listed
from .csv_write import NEEDS_QUOTE
from .numerals import UNKNOWN_SPELLINGS, NumberCell, decimal_mark, number_in

MAX_TITLE_LINES = 100
_HEAD_CHARACTERS = 100_000
_DELIMITERS = ",;\t|"
_T = TypeVar("_T")


@dataclass
class Sheet:
    """A header and the records under it that are not blank."""

    header: list[str]
    """Each title as `key` spells it."""
    lines: dict[int, list[str]]
    """Each record's cells, as many as the header has, by the line on which it starts."""
    delimiter: str
    rounded: list[NumberCell] = field(default_factory=list)
    """The counts that `values` found in scientific notation, without their last digits."""

    def positions(self, titles: Collection[str]) -> dict[str, int]:
        """Find where each of `titles` is, leaving out those that the table lacks."""
        for title in titles:
            if self.header.count(key(title)) > 1:
                raise Unreadable(f"it has two columns named `{title}`. Delete or rename one.")
        return {t: self.header.index(key(t)) for t in titles if key(t) in self.header}

    def drop_lines_without(self, *titles: str) -> str:
        """Drop totals, units and remarks, which are blank under all `titles`. List their lines."""
        places = self.positions(titles).values()
        blank = [n for n, cells in self.lines.items() if not any(cells[i].strip() for i in places)]
        return listed([n for n in blank if places and self.lines.pop(n)], 5)

    def values(self, columns: Mapping[str, Column]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Read each line's number and values, in those of `columns` that the table has."""
        places = [(title, columns[title], at) for title, at in self.positions(columns).items()]
        texts = [place for place in places if place[1].type is str]
        numeric = [place for place in places if place not in texts]
        numbers = {
            line: [NumberCell(line, title, column, cells[at]) for title, column, at in numeric]
            for line, cells in self.lines.items()
        }
        mark = decimal_mark(itertools.chain(*numbers.values()), self.delimiter)
        for line, cells in self.lines.items():
            values = {title: _text(cells[at], column) for title, column, at in texts}
            yield line, values | {c.title: self._number(c, mark) for c in numbers.pop(line)}

    def _number(self, cell: NumberCell, mark: str) -> Any:
        if not isinstance(number := number_in(cell, mark), Decimal):
            return number
        if cell.column.type is int and number and int(number.as_tuple().exponent) > 0:
            self.rounded.append(cell)
        return cell.column.type(number)


def _text(text: str, column: Column) -> str | None:
    if column.optional and text.strip().lower() in UNKNOWN_SPELLINGS:
        return None
    if column.choices:
        return text.strip().lower()
    # Some spreadsheets drop our quote on import, and then a name's own must stay.
    return text[1:] if text.startswith("'") and NEEDS_QUOTE.match(text, 1) else text


def key(title: str) -> str:
    """A column's title without its letter case, spaces and punctuation."""
    plain = unicodedata.normalize("NFKC", title).casefold().replace("\u03bc", "u")
    return re.sub(r"[\W_]+", "", plain)


def find_sheet(text: str, is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """Find the table under the first line whose titles, spelt by `key`, pass `is_header`."""
    head = io.StringIO(text[:_HEAD_CHARACTERS].replace("\0", " "), newline="")
    offset = 0
    for number, line in zip(range(1, MAX_TITLE_LINES + 2), head, strict=False):
        for delimiter in _DELIMITERS:
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(set(map(key, titles))):
                padded = line.count(delimiter + " ") > len(titles) // 2
                return _read(text[offset:].rstrip("\x1a"), number, delimiter, padded)
        offset += len(line)
    return None


def _read(text: str, first: int, delimiter: str, padded: bool) -> Sheet:
    # The csv module's limit on a cell is global, and a long list of shapes can pass it.
    limit = csv.field_size_limit(MAX_BYTES)
    try:
        (_, titles), *records = _records(text, first, delimiter, padded).items()
    finally:
        csv.field_size_limit(limit)
    header = [key(title) for title in titles]
    width = len(header)
    lines = {}
    for number, cells in records:
        if len(cells) == 1 and cells[0].count(delimiter) >= width - 1:
            # A spreadsheet that expected another delimiter kept the whole line in one cell.
            cells = _records(cells[0], number, delimiter, padded)[number]
        if any(cell.strip() for cell in cells[width:]):
            raise Unreadable(
                f"line {number} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes around each value that holds a {delimiter!r}."
            )
        if not any(cell.strip() for cell in cells):
            continue
        unfinished = number == records[-1][0] and not text.endswith(("\n", "\r"))
        if unfinished and any(header[len(cells) :]):
            raise truncated(number, f"has {len(cells)} of {width} cells")
        lines[number] = cells[:width] + [""] * (width - len(cells))
    return Sheet(header, lines, delimiter)


def _records(text: str, first: int, delimiter: str, padded: bool) -> dict[int, list[str]]:
    """Split `text`, which starts on line `first`, into the cells of each record by its line."""
    # The blank line that is added is the last record, unless an open quote swallows it.
    lines = itertools.chain(io.StringIO(text.rstrip(" "), newline=""), ["\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)
    records, number = {}, first
    try:
        for cells in reader:
            records[number] = cells
            number = first + reader.line_num
    except csv.Error as error:
        raise Unreadable(f"line {number} is not CSV ({error}). Export the file again.") from None
    number, cells = records.popitem()
    if cells:
        raise truncated(number, "opens a quote that nothing closes")
    return records


def truncated(number: int, what: str) -> Unreadable:
    """The refusal of a table that stops in the middle of a line."""
    return Unreadable(
        f"it is truncated or damaged: line {number} {what}. Copy or export the file again."
    )


def validated_line(adapter: TypeAdapter[_T], number: int, values: dict[str, Any]) -> _T:
    try:
        return validated(adapter, values, "Correct the cell, or export the table again.")
    except Unreadable as error:
        raise Unreadable(f"line {number}: {error}") from None
