"""Arithmetic on sizes, each of which is a Python number or an expression of symbols."""

import contextlib
import functools
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from numpy.typing import NDArray
from tvm import tirx

from ...tvm_glue.relax_writer import Analyzer

Size = Any
"""An `int`, or an int64 expression. No symbol is negative."""

_LARGEST_SYMBOL = 1 << 40


def is_symbolic(value: object) -> bool:
    return isinstance(value, tvm.ir.Expr)


def as_size(value: Any) -> Size:
    """A Python number, if the value is a constant of any kind; else the expression."""
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return bool(value.value) if str(value.ty) == "bool" else value.value
    if isinstance(value, np.generic):
        return value.item()
    return value if is_symbolic(value) or not hasattr(value, "asobject") else value.asobject()


def as_expr(value: Any) -> Any:
    """An expression. An `int` becomes int64, where TVM would make it int32."""
    value = as_size(value)
    kinds = {bool: "bool", int: "int64", float: "float32"}
    return value if is_symbolic(value) else tirx.const(value, kinds[type(value)])


def size_array(sizes: Iterable[Any], shape: Sequence[int] = (-1,)) -> NDArray[Any]:
    """An array of objects. `numpy.array` would take an expression for a sequence."""
    return np.fromiter(map(as_size, sizes), object).reshape(shape)


def symbols_in(*sizes: Size) -> list[Any]:
    found = (var for size in filter(is_symbolic, sizes) for var in _variables(size))
    return list({hash(var): var for var in found}.values())


def _variables(expr: Any) -> Iterable[Any]:
    return (var for var in tirx.analysis.undefined_vars(expr) if str(var.ty) == "int64")


def key_of(*sizes: Size) -> tuple[int, ...]:
    """A key that is equal for sizes that are written alike."""
    return tuple(tvm_ffi.structural_hash(as_expr(size)) for size in sizes)


def simplified(size: Size, facts: Sequence[Any] = ()) -> Size:
    """Its simplest form, given that `facts` hold."""
    if not is_symbolic(size := as_size(size)):
        return size
    analyzer = Analyzer()
    for symbol in symbols_in(size, *facts):
        analyzer.bind(symbol, tvm.ir.Range(as_expr(0), as_expr(_LARGEST_SYMBOL)))
    with contextlib.ExitStack() as scopes:
        for fact in facts:
            scopes.enter_context(analyzer.constraint_scope(fact))
        return as_size(analyzer.simplify(size))


def evaluated(size: Size, values: Mapping[Any, Size]) -> Size:
    """The size, with those values in place of some symbols."""
    if not is_symbolic(size):
        return size
    analyzer = Analyzer()
    for symbol, value in values.items():
        analyzer.bind(symbol, as_expr(value))
    return as_size(analyzer.simplify(size))


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal whatever their symbols are."""
    if not (is_symbolic(a) and is_symbolic(b)):
        return not (is_symbolic(a) or is_symbolic(b)) and bool(a == b)
    return bool(tvm_ffi.structural_equal(a, b)) or same(simplified(a - b), 0)


def _pair(a: Any, b: Any) -> tuple[Any, Any]:
    """Two expressions. Those that have one type keep it, as a kernel's values must."""
    keeps = is_symbolic(a) and is_symbolic(b) and str(a.ty) == str(b.ty)
    return (a, b) if keeps else (as_expr(a), as_expr(b))


def equal(a: Size, b: Size) -> Any:
    """The condition that two sizes are equal. On expressions, `==` compares their identity."""
    return tirx.EQ(*_pair(a, b)) if is_symbolic(a) or is_symbolic(b) else a == b


def select(condition: Any, chosen: Size, otherwise: Size) -> Size:
    if not is_symbolic(condition := as_size(condition)):
        return chosen if condition else otherwise
    return tirx.Select(condition, *_pair(chosen, otherwise))


def smaller(a: Size, b: Size) -> Size:
    return tirx.min(as_expr(a), as_expr(b)) if is_symbolic(a) or is_symbolic(b) else min(a, b)


def larger(a: Size, b: Size) -> Size:
    return tirx.max(as_expr(a), as_expr(b)) if is_symbolic(a) or is_symbolic(b) else max(a, b)


def all_hold(*conditions: Any) -> Any:
    return as_size(functools.reduce(tirx.all, map(as_expr, conditions), as_expr(True)))


def any_holds(*conditions: Any) -> Any:
    return as_size(functools.reduce(tirx.any, map(as_expr, conditions), as_expr(False)))


def product(sizes: Iterable[Size]) -> Size:
    return as_size(functools.reduce(operator.mul, sizes, 1))


def quotient(dividends: Sequence[Size], divisors: Sequence[Size]) -> Size:
    """One product over another, rounded down. It never divides by 0, which would end a process."""
    above, below = _factors(dividends), []
    for factor in filter(is_symbolic, _factors(divisors)):
        for at, other in enumerate(above):
            if (times := _multiple(other, factor)) is not None:
                above[at] = times
                break
        else:
            below.append(factor)
    number = product(f for f in above if not is_symbolic(f))
    divisor = product(f for f in _factors(divisors) if not is_symbolic(f))
    common = max(math.gcd(number, divisor), 1)
    dividend = product([*filter(is_symbolic, above), number // common])
    return simplified(dividend // larger(product([*below, divisor // common]), 1))


def _multiple(size: Size, of: Size) -> int | None:
    """How many times a size is another, if that is a whole number. TVM cannot divide them."""
    if not is_symbolic(size) or same(size, of):
        return 1 if is_symbolic(size) else None
    times = at_sample(size // larger(of, 1), 4099)
    return times if not is_symbolic(times) and same(size, of * times) else None


def at_sample(size: Size, value: int) -> Size:
    """The size, where all its symbols have one value."""
    return evaluated(size, dict.fromkeys(symbols_in(size), value))


def _factors(sizes: Iterable[Size]) -> list[Size]:
    found = []
    for size in map(as_size, sizes):
        found += _factors((size.a, size.b)) if isinstance(size, tirx.Mul) else [size]
    return found


def shown(*sizes: Size) -> str:
    """Sizes as a message spells them."""
    return ", ".join(map(_spelled, sizes))


def _spelled(size: Size) -> str:
    if isinstance(size, tvm.ir.Var):
        return str(size.name)
    text = re.sub(r"int64\((-?\d+)\)", r"\1", str(size).splitlines()[-1].replace("T.", ""))
    return text if len(text) <= 80 else f"{text[:80]}…"
