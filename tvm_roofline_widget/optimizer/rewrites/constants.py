"""Does once what depends on no input, unless the weights would take more room for it."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from tvm import relax

from ...tvm_glue.batch_norms import decompose_norms
from .calls import (
    bound_to,
    constant_of,
    dtype_of,
    is_constant,
    key_of,
    operator_of,
    replace_calls,
    static_shape,
    value_of,
    with_operands,
    without_dead_code,
)
from .weights import calls_on_constants

# TVM compiles a kernel for each operation that it folds, which takes a tenth of a second or more.
_IN_NUMPY: dict[str | None, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": np.sqrt,
}
MOVES = ("reshape", "expand_dims", "squeeze", "permute_dims")
# TVM does not fold the cast of a scalar, such as a quantised weight's zero point.
_ARITHMETIC_BY_RESULT = {
    "float32": tuple(_IN_NUMPY),
    "float64": tuple(_IN_NUMPY),
    "int32": ("add", "subtract", "astype"),
}


def fold_constants(mod: Any) -> Any:
    """Fold the work on constant weights."""
    mod = decompose_norms(relax.transform.ConvertToDataflow(min_size=1)(mod))
    mod = replace_calls(mod, "DropDropout", _without_dropout)
    mod = fold_with_numpy(mod, (*MOVES, *_IN_NUMPY, "astype"))
    _, growing = calls_on_constants(mod)
    mod = relax.transform.FoldConstant()(replace_calls(mod, "HideWeights", _hidden, only=growing))
    return _tidied(replace_calls(mod, "ShowWeights", _shown) if growing else mod)


def fold_with_numpy(mod: Any, operators: Collection[str | None]) -> Any:
    """Fold those operators. Calls that give the same result get the same constant."""
    made: dict[tuple[Any, ...], Any] = {}

    def folded(call: Any, builder: Any) -> Any:
        operator, dtype = operator_of(call), dtype_of(call) or ""
        possible = (*MOVES, *_ARITHMETIC_BY_RESULT.get(dtype, ()))
        if operator not in operators or operator not in possible:
            return None
        given = call.args if operator in _IN_NUMPY else [call.args[0]]
        sources = [bound_to(operand, builder) for operand in given]
        if not all(map(is_constant, sources)):
            return None
        key = (operator, str(call.ty), _axes(call), *map(key_of, sources))
        if key not in made:  # It holds the sources, so that no other tensor takes their keys.
            made[key] = sources, _computed(call, list(map(value_of, sources)))
        return made[key][1]

    foldable, _ = calls_on_constants(mod)
    return _tidied(replace_calls(mod, "FoldWithNumPy", folded, only=foldable))


def _computed(call: Any, values: list[Any]) -> Any:
    operator, dtype = operator_of(call), dtype_of(call) or ""
    if operator == "astype":
        if not np.can_cast(values[0].dtype, dtype):
            return None
        result = values[0].astype(dtype)
    elif operator in MOVES:
        result = moved_array(call, values[0])
    else:
        with np.errstate(all="ignore"):
            result = _IN_NUMPY[operator](*values)
    return constant_of(result)


def moved_array(call: Any, values: Any) -> Any:
    """What a call of one of `MOVES` makes of an array."""
    if operator_of(call) == "permute_dims":
        return values.transpose(_axes(call))
    return values.reshape(static_shape(call.ty))


def _axes(call: Any) -> tuple[int, ...] | None:
    axes = call.attrs.axes if operator_of(call) == "permute_dims" else None
    return axes if axes is None else tuple(map(int, axes))


def _tidied(mod: Any) -> Any:
    return without_dead_code(relax.transform.CanonicalizeBindings()(mod))


def _hidden(call: Any, builder: Any) -> Any:
    """The call, with its constants behind an operator that FoldConstant cannot fold."""

    def hide(expr: Any) -> Any:
        if not is_constant(bound_to(expr, builder)) or not expr.ty.ndim:
            return expr
        return builder.emit(relax.op.builtin.stop_lift_params(expr))

    return with_operands(call, hide)


def _shown(call: Any, _: Any) -> Any:
    hides = operator_of(call) == "builtin.stop_lift_params" and is_constant(call.args[0])
    return call.args[0] if hides else None


def _without_dropout(call: Any, builder: Any) -> Any:
    """Drop a dropout, which only copies, and would end a change of layout."""
    if operator_of(call) != "nn.dropout":
        return None
    return relax.Tuple([call.args[0], builder.emit(relax.op.ones_like(call.args[0]))])
