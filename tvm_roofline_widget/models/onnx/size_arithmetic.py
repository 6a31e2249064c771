"""Does ONNX's arithmetic on small tensors whose elements are symbolic sizes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import tirx

from ...core.work import is_float
from ..builder.builder import Builder
from ..builder.sizes import (
    all_hold,
    any_holds,
    as_expr,
    as_size,
    equal,
    is_symbolic,
    larger,
    product,
    select,
    simplified,
    size_array,
    smaller,
)
from .node import OnnxNode
from .weights import numpy_dtype

Content = NDArray[Any]
"""The elements of a tensor. If some are symbolic, it is an array of objects."""

Decide = Callable[[Any], bool | None]


def computed(
    builder: Builder, node: OnnxNode, given: Sequence[Content], dtypes: Sequence[str]
) -> list[tuple[Content, str]] | None:
    """A node's content and type, or None if it takes a kernel.

    A float that holds a whole number stays an integer here, so that TVM can reason about it.
    """
    name, dtype = node.op_type, dtypes[-1 if node.op_type == "Where" else 0]
    if name in _REDUCTIONS and given[0].ndim == 1 and not node.attrs.get("noop_with_empty_axes"):
        total = simplified(functools.reduce(_REDUCTIONS[name], map(_exact, given[0].flat)))
        return [(size_array([total], [1] * node.attrs["keepdims"]), dtype)]
    function = _FUNCTIONS.get(name)
    if name == "Cast":
        dtype = numpy_dtype(node.attrs["to"]).name
        function = _CASTS.get(dtype)
    elif name == "Div" and not is_float(dtype):
        function = functools.partial(_truncated_quotient, decided=builder.decided)
    elif name == "Mod" and not is_float(dtype):
        truncated = functools.partial(_truncated_remainder, decided=builder.decided)
        function = truncated if node.attrs["fmod"] else _remainder
    elif name in ("Max", "Min"):
        function = functools.partial(_extreme, name, builder.decided)
    elif name in _CONDITIONS:
        function, dtype = _CONDITIONS[name], "bool"
    if function is None or not {dtype, *dtypes} <= _CASTS.keys():
        return None
    arrays = np.broadcast_arrays(*given)
    rows = [list(map(_exact, row)) for row in zip(*(array.flat for array in arrays), strict=True)]
    if name in ("Div", "Mod") and not is_float(dtype):
        for _, divisor in rows:
            builder.require(_negated(equal(divisor, 0)), "it divides by a size that is 0")
    results = [simplified(function(*row)) for row in rows]
    if dtype == "float64" and "float32" in map(_kind, results):
        return None
    if dtype == "bool":
        results = [x if (known := builder.decided(x)) is None else known for x in results]
    return [(size_array(results, arrays[0].shape), dtype)]


def _exact(value: Any) -> Any:
    value = as_size(value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1 << 24
    return int(value) if is_whole else value


def _kind(value: Any) -> str:
    return str(as_expr(value).ty)


def _real(value: Any) -> Any:
    return as_expr(value).astype("float32")


def _alike(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, on operands that are all floats if one is."""
    return lambda *xs: function(*(map(_real, xs) if "float32" in map(_kind, xs) else xs))


def _negated(condition: Any) -> Any:
    return tirx.Not(condition) if is_symbolic(condition) else not condition


def _nonzero(divisor: Any) -> Any:
    """The VM works out all sizes before it checks any, and a division by 0 ends the process."""
    return larger(divisor, 1) if _proven(divisor >= 0) else select(equal(divisor, 0), 1, divisor)


def _proven(condition: Any) -> bool:
    return simplified(condition) is True


def _truncated_quotient(a: Any, b: Any, decided: Decide = _proven) -> Any:
    if decided(a >= 0) and decided(b >= 0):
        return a // _nonzero(b)
    return tirx.truncdiv(as_expr(a), as_expr(_nonzero(b)))


def _truncated_remainder(a: Any, b: Any, decided: Decide) -> Any:
    return a - b * _truncated_quotient(a, b, decided)


def _extreme(name: str, decided: Decide, *values: Any) -> Any:
    def of_two(a: Any, b: Any) -> Any:
        for least, greatest in ((a, b), (b, a)):
            if decided(least <= greatest):
                return least if name == "Min" else greatest
        return smaller(a, b) if name == "Min" else larger(a, b)

    return functools.reduce(_alike(of_two), values)


def _remainder(a: Any, b: Any) -> Any:
    return a % _nonzero(b)


def _rounded(value: Any, whole: Callable[[Any, Any], Any], rounding: Callable[[Any], Any]) -> Any:
    """Round a float to an integer. The quotient of two integers needs no floats for that.

    `rounding` also hides the float from TVM's simplifier, which would bound it as an integer.
    """
    if not is_float(_kind(value)):
        return value
    if isinstance(value, tirx.Div | tirx.Mul):
        b = as_size(value.b)
        b = 1 / b if isinstance(value, tirx.Mul) and not is_symbolic(b) and b else b
        is_quotient = isinstance(value, tirx.Div) or not is_symbolic(b)
        a, b = (_exact(x.value if isinstance(x, tirx.Cast) else x) for x in (value.a, b))
        if is_quotient and _kind(a) == _kind(b) == "int64":
            return whole(a, b)
    return rounding(as_expr(value)).astype("int64")


def _as_integer(value: Any) -> Any:
    if _kind(value) == "bool":
        return select(value, 1, 0)
    return _rounded(value, _truncated_quotient, tirx.trunc)


def _as_float(value: Any) -> Any:
    return select(value, 1, 0) if _kind(value) == "bool" else value


_CASTS: dict[str, Callable[[Any], Any]] = {
    "int32": _as_integer,
    "int64": _as_integer,
    "float32": _as_float,
    "float64": _as_float,
    "bool": lambda x: x if _kind(x) == "bool" else _negated(_alike(equal)(x, 0)),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": lambda x: larger(x, -x),
    "Add": _alike(operator.add),
    "Ceil": lambda x: _rounded(x, lambda a, b: -(-a // _nonzero(b)), tirx.ceil),
    "Div": lambda a, b: _real(a) / _real(b),
    "Floor": lambda x: _rounded(x, lambda a, b: a // _nonzero(b), tirx.floor),
    "Mul": _alike(operator.mul),
    "Neg": operator.neg,
    "Sqrt": lambda x: tirx.sqrt(_real(x)),
    "Sub": _alike(operator.sub),
    "Where": lambda condition, *xs: _alike(functools.partial(select, condition))(*xs),
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    "And": all_hold,
    "Equal": _alike(equal),
    "Greater": _alike(operator.gt),
    "GreaterOrEqual": _alike(operator.ge),
    "Less": _alike(operator.lt),
    "LessOrEqual": _alike(operator.le),
    "Not": _negated,
    "Or": any_holds,
    "Xor": lambda *xs: select(xs[0], _negated(xs[1]), xs[1]),
}
_REDUCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "ReduceMax": _alike(larger),
    "ReduceMin": _alike(smaller),
    "ReduceProd": _alike(lambda *xs: product(xs)),
    "ReduceSum": _alike(operator.add),
}
