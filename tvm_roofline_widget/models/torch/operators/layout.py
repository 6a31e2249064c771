"""Operators that make tensors from numbers, or move elements to places that no data decides."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx

from ....core.work import is_float
from ...builder.builder import shape_of
from ...builder.indexing import strided_slice
from ...builder.sizes import (
    as_expr,
    is_symbolic,
    larger,
    same,
    select,
    simplified,
    smaller,
)
from ..emitter import Emitter, is_empty, type_of
from ..steps import expression_of
from .table import converts

op = relax.op


@converts(
    *("view.default", "view_copy.default", "_unsafe_view", "_reshape_alias"),
    *("squeeze", "unsqueeze"),
)
def _reshape(b: Emitter, x: Any, size: Any = (), dim: Any = 0, stride: Any = ()) -> Any:
    """The arguments only say what torch has already worked out: the result's shape."""
    return b.reshape(x, b.shape)


@converts("expand")
def _expand(b: Emitter, x: Any, size: Any) -> Any:
    return b.expand(x, b.shape)


@converts("full", "scalar_tensor", "empty", "empty_strided", "empty_permuted", "zeros")
def _full(
    b: Emitter,
    size: Any = (),
    fill_value: Any = 0,
    s: Any = None,
    stride: Any = (),
    physical_layout: Any = (),
) -> Any:
    return b.expand(b.cast(fill_value if s is None else s, b.dtype), b.shape)


@converts("arange")
def _arange(b: Emitter, end: Any, start: Any = 0, step: Any = 1) -> Any:
    whole = not any(is_float(type_of(each)) for each in (start, step))
    dtype = "int64" if whole else "float64"

    def element(at: Any, first: Any, stride: Any) -> Any:
        first, stride = (
            n.astype(dtype) if is_symbolic(n) else tirx.const(n, dtype) for n in (first, stride)
        )
        return first + at[0].astype(dtype) * stride

    result = b.cast(b.compute("arange", b.shape, element, start, step), b.dtype)
    if is_float(b.dtype) or not (whole and isinstance(step, int)):
        return result
    last = start + (b.shape[0] - 1) * step
    return b.set_extremes(result, *((start, last) if step > 0 else (last, start)))


@converts("permute")
def _permute(b: Emitter, x: Any, dims: Sequence[int]) -> Any:
    axes = [dim % len(dims) for dim in dims]
    return x if axes == sorted(axes) else op.permute_dims(x, axes)


@converts("transpose.int")
def _transpose(b: Emitter, x: Any, dim0: int, dim1: int) -> Any:
    axes = list(range(x.ty.ndim))
    if axes:
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return _permute(b, x, axes)


def sliced(b: Emitter, x: Any, axis: int, start: Any, length: Any, step: Any = 1) -> Any:
    """`length` elements along an axis. torch takes every open size for 2 or more, so we check."""
    size, end = shape_of(x)[axis], simplified(start + (length - 1) * step + 1)
    if same(length, size) and same(start, 0):
        return x
    b.require_order(
        [0, start, start + length, size] if same(step, 1) else [end, size],
        "a slice or an index lies outside its tensor",
    )
    return b.emit(
        op.strided_slice(
            x, [axis], *([as_expr(n)] for n in (start, end, step)), assume_inbound=True
        )
    )


def _from_the_end(b: Emitter, index: Any, size: Any) -> Any:
    if isinstance(index, int):
        return index + size if index < 0 else index
    if b.proves(index >= 0):
        return index
    return index + size if b.proves(index < 0) else select(index < 0, index + size, index)


def _start(b: Emitter, start: Any, size: Any) -> Any:
    start = _from_the_end(b, 0 if start is None else start, size)
    start = start if b.proves(start >= 0) else larger(start, 0)
    return start if b.proves(start <= size) else smaller(start, size)


@converts("slice.Tensor")
def _slice(b: Emitter, x: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    axis = dim % x.ty.ndim
    if not b.has_shape:
        bounds = 0 if start is None else start, sys.maxsize if end is None else end, step
        return strided_slice(b, x, [axis], *([bound] for bound in bounds))
    return sliced(b, x, axis, _start(b, start, shape_of(x)[axis]), b.shape[axis], step)


@converts("select.int")
def _select(b: Emitter, x: Any, dim: int, index: Any) -> Any:
    axis = dim % x.ty.ndim
    return b.reshape(sliced(b, x, axis, _from_the_end(b, index, shape_of(x)[axis]), 1), b.shape)


@converts("slice_scatter")
def _slice_scatter(b: Emitter, x: Any, src: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    axis = dim % x.ty.ndim
    size, length = shape_of(x)[axis], shape_of(src)[axis]
    if same(length, size):
        return src
    if same(length, 0):
        return x

    def element(at: Any, old: Any, new: Any, first: Any, stride: Any) -> Any:
        offset = at[axis] - first
        inside = tirx.all(offset >= 0, offset < new.shape[axis] * stride, offset % stride < 1)
        return tirx.if_then_else(inside, new(*replaced(at, axis, offset // stride)), old(*at))

    src = b.conform(b.cast(src, b.dtype), replaced(b.shape, axis, length))
    return b.compute("slice_scatter", b.shape, element, x, src, _start(b, start, size), step)


def replaced(items: Sequence[Any], axis: int, *new: Any) -> list[Any]:
    return [*items[:axis], *new, *items[axis + 1 :]]


@converts("cat")
def _cat(b: Emitter, tensors: Sequence[Any], dim: int) -> Any:
    axis = dim % len(b.shape)
    parts = [
        b.conform(b.cast(x, b.dtype), replaced(b.shape, axis, shape_of(x)[axis]))
        for x in tensors
        if not is_empty(shape_of(x))  # Such a one may have another rank.
    ]
    return op.concat(parts, axis) if parts[1:] else parts[0]


@converts("flip")
def _flip(b: Emitter, x: Any, dims: Sequence[int]) -> Any:
    return functools.reduce(op.flip, [dim % x.ty.ndim for dim in dims if x.ty.ndim], x)


@converts("repeat")
def _repeat(b: Emitter, x: Any, repeats: Sequence[Any]) -> Any:
    def element(at: Any, source: Any) -> Any:
        own = at[len(at) - len(source.shape) :]
        return source(*(i % size for i, size in zip(own, source.shape, strict=True)))

    return b.compute("tile", b.shape, element, x)


@converts("unfold", when=lambda x: x.ndim > 0)
def _unfold(b: Emitter, x: Any, dimension: int, size: int, step: int) -> Any:
    axis = dimension % x.ty.ndim

    def element(at: Any, source: Any) -> Any:
        return source(*replaced(at[:-1], axis, at[axis] * step + at[-1]))

    b.require_order([size, shape_of(x)[axis]], "a window is longer than its tensor")
    return b.compute("unfold", b.shape, element, x)


@converts("diagonal")
def _diagonal(b: Emitter, x: Any, offset: int, dim1: int, dim2: int) -> Any:
    ndim = x.ty.ndim
    shifts = {dim1 % ndim: max(-offset, 0), dim2 % ndim: max(offset, 0)}

    def element(at: Any, source: Any) -> Any:
        rest = iter(at)
        return source(*(at[-1] + shifts[n] if n in shifts else next(rest) for n in range(ndim)))

    return b.compute("diagonal", b.shape, element, x)


def _is_its_memory(x: Any) -> bool:
    return bool(expression_of(x.storage_offset()) == 0 and x.is_contiguous())


@converts("as_strided", when=_is_its_memory)
def _as_strided(b: Emitter, x: Any, size: Any, stride: Any, storage_offset: Any) -> Any:
    def place(at: Any, strides: Any, first: Any) -> Any:
        return first + sum(i * step for i, step in zip(at, strides, strict=True))

    first, flat = 0 if storage_offset is None else storage_offset, b.flat(x)
    end = place([n - 1 for n in b.shape], stride, first) + 1
    b.require_order([end, shape_of(flat)[0]], "a view reaches past its tensor")
    return b.compute(
        "as_strided",
        b.shape,
        lambda at, source, *rest: source(place(at, *rest)),
        flat,
        stride,
        first,
    )


@converts("constant_pad_nd")
def _pad(b: Emitter, x: Any, pad: Sequence[Any], value: Any) -> Any:
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    widths = [n for pair in [(0, 0)] * (x.ty.ndim - len(pairs)) + pairs[::-1] for n in pair]
    is_plain = b.dtype == "float32" and isinstance(value, int | float)
    if is_plain and all(isinstance(n, int) and n >= 0 for n in widths):
        return op.nn.pad(x, widths, "constant", float(value)) if any(widths) else x

    def element(at: Any, source: Any, fill: Any, before: Any) -> Any:
        inner = [i - n for i, n in zip(at, before, strict=True)]
        inside = [tirx.all(i >= 0, i < n) for i, n in zip(inner, source.shape, strict=True)]
        return tirx.if_then_else(tirx.all(*inside), source(*inner), fill[()])

    return b.compute("pad", b.shape, element, x, b.cast(value, b.dtype), widths[::2])
