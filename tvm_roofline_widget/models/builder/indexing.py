"""Gathers, slices and ranges on symbolic sizes. None of them reads out of bounds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ...core.work import is_float
from .bounds import check_indices
from .builder import Builder, constant, dtype_of, elements, is_tensor, shape_of
from .refusals import UnsupportedError
from .sizes import (
    Size,
    all_hold,
    as_expr,
    equal,
    is_symbolic,
    larger,
    same,
    select,
    shown,
    simplified,
    smaller,
)

TO_THE_END = (1 << 31) - 1
"""Exporters write this, or a larger number, for a slice that has no end."""
_MOST_FOLDED = 1 << 20


def gather(builder: Builder, data: Any, indices: Any, axis: int, *, from_end: bool = True) -> Any:
    """Take entries along an axis. With `from_end`, a negative index counts from the end."""
    dims, rank = shape_of(data), len(shape_of(indices))
    axis %= len(dims)
    checked = check_indices(builder, indices, dims[axis], from_end=from_end)
    extremes = builder.extremes(indices)
    if not checked and not is_float(dtype_of(data)):

        def place(at: list[Any], given: Any) -> list[Any]:
            return [*at[:axis], [given(*at[axis : axis + rank])], *at[axis + rank :]]

        shape = [*dims[:axis], *shape_of(indices), *dims[axis + 1 :]]
        return look_up(builder, "take", shape, place, data, indices)
    if not (extremes and builder.decided(extremes[0] >= 0)):
        indices = builder.compute(
            "where",
            shape_of(indices),
            lambda at, given, extent: _from_start(given(*at), extent),
            indices,
            dims[axis],
        )
    # Where no index needs clipping, TVM's faster mode would still log a warning.
    return builder.emit(relax.op.take(data, indices, axis, "clip" if checked else "nan"))


def look_up(
    builder: Builder,
    name: str,
    shape: Sequence[Size],
    place: Callable[..., list[Any]],
    data: Any,
    *indices: Any,
) -> Any:
    """Emit a kernel that reads `data` at `place(index, *indices)`.

    `place` puts each coordinate that it reads from a tensor in a list of its own. Such a one may
    count from the end. If it is out of range, the result is NaN, the least integer, or False.
    """
    missing = missing_value(dtype_of(data))

    def element(at: list[Any], source: Any, *given: Any) -> Any:
        coordinates, inside = place(at, *given), []
        for axis, extent in enumerate(source.shape):
            if isinstance(coordinates[axis], list):
                coordinates[axis] = index = _from_start(coordinates[axis][0], extent)
                inside += [index >= 0, index < extent]
        return tirx.if_then_else(as_expr(all_hold(*inside)), source(*coordinates), missing)

    return builder.compute(name, shape, element, data, *indices)


def missing_value(dtype: str) -> Any:
    """What a kernel gives in place of an element that is not there."""
    least = np.iinfo(dtype).min if dtype.startswith("int") else 0
    return tirx.const(float("nan") if is_float(dtype) else least, dtype)


def _from_start(index: Any, extent: Size) -> Any:
    index = index.astype("int64")
    return select(index < 0, index + extent, index)


def strided_slice(
    builder: Builder, data: Any, axes: Sequence[int], starts: Any, ends: Any, steps: Any
) -> Any:
    """Slice as ONNX does: bounds may count from the end, and are clamped to the axis.

    `starts`, `ends` and `steps` are lists of sizes, or vectors of integers that a run computes.
    """
    dims = shape_of(data)
    axes = [axis % len(dims) for axis in axes]
    extents = [dims[axis] for axis in axes]
    bounds = starts, ends, steps
    if isinstance(steps, list) and any(same(step, 0) for step in steps):
        raise UnsupportedError("it has a step of 0")
    known = all(isinstance(bound, list) for bound in bounds)
    if known:
        spans = [_known_span(builder, *each) for each in zip(extents, *bounds, strict=True)]
        starts, lengths = [first for first, _ in spans], [length for _, length in spans]
    else:
        lengths = builder.sizes_from(
            lambda *all_: [n for _, n in map(_span, *all_)], extents, *bounds
        )
    shape = [dict(zip(axes, lengths, strict=True)).get(at, dim) for at, dim in enumerate(dims)]
    if known and all(map(same, shape, dims)) and all(same(step, 1) for step in steps):
        return data
    if known and not any(map(is_symbolic, (*extents, *starts, *lengths, *steps))) and all(lengths):
        ends = [
            first + (n - 1) * step + (1 if step > 0 else -1)
            for first, n, step in zip(starts, lengths, steps, strict=True)
        ]
        ends = [end if end >= 0 else -extent - 1 for end, extent in zip(ends, extents, strict=True)]
        return builder.emit(relax.op.strided_slice(data, axes, starts, ends, steps))

    def element(at: list[Any], source: Any, *given: Any) -> Any:
        lists = [x if isinstance(x, list) else elements(x) for x in given]
        for axis, start, end, step in zip(axes, *lists, strict=True):
            first = start if known else _span(source.shape[axis], start, end, step)[0]
            at[axis] = first + at[axis] * step
        return source(*at)

    ends = starts if known else ends
    return builder.compute("strided_slice", shape, element, data, starts, ends, steps)


def _span(
    extent: Size,
    start: Size,
    end: Size,
    step: Size,
    decided: Callable[[Any], bool | None] = lambda _: None,
) -> tuple[Size, Size]:
    """The first index of a slice, and its length.

    Backwards, and unlike in Python, a start before the axis is its first entry, and the largest
    end means no end.
    """
    back = select(step < 0, 1, 0)

    def clamped(index: Size) -> Size:
        if not is_symbolic(index) and abs(index) >= TO_THE_END:
            return (extent if index > 0 else 0) - back
        negative = index < 0 if decided(index < 0) is None else decided(index < 0)
        low = index + extent if decided(index + extent >= 0) else larger(index + extent, -back)
        high = index if decided(index <= extent - back) else smaller(index, extent - back)
        return select(negative, low, high)

    first = select(step < 0, larger(clamped(start), smaller(extent - 1, 0)), clamped(start))
    last = select(step < 0, select(end >= TO_THE_END, -1, clamped(end)), clamped(end))
    return first, _steps_between(first, last, step, decided)


def _steps_between(
    first: Size, end: Size, step: Size, decided: Callable[[Any], bool | None] = lambda _: None
) -> Size:
    stride = larger(larger(step, -step), 1)
    distance = select(step < 0, first - end, end - first)
    return ((distance if decided(distance >= 0) else larger(distance, 0)) + stride - 1) // stride


def _known_span(builder: Builder, extent: Size, start: Size, end: Size, step: Size) -> list[Size]:
    """As `_span`. A slice such as `[:1]` or `[-1:]` gets the length 1, so that it broadcasts."""
    span = list(map(simplified, _span(extent, start, end, step, builder.decided)))
    if is_symbolic(span[1]) and is_symbolic(extent):
        if_any = [simplified(size, [extent >= 1]) for size in span]
        if simplified(equal(if_any[1], 1), [extent >= 1]) is True:
            builder.require(extent >= 1, f"it takes one entry of {shown(extent)}, which is 0")
            return [if_any[0], 1]
    return span


def arange(builder: Builder, start: Any, end: Any, step: Any, dtype: str) -> Any:
    """The numbers from `start` up to `end`. Each bound is a size, a float, or a scalar tensor."""
    bounds = start, end, step
    if not is_symbolic(step) and step == 0:
        raise UnsupportedError("it has a step of 0")
    if any(map(is_tensor, bounds)):
        found = builder.compute("sizes", [1], lambda _, *x: _count(*map(_read, x)), *bounds)
        (count,) = builder.read_sizes(found)
    else:
        count = simplified(_count(*bounds, builder.decided))
    if not any(map(is_symbolic, bounds)) and count <= _MOST_FOLDED:
        return constant(start + np.arange(count) * step, dtype)

    def element(at: list[Any], first: Any, stride: Any) -> Any:
        first, stride = as_expr(_read(first)), as_expr(_read(stride))
        return (first + at[0] * stride).astype(dtype)

    result = builder.compute("arange", [count], element, start, step)
    if is_float(dtype) or is_tensor(start) or is_symbolic(step):
        return result
    last = start + (count - 1) * step
    return builder.set_extremes(result, *((start, last) if step > 0 else (last, start)))


def _read(value: Any) -> Any:
    """Inside a kernel, a scalar tensor's element, or else the size itself."""
    if not isinstance(value, te.Tensor):
        return value
    element = value(*[0] * len(value.shape))
    return element if is_float(str(element.ty)) else element.astype("int64")


def _count(start: Any, end: Any, step: Any, decided: Any = lambda _: None) -> Size:
    if not any(is_float(str(as_expr(bound).ty)) for bound in (start, end, step)):
        return as_expr(_steps_between(start, end, step, decided))
    if not any(map(is_symbolic, (start, end, step))):
        return max(int(np.ceil((end - start) / step)), 0)
    distance = as_expr(end - start).astype("float32") / as_expr(step).astype("float32")
    return larger(tirx.ceil(distance).astype("int64"), 0)
