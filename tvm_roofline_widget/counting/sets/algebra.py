"""Builds terms, simplified as far as their ranges allow, and evaluates them with NumPy."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .terms import CONDITIONS, FALSE, TRUE, Atom, Ranges, Table, Term, Var, bounds, combine, wrap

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
    "lookup": lambda table, index: table.take(index, mode="clip"),  # Guards rule out the rest.
}
_TYPES = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_TYPES |= {"float16", "float32", "float64"}


def simplify(term: Term, ranges: Ranges, replace: Mapping[Atom, Term] | None = None) -> Term:
    """Rebuilds a term, with other terms in the place of some atoms."""
    return _rebuild(term, ranges, dict(replace or {}))


def _rebuild(term: Term, ranges: Ranges, done: dict[Atom, Term]) -> Term:
    summands, changed = [], False
    for atom, coefficient in term.parts.items():
        new = done.get(atom)
        if new is not None:
            changed = True
        elif isinstance(atom, Var):
            low, high = ranges.get(atom, (0, 1))
            new = Term(low) if low == high else atom.term
            changed |= low == high
        else:
            args = [_rebuild(arg, ranges, done) for arg in atom.args]
            new = done[atom] = apply(atom.op, args, ranges, atom.tag)
            changed = True
        summands.append((new, coefficient))
    return combine(summands, term.const) if changed else term


def apply(op: str, args: list[Term], ranges: Ranges, tag: Hashable = None) -> Term:
    """The term for an operation on terms."""
    if op == "nonnegative":
        return nonnegative(args[0], ranges)
    if op in ("and", "or"):
        return join(op, args)
    if op == "mul":
        return multiply(*args)
    if op == "select" and (not args[0].parts or args[1] == args[2]):
        return args[1] if args[0].const else args[2]
    if op == "lookup" and (table := args[0].atom) and isinstance(table.tag, Table):
        least, most = table.tag.bounds
        if least == most:
            return Term(least)
    if op in ("min", "max"):
        low, high = bounds(args[0] - args[1], ranges)
        if low >= 0 or high <= 0:
            return args[0] if (low >= 0) == (op == "max") else args[1]
    if op in ("div", "mod") and all(bounds(arg, ranges)[0] >= 0 for arg in args):
        op = "floor" + op
    if op in ("floordiv", "floormod") and not args[1].parts and args[1].const > 0:
        return divide(args[0], args[1].const, ranges)[op == "floormod"]
    term = wrap(op, *args, tag=tag)
    if term.free or term.data or op in ("float", "table"):
        return term
    value = evaluate(term, {})
    if value.dtype.kind == "f":
        return wrap("float", tag=(float(value), str(value.dtype)))
    return Term(int(value))


def multiply(a: Term, b: Term) -> Term:
    """Expands the product, so that batch * 12 * seq and seq * batch share an atom."""
    if not a.parts or not b.parts:
        return b * a.const if not a.parts else a * b.const
    if len(a.parts) * len(b.parts) > 16:
        return wrap("mul", a, b)
    summands = [(a, b.const), (b - b.const, a.const)]
    for x, j in a.parts.items():
        for y, k in b.parts.items():
            first, second = (Term(0, {z: 1}) for z in sorted((x, y), key=lambda z: z._hash))
            summands.append((wrap("mul", first, second), j * k))
    return combine(summands)


def _separate(term: Term, divisor: int) -> tuple[Term, Term]:
    """Split a term into (whole, rest), such that term = whole * divisor + rest."""
    whole = {atom: k // divisor for atom, k in term.parts.items() if k % divisor == 0}
    rest = {atom: k for atom, k in term.parts.items() if k % divisor}
    return Term(term.const // divisor, whole), Term(term.const % divisor, rest)


def divide_cleanly(term: Term, divisor: int, ranges: Ranges) -> tuple[Term, Term] | None:
    """The quotient and the remainder, if they can be written without a new division."""
    whole, rest = _separate(term, divisor)
    low, high = bounds(rest, ranges)
    if math.isinf(low) or math.isinf(high) or low // divisor != high // divisor:
        return None
    carry = int(low // divisor)
    return whole + carry, rest - carry * divisor


def divide(term: Term, divisor: int, ranges: Ranges) -> tuple[Term, Term]:
    """The floored quotient and the remainder, for a positive divisor."""
    if clean := divide_cleanly(term, divisor, ranges):
        return clean
    whole, rest = _separate(term, divisor)
    for factor in sorted({math.gcd(k, divisor) for k in rest.parts.values()} - {1}, reverse=True):
        if clean := divide_cleanly(rest, factor, ranges):
            quotient, remainder = divide(clean[0], divisor // factor, ranges)
            return whole + quotient, remainder * factor + clean[1]
    return whole + wrap("floordiv", rest, Term(divisor)), wrap("floormod", rest, Term(divisor))


def nonnegative(term: Term, ranges: Ranges) -> Term:
    """The condition term >= 0."""
    low, high = bounds(term, ranges)
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    extremes = [(atom, k) for atom, k in term.parts.items() if atom.op in ("min", "max")]
    if 0 < len(extremes) <= 2 and term.depth <= 4:
        atom, k = extremes[0]
        others = term - Term(0, {atom: k})
        cases = [nonnegative(others + arg * k, ranges) for arg in atom.args]
        return join("and" if (atom.op == "min") == (k > 0) else "or", cases)
    for factor in sorted({abs(k) for k in term.parts.values()}, reverse=True)[:8]:
        if factor > 1 and (clean := divide_cleanly(term, factor, ranges)):
            return nonnegative(clean[0], ranges)
    common = math.gcd(*term.parts.values())
    return wrap("nonnegative", _separate(term, common)[0] if common > 1 else term)


def operands(op: str, condition: Term) -> tuple[Term, ...]:
    """The conditions that `op`, "and" or "or", joins in this one."""
    atom = condition.atom
    return atom.args if atom is not None and atom.op == op else (condition,)


def join(op: str, conditions: Iterable[Term]) -> Term:
    """The "and" or the "or" of conditions."""
    neutral, decisive = (TRUE, FALSE) if op == "and" else (FALSE, TRUE)
    kept = dict.fromkeys(part for condition in conditions for part in operands(op, condition))
    kept.pop(neutral, None)
    if decisive in kept:
        return decisive
    return wrap(op, *kept) if len(kept) > 1 else next(iter(kept), neutral)


def equal(a: Term, b: Term, ranges: Ranges) -> Term:
    return join("and", [nonnegative(a - b, ranges), nonnegative(b - a, ranges)])


def truth(term: Term) -> Term:
    """The condition term != 0."""
    atom = term.atom
    return term if atom is not None and atom.op in CONDITIONS else negate(equal(term, FALSE, {}))


def negate(condition: Term) -> Term:
    atom = condition.atom
    if atom is None:
        return FALSE if condition.const else TRUE
    if atom.op == "nonnegative":
        return wrap("nonnegative", -atom.args[0] - 1)
    return join("or" if atom.op == "and" else "and", map(negate, atom.args))


def may_hold(condition: Term) -> Term:
    """A condition free of data that holds wherever some data makes this one hold."""
    atom = condition.atom
    if atom is None or not atom.data:
        return condition
    return TRUE if atom.op == "nonnegative" else join(atom.op, map(may_hold, atom.args))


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
        elif atom.op == "table":
            value = tag.values
        else:
            # "typed" marks arithmetic in a type that rounds or wraps, which the algebra leaves be.
            op, dtype = tag if atom.op == "typed" else (atom.op, "int64")
            value = np.asarray(_FUNCTIONS[op](*(_term(arg, known) for arg in atom.args)))
            value = value.astype(dtype, copy=False)
            if "float" not in dtype:
                value = value.astype(np.int64, copy=False)
        known[atom] = value
    return known[atom]
