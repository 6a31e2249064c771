"""Narrows the weights of a quantised matmul, which TVM's ONNX importer widens to int32."""

from typing import Any

import numpy as np
from tvm import relax

from .calls import (
    bound_to,
    constant_of,
    dtype_of,
    is_constant,
    key_of,
    operator_of,
    replace_calls,
    value_of,
    without_dead_code,
)
from .weights import weight_bytes, weights_of

_NARROW = ("int8", "uint8", "int16")


def narrow_weights(mod: Any) -> Any:
    """Keep quantised weights narrow."""
    made: dict[tuple[int, ...], Any] = {}

    def narrow_form(operand: Any, builder: Any) -> Any:
        """The same numbers in a narrower type, or else the operand itself."""
        if dtype_of(operand) != "int32":
            return operand
        source = _before_widening(operand, builder)
        terms = [source]
        if operator_of(difference := bound_to(source, builder)) == "subtract":  # A zero point.
            terms = [_before_widening(term, builder) for term in difference.args]
        if not all(map(is_constant, terms)):
            return source
        if (key := tuple(map(key_of, terms))) not in made:
            made[key] = _narrowest(terms)
        return source if made[key] is None else made[key]

    def narrowed(call: Any, builder: Any) -> Any:
        if operator_of(call) != "matmul" or dtype_of(call) != "int32":
            return None
        forms = [narrow_form(operand, builder) for operand in call.args]
        if all(new.same_as(old) for new, old in zip(forms, call.args, strict=True)):
            return None
        return relax.op.matmul(*forms, out_dtype="int32")

    def size(module: Any) -> int:
        return sum(weight_bytes(weight.ty) for weight in weights_of(module).values())

    # A weight that another operator reads too would be stored twice.
    return min(without_dead_code(replace_calls(mod, "NarrowWeights", narrowed)), mod, key=size)


def _before_widening(operand: Any, builder: Any) -> Any:
    source = bound_to(operand, builder)
    widens = operator_of(source) == "astype" and str(dtype_of(source.args[0])) in _NARROW
    return source.args[0] if widens else operand


def _narrowest(terms: list[Any]) -> Any:
    """A weight less its zero point, if it has one, in the narrowest type that holds it."""
    weight, *zero_point = map(value_of, terms)
    if weight.itemsize == 1 and not zero_point:
        return None
    values = weight.astype("int64") - sum(zero_point)
    least, most = values.min(initial=0), values.max(initial=0)
    for dtype in _NARROW:
        limits = np.iinfo(dtype)
        if limits.min <= least and most <= limits.max and limits.bits <= 8 * weight.itemsize:
            return constant_of(values.astype(dtype))
    return None
