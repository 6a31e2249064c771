"""Float32 exp, tanh, erf and their relatives, as TIR with no branch and no call.

Each vector form is within 4 ULP for every float32, with fused multiply-adds or without.
They rest on exp(x) = 2^n * (1 + expm1(r)), where r = x - n * log(2) is at most log(2) / 2 in size.
The polynomials are minimax fits, whose coefficients were rounded to float32 one at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

_EXPM1_TERMS = (0.49999997, 0.16666546, 0.041667435, 0.008366265, 0.0013870675)
"""(expm1(r) - r) / r^2, from the constant term up."""
_ERF_TERMS = (
    *(0.12837917, 0.63661957, 0.102776304, -0.019147823, -0.00016950347),
    *(0.0016756739, -0.0006373606, 0.00011886002, -9.387747e-06),
)
"""-log(erfc(a)) / a - 1, for a from 0 to 4."""
_GELU_TERMS = (
    *(-0.27906668, -0.89626604, -0.39103204, 0.12546131, 0.29059485, 0.1440863),
    *(-0.11139609, -0.26106143, -0.14104223, 0.16142832, 0.18457618),
)
"""log((a + 2) * erfc(a / sqrt(2)) / 2) + a^2 / 2 in powers of a / (a + 2) - 3/8, for a to 14.6."""
_ROUGH_ERF_TERMS = (
    *(1.1274834, -0.371109, 0.1045755, -0.020639722, 0.002635507, -0.00019244728, 6.0350472e-06),
)
"""erf(x) / x in powers of x^2, for x up to 2.7, where it takes erf just past 1."""

_LOG_2 = math.log(2)
_ROUNDER = 1.5 * 2**23 + 127
"""A sum with it is rounded to a whole number, whose low bits are then a float's exponent."""
_HEADROOM = 32
"""2^n is made this many bits too large, so that only the last product can be denormal."""
_VANISHING = 110.0
"""For exp(-this), n is -159, and the bits of that power of two are those of 0. So an input that is
clamped here, such as a masked logit, gives 0 with no denormal arithmetic, which is slow on many
CPUs. Its r is above 0, which keeps the sign of a -0."""

_Let = Callable[[Any], Any]
"""Gives a variable that holds a value."""


def _with_variables(form: Callable[[_Let, Any], Any]) -> Callable[[Any], Any]:
    """Let a form name a value that it uses twice, since TVM treats an expression as a tree."""

    def expression(x: Any) -> Any:
        bindings: list[tuple[Any, Any]] = []

        def let(value: Any) -> Any:
            bindings.append((tirx.Var(f"t{len(bindings)}", value.ty), value))
            return bindings[-1][0]

        body = form(let, let(x))
        for variable, value in reversed(bindings):
            body = tirx.Let(variable, value, body)
        return body

    return functools.update_wrapper(expression, form, ("__name__", "__doc__"))


def _float32(value: float) -> Any:
    return tirx.const(value, "float32")


def _bits(x: Any) -> Any:
    return tirx.reinterpret("int32", x)


def _from_bits(bits: Any) -> Any:
    return tirx.reinterpret("float32", bits)


def _at_least(x: Any, least: float) -> Any:
    """Unlike `tirx.max`, it is sure to keep a NaN."""
    return tirx.Select(x < least, _float32(least), x)


def _magnitude(let: _Let, x: Any, most: float) -> Any:
    size = let(tirx.abs(x))
    return let(tirx.Select(size > most, _float32(most), size))


def _with_sign_of(x: Any, size: Any) -> Any:
    return _from_bits(_bits(tirx.abs(size)) | (_bits(x) & -(2**31)))


def _upper_half(x: Any) -> Any:
    """Its first 12 significant bits. The product of two of these is exact."""
    return _from_bits(_bits(x) & -(2**12))


def _split_constant(value: float) -> tuple[float, float]:
    """Its first 12 significant bits, and the rest."""
    unit = 2.0 ** (math.frexp(value)[1] - 12)
    high = round(value / unit) * unit
    return high, value - high


def _horner(x: Any, terms: Sequence[float]) -> Any:
    total = _float32(terms[-1])
    for term in reversed(terms[:-1]):
        total = total * x + term
    return total


def _nearest_power(let: _Let, x: Any, factor: float, headroom: Any) -> tuple[Any, Any]:
    """The whole number n that is nearest to x * factor, and 2^(n + headroom)."""
    rounder = _ROUNDER + headroom
    rounded = let(x * factor + rounder)
    return let(rounded - rounder), let(_from_bits(_bits(rounded) << 23))


def _small_expm1(let: _Let, r: Any) -> Any:
    r = let(r)
    return let((r * r) * _horner(r, _EXPM1_TERMS) + r)


def _exp_parts(let: _Let, x: Any, headroom: Any = _HEADROOM) -> tuple[Any, Any]:
    """`power` and `rest`, where exp(x) = power * (1 + rest) / 2^headroom."""
    n, power = _nearest_power(let, x, 1 / _LOG_2, headroom)
    high, low = _split_constant(-_LOG_2)
    return power, _small_expm1(let, n * low + (n * high + x))


def _extended_exp_parts(let: _Let, high: Any, low: Any, factor: float) -> tuple[Any, Any]:
    """The same for exp(factor * (high + low)), where one float32 would lose the sum's digits."""
    high, low = let(high), let(low)
    n, power = _nearest_power(let, high + low, factor / _LOG_2, _HEADROOM)
    step_high, step_low = _split_constant(-_LOG_2 / factor)
    return power, _small_expm1(let, ((n * step_high + high) + (n * step_low + low)) * factor)


def _rescaled(power: Any, rest: Any) -> Any:
    return (power * rest + power) * 2.0**-_HEADROOM


def _negative_expm1(let: _Let, x: Any) -> Any:
    """expm1 from -20 to 0. Where n is large enough for r to lose digits, they do not show."""
    x = let(x)
    n, power = _nearest_power(let, x, 1 / _LOG_2, 0)
    return power * _small_expm1(let, n * -_LOG_2 + x) + (power - 1.0)


def _times_sigmoid(let: _Let, x: Any, power: Any, rest: Any) -> Any:
    """x * sigmoid(z), for a z with the sign of x, from the parts of exp(-|z|)."""
    numerator = tirx.Select(x < 0.0, _rescaled(let(x * power), rest), x)
    return numerator / (_rescaled(power, rest) + 1.0)


@_with_variables
def vector_exp(let: _Let, x: Any) -> Any:
    """exp(x). Above 0 the headroom is -1, since 2^128 is no float32."""
    negative = x < 0.0
    headroom = tirx.Select(negative, _float32(_HEADROOM), _float32(-1))
    clamped = let(tirx.Select(x > 89.0, _float32(89), _at_least(x, -_VANISHING)))
    power, rest = _exp_parts(let, clamped, headroom)
    return (power * rest + power) * tirx.Select(negative, _float32(2.0**-_HEADROOM), _float32(2))


@_with_variables
def vector_exp_of_negative(let: _Let, x: Any) -> Any:
    """A shorter exp, for an x that is not above 0."""
    return _rescaled(*_exp_parts(let, let(_at_least(x, -_VANISHING))))


@_with_variables
def vector_tanh(let: _Let, x: Any) -> Any:
    """tanh(a) = -expm1(-2a) / (2 + expm1(-2a))."""
    change = let(_negative_expm1(let, _magnitude(let, x, 10) * -2.0))
    return _with_sign_of(x, change / (change + 2.0))


@_with_variables
def vector_erf(let: _Let, x: Any) -> Any:
    """erf(a) = -expm1(log(erfc(a)))."""
    a = _magnitude(let, x, 4)
    return _with_sign_of(x, _negative_expm1(let, a * _horner(a, [-t for t in _ERF_TERMS]) - a))


@_with_variables
def vector_sigmoid(let: _Let, x: Any) -> Any:
    """sigmoid(x), by exp(-|x|), which cannot overflow."""
    small = let(_rescaled(*_exp_parts(let, let(-_magnitude(let, x, _VANISHING)))))
    return tirx.Select(x < 0.0, small, _float32(1)) / (small + 1.0)


@_with_variables
def vector_silu(let: _Let, x: Any) -> Any:
    """x * sigmoid(x). It is NaN at -inf, as TVM's is."""
    return _times_sigmoid(let, x, *_exp_parts(let, let(-_magnitude(let, x, _VANISHING))))


@_with_variables
def vector_gelu(let: _Let, x: Any) -> Any:
    """max(x, 0) - a * erfc(a / sqrt(2)) / 2, where a = |x|. It is NaN at -inf, as TVM's is."""
    a = _magnitude(let, x, 14.78)  # The exponent is then about -_VANISHING.
    ratio, high = let(a / (a + 2.0)), let(_upper_half(a))
    correction = _horner(let(ratio - 0.375), [-2 * term for term in _GELU_TERMS])
    power, rest = _extended_exp_parts(let, high * high, (a - high) * (a + high) + correction, -0.5)
    return x * tirx.Select(x < 0.0, _float32(0), _float32(1)) - _rescaled(let(ratio * power), rest)


@_with_variables
def vector_gelu_tanh(let: _Let, x: Any) -> Any:
    """x * sigmoid(c * x * (x^2 + 1 / 0.044715)). It is NaN at -inf, as TVM's is."""
    a = _magnitude(let, x, 10.907)  # The exponent is then about -_VANISHING.
    a_high = let(_upper_half(a))
    a_low = let(a - a_high)
    shift_high, shift_low = _split_constant(1 / 0.044715)
    sum_high = let(_upper_half(a * a + shift_high))
    sum_low = (a_high * a_high + (shift_high - sum_high)) + (a_low * (a + a_high) + shift_low)
    factor = -0.044715 * math.sqrt(8 / math.pi)
    parts = _extended_exp_parts(let, a_high * sum_high, a_low * sum_high + a * sum_low, factor)
    return _times_sigmoid(let, x, *parts)


def _rough_erf(let: _Let, x: Any) -> Any:
    def within(value: Any, most: float) -> Any:
        value = let(_at_least(let(value), -most))
        return let(tirx.Select(value > most, _float32(most), value))

    x = within(x, 2.7)
    return within(x * _horner(let(x * x), _ROUGH_ERF_TERMS), 1)


rough_erf = _with_variables(_rough_erf)
"""It is within 0.0002, which is enough before a rounding to 8 bits, in a third of the time."""


@_with_variables
def rough_gelu(let: _Let, x: Any) -> Any:
    """By `rough_erf`."""
    half = let(x * 0.5)
    return half * _rough_erf(let, x * math.sqrt(0.5)) + half
