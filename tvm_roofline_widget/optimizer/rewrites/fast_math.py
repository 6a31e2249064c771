"""Replaces exp, erf and tanh, for which LLVM calls the C library, by vectorised polynomials."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tvm import te, tirx

from .calls import (
    ROUNDING_KERNEL,
    all_calls,
    dtype_of,
    is_constant,
    operator_of,
    replace_calls,
    value_of,
)
from .vector_math import (
    rough_erf,
    rough_gelu,
    vector_erf,
    vector_exp,
    vector_exp_of_negative,
    vector_gelu,
    vector_gelu_tanh,
    vector_sigmoid,
    vector_silu,
    vector_tanh,
)

_VECTOR_FORMS = {
    "exp": vector_exp,
    "erf": vector_erf,
    "tanh": vector_tanh,
    "sigmoid": vector_sigmoid,
    "nn.silu": vector_silu,
    "nn.gelu": vector_gelu,
    "nn.gelu_tanh": vector_gelu_tanh,
}
ROUGH_FORMS = {"erf": rough_erf, "nn.gelu": rough_gelu}
_NOT_FOR_AUTO_INLINE = {"meta_schedule.inline_rule": "disable"}
"""TVM takes minutes to compile three of these forms inside one another."""
_PRODUCTS: dict[float, Callable[[Any], Any]] = {
    2: lambda x: x * x,
    # The largest float32 with a finite cube has a square that is rounded up, and would overflow.
    3: lambda x: tirx.min(x * x, tirx.const(4.874083e25, "float32")) * x,
    4: lambda x: x * x * x * x,
}


def use_fast_math(mod: Any, forms: Mapping[str, Callable[[Any], Any]] = _VECTOR_FORMS) -> Any:
    """Use polynomials for float32 exp, erf and tanh."""
    # TVM rounds to bfloat16 by a formula that repeats its operand. A polynomial's variables would
    # be bound twice, so the schedules of its kernel would crash or fail to compile.
    if any(map(_rounds_to_bfloat16, all_calls(mod))):
        return mod

    def faster(call: Any, builder: Any) -> Any:
        operator = operator_of(call) or ""
        if dtype_of(call) != "float32" or call.ty.shape is None:
            return None
        name = f"fast_{operator.removeprefix('nn.')}"
        if operator in forms:
            compute = functools.partial(_elementwise, forms[operator], name, _NOT_FOR_AUTO_INLINE)
            return builder.call_te(compute, call.args[0], primfunc_name_hint=name)
        if operator == "nn.softmax":
            return builder.call_te(_softmax, call.args[0], call.attrs.axis, primfunc_name_hint=name)
        return _as_product(call, builder) if operator == "power" else None

    return replace_calls(mod, "UseFastMath", faster)


def _rounds_to_bfloat16(call: Any) -> bool:
    """Whether TVM does so in this call. A converted model only moves what is rounded already."""
    name = str(call.args[0].name_hint) if operator_of(call) == "call_tir" else operator_of(call)
    moves = (name or "").startswith((ROUNDING_KERNEL, "take", "permute_dims"))
    return dtype_of(call) == "bfloat16" and not moves


def _elementwise(form: Callable[[Any], Any], name: str, attrs: dict[str, str], x: Any) -> Any:
    return te.compute(x.shape, lambda *at: form(x(*at)), name, attrs=attrs)


def _softmax(x: Any, axis: int) -> Any:
    """The stages of TOPI's softmax, around our exp."""
    axis = int(axis) % len(x.shape)

    def along_rows(reduce: Callable[..., Any], values: Any, name: str) -> Callable[[Any], Any]:
        k = te.reduce_axis((0, x.shape[axis]), "k")
        rows = [size for at, size in enumerate(x.shape) if at != axis]
        result = te.compute(rows, lambda *at: reduce(values(*at[:axis], k, *at[axis:]), k), name)
        return lambda at: result(*at[:axis], *at[axis + 1 :])

    largest = along_rows(te.max, x, "softmax_max")
    exp = te.compute(
        x.shape, lambda *at: vector_exp_of_negative(x(*at) - largest(at)), "softmax_exp"
    )
    total = along_rows(te.sum, exp, "softmax_sum")
    return te.compute(x.shape, lambda *at: exp(*at) / total(at), "softmax_norm")


def _as_product(call: Any, builder: Any) -> Any:
    base, exponent = call.args
    if not is_constant(exponent) or exponent.ty.ndim:
        return None
    if (product := _PRODUCTS.get(float(value_of(exponent)))) is None:
        return None
    compute = functools.partial(_elementwise, product, "fast_power", {})
    return builder.call_te(compute, base, primfunc_name_hint="fast_power")
