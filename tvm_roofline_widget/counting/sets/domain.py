"""The iterations at which a statement runs: a box of loop counters, cut by guards."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .algebra import Array, equal, evaluate, join, negate, nonnegative, operands, simplify
from .terms import FALSE, TRUE, Atom, Term, Var, bounds, in_order

K = TypeVar("K", bound=Hashable)

FEW_POINTS = 1 << 15
"""Listing this many points is quicker than reasoning about them."""
MOST_POINTS = 1 << 22
"""We list no more than this many at once."""
_MOST_KEYS = 256


class TooLargeError(Exception):
    """An exact answer would take too long. The caller settles for a bound."""


@dataclass(frozen=True)
class Domain:
    """The points of `ranges` at which every guard holds."""

    ranges: dict[Var, tuple[int, int]]
    guards: tuple[Term, ...] = ()

    def extent(self, variable: Var) -> int:
        low, high = self.ranges[variable]
        return high - low + 1

    def box_size(self, variables: Iterable[Var] | None = None) -> int:
        return math.prod(map(self.extent, self.ranges if variables is None else variables))

    def extended(self, variable: Var, extent: int) -> Domain:
        return Domain({**self.ranges, variable: (0, extent - 1)}, self.guards)

    def assume(self, *conditions: Term) -> Domain | None:
        """The part where the conditions hold; None if it is plain that there is none."""
        ranges, guards = dict(self.ranges), [*self.guards, *conditions]
        for _ in range(8):
            simple = (simplify(guard, ranges) for guard in guards)
            parts = dict.fromkeys(part for guard in simple for part in operands("and", guard))
            guards = [part for part in parts if part != TRUE]
            narrowed = [_narrow(guard, ranges) for guard in guards]
            if FALSE in parts or None in narrowed:
                return None
            if not any(narrowed):
                break
        return Domain(ranges, tuple(guards))

    def replaced(self, changes: Mapping[Atom, Term], *conditions: Term) -> Domain | None:
        """Like `assume`, once other terms have taken the place of some atoms in the guards."""
        guards = (simplify(guard, self.ranges, changes) for guard in self.guards)
        return Domain(self.ranges).assume(*guards, *conditions)

    def around(self, variables: Iterable[Hashable]) -> Domain:
        """The factor of this domain that holds these variables and all that guards tie to them."""
        wanted = set(variables)
        for group in connected(guard.free for guard in self.guards):
            if not wanted.isdisjoint(group):
                wanted.update(group)
        ranges = {variable: span for variable, span in self.ranges.items() if variable in wanted}
        return Domain(ranges, tuple(g for g in self.guards if not wanted.isdisjoint(g.free)))

    def factors(self) -> list[Domain]:
        """Independent domains whose product is this one."""
        links = [*([variable] for variable in self.ranges), *(g.free for g in self.guards)]
        return [self.around(group) for group in connected(links)]

    def slides(self, variable: Var, terms: Sequence[Term] = ()) -> bool:
        """Whether, with the others fixed, a variable runs over an interval and moves the terms
        in even steps."""
        margins = (guard.margin for guard in self.guards if variable in guard.free)
        return all(
            term is not None and all(a is variable or variable not in a.free for a in term.parts)
            for term in (*terms, *margins)
        )

    def points(self, terms: Sequence[Term], sliding: Var | None = None) -> list[Array]:
        """The value of each term at every point.

        A `sliding` variable is not listed but held at 0, and two more arrays give its first and
        last value at each point of the others.
        """
        listed = [v for v in self.ranges if v is not sliding and self.extent(v) > 1]
        if self.box_size(listed) > MOST_POINTS:
            raise TooLargeError
        values: dict[Var, Array] = {v: np.int64(low) for v, (low, _) in self.ranges.items()}
        axes = [np.arange(self.extent(v), dtype=np.int64) + self.ranges[v][0] for v in listed]
        values.update(zip(listed, np.ix_(*axes), strict=True))
        first, last = (0, 0) if sliding is None else self.ranges[sliding]
        if sliding is not None:
            values[sliding] = np.int64(0)
        holds = np.ones([len(axis) for axis in axes], dtype=bool)
        for guard in self.guards:
            if sliding in guard.free and (linear := guard.margin):
                rest, k = evaluate(linear, values), linear.parts[sliding]
                if k > 0:
                    first = np.maximum(first, -(rest // k))
                else:
                    last = np.minimum(last, rest // -k)
            else:
                holds = holds & (evaluate(guard, values) != 0)
        columns = [evaluate(term, values) for term in terms]
        if sliding is not None:
            holds = holds & (first <= last)
            columns += [first, last]
        return [np.broadcast_to(column, holds.shape)[holds] for column in columns]

    def cases(self, terms: Sequence[Term]) -> list[tuple[Domain, list[Term]]] | None:
        """Splits at one large look-up, "or", min, max or select into disjoint, simpler domains,
        each with its own form of the terms. None if there is nothing to split at."""
        if (key := self._table_key()) is not None:
            low, high = self.ranges[key]
            parts = (self.assume(equal(key.term, Term(n), {})) for n in range(low, high + 1))
            return [(part, [simplify(t, part.ranges) for t in terms]) for part in parts if part]
        inner = (t for term in (*self.guards, *terms) if term.depth for t in term.nested())
        for atom in (a for t in inner for a in t.parts if a.op in ("or", "min", "max", "select")):
            if self.around(atom.free).box_size() <= FEW_POINTS:
                continue
            if atom.op == "or":
                condition, arms = atom.args[0], (TRUE, join("or", atom.args[1:]))
            elif atom.op == "select":
                condition, arms = atom.args[0], (atom.args[1], atom.args[2])
            else:
                a, b = atom.args
                condition = nonnegative(a - b if atom.op == "max" else b - a, self.ranges)
                arms = (a, b)
            found = []
            for holds, arm in zip((condition, negate(condition)), arms, strict=True):
                if part := self.replaced({atom: arm}, holds):
                    found.append((part, [simplify(t, part.ranges, {atom: arm}) for t in terms]))
            return found
        return None

    def _table_key(self) -> Var | None:
        """A short loop by which a guard looks up a table, as one over a batch's sequences does, if
        there are too many points to list. For each of its values, that guard is linear."""
        inner = (term for guard in self.guards if guard.depth > 1 for term in guard.nested())
        keys = {v for term in inner for a in term.parts if a.op == "lookup" for v in a.free}
        for key in in_order(keys):
            if 1 < self.extent(key) <= _MOST_KEYS and self.around([key]).box_size() > MOST_POINTS:
                return key
        return None


def _narrow(guard: Term, ranges: dict[Var, tuple[int, int]]) -> bool | None:
    """Shrinks the ranges to what a guard allows. Whether it did; None if it allows nothing."""
    if (margin := guard.margin) is None:
        return False
    slack = bounds(margin, ranges)[1]
    if slack < 0:
        return None
    narrowed = False
    for variable, k in margin.parts.items():
        if isinstance(variable, Var):
            low, high = ranges[variable]
            if slack < abs(k) * (high - low):
                room = int(slack) // abs(k)
                ranges[variable] = (high - room, high) if k > 0 else (low, low + room)
                narrowed = True
    return narrowed


def connected(links: Iterable[Iterable[K]]) -> list[set[K]]:
    """The groups that form when the members of each link are joined."""
    groups: list[set[K]] = []
    for link in links:
        merged = set(link)
        if merged:
            apart = [group for group in groups if merged.isdisjoint(group)]
            merged = merged.union(*(group for group in groups if not merged.isdisjoint(group)))
            groups = [*apart, merged]
    return groups
