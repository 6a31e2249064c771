"""Operators that read or write at places that a tensor gives.

An index out of range raises if it follows from sizes. If it is data, nothing outside the tensor is
touched, and the result is NaN or the least integer: a kernel cannot raise as torch does.
"""

from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx

from ....core.work import is_float
from ...builder.broadcasting import broadcast_shape
from ...builder.builder import dtype_of, shape_of
from ...builder.indexing import check_indices, gather, look_up, missing_value
from ...builder.sizes import all_hold, as_expr, equal, key_of, product, same, select, simplified
from ..emitter import Emitter, is_empty, widened
from .layout import replaced, sliced
from .table import converts

op = relax.op
_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}
_LONGEST_SEARCH = 1 << 13
"""Up to this many places each look for their own update, which needs no serial loop."""


@converts("embedding")
def _embedding(
    b: Emitter, weight: Any, indices: Any, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Any:
    """The last three arguments only change gradients."""
    return _taken(b, weight, indices, 0)


def _taken(b: Emitter, x: Any, indices: Any, axis: int) -> Any:
    """As `gather`, but a negative index is out of range."""
    if b.extremes(indices) or dtype_of(x) not in ("float32", "float64"):
        return gather(b, x, indices, axis)
    return op.take(x, indices, axis, "nan")


@converts("index_select", when=lambda x: x.ndim > 0)
def _index_select(b: Emitter, x: Any, dim: int, index: Any) -> Any:
    return _taken(b, x, b.flat(index), dim % x.ty.ndim)


@converts("gather", when=lambda x, index: x.ndim == index.ndim > 0)
def _gather(b: Emitter, x: Any, dim: int, index: Any, sparse_grad: bool) -> Any:
    axis = dim % x.ty.ndim
    check_indices(b, index, shape_of(x)[axis])
    for other, (length, size) in enumerate(zip(shape_of(index), shape_of(x), strict=True)):
        b.require_order(
            [0 if other == axis else length, size], "the index is larger than the tensor"
        )
    return gathered(b, x, axis, index)


def gathered(b: Emitter, x: Any, axis: int, index: Any) -> Any:
    def place(at: Any, places: Any) -> list[Any]:
        return replaced(at, axis, [places(*at)])

    return look_up(b, "gather", shape_of(index), place, x, index)


@converts("nonzero")
def _nonzero(b: Emitter, x: Any) -> Any:
    return op.stack(_true_places(b, b.cast(x, "bool")), axis=1)


def _true_places(b: Emitter, mask: Any) -> list[Any]:
    """For each axis of a mask, the indices of its true elements."""
    sizes, flags = shape_of(mask), b.cast(b.flat(mask), "int64")
    (count,) = b.read_sizes(b.emit(op.sum(flags, keepdims=True)))

    def slot(at: Any, flag: Any, so_far: Any, spare: Any) -> Any:
        return tirx.Select(flag[at[0]] > 0, so_far[at[0]] - 1, spare)

    total = shape_of(flags)
    slots = b.compute("slots", total, slot, flags, b.emit(op.cumsum(flags, 0)), count)
    numbers = b.compute("arange", total, lambda at: at[0].astype("int64"))
    found = b.emit(op.scatter_elements(b.expand(b.cast(0, "int64"), [count + 1]), slots, numbers))

    def coordinate(at: Any, flat: Any, stride: Any, size: Any) -> Any:
        return flat[at[0]] // stride % size

    return [
        b.compute("nonzero", [count], coordinate, found, product(sizes[axis + 1 :]), size)
        for axis, size in enumerate(sizes)
    ]


class _Selection:
    """What `x[indices]` picks, where each index is a tensor, a mask or None."""

    def __init__(self, b: Emitter, x: Any, indices: Sequence[Any]) -> None:
        self.sizes, self.axes, tensors, axis = shape_of(x), [], [], 0
        for index in indices:
            if index is None:
                axis += 1
                continue
            if dtype_of(index) in ("bool", "uint8"):
                mask = b.conform(b.cast(index, "bool"), self.sizes[axis : axis + index.ty.ndim])
                tensors += _true_places(b, mask)
            else:
                check_indices(b, index, self.sizes[axis])
                tensors.append(index)
            while len(self.axes) < len(tensors):
                self.axes.append(axis)
                axis += 1
        picked = broadcast_shape(b, *map(shape_of, tensors))
        self.tensors = [b.expand(tensor, picked) for tensor in tensors]
        self.are_neighbours = self.axes[-1] - self.axes[0] < len(self.axes)
        self._first = first = self.axes[0] if self.are_neighbours else 0
        kept = [size for axis, size in enumerate(self.sizes) if axis not in self.axes]
        self.shape = [*kept[:first], *picked, *kept[first:]]

    def source(self, at: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        """Where in `x` an element of the selection lies, as `look_up` takes it."""
        end = self._first + len(tensors[0].shape)
        given = {n: t(*at[self._first : end]) for n, t in zip(self.axes, tensors, strict=True)}
        kept = iter([*at[: self._first], *at[end:]])
        return [[given[axis]] if axis in given else next(kept) for axis in range(len(self.sizes))]


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(b: Emitter, x: Any, indices: Sequence[Any]) -> Any:
    picked = _Selection(b, x, indices)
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
    picked = _Selection(b, x, indices)
    if is_empty(picked.shape):
        return x
    if values.ty.ndim > len(picked.shape):  # The first axes have one element each.
        values = b.reshape(values, shape_of(values)[values.ty.ndim - len(picked.shape) :])
    values, (axis, *others), index = b.expand(values, picked.shape), picked.axes, picked.tensors[0]
    if not (others or accumulate) and index.ty.ndim == 1:
        fewer = (picked.sizes[axis], shape_of(index)[0])
        if any(b.proves(size <= _LONGEST_SEARCH) for size in fewer):
            return _rows_replaced(b, x, axis, index, values)
    axes = [axis if picked.are_neighbours else 0, *others]
    reduction = "add" if accumulate else "update"
    return _scattered(b, x, values, picked.source, picked.tensors, axes, reduction)


def _rows_replaced(b: Emitter, x: Any, axis: int, index: Any, rows: Any) -> Any:
    """`x` with new rows along an axis, as in a static cache. The last write to each counts."""

    def last_write(at: Any, places: Any, size: Any) -> Any:
        count = places.shape[0]
        k = te.reduce_axis((0, count), "k")
        place, inside = _placed(places[k], size)
        return te.max(select(inside, select(equal(place, at[0]), k.var, -1), count), k)

    def element(at: Any, old: Any, new: Any, writes: Any) -> Any:
        row = writes[at[axis]]
        written = tirx.if_then_else(row < new.shape[axis], new(*replaced(at, axis, row)), missing)
        return tirx.if_then_else(row < 0, old(*at), written)

    size, missing = b.shape[axis], missing_value(b.dtype)
    key = "writes", hash(index), key_of(size)
    writes = b.once(key, lambda: b.compute("search", [size], last_write, index, size))
    return b.compute("index_put", b.shape, element, x, rows, writes)


def _placed(index: Any, size: Any) -> tuple[Any, Any]:
    """An index counted from the start, and whether it is in range."""
    index = select(index < 0, index.astype("int64") + size, index.astype("int64"))
    return index, tirx.all(index >= 0, index < size)


def _scattered(
    b: Emitter, x: Any, values: Any, source: Any, tensors: Any, axes: Sequence[int], reduction: str
) -> Any:
    """`x`, with each of the values combined into it at `source(the value's place, tensors)`.

    The values have the same axes as `x` before the first of `axes`, and after the last.
    """
    sizes, first, end = shape_of(x), axes[0], axes[-1] + 1

    def offset(at: Any, given: Any, extents: Any) -> Any:
        total, conditions = as_expr(0), []
        for index, size in zip(source(at, given)[first:end], extents, strict=True):
            index, inside = _placed(index[0], size) if isinstance(index, list) else (index, True)
            total, conditions = total * size + index, [*conditions, inside]
        return select(all_hold(*conditions), total, -1)

    def with_three_axes(tensor: Any) -> Any:
        shape = shape_of(tensor)
        parts = sizes[:first], shape[first : len(shape) - len(sizes) + end], sizes[end:]
        return b.reshape(tensor, [simplified(product(part)) for part in parts])

    def checked(at: Any, result: Any, least: Any) -> Any:
        return tirx.Select(least[()] < 0, missing_value(widened(b.dtype)), result(*at))

    offsets = b.compute("offsets", shape_of(values), offset, tensors, sizes[first:end])
    places = b.emit(op.maximum(offsets, b.cast(0, "int64")))
    old, new = (b.cast(each, widened(b.dtype)) for each in (x, values))
    result = op.scatter_elements(*map(with_three_axes, (old, places, new)), 1, reduction)
    result = b.reshape(b.emit(result), b.shape)
    return b.compute("where", b.shape, checked, result, b.emit(op.min(offsets)))


@converts(
    *("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce"),
    when=lambda x, index: x.ndim == index.ndim > 0,
)
def _scatter(
    b: Emitter,
    x: Any,
    dim: int,
    index: Any,
    src: Any = None,
    value: Any = 0,
    reduce: str = "update",
) -> Any:
    axis, shape = dim % x.ty.ndim, shape_of(index)
    if is_empty(shape):
        return x
    values = b.expand(b.cast(value, b.dtype), shape) if src is None else src
    for each, length in enumerate(shape):
        values = sliced(b, values, each, 0, length)

    def source(at: Any, places: Any) -> list[Any]:
        return replaced(at, axis, [places(*at)])

    check_indices(b, index, b.shape[axis])
    axes = [n for n, size in enumerate(b.shape) if n == axis or not same(size, shape[n])]
    return _scattered(b, x, values, source, index, axes, {"multiply": "mul"}.get(reduce, reduce))


@converts("scatter_add", when=lambda x, index: x.ndim == index.ndim > 0)
def _scatter_add(b: Emitter, x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scatter(b, x, dim, index, src, reduce="add")


@converts(
    "scatter_reduce.two",
    when=lambda x, reduce, include_self: x.ndim > 0 and include_self and reduce in _REDUCTIONS,
)
def _scatter_reduce(b: Emitter, x: Any, dim: int, index: Any, src: Any, reduce: str) -> Any:
    result = _scatter(b, x, dim, index, src, reduce=_REDUCTIONS[reduce])
    if reduce in ("sum", "prod") or not is_float(b.dtype):
        return result
    zero = b.cast(0, b.dtype)  # TVM's maximum may pass over a NaN, which a sum keeps.
    old, new = (b.emit(op.where(b.is_nan(each), each, zero)) for each in (x, src))
    return op.add(result, _scatter(b, old, dim, index, new, reduce="add"))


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
