"""A kernel as formulas: what an algorithm reads its operands through, and hands its results to.

An algorithm computes a kernel's reductions in its own way. The formulas before those are evaluated
where it loads an operand, and the ones after them while a result is still in a register.
"""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi
from tvm import tirx

from ...models.builder.sizes import (
    Size,
    as_size,
    evaluated,
    is_symbolic,
    product,
    simplified,
    symbols_in,
)
from ...tvm_glue.formulas import (
    Formula,
    buffer_of,
    is_load,
    is_number,
    is_same,
    loads_in,
    nodes_in,
    read_formulas,
    substituted,
)
from ...tvm_glue.tir_writer import TirWriter, load
from .loops import each_vector, ravel, tasks, unravel

Indices = Sequence[Size]
Replacements = Mapping[Any, Callable[[Indices], Any]]
"""For some buffers, what stands for the element at an index."""

_DTYPES = ("float32", "float64", "int32")
_MOST_EVALUATIONS = 2000
"""Formulas that each read the one before them twice would grow without bound."""


class DoesNotFitError(Exception):
    """The kernel is not one that this algorithm computes."""


def require(condition: object) -> None:
    if not condition:
        raise DoesNotFitError


def shape_of(buffer: Any) -> list[Size]:
    return list(map(as_size, buffer.shape))


def dtype_of(buffer: Any) -> str:
    return str(load(buffer, [0] * len(buffer.shape)).ty.dtype)


def uses(expr: Any, variable: Any) -> bool:
    return any(each.same_as(variable) for each in nodes_in(expr, tirx.Var))


def unwidened(factor: Any) -> Any:
    """Without any casts to a type that holds all its values."""
    while isinstance(factor, tirx.Cast):
        if not np.can_cast(str(factor.value.ty.dtype), str(factor.ty.dtype)):
            break
        factor = factor.value
    return factor


def group_of(factor: Any, column: Any) -> int | None:
    """How many neighbouring columns share its value: 0 for all, and None for none."""
    quotients = [each for each in nodes_in(factor, tirx.FloorDiv) if each.a.same_as(column)]
    sizes = {as_size(each.b) for each in quotients}
    if len(sizes) > 1 or any(is_symbolic(size) or size == 1 for size in sizes):
        return None
    rest = tvm_ffi.structural_map(
        factor, (tirx.FloorDiv, lambda x: x.b if x.a.same_as(column) else x)
    )
    return None if uses(rest, column) else max(sizes, default=0)


class SumOfProducts(NamedTuple):
    """A sum of products, in which only the right factor changes from column to column."""

    formula: Formula
    left: Any
    right: Any
    group: int = 0
    """In a grouped convolution, the left factor does change after each run of so many columns."""

    @classmethod
    def of(
        cls, formula: Formula, *, grouped: bool = False, narrow: bool = False
    ) -> "SumOfProducts":
        """With `narrow`, it may be of 16-bit floats. Its factors are then widened."""
        value, dtype = formula.value, dtype_of(formula.buffer)
        dtype = "float32" if narrow and dtype in ("float16", "bfloat16") else dtype
        require(formula.reduced and formula.axes and dtype in _DTYPES and formula.start.value == 0)
        require(isinstance(value, tirx.Add) and isinstance(value.b, tirx.Mul) and is_load(value.a))
        column, factors = formula.axes[-1], (value.b.a, value.b.b)
        left, right = sorted(factors, key=lambda x: group_of(x, column) is None)
        group = group_of(left, column)
        require(group_of(right, column) is None and group is not None and (grouped or not group))
        require(not any(buffer_of(x).same_as(formula.buffer) for x in loads_in(value.b)))
        return cls(formula, left.astype(dtype), right.astype(dtype), group or 0)

    @property
    def shape(self) -> list[Size]:
        return shape_of(self.formula.buffer)

    @property
    def depths(self) -> list[Size]:
        """The extents that it sums over."""
        return list(map(as_size, self.formula.extents))


class Dataflow:
    """The formulas of one kernel, and the code that is being written for it."""

    def __init__(self, func: Any, formulas: Sequence[Formula] = ()) -> None:
        """`formulas` are its own, if they have been read."""
        self.func, self.code = func, TirWriter()
        self.params, self.formulas = list(func.params), formulas or read_formulas(func)
        self._writers = {formula.buffer: formula for formula in self.formulas}
        self._stored: dict[Any, Any] = {}
        self._evaluations = 0
        require(self.formulas and len(self._writers) == len(self.formulas))
        for at, formula in enumerate(self.formulas):
            later = {each.buffer for each in self.formulas[at + 1 :]}
            require(later.isdisjoint(map(buffer_of, loads_in(formula.value))))
            require(all(is_symbolic(n) or n for n in shape_of(formula.buffer)))

    def function(self) -> Any:
        return self.code.function(self.func, self.params)

    @property
    def reductions(self) -> list[Formula]:
        return [formula for formula in self.formulas if formula.reduced]

    @property
    def outputs(self) -> list[Formula]:
        return [formula for formula in self.formulas if self.position(formula.buffer) is not None]

    def position(self, buffer: Any) -> int | None:
        """Its place among the kernel's parameters."""
        return next((at for at, p in enumerate(self.func.params) if p.same_as(buffer)), None)

    def readers(self, buffer: Any) -> int:
        """How many loads of it the formulas hold."""
        found = (each for formula in self.formulas for each in loads_in(formula.value))
        return sum(buffer_of(each).same_as(buffer) for each in found)

    def after(self, buffer: Any) -> list[Formula]:
        """The formulas that depend on that tensor."""
        found: dict[Any, Formula] = {}
        for formula in self.formulas:
            reads = map(buffer_of, loads_in(formula.value))
            if any(each.same_as(buffer) or each in found for each in reads):
                found[formula.buffer] = formula
        return [formula for formula in found.values() if not formula.buffer.same_as(buffer)]

    def value(
        self,
        formula: Formula,
        index: Indices,
        steps: Indices = (),
        given: Replacements | None = None,
        part: Any = None,
    ) -> Any:
        """The formula's value, or a `part` of it, at an index and at some steps of its sum."""
        self._evaluations += 1
        require(self._evaluations <= _MOST_EVALUATIONS)
        values = dict(zip((*formula.axes, *formula.reduced), (*index, *steps), strict=True))
        element = functools.partial(self.element, given=given)
        return substituted(formula.value if part is None else part, values, element)

    def element(self, buffer: Any, index: Indices, given: Replacements | None = None) -> Any:
        """An element of any tensor but a reduction's."""
        if given and buffer in given:
            return given[buffer](index)
        if buffer in self._stored or buffer not in self._writers:
            return load(self._stored.get(buffer, buffer), index)
        return self._computed(self._writers[buffer], index, given)

    def _computed(self, formula: Formula, index: Indices, given: Replacements | None = None) -> Any:
        require(not formula.reduced)
        if (source := reshaped(formula)) is not None:
            shapes = shape_of(formula.buffer), shape_of(source)
            return self.element(source, regroup(index, *shapes), given)
        return self.value(formula, index, given=given)

    def is_view(self, buffer: Any) -> bool:
        """Whether an element of it is a plain load."""
        formula = self._writers.get(buffer)
        if formula is None or buffer in self._stored:
            return True
        return is_load(formula.value) and self.is_view(buffer_of(formula.value))

    def parameter_behind(self, buffer: Any) -> Any:
        """The input that the tensor is, or is a plain copy of, as after a padding by 0. Or None."""
        if (formula := self._writers.get(buffer)) is None:
            return buffer
        if formula.reduced or not is_load(read := formula.value):
            return None
        sides = (read.indices, buffer_of(read).shape), (formula.axes, buffer.shape)
        same = len(read.indices) == len(formula.axes) and all(
            is_same(size, own) and (is_number(size, 1) or at.same_as(axis))
            for at, size, axis, own in zip(*sides[0], *sides[1], strict=True)
        )
        return self.parameter_behind(buffer_of(read)) if same else None

    def reserve(self, buffer: Any) -> Any:
        """Where a tensor is to be stored whole. Its elements are read from there from now on."""
        own = self.position(buffer) is not None
        layout = str(buffer.name), shape_of(buffer), dtype_of(buffer)
        self._stored[buffer] = buffer if own else self.code.scratch(*layout)
        return self._stored[buffer]

    def store_whole(self, buffer: Any, lanes: int) -> None:
        """Compute a tensor once, so that it can be read many times. It is no reduction."""
        code, formula, (*outer, length) = self.code, self._writers[buffer], shape_of(buffer) or [1]
        stored = self.reserve(buffer)
        # Where it reads across the rows that it writes, each vector goes down those rows.
        reads = [
            x.indices[-1] for x in loads_in(self._computed(formula, formula.axes)) if x.indices
        ]
        read = [n for n, axis in enumerate(formula.axes) if any(uses(x, axis) for x in reads)]
        down = read[-1] if read and read[-1] < len(outer) else None
        extents = [size for at, size in enumerate(outer) if at != down]
        rows = 1 if down is not None or len(extents) < 2 else extents.pop()
        with tasks(code, extents, product(shape_of(buffer))) as at, code.loop("row", rows) as row:
            first = [*(code.let("at", each) for each in at), row]
            short = not is_symbolic(length) and length < lanes
            for each_lane, column in each_vector(code, length, 1 if short else lanes):
                with code.loop("row", 1 if down is None else outer[down]) as n, each_lane() as lane:
                    index = first if down is None else [*first[:down], n, *first[down:]]
                    index = [*index[: len(outer)], column(lane)][: len(formula.axes)]
                    code.store(stored, index, self._computed(formula, index))

    @contextlib.contextmanager
    def finishing(self, last: Formula, lanes: int) -> Iterator[None]:
        """For the loops that call `finish`.

        If what follows that reduction does not go element by element, as a slice does not, the
        reduction is stored, and the rest is done afterwards.
        """
        try:
            Dataflow(self.func, self.formulas)._finish_in_place(last.buffer, last.axes, last.start)
        except DoesNotFitError:
            self.reserve(last.buffer)
        yield
        if last.buffer in self._stored:
            for formula in self.outputs:
                if formula is not last:
                    self.store_whole(formula.buffer, lanes)

    def finish(self, last: Formula, index: Indices, value: Any) -> None:
        """Write what follows from one element of that formula, which is the last reduction."""
        value = value.astype(dtype_of(last.buffer))
        if last.buffer in self._stored:
            self.code.store(self._stored[last.buffer], index, value)
        else:
            self._finish_in_place(last.buffer, index, value)

    def _finish_in_place(self, buffer: Any, index: Indices, value: Any) -> None:
        code, later, outputs = self.code, self.after(buffer), self.outputs
        written = {buffer, *(formula.buffer for formula in later)}
        require(all(formula.buffer in written for formula in outputs))
        known = {buffer: (list(index), code.hold("result", value))}
        for formula in later:
            require(not formula.reduced)
            if (source := reshaped(formula)) is not None:
                at, value = known[source]
                known[formula.buffer] = (
                    regroup(at, shape_of(source), shape_of(formula.buffer)),
                    value,
                )
                continue
            reads = [each for each in loads_in(formula.value) if buffer_of(each) in known]
            at, *others = (_reader_of(formula, each, known[buffer_of(each)][0]) for each in reads)
            require(all(all(map(is_same, at, other)) for other in others))
            value = self.value(formula, at, given=constants({b: v for b, (_, v) in known.items()}))
            known[formula.buffer] = at, code.hold("result", value)
        for formula in outputs:
            code.store(formula.buffer, *known[formula.buffer])


def constants(values: Mapping[Any, Any]) -> Replacements:
    """Those values for those buffers, whatever the index."""
    return {buffer: functools.partial(lambda v, _: v, value) for buffer, value in values.items()}


def _reader_of(formula: Formula, read: Any, at: Indices) -> list[Size]:
    """The one index at which a formula reads that element. Its load may only permute the axes."""
    found = {}
    for index, size, value in zip(read.indices, shape_of(buffer_of(read)), at, strict=True):
        if not is_number(size, 1):
            require(isinstance(index, tirx.Var) and index not in found)
            found[index] = size, value
    reader = []
    for axis, extent in zip(formula.axes, shape_of(formula.buffer), strict=True):
        size, value = found.pop(axis, (1, 0))
        require(is_same(size, extent))
        reader.append(value)
    require(not found)
    return reader


@functools.lru_cache(maxsize=256)
def reshaped(formula: Formula) -> Any:
    """The buffer of which the formula is a reshape, or None.

    TVM cannot simplify a reshape's indices where sizes are symbolic, so we make them anew.
    """
    if not (formula.name.startswith("T_reshape") and is_load(formula.value)):
        return None
    source, lot = buffer_of(formula.value), random.Random(0)
    symbols = symbols_in(*formula.buffer.shape, *source.shape)
    for _ in range(4):  # Multiples of 720 survive a size such as `n // 4`.
        values = {symbol: 720 * lot.randint(1, 3) for symbol in symbols}
        own, old = ([evaluated(n, values) for n in shape_of(b)] for b in (formula.buffer, source))
        index = [lot.randrange(size) for size in own]
        values |= dict(zip(formula.axes, index, strict=True))
        read = [simplified(substituted(each, values)) for each in formula.value.indices]
        if product(own) != product(old) or not is_same(ravel(index, own), ravel(read, old)):
            return None
    return source


def regroup(index: Indices, old: Sequence[Size], new: Sequence[Size]) -> list[Size]:
    """The index in the shape `new` of the element at `index` in `old`. Equal ends keep theirs."""
    before = [(at, size) for at, size in zip(index, old, strict=True) if not is_number(size, 1)]
    after = [at for at, size in enumerate(new) if not is_number(size, 1)]
    found: list[Size] = [0] * len(new)
    for end in (-1, 0):
        while before and after and is_same(before[end][1], new[after[end]]):
            found[after.pop(end)] = before.pop(end)[0]
    flat = ravel([at for at, _ in before], [size for _, size in before])
    for at, value in zip(after, unravel(flat, [new[at] for at in after]), strict=True):
        found[at] = value
    return found
