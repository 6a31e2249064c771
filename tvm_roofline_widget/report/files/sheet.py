"""Finds a table in delimited text, however a spreadsheet laid it out."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from ...core.schema import MAX_BYTES, Unreadable, validated

MAX_TITLE_LINES = 100
_HEAD_CHARACTERS = 100_000
_T = TypeVar("_T")
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Line:
    """One record of the table."""

    number: int
    """The line of the file on which it starts."""
    cells: list[str]
    """As many as the header has."""


@dataclass(frozen=True)
class Sheet:
    """A header and the records under it that are not blank."""

    header: list[str]
    """Each title as `key` spells it."""
    lines: list[Line]
    delimiter: str

    def positions(self, titles: Collection[str]) -> dict[str, int]:
        """Where each of `titles` that the table has is."""
        for title in titles:
            if self.header.count(key(title)) > 1:
                raise Unreadable(f"it has two columns named `{title}`. Delete or rename one.")
        return {
            title: self.header.index(key(title)) for title in titles if key(title) in self.header
        }


def key(title: str) -> str:
    """A column's title without its letter case, spaces and punctuation."""
    plain = unicodedata.normalize("NFKC", title).casefold().replace("\u03bc", "u")
    return re.sub(r"[\W_]+", "", plain)


def find_sheet(text: str, is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """The table under the first line whose titles, spelt by `key`, pass `is_header`."""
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
        (_, titles), *records = _records(text, first, delimiter, padded)
    finally:
        csv.field_size_limit(limit)
    header = [key(title) for title in titles]
    width = len(header)
    lines = []
    for number, cells in records:
        if len(cells) == 1 and cells[0].count(delimiter) >= width - 1:
            # A spreadsheet that expected another delimiter kept the whole line in one cell.
            cells = next(_records(cells[0], number, delimiter, padded))[1]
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
        lines.append(Line(number, cells[:width] + [""] * (width - len(cells))))
    return Sheet(header, lines, delimiter)


def _records(
    text: str, first: int, delimiter: str, padded: bool
) -> Iterator[tuple[int, list[str]]]:
    stream = io.StringIO(text.rstrip(" "), newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=padded)
    number, start = first, 0
    try:
        for cells in reader:
            end = stream.tell()
            if text.count('"', start, end) % 2 and _in_quotes(text[start:end], delimiter, padded):
                raise truncated(number, "opens a quote that nothing closes")
            yield number, cells
            number, start = first + reader.line_num, end
    except csv.Error as error:
        raise Unreadable(f"line {number} is not CSV ({error}). Export the file again.") from None


def _in_quotes(record: str, delimiter: str, padded: bool) -> bool:
    """Whether `record` stops inside a quoted cell, which would then swallow a further line."""
    lines = [*io.StringIO(record, newline=""), "next"]
    return len(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=padded))) == 1


def truncated(number: int, what: str) -> Unreadable:
    """The refusal of a table that stops in the middle of a line."""
    return Unreadable(
        f"it is truncated or damaged: line {number} {what}. Copy or export the file again."
    )


def validated_line(adapter: TypeAdapter[_T], line: Line, values: dict[str, Any]) -> _T:
    try:
        return validated(adapter, values, "Correct the cell, or export the table again.")
    except Unreadable as error:
        raise Unreadable(f"line {line.number}: {error}") from None
