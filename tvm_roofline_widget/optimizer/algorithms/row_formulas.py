"""Formulas that work along one row, as a softmax's do: a pass over the row for each reduction."""

import functools
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ...models.builder.sizes import Size, product
from ...tvm_glue.formulas import Formula, buffer_of, is_load, is_number, is_same, loads_in
from ...tvm_glue.tir_writer import load
from .dataflow import Dataflow, Indices, constants, dtype_of, regroup, require, reshaped, shape_of
from .loops import ceil_div, fold_lanes, vector_lanes


def require_any_order(formula: Formula) -> None:
    """The reduction is a sum, a maximum or a minimum, so each lane can take some of its terms."""
    value = formula.value
    require(isinstance(value, tirx.Add | tirx.Max | tirx.Min) and is_load(value.a))
    require(all(not buffer_of(x).same_as(formula.buffer) for x in loads_in(value.b)))
    require(not isinstance(value, tirx.Add) or formula.start.value == 0)


class RowFormulas:
    """Each gives a row like that of `source`, or one number for the row, from that row alone."""

    def __init__(self, flow: Dataflow, formulas: Sequence[Formula], source: Any) -> None:
        self._flow, self._source = flow, source
        *self._outer, self._length = shape_of(source)
        require(not is_number(self._length, 1))
        self._origin, self._rows = {source: source}, {source}
        """What each tensor is a reshape of, and those that have whole rows."""
        self._passes: list[list[Formula]] = [[]]
        for formula in formulas:
            self._add(formula)

    def _add(self, formula: Formula) -> None:
        shape, count = shape_of(formula.buffer), product(self._outer)
        if shape and is_same(shape[-1], self._length) and is_same(product(shape[:-1]), count):
            require(not formula.reduced)
            self._rows.add(formula.buffer)
        else:
            require(is_same(product(shape), count))
        if (source := reshaped(formula)) is not None:
            self._origin[formula.buffer] = self._origin[source]
            return
        self.require_in_place(formula, formula.value)
        self._origin[formula.buffer] = formula.buffer
        self._passes[-1].append(formula)
        if formula.reduced:
            require(len(formula.reduced) == 1 and is_same(formula.extents[0], self._length))
            require_any_order(formula)
            self._passes.append([])

    def require_in_place(self, formula: Formula, expr: Any, without_last: bool = False) -> None:
        """Each of our tensors is read in the formula's own row, and at its own place along that."""
        axes = list(zip(formula.axes, formula.buffer.shape, strict=True))
        along = list(zip(formula.reduced, formula.extents, strict=True))
        if formula.buffer in self._rows or without_last:
            along = along or axes[-1:]
            axes.pop()
        for read in loads_in(expr):
            if (buffer := buffer_of(read)) in self._origin:
                wanted = [*axes, *along] if buffer in self._rows else axes
                found = zip(read.indices, buffer.shape, strict=True)
                long = [
                    [each for each in side if not is_number(each[1], 1)] for side in (found, wanted)
                ]
                require(len(long[0]) == len(long[1]) and (along or buffer not in self._rows))
                require(
                    all(
                        a[0].same_as(b[0]) and is_same(a[1], b[1])
                        for a, b in zip(*long, strict=True)
                    )
                )

    def has_rows(self, buffer: Any) -> bool:
        return buffer in self._rows

    def write(self, outer: Indices, scratch: Any, row: Size, result: Any, lanes: int) -> Any:
        """Turn `scratch[row]`, which holds the source's row at `outer`, into that of `result`.

        The scratch has room for whole vectors. If all that is left is to divide the row by a
        number, the caller does so, and is given that number.
        """
        code, result, passes, divisor = self._flow.code, self._origin[result], self._passes, None
        if (
            len(passes[-1]) == 1
            and passes[-1][0].buffer.same_as(result)
            and isinstance(last := passes[-1][0].value, tirx.Div)
        ):
            above, below = (
                self._origin.get(buffer_of(x)) if is_load(x) else None for x in (last.a, last.b)
            )
            if above in self._rows and below is not None and below not in self._rows:
                result, passes, divisor = above, passes[:-1], below
        numbers: dict[Any, Any] = {}
        held = {self._source: (scratch, row)}
        for at, formulas in enumerate(passes):
            along = [f for f in formulas if f.reduced or f.buffer in self._rows]
            for formula in formulas:
                if formula not in along:
                    numbers[formula.buffer] = code.hold(
                        "number", self._value(formula, outer, numbers)
                    )
            later = [f for each in passes[at + 1 :] for f in each]
            read = [self._origin.get(buffer_of(x)) for f in later for x in loads_in(f.value)]
            needed = {result, *read}
            kept = {buffer: place for buffer, place in held.items() if buffer in needed}
            for buffer in (f.buffer for f in along if f.buffer in needed and not f.reduced):
                free = all(place[0] is not scratch for place in kept.values())
                require(free or not buffer.same_as(result))
                if free and dtype_of(buffer) == dtype_of(scratch):
                    kept[buffer] = scratch, row
                else:
                    room = ceil_div(self._length, lanes) * lanes
                    kept[buffer] = code.scratch("row", [1, room], dtype_of(buffer)), 0
            numbers |= self._write_pass(along, outer, numbers, (held, kept), lanes)
            held = kept
        require(held[result][0] is scratch)
        return numbers.get(divisor)

    def _write_pass(
        self,
        formulas: Sequence[Formula],
        outer: Indices,
        numbers: dict[Any, Any],
        places: Sequence[dict[Any, tuple[Any, Size]]],
        lanes: int,
    ) -> dict[Any, Any]:
        """Gives the result of the reduction that ends it, if one does."""
        code, (before, after) = self._flow.code, places
        last = formulas[-1] if formulas and formulas[-1].reduced else None
        if last:
            partial = code.registers("softmax", [lanes], dtype_of(last.buffer))
            with code.loop("lane", lanes, "vectorized") as lane:
                code.store(partial, [lane], last.start)
        for lane, step, place in vector_lanes(code, self._length if formulas else 0, lanes):
            known = numbers | {
                b: code.hold("softmax", load(s, [r, place])) for b, (s, r) in before.items()
            }
            for formula in formulas:
                if formula is last:
                    old = known[last.buffer] = code.hold("softmax", load(partial, [lane]))
                    new = code.hold("softmax", self._value(last, outer, known, step))
                    new = new if step is place else tirx.Select(place < self._length, new, old)
                    code.store(partial, [lane], new)
                    continue
                known[formula.buffer] = code.hold(
                    "softmax", self._value(formula, outer, known, step)
                )
                if formula.buffer in after:
                    scratch, row = after[formula.buffer]
                    code.store(scratch, [row, place], known[formula.buffer])
        if not last:
            return {}
        return {
            last.buffer: code.hold("softmax", fold_lanes(code, partial, lanes, type(last.value)))
        }

    def _value(
        self, formula: Formula, outer: Indices, known: dict[Any, Any], step: Size = 0
    ) -> Any:
        given = constants(
            {b: known[origin] for b, origin in self._origin.items() if origin in known}
        )
        shape, into = shape_of(formula.buffer), functools.partial(regroup, outer, self._outer)
        if formula.buffer in self._rows:
            return self._flow.value(formula, [*into(shape[:-1]), step], given=given)
        return self._flow.value(formula, into(shape), [step] * len(formula.reduced), given)
