"""Operators that read or write at places that a tensor gives."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, tirx

from ....core.work import is_float
from ...builder.bounds import check_indices
from ...builder.broadcasting import broadcast_shape, concat
from ...builder.builder import dtype_of, shape_of
from ...builder.indexing import gather, look_up
from ...builder.loops import nonzero, scatter
from ...builder.sizes import product, same, select
from ..emitter import Emitter, is_empty, widened
from .layout import replaced, sliced
from .table import converts

op = relax.op


def _extreme(beats: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda old, new: select(tirx.any(tirx.isnan(new), beats(new, old)), new, old)


_COMBINED: dict[str | None, Callable[[Any, Any], Any]] = {
    None: lambda _, new: new,
    **dict.fromkeys(("add", "sum"), operator.add),
    **dict.fromkeys(("multiply", "prod"), operator.mul),
    "amax": _extreme(operator.gt),
    "amin": _extreme(operator.lt),
}


@converts("embedding")
def _embedding(
    b: Emitter, weight: Any, indices: Any, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Any:
    """The last three arguments only change gradients."""
    return _taken(b, weight, indices, 0)


def _taken(b: Emitter, x: Any, indices: Any, axis: int) -> Any:
    """As `gather`, but a negative index is out of range."""
    if b.extremes(indices) or dtype_of(x) not in ("float32", "float64"):
        return gather(b, x, indices, axis, from_end=False)
    check_indices(b, indices, shape_of(x)[axis], from_end=False)
    return op.take(x, indices, axis, "nan")


@converts("index_select", when=lambda x: x.ndim > 0)
def _index_select(b: Emitter, x: Any, dim: int, index: Any) -> Any:
    return _taken(b, x, b.flat(index), dim % x.ty.ndim)


@converts("gather", when=lambda x, index: x.ndim == index.ndim > 0)
def _gather(b: Emitter, x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    axis = dim % x.ty.ndim
    _check_along(b, x, axis, index)
    return gathered(b, x, axis, index)


def _check_along(b: Emitter, x: Any, axis: int, index: Any) -> None:
    check_indices(b, index, shape_of(x)[axis], from_end=False)
    for other, sizes in enumerate(zip(shape_of(index), shape_of(x), strict=True)):
        if other != axis:
            b.require_order(sizes, "the index is larger than the tensor")


def _along(axis: int) -> Callable[[Any, Any], list[Any]]:
    return lambda at, places: replaced(at, axis, [places(*at)])


def gathered(b: Emitter, x: Any, axis: int, index: Any) -> Any:
    return look_up(b, "gather", shape_of(index), _along(axis), x, index)


@converts("nonzero")
def _nonzero(b: Emitter, x: Any) -> Any:
    return op.permute_dims(nonzero(b, b.cast(x, "bool")), [1, 0])


class _AdvancedIndex:
    """What `x[indices]` picks, where each index is a tensor, a mask or None."""

    def __init__(self, b: Emitter, x: Any, indices: Sequence[Any]) -> None:
        self.axes: list[int] = []
        self.sizes, tensors, axis = shape_of(x), [], 0
        for index in indices:
            if index is None:
                axis += 1
                continue
            if dtype_of(index) in ("bool", "uint8"):
                mask = b.conform(b.cast(index, "bool"), self.sizes[axis : axis + index.ty.ndim])
                places = nonzero(b, mask)
                rows = (sliced(b, places, 0, row, 1) for row in range(mask.ty.ndim))
                tensors += [b.flat(row) for row in rows]
            else:
                check_indices(b, index, self.sizes[axis])
                tensors.append(index)
            while len(self.axes) < len(tensors):
                self.axes.append(axis)
                axis += 1
        picked = broadcast_shape(b, *map(shape_of, tensors))
        self.tensors = [b.expand(tensor, picked) for tensor in tensors]
        are_neighbours = self.axes[-1] - self.axes[0] < len(self.axes)
        first = self.axes[0] if are_neighbours else 0
        kept = [size for axis, size in enumerate(self.sizes) if axis not in self.axes]
        self.shape = [*kept[:first], *picked, *kept[first:]]
        self.picked = range(first, first + len(picked))
        """The axes of the selection that the indices span."""

    def source(self, at: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        """Where in `x` an element of the selection lies, as `look_up` takes it."""
        given = {
            n: t(*(at[k] for k in self.picked)) for n, t in zip(self.axes, tensors, strict=True)
        }
        kept = (index for axis, index in enumerate(at) if axis not in self.picked)
        return [[given[axis]] if axis in given else next(kept) for axis in range(len(self.sizes))]


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(b: Emitter, x: Any, indices: Sequence[Any]) -> Any:
    picked = _AdvancedIndex(b, x, indices)
    if len(picked.axes) == 1:
        return gather(b, x, picked.tensors[0], picked.axes[0])
    return look_up(b, "index_tensor", picked.shape, picked.source, x, picked.tensors)


@converts("index_put", "_unsafe_index_put")
def _index_put(b: Emitter, x: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> Any:
    values, (*skipped, last) = b.cast(values, b.dtype), indices
    is_one_mask = all(i is None for i in skipped) and last is not None and dtype_of(last) == "bool"
    if is_one_mask and not accumulate and same(product(shape_of(values)), 1):
        ones = [1] * (x.ty.ndim - len(skipped) - last.ty.ndim)
        mask = b.broadcastable(b.reshape(last, [*shape_of(last), *ones]))
        return op.where(mask, b.reshape(values, []), x)
    picked = _AdvancedIndex(b, x, indices)
    if is_empty(picked.shape):
        return x
    if values.ty.ndim > len(picked.shape):  # The first axes have one element each.
        values = b.reshape(values, shape_of(values)[values.ty.ndim - len(picked.shape) :])

    def place(at: list[Any], stacked: Any) -> list[Any]:
        return picked.source(at, [functools.partial(stacked, n) for n in range(len(picked.axes))])

    rows = [b.reshape(b.cast(each, "int64"), [1, *shape_of(each)]) for each in picked.tensors]
    values, reduce = b.expand(values, picked.shape), "add" if accumulate else None
    return _scattered(b, x, concat(b, rows, 0), values, place, picked.picked, reduce)


def _scattered(
    b: Emitter, x: Any, index: Any, values: Any, place: Any, ordered: Any, reduce: str | None
) -> Any:
    x, values = (b.cast(each, widened(b.dtype) if reduce else b.dtype) for each in (x, values))
    return scatter(b, x, index, values, place, list(ordered), _COMBINED[reduce])


def _have_axes(x: Any, index: Any, reduce: str | None = None, include_self: bool = True) -> bool:
    return bool(x.ndim == index.ndim > 0) and reduce in _COMBINED and include_self


@converts("scatter", "scatter_reduce.two", when=_have_axes)
def _scatter(
    b: Emitter,
    x: Any,
    dim: int,
    index: Any,
    src: Any = None,
    value: Any = 0,
    reduce: str | None = None,
) -> Any:
    axis, shape = dim % x.ty.ndim, shape_of(index)
    if is_empty(shape):
        return x
    values = b.expand(b.cast(value, b.dtype), shape) if src is None else src
    for each, length in enumerate(shape):
        values = sliced(b, values, each, 0, length)
    _check_along(b, x, axis, index)
    return _scattered(b, x, index, values, _along(axis), [axis], reduce)


@converts("scatter_add", when=_have_axes)
def _scatter_add(b: Emitter, x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scatter(b, x, dim, index, src, reduce="add")


@converts("item", "_local_scalar_dense")
def _item(b: Emitter, x: Any) -> Any:
    if not is_float(dtype_of(x)):
        return b.number_in(x)
    bits = b.map("bits", lambda value: tirx.reinterpret("int64", value), b.cast(x, "float64"))
    return tirx.reinterpret("float64", b.number_in(bits))


@converts("_assert_scalar")
def _assert_scalar(b: Emitter, x: Any, assert_msg: str) -> None:
    b.require(x, assert_msg.rstrip("."))


@converts("_assert_async")
def _assert_async(b: Emitter, x: Any, assert_msg: str = "an assertion fails") -> None:
    b.require(b.number_in(b.cast(x, "bool")) > 0, assert_msg.rstrip("."))
