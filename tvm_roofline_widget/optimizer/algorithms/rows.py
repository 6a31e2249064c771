"""Kernels whose rows have an open length: elementwise ones, reductions and softmaxes.

A schedule would leave the end of each row, and all of a short one, to scalar code.
"""

import functools
from collections.abc import Iterator, Sequence

from tvm import tirx

from ...models.builder.sizes import as_size, is_symbolic, product
from ...tvm_glue.formulas import Formula, buffer_of, is_same, loads_in
from ...tvm_glue.tir_writer import load
from ..rewrites.packing import Packing
from .dataflow import Dataflow, constants, dtype_of, require, shape_of, uses
from .loops import ceil_div, each_vector, fold_lanes, nest, tasks, vector_lanes, vectors
from .row_formulas import RowFormulas, require_any_order
from .variant import AlgorithmVariant, Setting


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    """Each reduction in turn, and then each output."""
    stages = [*flow.reductions, *(formula for formula in flow.outputs if not formula.reduced)]
    lengths = (f.extents if _runs_along_its_terms(f) else f.buffer.shape for f in stages)
    require(any(is_symbolic(as_size(sizes[-1])) for sizes in lengths if sizes))
    write = functools.partial(_by_stages, stages, setting.cpu.lanes("float32"))
    yield AlgorithmVariant("open rows", write)


def softmax_variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    """All the stages on one row, before the next."""
    last = flow.formulas[-1]
    require(flow.outputs == [last] and flow.reductions and dtype_of(last.buffer) == "float32")
    require(not last.reduced and len(last.axes) > 1 and is_symbolic(shape_of(last.buffer)[-1]))
    write = functools.partial(_softmax, setting.cpu.lanes("float32"))
    yield AlgorithmVariant("open rows, in one pass", write)


def _by_stages(stages: Sequence[Formula], lanes: int, flow: Dataflow) -> Sequence[Packing]:
    for formula in stages:
        if not formula.reduced:
            flow.store_whole(formula.buffer, lanes)
        elif _runs_along_its_terms(formula):
            _terms_in_lanes(flow, formula, lanes)
        else:
            _results_in_lanes(flow, formula, lanes)
    return []


def _runs_along_its_terms(formula: Formula) -> bool:
    """Whether a reduction's last step moves along the memory of all that it reads."""
    reads = [x for x in loads_in(formula.value) if not buffer_of(x).same_as(formula.buffer)]
    moving = [x for x in reads if formula.reduced and uses(x, formula.reduced[-1])]
    return bool(moving) and all(uses(x.indices[-1], formula.reduced[-1]) for x in moving)


def _terms_in_lanes(flow: Dataflow, formula: Formula, lanes: int) -> None:
    require_any_order(formula)
    _require_no_product(formula)
    code, shape, dtype = flow.code, shape_of(formula.buffer), dtype_of(formula.buffer)
    require(dtype not in ("bool", "float16", "bfloat16"))
    stored, (*slow, fast) = flow.reserve(formula.buffer), map(as_size, formula.extents)
    with tasks(code, shape, product([*shape, *slow, fast])) as at:
        index = [code.let("at", each) for each in at]
        partial = code.registers("partial", [lanes], dtype)
        with code.loop("lane", lanes, "vectorized") as lane:
            code.store(partial, [lane], formula.start)
        with nest(code, slow) as steps:
            for lane, step, place in vector_lanes(code, fast, lanes):
                old = load(partial, [lane])
                new = flow.value(formula, index, [*steps, step], constants({formula.buffer: old}))
                new = (
                    new if step is place else tirx.Select(place < fast, code.hold("term", new), old)
                )
                code.store(partial, [lane], new)
        code.store(stored, index, fold_lanes(code, partial, lanes, type(formula.value)))


def _results_in_lanes(flow: Dataflow, formula: Formula, lanes: int) -> None:
    _require_no_product(formula)
    require(formula.axes and dtype_of(formula.buffer) != "bool")
    code, (*outer, length) = flow.code, shape_of(formula.buffer)
    stored, depths = flow.reserve(formula.buffer), list(map(as_size, formula.extents))
    with tasks(code, outer, product([*outer, length, *depths])) as at:
        row = [code.let("at", each) for each in at]
        results = code.registers("partial", [lanes], dtype_of(formula.buffer))
        for each_lane, column in each_vector(code, length, lanes):
            with each_lane() as lane:
                code.store(results, [lane], formula.start)
            with nest(code, depths) as steps, each_lane() as lane:
                given = constants({formula.buffer: load(results, [lane])})
                code.store(results, [lane], flow.value(formula, [*row, column(lane)], steps, given))
            with each_lane() as lane:
                code.store(stored, [*row, column(lane)], load(results, [lane]))


def _require_no_product(formula: Formula) -> None:
    """One whose operands are each used along an axis of their own needs a tile of registers."""
    axes = [
        a for a, n in zip(formula.axes, shape_of(formula.buffer), strict=True) if not is_same(n, 1)
    ]
    reads = [x for x in loads_in(formula.value) if any(uses(x, step) for step in formula.reduced)]
    require(not reads or any(all(uses(x, axis) for axis in axes) for x in reads))


def _softmax(lanes: int, flow: Dataflow) -> Sequence[Packing]:
    last = flow.formulas[-1]
    code, (*outer, length), lanes = flow.code, shape_of(last.buffer), 2 * lanes
    first = flow.reductions[0]
    reads = [b for b in map(buffer_of, loads_in(first.value)) if not b.same_as(first.buffer)]
    require(reads)
    source = reads[0]
    require(dtype_of(source) == "float32" and len(source.shape) == len(last.axes))
    require(all(map(is_same, source.shape, last.buffer.shape)))
    formulas = flow.after(source)
    require(last in formulas)
    between = RowFormulas(flow, formulas, source)
    with tasks(code, outer, product([*outer, length])) as at:
        row = [code.let("at", each) for each in at]
        scratch = code.scratch("row", [1, ceil_div(length, lanes) * lanes], "float32")
        for _, column, place in vector_lanes(code, length, lanes):
            code.store(scratch, [0, place], flow.element(source, [*row, column]))
        total = between.write(row, scratch, 0, last.buffer, lanes)
        for column in vectors(code, length, lanes):
            value = load(scratch, [0, column])
            code.store(last.buffer, [*row, column], value if total is None else value / total)
    return []
