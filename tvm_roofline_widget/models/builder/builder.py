"""Emits Relax code, with tensors made from symbolic sizes and sizes read from tensors."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from numpy.typing import NDArray
from tvm import relax, te, tirx

from ...core.errors import BAD_VALUES, CHECK_FAILED
from ...core.work import TensorSpec
from ...tvm_glue.abi import handle
from ...tvm_glue.relax_reader import CONSTANT, tensor_of
from ...tvm_glue.tensors import size_of, spec_of, view_as
from .refusals import SizeMismatchError, UnsupportedError
from .sizes import (
    Size,
    as_expr,
    as_size,
    equal,
    is_symbolic,
    key_of,
    larger,
    select,
    simplified,
    symbols_in,
)

_OPAQUE = 8


def is_tensor(value: Any) -> bool:
    return isinstance(value, relax.Expr) and isinstance(value.ty, relax.TensorType)


def dtype_of(tensor: Any) -> str:
    return str(getattr(tensor.ty.dtype, "dtype", tensor.ty.dtype))


def shape_of(tensor: Any) -> list[Size]:
    if (dims := getattr(tensor.ty.shape, "values", None)) is None:
        raise UnsupportedError("the number of its input's dimensions is known only at run time")
    return list(map(as_size, dims))


def constant(values: Any, dtype: str | None = None) -> Any:
    """A constant of the array's own type, or of `dtype`."""
    return relax.const(tvm.runtime.tensor(np.asarray(values, dtype, order="C")))


def array_of(value: Any) -> NDArray[Any] | None:
    """The elements of a constant, not copied; None for any other value."""
    if type(value) is not CONSTANT:
        return None
    spec = spec_of(tensor := tensor_of(value))
    if not (size := size_of(tensor)):
        return np.empty(spec.shape, spec.dtype)
    raw = np.from_dlpack(view_as(tensor, TensorSpec("uint8", (size,))))
    return raw.view(spec.dtype).reshape(spec.shape)


def unfoldable(operand: Any) -> Any:
    """The tensor, or a vector in place of a constant 0 that has no axes.

    TVM takes `x * 0` and `0 / x` for 0 whatever `x` is, and rejects `x / 0`. Not so a vector.
    """
    value = array_of(operand) if operand.ty.ndim == 0 else None
    return operand if value is None or value else constant(value[None])


class SizeCheck(NamedTuple):
    condition: Any
    message: str
    place: str


class Builder:
    """A BlockBuilder, and what is known of the sizes in the function that it builds."""

    def __init__(self, blocks: Any) -> None:
        self.blocks = blocks
        self.place = ""
        """The node or layer that is being built, which a failed check names."""
        self.checks: list[SizeCheck] = []
        """Those that every run makes, whichever branches it takes."""
        self.copies = 0
        """How many tensors were copied, as TVM could not prove that their sizes fit."""
        self._made: ChainMap[Hashable, Any] = ChainMap()
        self._facts: list[Any] = []
        self._extremes: dict[int, tuple[Any, Size, Size]] = {}

    def emit(self, expr: Any) -> Any:
        """A variable or a constant for an expression. Sizes that it leaves open get symbols."""
        if type(expr) is not CONSTANT and not isinstance(expr, relax.Var):
            expr = self.blocks.emit(expr)
        ty = expr.ty
        if not isinstance(ty, relax.TensorType) or isinstance(ty.shape, relax.ShapeExpr):
            return expr
        if ty.ndim < 0:
            return expr
        return self.blocks.match_cast(expr, relax.TensorType(self.symbols(ty.ndim), ty.dtype))

    def symbols(self, count: int) -> list[Any]:
        """New symbols, for sizes that depend on data."""
        return [tirx.Var(self.blocks.get_unique_name("size"), "int64") for _ in range(count)]

    def compute(
        self, name: str, shape: Sequence[Size], element: Callable[..., Any], *operands: Any
    ) -> Any:
        """Emit a kernel whose result at each index is `element(index, *operands)`.

        Every tensor and symbolic size that `element` uses must be among the operands, or in a list
        among them: the kernel has symbols of its own.
        """

        def kernel(extents: list[Any], *inner: Any) -> Any:
            return te.compute(extents, lambda *index: element(list(index), *inner), name=name)

        extents = list(map(as_expr, shape))
        flat = [
            x for operand in operands for x in (operand if type(operand) is list else [operand])
        ]
        tensors = list(filter(is_tensor, flat))
        in_shapes = set(map(hash, symbols_in(*extents, *(n for x in tensors for n in shape_of(x)))))
        values = symbols_in(*(x for x in flat if not is_tensor(x)))
        # FuseTIR fails on a group that takes a symbol which is in none of its shapes.
        apart = None if in_shapes.issuperset(map(hash, values)) else {"op_pattern": _OPAQUE}
        return self.blocks.emit_te(
            kernel, extents, *operands, primfunc_name_hint=name, primfunc_attrs=apart
        )

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """The result of `make`, or the one that it gave earlier under this key."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextlib.contextmanager
    def branch(self, condition: Any = True) -> Iterator[None]:
        """Forget afterwards what is made and checked in the block, which runs only sometimes."""
        made, facts = self._made, self._facts
        self._made = made.new_child()
        self._facts = [*facts, condition] if is_symbolic(condition) else [*facts]
        try:
            yield
        finally:
            self._made, self._facts = made, facts

    def decided(self, condition: Any) -> bool | None:
        """Whether a condition holds, given the checks so far; None if only a run can tell."""
        result = simplified(condition)
        if is_symbolic(result) and self._facts:
            if ("check", key_of(result)) in self._made:
                return True
            result = simplified(result, self._facts)
        return None if is_symbolic(result) else bool(result)

    def require(self, condition: Any, message: str) -> None:
        """Have a run raise `message` unless a condition on sizes holds. It costs no kernel.

        If it can never hold, the node is refused with that message.
        """
        holds = self.decided(condition)
        if holds is False:
            raise SizeMismatchError(message)
        if holds is None:
            self._check(simplified(condition), message)

    def _check(self, condition: Any, message: str) -> None:
        failed = relax.ShapeExpr([select(condition, 0, 1)])
        self._match("match_shape", [failed, relax.op.null_value(), 1], CHECK_FAILED, message)
        self._facts.append(condition)
        self._made["check", key_of(condition)] = condition
        if len(self._made.maps) == 1:
            self.checks.append(SizeCheck(condition, message, self.place))

    def forbid(self, flag: Any, message: str) -> None:
        """Have a run raise `message` if an integer tensor with no axes is not 0."""
        read = relax.call_pure_packed("vm.builtin.read_if_cond", flag, ty_args=relax.ObjectType())
        # In place of a heap of sizes, which it does not read, this builtin wants some tensor.
        self._match("match_prim_value", [self.blocks.emit(read), flag], BAD_VALUES, message)

    def _match(self, builtin: str, arguments: Sequence[Any], kind: str, why: str) -> None:
        """Call one of the VM's own checks with our text. The value must equal the number 0."""
        check = relax.call_pure_packed(
            f"vm.builtin.{builtin}",
            *(relax.prim_value(x) if isinstance(x, int) else x for x in (*arguments, 0, 0)),
            f"{kind}{self.place and f' at {self.place!r}'}: {why}.",
            ty_args=relax.ObjectType(),
        )
        # No pass drops a match_cast, and so none drops what it takes.
        kept = relax.Tuple([self.blocks.emit(check)])
        self.blocks.match_cast(kept, tvm.ir.TupleType([relax.ObjectType()]))

    def from_sizes(self, sizes: NDArray[Any], dtype: str) -> Any:
        """A tensor of an array of sizes. It takes a kernel only if one of them is symbolic."""
        flat = list(map(as_size, sizes.flat))
        if not any(map(is_symbolic, flat)):
            return constant(np.array(flat).reshape(sizes.shape), dtype)

        def element(index: list[Any], values: list[Any]) -> Any:
            at = sum(i * int(np.prod(sizes.shape[n + 1 :])) for n, i in enumerate(index))
            return _chosen(at, [as_expr(value).astype(dtype) for value in values])

        key = "sizes", dtype, sizes.shape, key_of(*flat)
        return self.once(key, lambda: self.compute("full", sizes.shape, element, flat))

    def sizes_from(self, formula: Callable[..., Sequence[Size]], *operands: Any) -> list[Size]:
        """The sizes `formula(*operands)`, where an operand is a list of sizes or a small tensor.

        `formula` gets a list for each, and must give no negative size. Those that depend on a
        tensor's elements are worked out by a kernel, and are new symbols.
        """
        unknown = [[] if isinstance(x, list) else _unknown_integers(x) for x in operands]
        lists = [x if isinstance(x, list) else u for x, u in zip(operands, unknown, strict=True)]
        sizes = list(map(simplified, formula(*lists)))
        open_ = {hash(symbol) for values in unknown for symbol in symbols_in(*values)}
        places = [n for n, s in enumerate(sizes) if not open_.isdisjoint(map(hash, symbols_in(s)))]
        if not places:
            return sizes

        def element(index: list[Any], *inner: Any) -> Any:
            found = formula(*(x if isinstance(x, list) else elements(x) for x in inner))
            return _chosen(index[0], [as_expr(larger(found[n], 0)) for n in places])

        tensor = self.compute("sizes", [len(places)], element, *operands)
        for place, symbol in zip(places, self.read_sizes(tensor), strict=True):
            sizes[place] = symbol
        return sizes

    def read_sizes(self, tensor: Any) -> list[Size]:
        """New symbols for the elements of an int64 vector, none of which is negative."""
        symbols = self.symbols(shape_of(tensor)[0])
        read = relax.call_pure_packed(
            "vm.builtin.tensor_to_shape", tensor, ty_args=relax.ShapeType(ndim=len(symbols))
        )
        self.blocks.match_cast(self.blocks.emit(read), relax.ShapeType(symbols))
        return symbols

    def set_extremes(self, tensor: Any, least: Size, greatest: Size) -> Any:
        """Note the least and the greatest element of a tensor of integers, and return it."""
        self._extremes[handle(tensor)] = tensor, simplified(least), simplified(greatest)
        return tensor

    def extremes(self, tensor: Any) -> tuple[Size, Size] | None:
        """Its least and greatest element, if they follow from sizes and constants."""
        if (array := array_of(tensor)) is not None and array.dtype.kind in "iu":
            return (int(array.min()), int(array.max())) if array.size else (0, -1)
        known = self._extremes.get(handle(tensor))
        return known[1:] if known else None


def elements(tensor: Any) -> list[Any]:
    """Inside a kernel, the elements of a small tensor of integers, as int64."""
    indices = np.ndindex(*map(int, tensor.shape))
    return [tensor(*index).astype("int64") for index in indices]


def _unknown_integers(tensor: Any) -> list[Size]:
    if any(map(is_symbolic, shape := shape_of(tensor))):
        raise UnsupportedError("the number of its result's dimensions is known only at run time")
    count = int(np.prod(shape))
    return [tirx.Var("above", "int64") - tirx.Var("below", "int64") for _ in range(count)]


def _chosen(at: Any, values: Sequence[Any]) -> Any:
    result = values[-1]
    for place in reversed(range(len(values) - 1)):
        result = select(equal(at, place), values[place], result)
    return result
