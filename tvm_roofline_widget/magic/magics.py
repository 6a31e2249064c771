"""`%%roofline` and `%roofline`."""

import contextlib
import functools
import sys
import warnings
from typing import Any

from IPython.core.magic import needs_local_scope, no_var_expand, output_can_be_silenced
from IPython.display import display

from ..api.comparison import Comparison
from ..api.report import Report, compare
from ..base.errors import NothingRanError, RooflineError
from ..base.progress import silenced
from ..base.writing import write_each
from ..capture.build import forget_abandoned
from ..pipeline.record import record_cell, save_builds
from ..view.display import load_drawing
from .cell import Cell, show_as_users_own
from .options import PARSER, Options, cell_options, line_options
from .stale_handles import earlier_handles, warnings_for

_loaded: dict[Any, contextlib.ExitStack] = {}


def load_extension(shell: Any) -> None:
    """Register the magic, and save the TIR of builds from now on, for use in later cells."""
    if shell in _loaded:
        return

    @no_var_expand
    @needs_local_scope
    @output_can_be_silenced
    def roofline(line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        if cell is None:
            options, text = line_options(line, shell.user_ns)
        else:
            options, text = cell_options(line, shell.user_ns), cell
        namespace = shell.user_ns if local_ns is None else local_ns
        with silenced(options.quiet):
            return _roofline(shell, options, text, 1 if cell is None else 2, namespace)

    roofline.__doc__ = (
        "Profile every TVM kernel that the cell runs, and draw its roofline.\n\n"
        "A cell that runs none, and ends in an IRModule, a PrimFunc or a Schedule, is compiled "
        f"and run.\n`%roofline [FLAGS] EXPRESSION` is the one-line form.\n\n{PARSER.format_help()}"
    )
    load_drawing()
    _loaded[shell] = undo = save_builds()
    shell.events.register("post_execute", forget_abandoned)
    undo.callback(shell.events.unregister, "post_execute", forget_abandoned)
    shell.register_magic_function(roofline, "line_cell")
    for registered in shell.magics_manager.magics.values():
        undo.callback(registered.pop, "roofline", None)


def unload_extension(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).close()


def _roofline(shell: Any, options: Options, text: str, first_line: int, namespace: Any) -> Any:
    cell = None
    try:
        cell = Cell(shell, text, first_line=first_line)
        handles = earlier_handles(cell.names(), shell.user_ns)
        notes = functools.partial(warnings_for, handles, shell.user_ns)
        run_cell = functools.partial(cell.run, namespace)
        outcome, value = record_cell(run_cell, notes, options.settings)
    except BaseException as error:
        ours = isinstance(error, RooflineError | KeyboardInterrupt) and not (cell and cell.running)
        show_as_users_own(shell, error, frames=not ours)
        raise
    if isinstance(outcome, NothingRanError):
        name = options.variable or "_roofline"
        stale = isinstance(shell.user_ns.get(name), Report)
        _say(f"{outcome} `{name}` still holds the previous report." if stale else str(outcome))
    else:
        _deliver(shell, options, Report(*outcome))
    return value


def _deliver(shell: Any, options: Options, report: Report) -> None:
    shell.user_ns.update(dict.fromkeys(filter(None, ("_roofline", options.variable)), report))
    shown: Report | Comparison = report
    if options.baseline is not None:
        with warnings.catch_warnings():
            if not options.quiet:
                warnings.simplefilter("ignore")  # The view shows them.
            shown = compare(options.baseline, report)
    for error in write_each([(options.csv, report.to_csv), (options.html, shown.to_html)]):
        _say(f"{error} The report is in `{options.variable or '_roofline'}`.")
    if not options.quiet:
        display(shown)  # type: ignore[no-untyped-call]


def _say(message: str) -> None:
    print(f"roofline: {message}", file=sys.stderr)
