"""Integer expressions in a canonical form: a constant plus multiples of atoms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

_serial = itertools.count()


class Atom:
    """What is not linear: a division, a comparison, a loaded value ("data") and so on."""

    __slots__ = ("_hash", "args", "data", "depth", "free", "op", "tag")

    def __init__(self, op: str, args: tuple[Term, ...] = (), tag: Hashable = None) -> None:
        self.op, self.args, self.tag = op, args, tag
        self.free: frozenset[Var] = frozenset()
        self.data: bool = op == "data"
        self.depth: int = 1
        for arg in args:
            self.free |= arg.free
            self.data |= arg.data
            self.depth = max(self.depth, arg.depth + 1)
        self._hash = hash((op, args, tag))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Atom)
            and self._hash == other._hash
            and (self.op, self.tag, self.args) == (other.op, other.tag, other.args)
        )


class Var(Atom):
    """A loop's counter, which starts at 0, or a symbol. `level` is the loop's depth, or 0."""

    __slots__ = ("level", "name", "serial", "term")
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, name: str, level: int = 0) -> None:
        self.name, self.level, self.serial = name, level, next(_serial)
        self.op, self.args, self.tag, self._hash = "var", (), self.serial, self.serial
        self.free, self.data, self.depth = frozenset((self,)), False, 0
        self.term = Term(0, {self: 1})


class Term:
    """`const` + the sum of coefficient x atom over `parts`. A condition is 0 or 1."""

    __slots__ = ("_hash", "const", "data", "depth", "free", "parts")

    def __init__(self, const: int = 0, parts: Mapping[Atom, int] | None = None) -> None:
        self.const = const
        self.parts: Mapping[Atom, int] = parts or {}
        self._hash: int | None = None
        self.free: frozenset[Var] = frozenset()
        self.data: bool = False
        self.depth: int = 0
        for atom in self.parts:
            self.free = self.free | atom.free if self.free else atom.free
            if atom.depth:
                self.data |= atom.data
                self.depth = max(self.depth, atom.depth)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.const, frozenset(self.parts.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.const == other.const and self.parts == other.parts

    def __add__(self, other: Term | int) -> Term:
        if isinstance(other, int):
            return Term(self.const + other, self.parts) if other else self
        return combine([(self, 1), (other, 1)])

    def __sub__(self, other: Term | int) -> Term:
        return self + -other if isinstance(other, int) else combine([(self, 1), (other, -1)])

    def __mul__(self, factor: int) -> Term:
        return self if factor == 1 else combine([(self, factor)])

    def __neg__(self) -> Term:
        return self * -1

    @property
    def atom(self) -> Atom | None:
        """The atom that this term is, if it is just one."""
        if self.const == 0 and len(self.parts) == 1:
            ((atom, coefficient),) = self.parts.items()
            return atom if coefficient == 1 else None
        return None

    @property
    def value(self) -> int | None:
        """The number that this term is, if it is constant."""
        return None if self.parts else self.const

    @property
    def margin(self) -> Term | None:
        """The `x` of a condition that is just `x >= 0`."""
        atom = self.atom
        return atom.args[0] if atom is not None and atom.op == "nonnegative" else None

    def nested(self) -> Iterator[Term]:
        """This term and every distinct term inside it, the outer ones first."""
        seen, queue = {self}, [self]
        for term in queue:
            yield term
            for atom in term.parts:
                fresh = [arg for arg in dict.fromkeys(atom.args) if arg not in seen]
                seen.update(fresh)
                queue += fresh


class Table:
    """The known contents of an integer tensor, flat. It is the tag of a "table" atom, and a
    "lookup" atom has that and an index."""

    def __init__(self, array: Any) -> None:
        self.values = array.reshape(-1) if array.size else np.zeros(1, np.int64)
        self.bounds = int(self.values.min()), int(self.values.max())


FALSE = ZERO = Term(0)
TRUE = ONE = Term(1)

Ranges = Mapping[Var, tuple[int, int]]
"""The least and the greatest value of each variable."""


def wrap(op: str, *args: Term, tag: Hashable = None) -> Term:
    return Term(0, {Atom(op, args, tag): 1})


def combine(summands: list[tuple[Term, int]], const: int = 0) -> Term:
    """The sum of term x factor."""
    parts: dict[Atom, int] = {}
    for term, factor in summands:
        const += term.const * factor
        for atom, coefficient in term.parts.items():
            total = parts.get(atom, 0) + coefficient * factor
            if total:
                parts[atom] = total
            else:
                parts.pop(atom, None)
    return Term(const, parts)


def in_order(variables: frozenset[Var] | set[Var]) -> list[Var]:
    """Sort variables by age: sets iterate in an order that differs between runs."""
    return sorted(variables, key=lambda variable: variable.serial)


def unknown_value(*depends_on: Term) -> Term:
    """A value of which we know only that it is a function of the variables in `depends_on`."""
    free = frozenset[Var]().union(*(term.free for term in depends_on))
    return wrap("data", *(variable.term for variable in in_order(free)), tag=next(_serial))


CONDITIONS = ("nonnegative", "and", "or")


def bounds(term: Term, ranges: Ranges) -> tuple[float, float]:
    """Values that the term does not go below and above: ints, or infinite."""
    low: float = term.const
    high: float = term.const
    for atom, k in term.parts.items():
        if isinstance(atom, Var):
            least, most = ranges.get(atom, (-math.inf, math.inf))
        else:
            least, most = _atom_bounds(atom, ranges)
        low += k * (least if k > 0 else most)
        high += k * (most if k > 0 else least)
    return low, high


def _atom_bounds(atom: Atom, ranges: Ranges) -> tuple[float, float]:
    op = atom.op
    if op in CONDITIONS or op.startswith("compare_"):
        return 0, 1
    if op == "lookup" and (table := atom.args[0].atom) and isinstance(table.tag, Table):
        return table.tag.bounds
    if op in ("floordiv", "floormod") and not atom.args[1].parts and atom.args[1].const > 0:
        divisor = atom.args[1].const
        if op == "floormod":
            return 0, divisor - 1
        low, high = (x if math.isinf(x) else x // divisor for x in bounds(atom.args[0], ranges))
        return low, high
    if op in ("min", "max", "select", "mul", "floordiv", "floormod"):
        (a, b), (c, d) = (bounds(arg, ranges) for arg in atom.args[-2:])
        if op == "mul":
            corners = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
            return min(corners), max(corners)
        if op in ("min", "max", "select"):
            return (max if op == "max" else min)(a, c), (min if op == "min" else max)(b, d)
        if c > 0:
            return (0, d - 1) if op == "floormod" else (min(a, 0), max(b, 0))
    return -math.inf, math.inf
