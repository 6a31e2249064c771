"""What a converter builds with: a Builder that knows the shape and the type of its result."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tvm import relax

from ...core.work import is_float
from ..builder import broadcasting
from ..builder.builder import Builder, array_of, constant, dtype_of, is_tensor, shape_of
from ..builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    is_symbolic,
    key_of,
    larger,
    product,
    same,
    shown,
    simplified,
)
from .symbols import Symbols
from .tensors import to_array, type_name


def is_empty(shape: Sequence[Size]) -> bool:
    return any(same(size, 0) for size in shape)


def widened(dtype: str) -> str:
    """The type in which torch does arithmetic on that type."""
    return {"float16": "float32", "bfloat16": "float32", "bool": "int32"}.get(dtype, dtype)


def type_of(value: Any) -> str:
    """The type of a tensor or of a number."""
    if is_tensor(value) or is_symbolic(value):
        return dtype_of(value) if is_tensor(value) else str(value.ty)
    return {bool: "bool", int: "int64", float: "float64"}[type(value)]


class Emitter(Builder):
    """Its methods take emitted tensors, and give them."""

    def __init__(self, blocks: Any, symbols: Symbols) -> None:
        super().__init__(blocks)
        self.example: Any = None
        """What torch saw as the result of the operator that is being converted."""
        self._symbols = symbols
        symbols.by_kernel = lambda number: self.number_in(self.cast(number, "int64"))

    @property
    def shape(self) -> list[Size]:
        return list(map(self._symbols.value, self.example.shape))

    @property
    def has_shape(self) -> bool:
        """False if this very operator decides a size of its result, from data."""
        return not any(map(self._symbols.undefined, self.example.shape))

    @property
    def dtype(self) -> str:
        return type_name(self.example.dtype)

    def proves(self, condition: Any) -> bool:
        if not is_symbolic(condition):
            return bool(condition)
        return bool(self.once(("proves", key_of(condition)), lambda: self.decided(condition)))

    def require_order(self, sizes: Sequence[Size], message: str) -> None:
        """Have a run raise `message` unless each size is at most the next."""
        pairs = (a <= b for a, b in itertools.pairwise(sizes))
        if unproven := [condition for condition in pairs if not self.proves(condition)]:
            self.require(all_hold(*unproven), message)

    def cast(self, value: Any, dtype: str) -> Any:
        """A tensor of that type, from a tensor or a number."""
        if not is_tensor(value):
            return self._scalar(value, dtype)
        if (given := dtype_of(value)) == dtype:
            return value
        if value.ty.ndim == 0 and (array := array_of(value)) is not None:
            return self._scalar(array.item(), dtype)
        if "bfloat16" in (given, dtype) and "float32" not in (given, dtype):
            return self.cast(self.cast(value, "float32"), dtype)
        if dtype == "bool" and is_float(given):  # TVM's cast makes a NaN false.
            return self.emit(relax.op.logical_not(relax.op.equal(value, self._scalar(0, given))))
        return self.emit(relax.op.astype(value, dtype))

    def wide_float(self, tensor: Any) -> Any:
        return self.cast(tensor, "float64" if dtype_of(tensor) == "float64" else "float32")

    def is_nan(self, tensor: Any) -> Any:
        return self.emit(relax.op.isnan(self.wide_float(tensor)))

    def _scalar(self, number: Any, dtype: str) -> Any:
        if not is_symbolic(number):
            exact = torch.tensor(number, dtype=getattr(torch, type_of(number)))
            return constant(to_array(exact.to(getattr(torch, dtype))))

        def make() -> Any:
            wide = self.compute("full", [], lambda _, value: value.astype(widened(dtype)), number)
            return self.cast(wide, dtype)

        return self.once(("scalar", dtype, key_of(number)), make)

    def number_in(self, tensor: Any) -> Size:
        """The one element of a tensor of integers, as a number or an expression."""
        if (array := array_of(tensor)) is not None:
            return int(array.item())

        def element(at: list[Any], source: Any) -> Any:
            return larger(source(*[0] * len(source.shape)).astype("int64") * (1 - 2 * at[0]), 0)

        above, below = self.read_sizes(self.compute("sizes", [2], element, tensor))
        return above - below  # No symbol may be negative.

    def map(self, name: str, function: Callable[..., Any], *tensors: Any) -> Any:
        """A kernel that applies a function to the tensors' elements, and broadcasts them."""
        shape = broadcasting.broadcast_shape(self, *map(shape_of, tensors))
        whole = [self.expand(tensor, shape) for tensor in tensors]
        return self.compute(name, shape, lambda at, *xs: function(*(x(*at) for x in xs)), *whole)

    def reshape(self, tensor: Any, shape: Sequence[Size]) -> Any:
        given, shape = shape_of(tensor), list(shape)
        if len(given) == len(shape) and all(map(same, given, shape)):
            return tensor
        if is_empty(shape):
            return self.empty(shape, dtype_of(tensor))
        if not self.proves(fits := equal(product(given), product(shape))):
            self.require(fits, f"the shape ({shown(*given)}) cannot become ({shown(*shape)})")
        return self.emit(relax.op.reshape(tensor, relax.ShapeExpr(list(map(as_expr, shape)))))

    def flat(self, tensor: Any) -> Any:
        return self.reshape(tensor, [simplified(product(shape_of(tensor)))])

    def empty(self, shape: Sequence[Size], dtype: str) -> Any:
        """TVM cannot load an executable that has an empty constant."""
        return self.emit(relax.op.zeros(relax.ShapeExpr(list(map(as_expr, shape))), dtype))

    def conform(self, tensor: Any, shape: Sequence[Size]) -> Any:
        """The tensor under a shape that torch holds to be its own. TVM may lack the proof."""
        for given, size in zip(shape_of(tensor), shape, strict=True):
            broadcasting.common_size(self, given, size)
        return broadcasting.with_shape(self, tensor, shape)

    def broadcastable(self, tensor: Any, shape: Sequence[Size] | None = None) -> Any:
        """The tensor in a shape that TVM can broadcast to `shape`, by default the result's."""
        shape = self.shape if shape is None else shape
        for given, size in zip(shape_of(tensor)[::-1], shape[::-1], strict=False):
            if not (same(given, 1) or same(given, size)):
                message = f"the size {shown(given)} must be {shown(size)} or 1"
                self.require(any_holds(equal(given, size), equal(given, 1)), message)
        return broadcasting.fitted(self, tensor, shape)

    def expand(self, tensor: Any, shape: Sequence[Size]) -> Any:
        return broadcasting.expand(self, self.broadcastable(tensor, shape), shape)
