"""`tvm-roofline`, the command line."""

import argparse
import contextlib
import io
import math
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .api.comparison import Comparison, full_text
from .api.machine import machine_of, roofs_of
from .api.report import Report, compare, load
from .base.errors import RooflineError
from .base.writing import write_each
from .tvm_glue.versions import require_tvm

_SLOWER, _BAD_INPUT, _INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for "µs" in an ASCII locale
    try:
        if arguments[:1] == ["compare"]:
            return _compare(_compare_parser().parse_args(arguments[1:]))
        return _profile(_profile_parser().parse_args(arguments))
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
        description="Compile an ONNX model with TVM, run it on seeded inputs, and print how far "
        "each kernel is from the machine's limit.",
        epilog="To compare two saved reports, see `tvm-roofline compare --help`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    shape = "the shape of an input, or the size of a named dimension; may be repeated"
    add("--shape", metavar="NAME=1,32", type=_shape, action="append", default=[], help=shape)
    add("--fuse", action="store_true", help="fuse operators before compiling")
    add("--budget", metavar="SECONDS", type=_not_negative, help="for repeats; 2 by default")
    add("--machine", metavar="NAME_OR_FILE", help="use these roofs in place of measured ones")
    add("--estimate", action="store_true", help="run nothing: give counts and times at the roofs")
    add("--csv", metavar="FILE", help="write the table")
    add("--html", metavar="FILE", help="write the interactive view as one offline page")
    add("--json", metavar="FILE", help="save the whole report, for `compare`")
    return parser


def _compare_parser() -> _CommandParser:
    parser = _CommandParser(
        prog="tvm-roofline compare",
        description="Print what changed between two saved reports.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("before", metavar="A.json")
    add("after", metavar="B.json")
    limit = "exit with 1 if B's total time is significantly longer, by more than this"
    add("--fail-above", metavar="PERCENT", type=_not_negative, help=limit)
    add("--html", metavar="FILE", help="write the interactive view as one offline page")
    return parser


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    with contextlib.suppress(ValueError):
        shape = tuple(int(extent) for extent in extents.split(","))
        if name and min(shape) > 0:
            return name, shape
    raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,32, with sizes of 1 or more")


def _not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(text)) < math.inf:
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def _profile(given: argparse.Namespace) -> int:
    if given.estimate and given.machine is None:
        raise RooflineError("--estimate needs --machine: a preset, such as h100-sxm, or a file.")
    report = _make_report(given)
    outputs = [(given.json, report.save), (given.csv, report.to_csv), (given.html, report.to_html)]
    return _deliver(report, write_each(outputs))


def _make_report(given: argparse.Namespace) -> Report:
    machine = None if given.machine is None else machine_of(roofs_of(given.machine))
    require_tvm()
    from .api.profiling import estimate, profile
    from .pipeline.reporting import DEFAULT_BUDGET_S
    from .subjects.onnx_file import read_onnx

    module = read_onnx(given.model, dict(given.shape))
    pipeline = "zero" if given.fuse else None
    label = Path(given.model).name + (", fused" if given.fuse else "")
    if given.estimate:
        assert machine is not None
        return estimate(module, machine, pipeline=pipeline, label=label)
    budget = DEFAULT_BUDGET_S if given.budget is None else given.budget
    return profile(module, pipeline=pipeline, machine=machine, budget=budget, label=label)


def _compare(given: argparse.Namespace) -> int:
    before, after = load(given.before), load(given.after)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The table ends with them.
        comparison = compare(before, after)
    status = _deliver(comparison, write_each([(given.html, comparison.to_html)]))
    return status if given.fail_above is None else _verdict(comparison, given.fail_above) or status


def _verdict(comparison: Comparison, limit_pct: float) -> int:
    if comparison.speedup is None:
        raise RooflineError("--fail-above needs measured times in both reports.")
    slowdown_pct = 100 * (1 / comparison.speedup - 1)
    if slowdown_pct <= limit_pct or math.isclose(slowdown_pct, limit_pct):
        return 0
    slower = f"{slowdown_pct:.1f}% slower, over the limit of {limit_pct:g}%"
    if comparison.significant is None:
        # Passing would let any regression of a long model through, unseen.
        raise RooflineError(
            f"{slower}, but a single run's noise is unknown. "
            "Profile both with a --budget that allows several repeats."
        )
    _say(f"{slower}." if comparison.significant else f"{slower}, but within the noise.")
    return _SLOWER if comparison.significant else 0


def _deliver(result: Report | Comparison, write_errors: list[str]) -> int:
    for error in write_errors:
        _say(error)
    try:
        print(full_text(result), flush=True)
    except BrokenPipeError:  # `| head` has seen enough; Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _BAD_INPUT if write_errors else 0


def _say(message: str) -> None:
    print(f"tvm-roofline: {' '.join(message.split())}", file=sys.stderr)
