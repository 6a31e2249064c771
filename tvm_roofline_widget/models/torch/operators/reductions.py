"""Operators that sum, search or sort along axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_float
from ...builder.builder import dtype_of, shape_of
from ...builder.sizes import product, same, simplified
from ..emitter import Emitter, widened
from .indexing import gathered
from .layout import sliced
from .table import converts

op = relax.op
_Reducer = Callable[..., Any]
_Dim = int | Sequence[int] | None
_OF_NOTHING = {op.sum: 0, op.prod: 1, op.mean: math.nan, op.variance: math.nan}


def _axes(x: Any, dim: _Dim) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ty.ndim)
    return sorted(each % x.ty.ndim for each in dims if x.ty.ndim)


def _reduced(b: Emitter, operation: _Reducer, x: Any, dim: _Dim, keepdim: bool) -> Any:
    """TVM's kernels write nothing where there is nothing to reduce."""
    if not (axes := _axes(x, dim)):
        return x
    count = simplified(product(shape_of(x)[axis] for axis in axes))
    if operation not in _OF_NOTHING:
        b.require_order([1, count], "it takes the largest or smallest of no values")
    if operation not in _OF_NOTHING or b.proves(count > 0):
        return b.emit(operation(x, axes, keepdim))
    nothing = b.cast(_OF_NOTHING[operation], dtype_of(x))
    if same(count, 0):
        return b.expand(nothing, b.shape)
    return b.emit(op.where(b.cast(count > 0, "bool"), operation(x, axes, keepdim), nothing))


def _arithmetic(operation: _Reducer) -> _Reducer:
    def convert(b: Emitter, x: Any, dim: _Dim = None, keepdim: bool = False) -> Any:
        return _reduced(b, operation, b.cast(b.cast(x, b.dtype), widened(b.dtype)), dim, keepdim)

    return convert


converts("sum")(_arithmetic(op.sum))
converts("prod")(_arithmetic(op.prod))
converts("mean")(_arithmetic(op.mean))


@converts("var.correction", when=lambda x: x.ndim > 0)
def _variance(b: Emitter, x: Any, dim: _Dim, correction: Any, keepdim: bool) -> Any:
    dtype = widened(b.dtype)
    biased = _reduced(b, op.variance, b.cast(x, dtype), dim, keepdim)
    if isinstance(correction, int | float) and correction == 0:
        return biased
    count = b.cast(math.prod(shape_of(x)[axis] for axis in _axes(x, dim)), dtype)
    freedom = op.subtract(count, b.cast(1 if correction is None else correction, dtype))
    return op.multiply(biased, op.divide(count, op.maximum(freedom, b.cast(0, dtype))))


@converts("any")
def any_along(b: Emitter, x: Any, dim: _Dim = None, keepdim: bool = False) -> Any:
    if isinstance(dim, list) and not dim:  # Unlike in a sum, this means no axis.
        return b.cast(x, "bool")
    counts = _reduced(b, op.sum, b.cast(b.cast(x, "bool"), "int64"), dim, keepdim)
    return b.cast(counts, "bool")


def _order(b: Emitter, x: Any, *, nan_is_least: bool = False) -> Any:
    """Integers that are in the order of the values, with NaN beyond infinity as torch has it.

    TVM's comparisons of floats pass over a NaN, and its maximum is never minus infinity.
    """
    if not is_float(dtype_of(x)):
        return b.cast(x, "int64")
    x = b.cast(x, widened(dtype_of(x)))
    integer = dtype_of(x).replace("float", "int")
    nan = np.array(np.nan, dtype_of(x)).view(integer).item()

    def key(value: Any) -> Any:
        magnitude = tirx.reinterpret(integer, tirx.abs(value))
        signed = tirx.Select(value < 0, -magnitude, magnitude)
        return tirx.Select(
            tirx.isnan(value), tirx.const(-nan if nan_is_least else nan, integer), signed
        )

    return b.map("order", key, x)


def _from_order(key: Any) -> Any:
    magnitude = tirx.reinterpret(str(key.ty).replace("int", "float"), tirx.abs(key))
    return tirx.Select(key < 0, -magnitude, magnitude)


def _extreme(
    operation: _Reducer, b: Emitter, x: Any, dim: _Dim = None, keepdim: bool = False
) -> Any:
    key = _reduced(b, operation, _order(b, x, nan_is_least=operation is op.min), dim, keepdim)
    return b.map("value", _from_order, key) if is_float(b.dtype) else key


def _place(operation: _Reducer, b: Emitter, x: Any, dim: int | None, keepdim: bool) -> Any:
    key = _order(b, x, nan_is_least=operation is op.argmin)
    if dim is None or not x.ty.ndim:
        key, dim = b.flat(key), 0
    b.require_order([1, shape_of(key)[dim]], "it looks for the largest or smallest of no values")
    # TVM gives -1 where every integer is the least, or the greatest, of its type.
    found = op.maximum(b.cast(b.emit(operation(key, dim)), "int64"), b.cast(0, "int64"))
    return b.reshape(b.emit(found), b.shape)


converts("amax", "max.default")(functools.partial(_extreme, op.max))
converts("amin", "min.default")(functools.partial(_extreme, op.min))
converts("argmax")(functools.partial(_place, op.argmax))
converts("argmin")(functools.partial(_place, op.argmin))


def _scan(operation: _Reducer, b: Emitter, x: Any, dim: int) -> Any:
    x = b.cast(b.cast(x, b.dtype), widened(b.dtype))
    return operation(x, dim % x.ty.ndim) if x.ty.ndim else x


converts("cumsum")(functools.partial(_scan, op.cumsum))
converts("cumprod")(functools.partial(_scan, op.cumprod))


@converts("sort.default", "sort.stable", when=lambda x: x.ndim > 0)
def _sort(b: Emitter, x: Any, dim: int, descending: bool, stable: bool | None = None) -> Any:
    """TVM's sort is always stable."""
    axis = dim % x.ty.ndim
    order = b.emit(op.argsort(_order(b, x), axis, descending, "int64"))
    return (lambda: gathered(b, x, axis, order)), (lambda: order)


@converts("topk", when=lambda x: x.ndim > 0)
def _topk(b: Emitter, x: Any, k: Any, dim: int, largest: bool, sorted: bool) -> Any:
    axis = dim % x.ty.ndim
    if isinstance(k, int) and k > 0:
        b.require_order([k, shape_of(x)[axis]], f"there are fewer than {k} values")
        best = b.emit(op.topk(_order(b, x), k, axis, "indices", largest, "int64"))
    else:
        best = sliced(b, _sort(b, x, dim, largest)[1](), axis, 0, k)
    return (lambda: gathered(b, x, axis, best)), (lambda: best)


def _normalised(operation: _Reducer, b: Emitter, x: Any, dim: int, half_to_float: bool) -> Any:
    x = b.cast(x, widened(b.dtype))
    return operation(x, dim) if x.ty.ndim else b.reshape(b.emit(operation(b.flat(x))), [])


converts("_softmax")(functools.partial(_normalised, op.nn.softmax))
converts("_log_softmax")(functools.partial(_normalised, op.nn.log_softmax))
