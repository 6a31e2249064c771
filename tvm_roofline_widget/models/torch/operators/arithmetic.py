"""Operators that work on each element by itself."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from tvm import relax, tirx

from ....core.work import is_float
from ...builder.builder import array_of, constant, dtype_of, is_tensor, unfoldable
from ..emitter import Emitter, type_of, widened
from ..tensors import type_name
from .table import converts

op = relax.op
_Elementwise = Callable[..., Any]


def _operands(b: Emitter, *values: Any, rounds_once: bool = True) -> list[Any]:
    """The values in the type that torch computes in.

    One operation on 16-bit floats gives the same without the casts to float32 and back.
    """
    own = rounds_once and all(is_tensor(x) and dtype_of(x) == b.dtype for x in values)
    dtype = b.dtype if own and is_float(b.dtype) else widened(b.dtype)
    return [b.broadcastable(b.cast(x, dtype)) for x in values]


def _unary(operation: _Elementwise, *, is_exact: bool = False) -> _Elementwise:
    return lambda b, x: operation(*_operands(b, x, rounds_once=is_exact))


def _binary(operation: _Elementwise) -> _Elementwise:
    return lambda b, x, other: _without_folding(b, operation, *_operands(b, x, other))


def _without_folding(b: Emitter, operation: _Elementwise, *operands: Any) -> Any:
    return b.reshape(b.emit(operation(*map(unfoldable, operands))), b.shape)


def _scalar_function(name: str, function: _Elementwise) -> _Elementwise:
    return lambda b, x: b.map(name, function, b.cast(x, widened(b.dtype)))


def _expm1(x: Any) -> Any:
    """Near 0, the rounding of `grown` cancels between the two terms that read it."""
    one, grown = tirx.const(1, str(x.ty)), tirx.exp(x)
    near = tirx.Select(tirx.EQ(grown, one), x, (grown - one) * x / tirx.log(grown))
    return tirx.Select(tirx.abs(x) < one, near, grown - one)


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "log"),
    *("rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "sign"),
):
    converts(_name)(_unary(getattr(op, _name)))
for _name, _operation in {"abs": op.abs, "neg": op.negative, "relu": op.nn.relu}.items():
    converts(_name)(_unary(_operation, is_exact=True))
for _name, _operation in {
    "log2": tirx.log2,
    "log10": tirx.log10,
    "exp2": tirx.exp2,
    "expm1": _expm1,
    "log1p": tirx.log1p,
}.items():
    converts(_name)(_scalar_function(_name, _operation))
converts("silu")(_unary(op.nn.silu))
converts("mul")(_binary(op.multiply))
converts("div.Tensor", "div.Scalar")(_binary(op.divide))
converts("atan2")(lambda b, x, other: op.atan2(*_operands(b, x, other, rounds_once=False)))
converts("reciprocal")(lambda b, x: op.divide(*_operands(b, 1, x)))


def _rounding(operation: _Elementwise) -> _Elementwise:
    return lambda b, x: operation(b.cast(x, widened(b.dtype))) if is_float(b.dtype) else x


for _name in ("ceil", "floor", "round", "trunc"):
    converts(f"{_name}.default")(_rounding(getattr(op, _name)))


def _sum(operation: _Elementwise) -> _Elementwise:
    def convert(b: Emitter, x: Any, other: Any, alpha: Any) -> Any:
        if isinstance(alpha, int | float) and alpha == 1:
            return operation(*_operands(b, x, other))
        x, other, alpha = _operands(b, x, other, alpha)
        return operation(x, op.multiply(other, alpha))

    return convert


converts("add")(_sum(op.add))
converts("sub")(_sum(op.subtract))


def _are_integers(x: Any, other: Any) -> bool:
    floats = (float, torch.SymFloat)
    return not any(
        each.is_floating_point() if isinstance(each, torch.Tensor) else isinstance(each, floats)
        for each in (x, other)
    )


def _division(operation: _Elementwise) -> _Elementwise:
    def convert(b: Emitter, x: Any, other: Any) -> Any:
        x, other = _operands(b, x, other, rounds_once=False)
        if is_float(b.dtype) or ((known := array_of(other)) is not None and known.all()):
            return _without_folding(b, operation, x, other)
        # torch raises where this gives the least integer. The processor would end the process.
        is_zero = b.emit(op.equal(other, b.cast(0, b.dtype)))
        result = operation(x, op.where(is_zero, b.cast(1, b.dtype), other))
        return op.where(is_zero, constant(np.iinfo(b.dtype).min, b.dtype), result)

    return convert


converts("fmod")(_division(op.mod))
converts("remainder", when=_are_integers)(_division(op.floor_mod))
converts("floor_divide", when=_are_integers)(_division(op.floor_divide))


@converts("div.Tensor_mode", "div.Scalar_mode", when=_are_integers)
def _rounded_division(b: Emitter, x: Any, other: Any, rounding_mode: str | None) -> Any:
    return _division(op.floor_divide if rounding_mode == "floor" else op.divide)(b, x, other)


@converts("pow")
def _power(b: Emitter, x: Any, exponent: Any) -> Any:
    base, power = _operands(b, x, exponent, rounds_once=False)
    if isinstance(exponent, int | float):
        if exponent in (1, 2, 3, 4):
            return functools.reduce(op.multiply, [base] * int(exponent))
        if exponent >= 3 and is_float(b.dtype):  # TVM logs a warning of such a scalar.
            return b.reshape(b.emit(op.power(base, constant([exponent], dtype_of(base)))), b.shape)
        if exponent in (0.5, -0.5):
            return op.sqrt(base) if exponent > 0 else op.rsqrt(base)
    if is_float(b.dtype):
        return op.power(base, power)
    return b.map("power", _integer_power, base, power)


def _integer_power(base: Any, power: Any) -> Any:
    """By squaring. A power from 64 on overflows, unless the base is 0, 1 or -1."""
    zero, one = (tirx.const(n, str(base.ty)) for n in (0, 1))
    result, square = one, base
    for bit in range(6):
        result = result * tirx.Select(tirx.EQ((power >> bit) & one, one), square, one)
        square = square * square
    vanishes = tirx.any(power < 0, power > 63)
    return tirx.Select(tirx.all(vanishes, tirx.NE(tirx.abs(base), one)), zero, result)


def _extreme(b: Emitter, operation: _Elementwise, x: Any, other: Any) -> Any:
    """The larger or smaller. TVM's may pass over a NaN, where torch's give it."""
    result = operation(x, other)
    for each in (x, other) if is_float(dtype_of(x)) else ():
        if (known := array_of(each)) is None or np.isnan(known).any():
            result = op.where(b.is_nan(each), each, result)
    return b.emit(result)


converts("maximum")(lambda b, x, other: _extreme(b, op.maximum, *_operands(b, x, other)))
converts("minimum")(lambda b, x, other: _extreme(b, op.minimum, *_operands(b, x, other)))


@converts("clamp", "clamp_min", "clamp_max")
def _clamp(b: Emitter, x: Any, min: Any = None, max: Any = None) -> Any:
    for operation, bound in ((op.maximum, min), (op.minimum, max)):
        if bound is not None:
            x = _extreme(b, operation, *_operands(b, x, bound, rounds_once=False))
    return x


@converts("hardtanh", when=lambda x: x.is_floating_point())
def _hardtanh(b: Emitter, x: Any, min_val: Any, max_val: Any) -> Any:
    return op.clip(b.cast(x, widened(b.dtype)), float(min_val), float(max_val))


@converts("leaky_relu")
def _leaky_relu(b: Emitter, x: Any, negative_slope: float) -> Any:
    return op.nn.leakyrelu(b.cast(x, widened(b.dtype)), float(negative_slope))


@converts("gelu")
def _gelu(b: Emitter, x: Any, approximate: str) -> Any:
    return {"none": op.nn.gelu, "tanh": op.nn.gelu_tanh}[approximate](b.cast(x, widened(b.dtype)))


def _comparison(operation: _Elementwise, *, negated: bool = False) -> _Elementwise:
    def convert(b: Emitter, x: Any, other: Any) -> Any:
        common = type_name(torch.result_type(_stand_in(x), _stand_in(other)))
        pair = [
            b.broadcastable(b.cast(b.cast(each, common), widened(common))) for each in (x, other)
        ]
        if negated and not is_float(common):
            return op.not_equal(*pair)
        result = operation(*pair)
        if x is other and is_float(common):  # TVM takes `x == x` for true, even of a NaN.
            result = op.logical_and(result, op.logical_not(b.is_nan(x)))
        return op.logical_not(result) if negated else result  # Its "not equal" is false for one.

    return convert


def _stand_in(value: Any) -> Any:
    """Something that torch promotes in the same way."""
    if isinstance(value, bool | int | float):
        return value
    dtype = getattr(torch, type_of(value))
    example = torch.zeros([1] * value.ty.ndim if is_tensor(value) else [], dtype=dtype)
    return example if is_tensor(value) else example.item()


for _name, _operation in {
    "eq": op.equal,
    "lt": op.less,
    "le": op.less_equal,
    "gt": op.greater,
    "ge": op.greater_equal,
}.items():
    converts(_name)(_comparison(_operation))
converts("ne")(_comparison(op.equal, negated=True))


def _bitwise(name: str) -> _Elementwise:
    def convert(b: Emitter, x: Any, other: Any) -> Any:
        operation = getattr(op, f"{'logical' if b.dtype == 'bool' else 'bitwise'}_{name}")
        return operation(*(b.broadcastable(b.cast(each, b.dtype)) for each in (x, other)))

    return convert


for _name in ("and", "or", "xor"):
    converts(f"bitwise_{_name}", f"logical_{_name}")(_bitwise(_name))
converts("bitwise_left_shift", "__lshift__")(_binary(op.left_shift))
converts("bitwise_right_shift", "__rshift__")(_binary(op.right_shift))


@converts("bitwise_not", "logical_not")
def _not(b: Emitter, x: Any) -> Any:
    return op.logical_not(b.cast(x, "bool")) if b.dtype == "bool" else op.bitwise_not(x)


converts("isnan")(lambda b, x: b.is_nan(x))
converts("isinf")(lambda b, x: op.isinf(b.wide_float(x)))


@converts("signbit")
def _signbit(b: Emitter, x: Any) -> Any:
    wide = b.wide_float(x)
    integer = dtype_of(wide).replace("float", "int")
    return b.map("signbit", lambda value: tirx.reinterpret(integer, value) < 0, wide)


@converts("where.self")
def _where(b: Emitter, condition: Any, x: Any, other: Any) -> Any:
    choices = (b.cast(condition, "bool"), b.cast(x, b.dtype), b.cast(other, b.dtype))
    return op.where(*map(b.broadcastable, choices))


@converts("masked_fill")
def _masked_fill(b: Emitter, x: Any, mask: Any, value: Any) -> Any:
    return _where(b, mask, value, x)


@converts("_to_copy", "alias", "lift_fresh", "lift_fresh_copy", "clone", "to_sparse", "to_dense")
def _same(b: Emitter, x: Any) -> Any:
    return x  # Every result is cast to the type that torch gives it.
