"""Makes shapes agree where TVM cannot prove that they do, and has a run check it."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx

from ...tvm_glue.abi import handle
from .builder import Builder, shape_of
from .sizes import (
    Size,
    any_holds,
    as_size,
    at_sample,
    equal,
    evaluated,
    is_symbolic,
    key_of,
    larger,
    same,
    shown,
    simplified,
    smaller,
    symbols_in,
)

_SAMPLES = (1, 2, 5)
_MOST_SAMPLES = 81


def common_size(builder: Builder, a: Size, b: Size) -> Size:
    """The simpler of two sizes that must be equal."""
    if same(a, b):
        return a
    limits = _limits(a) + _limits(b)
    if limits and _differ_only_past(limits, a - b):
        for size, limit in limits:
            message = f"it needs {shown(size)} entries of a table that has {shown(limit)}"
            builder.require(size <= limit, message)
    else:
        # A broadcast gives the larger of two sizes, and this may tell which that is.
        pairs = ((top, x, y) for top in _maxima(a - b) for x, y in ((top.a, top.b), (top.b, top.a)))
        orders = (x <= y for top, x, y in pairs if same(a - b, top - y) or same(b - a, top - y))
        message = f"the sizes {shown(a)} and {shown(b)} must be equal"
        builder.require(next(orders, equal(a, b)), message)
    return min(a, b, key=lambda size: len(str(size)) if is_symbolic(size) else 0)


def _limits(size: Size) -> list[tuple[Size, Size]]:
    """Each size that is clamped inside this one, as the end of a slice is, with its limit."""
    if not isinstance(size, tirx.Add | tirx.Sub | tirx.Mul | tirx.Min | tirx.Max):
        return []
    parts = as_size(size.a), as_size(size.b)
    found = _limits(parts[0]) + _limits(parts[1])
    if isinstance(size, tirx.Min):
        found.append(parts if at_sample(parts[0] <= parts[1], 1) else parts[::-1])
    return found


def _maxima(size: Size) -> list[Any]:
    if isinstance(size, tirx.Max):
        return [size]
    return _maxima(size.a) + _maxima(size.b) if isinstance(size, tirx.Add | tirx.Sub) else []


def _differ_only_past(limits: Sequence[tuple[Size, Size]], difference: Size) -> bool:
    within = simplified(difference, [size <= limit for size, limit in limits])
    return same(within, 0) and not same(at_sample(difference, 1 << 30), 0)


def broadcast_shape(builder: Builder, *shapes: Sequence[Size]) -> list[Size]:
    """The shape that those broadcast to, by NumPy's rule."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    join = functools.partial(_broadcast_size, builder)
    return [functools.reduce(join, column) for column in columns][::-1]


def _broadcast_size(builder: Builder, a: Size, b: Size) -> Size:
    if same(a, 1) or same(b, 1) or same(a, b):
        return b if same(a, 1) else a
    return builder.once(("broadcast", key_of(a, b)), lambda: _unproven_size(builder, a, b))


def _unproven_size(builder: Builder, a: Size, b: Size) -> Size:
    """Which of two sizes may stretch is judged from samples. A wrong guess fails the check."""
    symbols = symbols_in(a, b)
    samples = itertools.islice(itertools.product(_SAMPLES, repeat=len(symbols)), _MOST_SAMPLES)
    values = [dict(zip(symbols, sample, strict=True)) for sample in samples]
    pairs = [(evaluated(a, sample), evaluated(b, sample)) for sample in values]
    a_stretches = any(same(x, 1) and not is_symbolic(y) and y > 1 for x, y in pairs)
    b_stretches = any(same(y, 1) and not is_symbolic(x) and x > 1 for x, y in pairs)
    if a_stretches and b_stretches:
        a_stretches, b_stretches = not builder.decided(b <= a), not builder.decided(a <= b)
    if builder.decided(equal(a, b)) or not (a_stretches or b_stretches):
        return common_size(builder, a, b)
    size = simplified(larger(a, b)) if a_stretches and b_stretches else b if a_stretches else a
    for given in (a, b):
        message = f"the sizes {shown(a)} and {shown(b)} must be equal, or {shown(given)} must be 1"
        builder.require(any_holds(equal(given, size), equal(given, 1)), message)
    return size


def fitted(builder: Builder, tensor: Any, shape: Sequence[Size], skipped: int = 0) -> Any:
    """A tensor that TVM can broadcast to `shape`, to which `broadcast_shape` has held it.

    Its last `skipped` dimensions stay as they are, and `shape` does not have them.
    """
    dims = shape_of(tensor)
    count = max(len(dims) - skipped, 0)
    pairs = zip(dims[:count], shape[len(shape) - count :], strict=True)
    target = [*(1 if same(dim, 1) else size for dim, size in pairs), *dims[count:]]
    return with_shape(builder, tensor, target)


def with_shape(builder: Builder, tensor: Any, shape: Sequence[Size]) -> Any:
    """The tensor under a shape of its own rank. Each size was checked to be equal, or to be 1.

    A `match_cast` would spare the copy, but TVM's passes take it to define the symbols anew.
    """
    dims = shape_of(tensor)
    differs = [not same(dim, size) for dim, size in zip(dims, shape, strict=True)]
    if not any(differs):
        return tensor
    stretches = [
        other and not builder.decided(equal(dim, size))
        for other, dim, size in zip(differs, dims, shape, strict=True)
    ]

    builder.copies += 1

    def element(index: list[Any], source: Any) -> Any:
        places = zip(index, source.shape, stretches, strict=True)
        return source(*(smaller(at, dim - 1) if stretched else at for at, dim, stretched in places))

    key = "with_shape", handle(tensor), key_of(*shape)
    make = functools.partial(builder.compute, "broadcast_to", shape, element, tensor)
    return builder.once(key, lambda: (tensor, make()))[1]


def broadcastable(builder: Builder, *tensors: Any) -> list[Any]:
    """The operands of an elementwise operator, in shapes that TVM can broadcast together."""
    shape = broadcast_shape(builder, *map(shape_of, tensors))
    return [fitted(builder, tensor, shape) for tensor in tensors]


def multipliable(builder: Builder, a: Any, b: Any) -> list[Any]:
    """The operands of a matrix product, in shapes that TVM knows to fit."""
    left, right = shape_of(a), shape_of(b)
    inner = -min(len(right), 2)
    left[-1] = right[inner] = common_size(builder, right[inner], left[-1])
    batch = broadcast_shape(builder, left[:-2], right[:-2])
    pairs = (a, left), (b, right)
    return [fitted(builder, with_shape(builder, *pair), batch, skipped=2) for pair in pairs]


def expand(builder: Builder, tensor: Any, shape: Sequence[Size]) -> Any:
    """The tensor, broadcast together with a shape."""
    target = broadcast_shape(builder, shape, shape_of(tensor))
    result = fitted(builder, tensor, target)
    if len(dims := shape_of(result)) == len(target) and all(map(same, dims, target)):
        return result
    return builder.emit(relax.op.broadcast_to(result, relax.ShapeExpr(target)))


def concat(builder: Builder, tensors: Sequence[Any], axis: int) -> Any:
    """Join tensors along an axis. Their other sizes must be equal."""
    kept = [x for x in tensors if not any(same(dim, 0) for dim in shape_of(x)[axis:][:1])]
    if len(kept) < 2:
        return kept[0] if kept else tensors[0]
    shapes = [shape_of(tensor) for tensor in kept]
    for at in set(range(len(shapes[0]))) - {axis % len(shapes[0])}:
        size = functools.reduce(functools.partial(common_size, builder), (s[at] for s in shapes))
        for shape in shapes:
            shape[at] = size
    parts = [with_shape(builder, *pair) for pair in zip(kept, shapes, strict=True)]
    return builder.emit(relax.op.concat(parts, axis))
