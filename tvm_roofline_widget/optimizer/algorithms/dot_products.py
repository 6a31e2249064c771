"""Matmuls and convolutions of narrow integers or bfloat16, on the CPU's dot-product instructions.

An instruction takes two or four steps of a sum at once. So those lie side by side in a 32-bit
word: along the left operand's last axis, and for each column in a panel of the right one.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...core.work import bits_of, is_float
from ...measure.machine.instructions import DotInstruction, dot_instructions
from ...models.builder.sizes import Size, is_symbolic, product, simplified, smaller
from ...tvm_glue.formulas import buffer_of, is_load, is_number, is_same, loads_in, substituted
from ...tvm_glue.relax_writer import Analyzer
from ...tvm_glue.tir_writer import load, load_words
from ..rewrites.packing import Packing
from .dataflow import Dataflow, Indices, constants, dtype_of, require, shape_of, unwidened, uses
from .loops import ceil_div, divides, nest, tasks, vectors
from .microkernel import RegisterTile, multiply, register_tiles
from .product import Panel, ProductAxes, by_panels
from .variant import AlgorithmVariant, Setting, pack_parameter

_LEAST_DEPTH = 3
"""Along its last axis. A depthwise convolution has 1, and would multiply mostly zeros."""
_ONES = 0x01010101


def variants(flow: Dataflow, setting: Setting) -> Iterator[AlgorithmVariant]:
    layout = ProductAxes(flow, setting)
    for dot in dot_instructions(setting.cpu.features).values():
        if _Operands(layout, dot).fit(setting):
            for tile in register_tiles(setting.cpu, dot, layout.rows, layout.columns)[:2]:
                write = functools.partial(_write, setting, tile)
                yield AlgorithmVariant(f"dot products by {dot.name}, {tile}", write)
            return


def _write(setting: Setting, tile: RegisterTile, flow: Dataflow) -> Sequence[Packing]:
    assert tile.dot is not None
    return _Operands(ProductAxes(flow, setting), tile.dot).write(setting, tile)


def _value_range(flow: Dataflow, formula: Any, factor: Any) -> tuple[int, int]:
    """The least and the greatest that a factor of integers can be, by the types that it reads."""
    value = flow.value(formula, formula.axes, formula.reduced, part=factor)
    bound = Analyzer().const_int_bound(value)
    return int(bound.min_value), int(bound.max_value)


class _Operands:
    """The two sides of a product, as one instruction takes them."""

    def __init__(self, layout: ProductAxes, dot: DotInstruction) -> None:
        self._layout, self._dot, self._sum = layout, dot, layout.sum
        self._flow, self._code = layout.flow, layout.flow.code
        *slow, self._depth = self._sum.depths
        self._words = [*slow, ceil_div(self._depth, dot.terms)]
        """The extents of the sum, whose last now goes word by word."""
        formula, left = self._sum.formula, self._sum.left
        variables, step = (*formula.axes, *formula.reduced), formula.reduced[-1]
        moving = [x for x in loads_in(left) if any(uses(x, each) for each in variables)]
        require(len(moving) == 1 and (is_symbolic(self._depth) or self._depth >= _LEAST_DEPTH))
        self._read, source = moving[0], buffer_of(moving[0])
        # The factor is the same function of each element, so it can be applied beforehand.
        require(sum(buffer_of(x).same_as(source) for x in loads_in(left)) == 1)
        rest = self._left_of(load(source, [0] * len(source.shape)))
        require(not any(uses(rest, each) for each in variables))
        *outer, last = self._read.indices
        start, whole = simplified(last - step), divides(dot.terms, self._depth)
        require(not any(uses(each, step) for each in (*outer, *[start] * is_symbolic(start))))
        require(is_number(start, 0) or (whole and self._sum.group))
        require(whole or is_same(source.shape[-1], self._depth))

    def _left_of(self, element: Any) -> Any:
        """The left factor, where the tensor that it reads has that value."""
        given = constants({buffer_of(self._read): element})
        return substituted(self._sum.left, {}, functools.partial(self._flow.element, given=given))

    def fit(self, setting: Setting) -> bool:
        """Whether the instruction gives every product exactly."""
        dot, total = self._dot, self._sum
        if dot.sum_dtype != self._layout.dtype:
            return False
        if is_float(dot.right):
            return all(_source_dtype(each) == dot.right for each in (total.left, total.right))
        if dot.saturates and not (self._is_packed and self._layout.weight in setting.small_sums):
            return False
        return self._shift is not None and self._holds(dot.right, total.right)

    def _holds(self, dtype: str, factor: Any, shift: int = 0) -> bool:
        least, most = _value_range(self._flow, self._sum.formula, factor)
        return bool(np.iinfo(dtype).min <= least - shift and most - shift <= np.iinfo(dtype).max)

    @functools.cached_property
    def _shift(self) -> int | None:
        """What is taken off the left factor, so that a byte has the sign that is asked for."""
        if is_float(self._dot.left):
            return 0
        shifts = (0, 128, -128) if bits_of(self._dot.left) == 8 else (0,)
        return next((n for n in shifts if self._holds(self._dot.left, self._sum.left, n)), None)

    @functools.cached_property
    def _is_packed(self) -> bool:
        """Whether the right factor is a weight as it is stored, with the sum's axes in order."""
        if self._layout.weight is None or _source_dtype(self._sum.right) is None:
            return False
        (read,), (_, axis) = loads_in(self._sum.right), self._layout.weight
        axes = [(at, n) for at, n in zip(read.indices, shape_of(buffer_of(read)), strict=True)]
        del axes[axis]
        steps = list(zip(self._sum.formula.reduced, self._sum.depths, strict=True))
        return len(axes) == len(steps) and all(
            not is_symbolic(depth) and size == depth and (size == 1 or at.same_as(step))
            for (at, size), (step, depth) in zip(axes, steps, strict=True)
        )

    def write(self, setting: Setting, tile: RegisterTile) -> Sequence[Packing]:
        flow, layout, terms = self._flow, self._layout, self._dot.terms
        left, packings, packed = self._staged_left(), [], None
        if layout.weight and self._is_packed:
            packings = [Packing(*layout.weight, tile.width, 0, terms, self._dot.saturates)]
            packed = pack_parameter(flow, packings[0])

        def open_panel(batch: Indices, panel: Size) -> Panel:
            right = self._panel(tile, packed, batch, panel)

            def operands(row: Size, column: Size, steps: Indices) -> tuple[Any, Any]:
                first = [*steps[:-1], steps[-1] * terms]
                word = {buffer_of(self._read): functools.partial(load_words, left)}
                index = layout.index(batch, row, 0)
                return layout.factor(self._read, index, first, word), right(column, steps)

            if not self._shift:
                return Panel(operands, self._words, packed)
            ones = tirx.const(_ONES, "int32")
            totals = multiply(
                self._code, tile, 1, [1], self._words, "int32", lambda _, *at: (ones, right(*at))
            )
            return Panel(
                operands, self._words, packed, lambda at: load(totals, [0, at]) * self._shift
            )

        with flow.finishing(self._sum.formula, tile.lanes):
            by_panels(layout, setting, tile, open_panel)
        return packings

    def _staged_left(self) -> Any:
        """The left factor for each element of the tensor that it reads, in rows of whole words."""
        flow, code, dot, buffer = self._flow, self._code, self._dot, buffer_of(self._read)
        (*outer, length), dtype = shape_of(buffer), _storage(dot.left)
        whole = divides(dot.terms, length) and _source_dtype(self._sum.left) == dot.left
        if whole and (source := flow.parameter_behind(buffer)) is not None:
            return source
        room = ceil_div(length, dot.terms) * dot.terms
        staged = code.scratch("narrow", [*outer, room], dtype)
        lanes = dot.lanes * dot.terms
        while not is_symbolic(length) and lanes > length:
            lanes //= 2
        rows = outer.pop() if len(outer) > 1 else 1
        with tasks(code, outer, product(shape_of(buffer))) as at, code.loop("row", rows) as row:
            first = [*(code.let("at", each) for each in at), row][: len(buffer.shape) - 1]
            for column in vectors(code, length, lanes if lanes >= dot.terms else 1):
                value = self._left_of(flow.element(buffer, [*first, column]))
                value = value - self._shift if self._shift else value
                code.store(staged, [*first, column], _narrowed(value, dot.left))
            with code.when(not divides(dot.terms, length)), code.loop("rest", room - length) as n:
                code.store(staged, [*first, length + n], tirx.const(0, dtype))
        return staged

    def _panel(self, tile: RegisterTile, packed: Any, batch: Indices, panel: Size) -> Any:
        """Gives a function from a column and the sum's steps to a vector of words."""
        code, dot, width = self._code, self._dot, tile.width * self._dot.terms
        if packed is not None and dtype_of(packed) == dot.right:
            return lambda at, steps: load_words(packed, [panel, *steps, at * dot.terms], tile.lanes)
        if packed is None:
            copy = self._interleaved(tile, batch, panel)
            return lambda at, steps: load_words(copy, [*steps, at], tile.lanes)
        wide = code.scratch("panel", [*self._words, width], dot.right)
        with nest(code, self._words) as steps:
            for at in vectors(code, width, tile.lanes * dot.terms):
                code.store(wide, [*steps, at], load(packed, [panel, *steps, at]).astype(dot.right))
        return lambda at, steps: load_words(wide, [*steps, at * dot.terms], tile.lanes)

    def _interleaved(self, tile: RegisterTile, batch: Indices, panel: Size) -> Any:
        """A panel of any right factor, with a word for each column. Zeros fill the last word."""
        code, dot, layout = self._code, self._dot, self._layout
        copy, bits = code.scratch("panel", [*self._words, tile.width], "uint32"), bits_of(dot.right)
        with nest(code, self._words) as (*slow, word):
            for column in vectors(code, tile.width, tile.lanes):
                place, parts = panel * tile.width + column, []
                if not divides(tile.width, layout.columns):
                    place = smaller(place, layout.columns - 1)
                for term in range(dot.terms):
                    step = word * dot.terms + term
                    steps = [*slow, smaller(step, self._depth - 1)]
                    value = layout.factor(self._sum.right, layout.index(batch, 0, place), steps)
                    part = _narrowed(value, dot.right).astype(f"uint{bits}").astype("uint32")
                    inside = (tirx.const(0, "int64") + step < self._depth).astype("uint32")
                    parts.append(part * inside << tirx.const(bits * term, "uint32"))
                code.store(copy, [*slow, word, column], functools.reduce(tirx.bitwise_or, parts))
        return copy


def _source_dtype(factor: Any) -> str | None:
    """If a factor is a plain load that is widened, the type of that."""
    return str(unwidened(factor).ty.dtype) if is_load(unwidened(factor)) else None


def _storage(dtype: str) -> str:
    """TVM would widen a bfloat16 buffer of the kernel's own, so that holds bits."""
    return "uint16" if dtype == "bfloat16" else dtype


def _narrowed(value: Any, dtype: str) -> Any:
    """A value that fits that type, as it is stored."""
    if dtype == "bfloat16":
        value = tirx.reinterpret("uint32", value) >> tirx.const(16, "uint32")
    return value.astype(_storage(dtype))
