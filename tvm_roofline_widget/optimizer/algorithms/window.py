"""Pools, and convolutions that are depthwise or have narrow groups, with channels last.

Neighbouring outputs share what they load, and the padding is applied as the input is read.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import tvm_ffi
from tvm import tirx

from ...models.builder.sizes import Size, as_size, is_symbolic, product, simplified, smaller
from ...tvm_glue.formulas import Formula, buffer_of, is_number, loads_in, substituted
from ...tvm_glue.tir_writer import load
from ..rewrites.packing import Packing
from .dataflow import (
    Dataflow,
    Indices,
    Replacements,
    constants,
    dtype_of,
    group_of,
    require,
    shape_of,
    uses,
)
from .loops import ceil_div, each_vector, nest, tasks
from .variant import AlgorithmVariant, Setting

_WIDEST_WINDOW = 7
_RUNS = (7, 8, 6, 5, 4)
"""Outputs along a row that are computed together, the likeliest first."""


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    require(len(flow.reductions) == 1)
    (formula,) = flow.reductions
    require(len(formula.axes) > 2 and dtype_of(formula.buffer) == "float32")
    lanes = _lanes(formula, setting.cpu.lanes("float32"))
    taps = as_size(formula.extents[_along_the_row(formula)])
    require(not is_symbolic(taps) and 1 < taps <= _WIDEST_WINDOW)
    width = shape_of(formula.buffer)[-2]
    run = _RUNS[0] if is_symbolic(width) else min(min(_RUNS, key=lambda n: -width % n), width)
    yield AlgorithmVariant(f"window, {run} outputs", functools.partial(_write, run, lanes))


def _lanes(formula: Formula, most: int) -> int:
    """The channels of a vector. Each read must run along those, or be the same for all."""
    channels, first = formula.axes[-1], dict.fromkeys(formula.reduced, 0)
    lanes = most
    for read in loads_in(formula.value):
        along = [substituted(index, first) for index in read.indices if uses(index, channels)]
        require(len(along) == 1 and uses(read.indices[-1], channels))
        if not is_number(simplified(along[0] - channels), 0):
            lanes = group_of(read, channels) or 0
            require(lanes in (most, most // 2))
    return lanes


def _along_the_row(formula: Formula) -> int:
    """Which step of a sum moves along the row; else the last. A maximum of NaNs needs its order."""
    indices = [index for read in loads_in(formula.value) for index in read.indices]
    moving = [each for each in indices if uses(each, formula.axes[-2])]
    steps = [at for at, size in enumerate(formula.extents) if not is_number(size, 1)]
    require(steps)
    along = (at for at in steps if any(uses(each, formula.reduced[at]) for each in moving))
    return next(along, steps[-1]) if isinstance(formula.value, tirx.Add) else steps[-1]


def _write(run: int, lanes: int, flow: Dataflow) -> Sequence[Packing]:
    width = shape_of((formula := flow.reductions[0]).buffer)[-2]
    with flow.finishing(formula, lanes):
        with flow.code.when(width >= run):
            _in_runs(run, lanes, flow, formula)
        if is_symbolic(width):
            with flow.code.when(width < run):
                _in_runs(1, lanes, flow, formula)
    return []


def _in_runs(run: int, lanes: int, flow: Dataflow, formula: Formula) -> None:
    code = flow.code
    *outer, width, channels = shape = shape_of(formula.buffer)
    depths = list(map(as_size, formula.extents))
    taps = depths.pop(fast := _along_the_row(formula))

    def add_taps(slow: Indices, lane: Any, channel: Size) -> None:
        """One row of the window, for each output of the run."""
        loaded: dict[Any, Any] = {}

        def once(buffer: Any, index: Indices) -> Any:
            key = buffer, tvm_ffi.structural_hash([simplified(each) for each in index])
            if key not in loaded:
                loaded[key] = code.hold("input", flow.element(buffer, index))
            return loaded[key]

        reads = {b: functools.partial(once, b) for b in map(buffer_of, loads_in(formula.value))}
        for x in range(run):
            given: Replacements = {**reads, **constants({formula.buffer: load(sums, [x, lane])})}
            for tap in range(taps):
                steps = [*slow[:fast], tap, *slow[fast:]]
                value = flow.value(formula, [*row, start + x, channel], steps, given)
                code.store(sums, [x, lane], value)

    # A signal has one row, whose runs the threads share.
    runs = ceil_div(width, run)
    shared, own = (runs, 1) if len(outer) == 1 else (1, runs)
    with tasks(code, [*outer, shared], product([*shape, *depths, taps])) as (*at, first):
        row = [code.let("at", each) for each in at]
        with code.loop("run", own) as number:
            # Where the runs do not divide the row, the last overlaps the one before.
            start = code.let("start", smaller((first + number) * run, width - run))
            sums = code.registers("sums", [run, lanes], "float32")
            for each_lane, channel in each_vector(code, channels, lanes):
                with code.loop("output", run, "unrolled") as x, each_lane() as lane:
                    code.store(sums, [x, lane], formula.start)
                with nest(code, depths) as slow, each_lane() as lane:
                    add_taps(slow, lane, channel(lane))
                with code.loop("output", run) as x, each_lane() as lane:
                    flow.finish(formula, [*row, start + x, channel(lane)], load(sums, [x, lane]))
