"""`tvm-roofline`, the command line."""

import argparse
import contextlib
import functools
import io
import math
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from .api.comparing import (
    DEFAULT_TIMING_S,
    compare,
    compare_models,
    file_labels,
    is_report_path,
)
from .api.comparison import full_text
from .api.machine import machine_of, roofs_of
from .api.report import Report, load
from .core.errors import RooflineError
from .core.writing import require_distinct, require_folder, write_each, write_text
from .models.npz import PathWithInputs, read_npz
from .models.onnx.weights import weight_files
from .models.tir_file import is_library_path, tir_path
from .report.compare.gate import gate_failure
from .report.rollup_lines import GROUPINGS
from .tvm_glue.versions import require_tvm
from .view.text import rollup_text

_GATE_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for "µs" in an ASCII locale
    try:
        if arguments[:1] == ["compare"]:
            return _compare(_compare_parser().parse_args(arguments[1:]))
        given = _profile_parser().parse_args(arguments)
        if given.check and not _check(given):
            return _GATE_FAILED
        return (_sweep if given.sweep else _optimize if given.optimize else _profile)(given)
    except RooflineError as error:
        _say(str(error))
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


class _CommandParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RooflineError(f"{message}. See `{self.prog} --help`.")


def _profile_parser() -> _CommandParser:
    parser = _CommandParser(
        prog="tvm-roofline",
        description="Compile an ONNX model with TVM, run it, and print how far "
        "each kernel is from the machine's limit. A library (.so) is run as it is.",
        epilog="A saved report may stand in place of the model. To compare two models or two "
        "saved reports, see `tvm-roofline compare --help`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    _add_model_flags(parser, budget="for repeats, 2 by default; or for --optimize, 120")
    estimate = "run nothing: give counts and times at the roofs"
    add("--estimate", action="store_true", default=None, help=estimate)
    check = "first hold each layer against ONNX Runtime, and exit with 1 if one differs"
    add("--check", action="store_true", help=check)
    add("--csv", metavar="FILE", help="write the table")
    add("--html", metavar="FILE", help="write the interactive view as one offline page")
    add("--json", metavar="FILE", help="save the whole report, for `compare`")
    by = "print the sums by this in place of the kernels; --csv then writes those"
    add("--by", choices=GROUPINGS, help=by)
    add(
        "--depth",
        metavar="N",
        type=functools.partial(_whole_number, 1),
        help="with --by layer, cut names to N parts",
    )
    add("--trace", metavar="FILE", help="write a timeline for Perfetto or chrome://tracing")
    add("--optimize", action="store_true", help="make the model faster, and print before and after")
    add("--script", metavar="FILE", help="with --optimize, write the Python that does the same")
    trials = "with --optimize, also try N of MetaSchedule's schedules"
    add("--trials", metavar="N", type=functools.partial(_whole_number, 0), help=trials)
    skip = "with --optimize, leave out this rewrite, such as fast_math; may be repeated"
    add("--skip", metavar="NAME", action="append", help=skip)
    sweep = "report at each of these sizes of a named dimension; may be given for two"
    add("--sweep", metavar="NAME=16,64", type=_shape, action="append", help=sweep)
    return parser


def _compare_parser() -> _CommandParser:
    parser = _CommandParser(
        prog="tvm-roofline compare",
        description="Print what changed between two saved reports, or between two .onnx models "
        "or libraries, which are run by turns on the same inputs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("before", metavar="A.json", help="or A.onnx")
    add("after", metavar="B.json", help="or B.onnx")
    limit = "exit with 0 only if B gives A's outputs, and is shown to be no more than this slower"
    add("--fail-above", metavar="PERCENT", type=_not_negative, help=limit)
    add("--html", metavar="FILE", help="write the interactive view as one offline page")
    _add_model_flags(parser, budget=f"for turns; at most {DEFAULT_TIMING_S:g} by default")
    return parser


def _add_model_flags(parser: _CommandParser, budget: str) -> None:
    add = parser.add_argument
    shape = "the shape of an input, or the size of a named dimension; may be repeated"
    add("--shape", metavar="NAME=1,32", type=_shape, action="append", help=shape)
    inputs = "real inputs, by name, as numpy.savez writes them; any others are made up"
    add("--inputs", metavar="FILE.npz", help=inputs)
    add("--entry", metavar="NAME", help="the function of a library to run, if it has several")
    add("--fuse", action="store_true", default=None, help="fuse operators before compiling")
    add("--budget", metavar="SECONDS", type=_not_negative, help=budget)
    add("--machine", metavar="NAME_OR_FILE", help="use these roofs in place of measured ones")


def _whole_number(least: int, text: str) -> int:
    with contextlib.suppress(ValueError):
        if (number := int(text)) >= least:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    with contextlib.suppress(ValueError):
        shape = tuple(int(extent) for extent in extents.split(",") if extents)
        if name and min(shape, default=0) >= 0:
            return name, shape
    raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,32, with sizes of 0 or more")


def _shapes(given: argparse.Namespace) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in given.shape or ():
        if shapes.setdefault(name, shape) != shape:
            raise RooflineError(f"--shape gives {name!r} twice, as {shapes[name]} and {shape}.")
    return shapes


def _models(given: argparse.Namespace, *files: str) -> tuple[Any, ...]:
    """The files as models, which bring --inputs with them."""
    arrays = {} if given.inputs is None else read_npz(given.inputs)
    if any(map(is_library_path, files)):
        _refuse(given, ["fuse"], "is for a model. A library is already compiled.")
    require_tvm()
    from .models.onnx.file import OnnxFile

    return tuple((PathWithInputs if is_library_path(f) else OnnxFile)(f, arrays) for f in files)


def _not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def _check(given: argparse.Namespace) -> bool:
    """Print whether the model's import is right, and return that."""
    _refuse(given, ["estimate"], "runs nothing, and --check must run the model.")
    if is_report_path(given.model) or is_library_path(given.model):
        raise RooflineError("--check is for an ONNX model, which ONNX Runtime can run too.")
    (model,) = _models(given, given.model)
    from .api.checking import check

    first_point = {name: sizes[:1] for name, sizes in given.sweep or ()}
    result = check(model, shapes=_shapes(given) | first_point)
    if result.agrees is None:
        raise RooflineError(f"{result!r} Give real inputs with --inputs.")
    _deliver(f"{result!r}\n", [])
    return result.agrees


def _optimize(given: argparse.Namespace) -> int:
    _refuse(given, ["fuse"], "does not go with --optimize, which fuses by itself.")
    _refuse(given, ["entry"], "is for a library, and --optimize takes a model.")
    _refuse(given, ["estimate"], "runs nothing, and --optimize must run the model.")
    one_report = "is for a report, and --optimize gives a comparison. Use --html or --script."
    _refuse(given, ["csv", "json", "by", "depth", "trace"], one_report)
    if is_report_path(given.model):
        raise RooflineError("--optimize is for a model. A saved report holds none.")
    _protect_inputs(given, [given.model], ("script", "html"))
    for file in (given.script, given.html):
        require_folder(file)
    machine = None if given.machine is None else roofs_of(given.machine)
    (model,) = _models(given, given.model)
    from .api.optimizing import DEFAULT_SEARCH_S, optimize_with

    budget = DEFAULT_SEARCH_S if given.budget is None else given.budget
    shapes, trials = _shapes(given), given.trials or 0
    skip = [name.strip() for names in given.skip or () for name in names.split(",")]
    result = optimize_with(
        model, shapes=shapes, budget=budget, trials=trials, skip=skip, machine=machine
    )
    write_script = functools.partial(write_text, text=result.script)
    errors = write_each([(given.script, write_script), (given.html, result.comparison.to_html)])
    return _deliver(result._above(full_text(result.comparison)), errors)


def _refuse(given: argparse.Namespace, flags: Sequence[str], why: str) -> None:
    for flag in flags:
        if getattr(given, flag, None) is not None:
            raise RooflineError(f"--{flag} {why}")


def _profile(given: argparse.Namespace) -> int:
    _refuse(given, ["script", "trials", "skip"], "needs --optimize.")
    if given.depth and given.by != "layer":
        raise RooflineError("--depth cuts the names of layers, so it needs --by layer.")
    _protect_inputs(given, [given.model], ("json", "csv", "html", "trace"))
    saved = is_report_path(given.model)
    report = _saved_report(given) if saved else _make_report(given)
    to_csv = functools.partial(report.to_csv, by=given.by, depth=given.depth)
    writers = (report.save, to_csv, report.to_html, report.to_trace)
    errors = write_each(zip((given.json, given.csv, given.html, given.trace), writers, strict=True))
    text = rollup_text(report._data, given.by, given.depth) if given.by else full_text(report)
    return _deliver(text, errors)


def _sweep(given: argparse.Namespace) -> int:
    if given.optimize or is_report_path(given.model):
        raise RooflineError("--sweep profiles or estimates a model, without --optimize.")
    one_report = "is for one report, and --sweep gives several. Use --csv or --html."
    _refuse(given, ["json", "by", "depth", "trace"], one_report)
    _refuse(given, ["script", "trials", "skip"], "needs --optimize.")
    _refuse(given, ["inputs"], "gives inputs of one size, and --sweep makes its own.")
    if len(symbols := dict(given.sweep)) < len(given.sweep):
        raise RooflineError("--sweep names a dimension twice. Give its sizes in one list.")
    _protect_inputs(given, [given.model], ("csv", "html"))
    for file in (given.csv, given.html):
        require_folder(file)
    options = _options(given)
    (model,) = _models(given, given.model)
    from .api.sweeping import sweep

    result = sweep(model, symbols, estimate=bool(given.estimate), **options)
    errors = write_each([(given.csv, result.to_csv), (given.html, result.to_html)])
    if not any(result.reports):
        errors.append("No point of the sweep has a report.")
    status = _deliver(repr(result), errors)
    return _INTERRUPTED if result._data.interrupted else status


def _protect_inputs(given: argparse.Namespace, files: list[str], outputs: Sequence[str]) -> None:
    """Refuse an output that would replace an input, before any work is done."""
    named = {f"--{flag}": getattr(given, flag) for flag in outputs}
    inputs = [*files, *filter(None, (given.machine, given.inputs))]
    if any(named.values()):
        inputs += [str(tir_path(file)) for file in files if is_library_path(file)]
        inputs += [data for file in files if _is_onnx(file) for data in weight_files(file)]
    require_distinct(inputs, named)


def _is_onnx(file: str) -> bool:
    return Path(file).suffix.lower() == ".onnx"


def _refuse_model_flags(given: argparse.Namespace) -> None:
    flags = ["shape", "inputs", "entry", "fuse", "budget", "machine", "estimate"]
    _refuse(given, flags, "is for a model. A saved report is shown as it stands.")


def _saved_report(given: argparse.Namespace) -> Report:
    report = load(given.model)
    _refuse_model_flags(given)
    return report


def _options(given: argparse.Namespace) -> dict[str, Any]:
    """What the flags say, as arguments of `profile`, `estimate` or `sweep`."""
    if given.estimate and given.machine is None:
        raise RooflineError("--estimate needs --machine: a preset, such as h100-sxm, or a file.")
    options = {
        "machine": None if given.machine is None else machine_of(roofs_of(given.machine)),
        "pipeline": "zero" if given.fuse else None,
        "shapes": _shapes(given),
        "entry": given.entry,
        "label": Path(given.model).name + (", fused" if given.fuse else ""),
    }
    return options if given.estimate or given.budget is None else options | {"budget": given.budget}


def _make_report(given: argparse.Namespace) -> Report:
    options = _options(given)
    (model,) = _models(given, given.model)
    from .api.profiling import estimate, profile

    return estimate(model, **options) if given.estimate else profile(model, **options)


def _compare(given: argparse.Namespace) -> int:
    files = given.before, given.after
    _protect_inputs(given, list(files), ("html",))
    models = [_is_onnx(file) or is_library_path(file) for file in files]
    if all(models):
        comparison = compare_models(
            _models(given, *files),
            entry=given.entry,
            shapes=_shapes(given),
            budget=DEFAULT_TIMING_S if given.budget is None else given.budget,
            machine=None if given.machine is None else roofs_of(given.machine),
            pipeline="zero" if given.fuse else None,
        )
    elif any(models):
        raise RooflineError(
            f"Only one of {files[0]!r} and {files[1]!r} is an .onnx model. Give two models, to run "
            "them by turns, or two saved reports: `--json` saves one."
        )
    else:
        _refuse_model_flags(given)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The table ends with them.
            comparison = compare(*map(_labelled, files, file_labels(files)))
    status = _deliver(full_text(comparison), write_each([(given.html, comparison.to_html)]))
    if given.fail_above is not None and (why := gate_failure(comparison._data, given.fail_above)):
        _say(why)
        return _GATE_FAILED
    return status


def _labelled(file: str, name: str) -> Report:
    data = load(file)._data
    return Report(replace(data, label=data.label or name))


def _deliver(text: str, write_errors: list[str]) -> int:
    for error in write_errors:
        _say(error)
    try:
        print(text, flush=True)
    except BrokenPipeError:  # `| head` has seen enough; Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _BAD_INPUT if write_errors else 0


def _say(message: str) -> None:
    print(f"tvm-roofline: {' '.join(message.split())}", file=sys.stderr)
