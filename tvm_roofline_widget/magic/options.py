"""Reads the line after `%%roofline` or `%roofline`."""

import argparse
import io
import keyword
import re
import shlex
from collections.abc import Mapping
from typing import Any, NoReturn

from IPython.core.error import UsageError

from ..api.machine import roofs_of
from ..api.report import Report
from ..base.errors import RooflineError
from ..pipeline.reporting import DEFAULT_BUDGET_S, Settings, check_budget

_FLAG = re.compile(r"\s*--[A-Za-z]")


class _MagicParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def _parser() -> _MagicParser:
    parser = _MagicParser(
        prog="%%roofline",
        add_help=False,
        allow_abbrev=False,
        formatter_class=lambda prog: argparse.HelpFormatter(prog, width=90),
    )
    add = parser.add_argument
    add("variable", metavar="VAR", nargs="?", help="store the report here, besides in _roofline")
    add("--label", metavar="TEXT", help="a title for the report")
    add("--baseline", metavar="VAR", help="show the change from the report in this variable")
    add("--machine", metavar="NAME_OR_FILE", help="use these roofs in place of measured ones")
    add("--budget", metavar="SECONDS", type=float, default=DEFAULT_BUDGET_S, help="for repeats (2)")
    add("--no-replay", action="store_true", help="repeat nothing: time only the cell's own runs")
    add("--csv", metavar="FILE", help="write the table")
    add("--html", metavar="FILE", help="write the view as one offline page")
    add("--quiet", action="store_true", help="show neither the report nor progress")
    return parser


PARSER = _parser()
_SWITCHES = ("--no-replay", "--quiet")


Options = argparse.Namespace
"""The flags by name, with `baseline` a Report or None, and `settings` for the pipeline."""


def cell_options(line: str, namespace: Mapping[str, Any]) -> Options:
    lexer = _lexer(io.StringIO(line))
    return _options(list(iter(lambda: _next_word(lexer), None)), namespace)


def line_options(line: str, namespace: Mapping[str, Any]) -> tuple[Options, str]:
    """The flags that the line starts with, and the expression after them, as typed."""
    stream = io.StringIO(line)
    lexer = _lexer(stream)
    words: list[str] = []
    while _FLAG.match(line, stream.tell()):
        flag = _next_word(lexer) or ""
        value = None if flag in _SWITCHES or "=" in flag else _next_word(lexer)
        words += [flag] if value is None else [flag, value]
    options, expression = _options(words, namespace), stream.read().strip()
    if not expression:
        raise UsageError("%roofline needs an expression, as in `%roofline sch`.")
    return options, expression


def _lexer(stream: io.StringIO) -> shlex.shlex:
    """Quotes group words. Backslashes, as in a Windows path, and `#` are plain text."""
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    return lexer


def _next_word(lexer: shlex.shlex) -> str | None:
    try:
        return lexer.get_token()
    except ValueError:
        raise UsageError("A quotation mark on the magic's line is not closed.") from None


def _options(words: list[str], namespace: Mapping[str, Any]) -> Options:
    given = PARSER.parse_args(words)
    name = given.variable
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        PARSER.error(f"{name!r} cannot be a variable's name. For a title, use --label.")
    try:
        budget = check_budget(given.budget)
        machine = None if given.machine is None else roofs_of(given.machine)
    except RooflineError as error:
        raise UsageError(str(error)) from None
    given.settings = Settings(machine, 0.0 if given.no_replay else budget, given.label)
    if given.baseline is not None:
        given.baseline = _baseline(given.baseline, namespace)
    return given


def _baseline(name: str, namespace: Mapping[str, Any]) -> Report:
    if name not in namespace:
        raise UsageError(
            f"--baseline: there is no variable {name!r}. Run `%%roofline {name}` first."
        )
    report = namespace[name]
    if not isinstance(report, Report):
        raise UsageError(f"--baseline: {name!r} is a {type(report).__name__}, not a report.")
    return report
