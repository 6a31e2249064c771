"""Measures the sets of elements that accesses reach, and how those sets overlap.

A set is kept as a product of independent factors, each a sorted list of runs of neighbours, so a
dense tile of any size is one run in each dimension.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .algebra import divide_cleanly
from .domain import MOST_POINTS, Domain, TooLargeError, connected
from .points import Amount, count_points, product
from .reindex import reindex
from .terms import ZERO, Term, Var, bounds, combine

_MOST_PIECES = 64

Intervals = tuple[list[int], list[int]]
"""The starts and the ends, which are exclusive."""


class Piece(NamedTuple):
    """The values that an index takes over a domain."""

    domain: Domain
    indices: list[Term]

    def ties(self) -> list[Sequence[int | Var]]:
        """The variables that each guard ties together, and those that each axis is tied to."""
        by_axis: list[Sequence[int | Var]] = [[at, *i.free] for at, i in enumerate(self.indices)]
        return [*(list(guard.free) for guard in self.domain.guards), *by_axis]


def pieces_of(domain: Domain, index: Sequence[Term]) -> list[Piece]:
    """Simple pieces whose union is what the index reaches."""
    found: list[Piece] = []
    pending = [(domain, list(index))]
    while pending:
        simple = reindex(*pending.pop(), overlap=True)
        if simple is None:
            continue
        domain, terms = simple
        used = domain.around(v for term in terms for v in term.free)
        if len(used.guards) < len(domain.guards):
            idle = count_points(domain.around(domain.ranges.keys() - used.ranges.keys()))
            if not idle.exact:
                raise TooLargeError
            if idle.value == 0:
                continue
        cases = used.cases(terms) if len(found) + len(pending) < _MOST_PIECES else None
        if cases is None:
            found.append(Piece(used, terms))
        else:
            pending += cases
    return found


def overlaps(pieces: Sequence[Piece]) -> dict[int, int]:
    """How many elements are in exactly these pieces, for each set of pieces as a bit mask."""
    if not pieces:
        return {}
    pieces = _with_finer_axes(pieces)
    cells = {(1 << len(pieces)) - 1: 1}
    for axes in _independent_axes(pieces):
        domains = (piece.domain for piece in pieces)
        factor = _sweep(list(map(_intervals, domains, positions_along(axes, pieces))))
        if len(cells) * len(factor) > MOST_POINTS:
            raise TooLargeError
        joint: dict[int, int] = defaultdict(int)
        for mask, size in cells.items():
            for other, length in factor.items():
                if both := mask & other:
                    joint[both] += size * length
        cells = joint
    return cells


def count_projection(domains: Sequence[Domain], variables: set[Var]) -> Amount:
    """The number of values that some variables take together, over domains that are not empty."""
    wanted = [variable for variable in domains[0].ranges if variable in variables]
    if len(domains) > 1:
        return count_distinct(domains, [variable.term for variable in wanted] or [ZERO])
    amounts = []
    for factor in domains[0].around(wanted).factors():
        kept = [variable.term for variable in factor.ranges if variable in wanted]
        whole = len(kept) == len(factor.ranges)
        amounts.append(count_points(factor) if whole else count_distinct([factor], kept))
    return product(amounts)


def count_distinct(domains: Sequence[Domain], index: Sequence[Term]) -> Amount:
    """The number of values that an index takes over the union of some domains."""
    try:
        pieces = [piece for domain in domains for piece in pieces_of(domain, index)]
        return Amount(sum(overlaps(pieces).values()))
    except TooLargeError:
        return Amount(sum(_most_values(domain, index) for domain in domains), exact=False)


def _most_values(domain: Domain, index: Sequence[Term]) -> int:
    spans = [high - low + 1 for low, high in (bounds(t, domain.ranges) for t in index)]
    points = count_points(domain.around(v for term in index for v in term.free))
    return int(min(points.value, math.prod(spans)))


def _with_finer_axes(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Cuts an axis in two wherever every piece allows it: 64 * i + 2 * j becomes (i, j, 0)."""
    columns = [list(column) for column in zip(*(piece.indices for piece in pieces), strict=True)]
    finished = []
    while columns:
        column = columns.pop()
        steps = {abs(k) for term in column for k in term.parts.values()} - {1}
        for step in sorted(steps, reverse=True)[:8]:
            halves = []
            for piece, term in zip(pieces, column, strict=True):
                if (half := divide_cleanly(term, step, piece.domain.ranges)) is None:
                    break
                halves.append(half)
            else:
                columns += [[half[0] for half in halves], [half[1] for half in halves]]
                break
        else:
            finished.append(column)
    return [Piece(p.domain, [c[i] for c in reversed(finished)]) for i, p in enumerate(pieces)]


def _independent_axes(pieces: Sequence[Piece]) -> list[list[int]]:
    axes = range(len(pieces[0].indices))
    links: set[frozenset[int]] = {frozenset([axis]) for axis in axes}
    # Constant axes go together, or an unrolled diagonal would make a cell for each pair of points.
    links.add(frozenset(a for a in axes if not any(piece.indices[a].parts for piece in pieces)))
    for piece in pieces:
        domain, index = piece
        if domain.guards or sum(len(term.free) for term in index) > len(domain.ranges):
            for group in connected(piece.ties()):
                links.add(frozenset(member for member in group if isinstance(member, int)))
    return sorted(sorted(group) for group in connected(links))


def value_range(domain: Domain, term: Term) -> tuple[int, int]:
    """Finite bounds on a term that is free of data."""
    low, high = bounds(term, domain.ranges)
    if math.isinf(low) or math.isinf(high):
        (values,) = domain.around(term.free).points([term])
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
    return int(low), int(high)


def positions_along(axes: Sequence[int], pieces: Sequence[Piece]) -> list[Term]:
    """Number the elements along several axes, in the same way for every piece."""
    if len(axes) == 1:
        return [piece.indices[axes[0]] for piece in pieces]
    strides, stride = [], 1
    for axis in reversed(axes):
        strides.append((axis, stride))
        spans = [value_range(piece.domain, piece.indices[axis]) for piece in pieces]
        stride *= max(high for _, high in spans) - min(low for low, _ in spans) + 1
    if stride >= 1 << 60:
        raise TooLargeError
    return [combine([(piece.indices[axis], k) for axis, k in strides]) for piece in pieces]


def _intervals(domain: Domain, position: Term) -> Intervals:
    if not domain.guards and position.depth == 0:
        slopes = list(position.parts.values())
        if slopes in ([], [1], [-1]):
            low, high = bounds(position, domain.ranges)
            return [int(low)], [int(high) + 1]
    domain = domain.around(position.free)
    steady = [v for v in domain.ranges if abs(position.parts.get(v, 0)) <= 1]
    sliding = max(
        (v for v in steady if domain.slides(v, [position])), key=domain.extent, default=None
    )
    if sliding is None:
        starts = ends = domain.points([position])[0]
    else:
        base, first, last = domain.points([position], sliding)
        slope = position.parts.get(sliding, 0)
        starts, ends = (
            base + slope * end for end in ((first, last) if slope > 0 else (last, first))
        )
    if len(starts) == 0:
        return [], []
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(ends[order] + 1)
    gaps = starts[1:] > ends[:-1]
    return starts[np.append(True, gaps)].tolist(), ends[np.append(gaps, True)].tolist()


def _sweep(sets: list[Intervals]) -> dict[int, int]:
    """The length that exactly these sets cover, for each bit mask of sets."""
    if len(sets) == 1:
        return {1: sum(sets[0][1]) - sum(sets[0][0])}
    toggles: dict[int, int] = defaultdict(int)
    for number, (starts, ends) in enumerate(sets):
        bit = 1 << number
        for edge in (*starts, *ends):
            toggles[edge] ^= bit
    lengths: Counter[int] = Counter()
    mask = previous = 0
    for edge in sorted(toggles):
        if mask:
            lengths[mask] += edge - previous
        mask, previous = mask ^ toggles[edge], edge
    return lengths
