"""Undoes a schedule's splits and fuses, so that guards and divisions fall away."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from .algebra import nonnegative, simplify
from .domain import FEW_POINTS, Domain
from .terms import ZERO, Atom, Term, Var


@dataclass(frozen=True)
class Rank:
    """Keeps a change of variables from mixing nests, or from reversing the order of time."""

    nest: Hashable
    levels: tuple[int, int] | None = None
    """The outermost and innermost loop that the variable stands for, where time matters."""


Ranks = dict[Var, Rank]
Spans = dict[Var, tuple[int, int]]
Changes = dict[Atom, Term]


def reindex(
    domain: Domain, terms: Sequence[Term] = (), *, overlap: bool = False, ranks: Ranks | None = None
) -> tuple[Domain, list[Term]] | None:
    """The same points and terms in simpler variables; None if there turn out to be no points.

    With `overlap`, points at which all terms are equal may be merged, as in a sliding window.
    `ranks`, if given, restricts the changes and is extended to the new variables.
    """
    current = [simplify(term, domain.ranges) for term in terms]
    for _ in range(64):
        if not domain.guards and all(t.depth == 0 and len(t.parts) < 2 for t in current):
            break
        ranges, guards = dict(domain.ranges), list(domain.guards)
        sums = [inner for term in (*current, *guards) for inner in term.nested()]
        changes = (
            _start_at_zero(ranges)
            or _merge(sums, ranges, overlap, ranks)
            or _split(sums, ranges, guards, ranks)
        )
        if not changes:
            break
        changed = Domain(ranges, tuple(guards)).replaced(changes)
        if changed is None:
            return None
        domain = changed
        current = [simplify(simplify(t, ranges, changes), domain.ranges) for t in current]
    return domain, current


def _start_at_zero(ranges: Spans) -> Changes:
    shifted = {variable: span for variable, span in ranges.items() if span[0]}
    ranges.update({variable: (0, high - low) for variable, (low, high) in shifted.items()})
    return {variable: variable.term + low for variable, (low, _) in shifted.items()}


def _merge(sums: list[Term], ranges: Spans, overlap: bool, ranks: Ranks | None) -> Changes:
    """Where two variables only ever appear as outer * n + inner, inner takes that sum's place."""
    uses: dict[Var, dict[int, int]] = defaultdict(dict)
    for position, term in enumerate(sums):
        for atom, coefficient in term.parts.items():
            if isinstance(atom, Var):
                uses[atom][position] = coefficient
    alike: dict[Hashable, list[tuple[int, Var]]] = defaultdict(list)
    for variable, coefficients in uses.items():
        scale = math.gcd(*coefficients.values())
        pattern = tuple((position, k // scale) for position, k in coefficients.items())
        alike[pattern, ranks[variable].nest if ranks else None].append((scale, variable))
    changes: Changes = {}
    for members in alike.values():
        members.sort(key=lambda member: member[0])
        scale, inner = members[0]
        for outer_scale, outer in members[1:]:
            step, uneven = divmod(outer_scale, scale)
            extent = ranges[inner][1] + 1
            fits = not uneven and (step == extent or (overlap and step < extent))
            if fits and (ranks is None or _merge_ranks(ranks, outer, inner)):
                ranges[inner] = (0, ranges.pop(outer)[1] * step + extent - 1)
                changes[outer] = ZERO
            else:
                scale, inner = outer_scale, outer
    return changes


def _merge_ranks(ranks: Ranks, outer: Var, inner: Var) -> bool:
    above, below = ranks[outer].levels, ranks[inner].levels
    if above is None or below is None:
        return True
    if above[1] >= below[0]:
        return False
    ranks[inner] = replace(ranks[inner], levels=(above[0], below[1]))
    return True


def _split(sums: list[Term], ranges: Spans, guards: list[Term], ranks: Ranks | None) -> Changes:
    """Writes a variable that is divided by n as outer * n + inner."""
    options = []
    for atom in (atom for term in sums for atom in term.parts):
        if atom.op in ("floordiv", "floormod") and not atom.args[1].parts:
            dividend, divisor = atom.args[0], abs(atom.args[1].const)
            for variable, k in dividend.parts.items():
                if isinstance(variable, Var):
                    period, extent = divisor // math.gcd(k, divisor), ranges[variable][1] + 1
                    uneven = period > 1 and extent % period != 0
                    if 1 < period < extent and (not uneven or extent > FEW_POINTS):
                        options.append(((uneven, len(dividend.parts), -period), variable, period))
    if not options:
        return {}
    _, inner, period = min(options, key=lambda option: option[0])
    outer, last = Var(inner.name), ranges[inner][1]
    guards.append(nonnegative(Term(last) - inner.term, {}))
    ranges[outer], ranges[inner] = (0, last // period), (0, period - 1)
    if ranks is not None:
        ranks[outer] = ranks[inner]
    return {inner: outer.term * period + inner.term}
