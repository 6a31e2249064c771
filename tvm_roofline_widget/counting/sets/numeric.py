"""Evaluates terms with NumPy, at one point or at a whole grid of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .terms import Atom, Term, Var

Array = Any


_SAME_IN_NUMPY = "add divide floor ceil trunc sqrt log2 bitwise_and bitwise_or bitwise_xor"
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{name: getattr(operator, name) for name in ("sub", "mul")},
    **{f"compare_{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "mod": np.fmod,
    "floordiv": np.floor_divide,
    "floormod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "nonnegative": lambda a: a >= 0,
    "and": lambda *conditions: sum(conditions) == len(conditions),
    "or": lambda *conditions: sum(conditions) > 0,
    "cast": lambda a: a,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "round": np.rint,
    "nearbyint": np.rint,
    "fabs": np.abs,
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
