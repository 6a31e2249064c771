"""Evaluates terms with NumPy, at one point or at a whole grid of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .terms import Atom, Term, Var

Array = Any


def _truncated_quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "divide": np.divide,
    "div": _truncated_quotient,
    "mod": np.fmod,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "nonnegative": lambda a: a >= 0,
    "and": lambda *conditions: sum(conditions) == len(conditions),
    "or": lambda *conditions: sum(conditions) > 0,
    "compare_lt": np.less,
    "compare_le": np.less_equal,
    "compare_gt": np.greater,
    "compare_ge": np.greater_equal,
    "compare_eq": np.equal,
    "compare_ne": np.not_equal,
    "cast": lambda a: a,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "nearbyint": np.rint,
    "fabs": np.abs,
    "sqrt": np.sqrt,
    "log2": np.log2,
}
_TYPES = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_TYPES |= {"float16", "float32", "float64"}


def can_evaluate(op: str, dtype: str) -> bool:
    return op in _FUNCTIONS and dtype in _TYPES


def evaluate(term: Term, values: Mapping[Var, Array]) -> Array:
    """The term's value; arrays in `values` are broadcast against each other."""
    with np.errstate(all="ignore"):  # guards may rule out the points that divide by zero
        known: dict[Any, Array] = dict(values)
        return _term(term, known)


def _term(term: Term, known: dict[Atom, Array]) -> Array:
    if (atom := term.atom) is not None:
        return _atom(atom, known)
    total = np.int64(term.const)
    for atom, coefficient in term.parts.items():
        total = total + coefficient * _atom(atom, known)
    return total


def _atom(atom: Atom, known: dict[Atom, Array]) -> Array:
    if atom not in known:
        tag: Any = atom.tag
        if atom.op == "float":
            value = np.asarray(*tag)
        else:
            # "typed" marks arithmetic in a type that rounds or wraps, which the algebra leaves be.
            op, dtype = tag if atom.op == "typed" else (atom.op, "int64")
            value = np.asarray(_FUNCTIONS[op](*(_term(arg, known) for arg in atom.args)))
            value = value.astype(dtype, copy=False)
            if "float" not in dtype:
                value = value.astype(np.int64, copy=False)
        known[atom] = value
    return known[atom]
