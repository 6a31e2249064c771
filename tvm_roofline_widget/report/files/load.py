"""Opens a report from any file that holds one."""

import os
import re
from dataclasses import replace

from ...core.errors import RooflineError
from ...core.gc_pause import gc_paused
from ...core.rows import ReportData
from ...core.schema import (
    DAMAGED,
    MACHINE_FORMAT,
    MAX_BYTES,
    REPORT_FORMAT,
    TIR_FORMAT,
    Unreadable,
    parse_json,
)
from ...core.text import CODE_PAGES, read_text
from ...core.writing import StrPath
from .csv_read import is_header, read_csv
from .old_profiler import is_old_header, mend_old_json, read_old_csv, read_old_json
from .report_json import read_report
from .sheet import MAX_TITLE_LINES, find_sheet

_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([\[\]{"]|$))')
# A browser that saves the page again may put a comment first.
_OUR_PAGE = re.compile(r'\s*<.{0,1000}?<html[^<>]{0,200}"tvm-roofline-page"', re.DOTALL)
_WORTH_PARSING = 2**20
"""Longer JSON is parsed only if it holds a word that every report has."""
_WHAT_OPENS = (
    "`load` opens what `report.save` and `report.to_csv` write, and the JSON and CSV of TVM's "
    "removed profiler."
)
_NAME_A_FILE = "Name a file written by `report.save` or `report.to_csv`."
_NO_ROWS = "The file has a header and no rows: it is truncated, or its report was empty."
_GUESSED = (
    "The file is not in UTF-8, and was read as Windows-1252. Numbers are not affected; if names "
    'look wrong, save it as "CSV UTF-8".'
)


@gc_paused()
def load_report(file: StrPath) -> ReportData:
    """Open a report. The content decides the format, not the extension."""
    try:
        try:
            text, encoding = read_text(file, MAX_BYTES)
        except (OSError, ValueError, RuntimeError) as error:  # the last two: no path at all
            cause = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise Unreadable(f"{cause}. {_NAME_A_FILE}") from None
        if not text or text.isspace():
            raise Unreadable("it is empty. Save the report again.")
        if _OUR_PAGE.match(text):
            raise Unreadable(
                "it is an HTML page that `to_html` or `--html` wrote, to be opened in a browser. "
                "To load a report later, write it with `report.save` or `--json`."
            )
        data = _from_json(text) if _JSON_START.match(text) else _from_csv(text)
    except Unreadable as error:
        raise RooflineError(f"Cannot load {os.fspath(file)[:300]!r}: {error}") from None
    return replace(data, warnings=(*data.warnings, _GUESSED)) if encoding in CODE_PAGES else data


def _from_json(text: str) -> ReportData:
    if len(text) < _WORTH_PARSING or f'"{REPORT_FORMAT}"' in text or '"Duration (us)"' in text:
        document = parse_json(mend_old_json(text), DAMAGED)
        if isinstance(document, dict):
            if document.get("format") == REPORT_FORMAT:
                return read_report(document)
            if "calls" in document and "device_metrics" in document:
                return read_old_json(document)
            if document.get("format") == MACHINE_FORMAT:
                raise Unreadable("it holds a machine, not a report. Pass it as `machine=`.")
            if document.get("format") == TIR_FORMAT:
                raise Unreadable("it holds the TIR of a library. Give that library to `profile`.")
    raise Unreadable(
        f"it is JSON, but not a report: its `format` is not {REPORT_FORMAT!r}. {_WHAT_OPENS}"
    )


def _from_csv(text: str) -> ReportData:
    sheet = find_sheet(text, lambda t: is_header(t) or is_old_header(t))
    if sheet is not None:
        ours = is_header(set(sheet.header))
        data = read_csv(sheet) if ours else read_old_csv(sheet)
        return data if data.rows else replace(data, warnings=(*data.warnings, _NO_ROWS))
    if text.lstrip()[:1] == "<":
        raise Unreadable(f"it is HTML or XML, not a report. {_WHAT_OPENS}")
    if f'"{REPORT_FORMAT}"' in text or '"device_metrics"' in text:
        raise Unreadable("it has other text before its JSON. Delete all that precedes the first {.")
    raise Unreadable(
        f"it is not a report: it does not start as JSON, and none of its first {MAX_TITLE_LINES} "
        f"lines is a header with `name`, `calls`, `kind` and `time_us`. {_WHAT_OPENS}"
    )
