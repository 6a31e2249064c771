"""Counts the elements that are read before they are written, and those that are written."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .algebra import Array, nonnegative, simplify
from .domain import MOST_POINTS, Domain, TooLargeError, connected
from .points import Amount
from .regions import Piece, count_distinct, overlaps, pieces_of, positions_along
from .reindex import Rank, reindex
from .terms import Atom, Term, Var, bounds, in_order

_FEW_COMPARISONS = 48


@dataclass(frozen=True)
class Touch:
    """A load or store at known shapes. Its domain lists the loops around it, outermost first."""

    domain: Domain
    index: tuple[Term, ...]
    writes: bool
    certain: bool
    """It happens at every point of its domain, whatever the data."""


def gathers(index: Sequence[Term]) -> bool:
    """Whether data decides an index."""
    return any(term.data for term in index)


def _goes_first(early: Touch, late: Touch) -> Touch | None:
    """Which of two touches, given in the order of the text, is the first to reach every element
    that they share. None if that differs between elements, or if we cannot tell."""
    if (aligned := _align(early, late)) is None:
        return early
    a, b, shared = aligned
    ties: list[Sequence[int | Var]] = [[variable] for variable in in_order(shared)]
    early_leads, late_leads, strictly = True, True, False
    for group in connected([*ties, *a.ties(), *b.ties()]):
        clocks = in_order(shared.intersection(group))
        axes = sorted(member for member in group if isinstance(member, int))
        x, y = (Piece(p.domain.around(group), [p.indices[axis] for axis in axes]) for p in (a, b))
        if not clocks or _alike(x, y, shared):
            continue
        try:
            (x_once, x_least), (y_once, y_least) = _first_visits(x, y, clocks)
        except TooLargeError:
            return None
        early_leads &= bool((x_once <= y_least).all())
        late_leads &= bool((y_once <= x_least).all())
        strictly |= bool((y_once < x_least).any(axis=0).all())
    return early if early_leads else late if late_leads and strictly else None


def _align(early: Touch, late: Touch) -> tuple[Piece, Piece, set[Var]] | None:
    """Both touches in simpler variables, of which time still grows with every shared one."""
    common = [v for v in early.domain.ranges if v in late.domain.ranges]
    ranges = {**early.domain.ranges, **late.domain.ranges}
    ranks = {v: Rank(v in early.domain.ranges) for v in ranges}
    for level, variable in enumerate(common):
        ends = (*early.domain.ranges[variable], *late.domain.ranges[variable])
        ranges[variable] = (min(ends), max(ends))
        ranks[variable] = Rank("shared", (level, level))
    both = tuple(guard for guard in early.domain.guards if guard in late.domain.guards)
    sides = []
    for touch in (early, late):
        guards = [guard for guard in touch.domain.guards if guard not in both]
        for v in common:
            low, high = touch.domain.ranges[v]
            if (low, high) != ranges[v]:
                guards += [nonnegative(v.term - low, ranges), nonnegative(-v.term + high, ranges)]
        sides.append([*touch.index, *guards])
    simple = reindex(Domain(ranges, both), [*sides[0], *sides[1]], ranks=ranks)
    if simple is None:
        return None
    joint, terms = simple
    pieces, rank = [], len(early.index)
    for side, is_early in ((terms[: len(sides[0])], True), (terms[len(sides[0]) :], False)):
        own = {v: span for v, span in joint.ranges.items() if ranks[v].nest in ("shared", is_early)}
        guards = [guard for guard in joint.guards if guard.free <= own.keys()]
        domain = Domain(own).assume(*guards, *side[rank:])
        if domain is None:
            return None
        pieces.append(Piece(domain, [simplify(term, domain.ranges) for term in side[:rank]]))
    return pieces[0], pieces[1], {v for v in joint.ranges if ranks[v].nest == "shared"}


def _alike(x: Piece, y: Piece, shared: set[Var]) -> bool:
    """Whether two pieces differ only in the names of their own loops."""

    def own(piece: Piece) -> list[Var]:
        variables = [v for v in piece.domain.ranges if v not in shared]
        return sorted(variables, key=lambda v: [term.parts.get(v, 0) for term in piece.indices])

    if len(own(x)) != len(own(y)):
        return False
    twins = dict(zip(own(y), own(x), strict=True))
    if {twins.get(v, v): span for v, span in y.domain.ranges.items()} != x.domain.ranges:
        return False
    names: dict[Atom, Term] = {old: new.term for old, new in twins.items()}
    renamed = [simplify(term, x.domain.ranges, names) for term in (*y.indices, *y.domain.guards)]
    rank = len(y.indices)
    return renamed[:rank] == x.indices and set(renamed[rank:]) == set(x.domain.guards)


def _first_visits(x: Piece, y: Piece, clocks: list[Var]) -> list[tuple[Array, Array]]:
    """For each piece, by clock and shared element: the clocks at one early visit, and the least
    that each clock shows at any visit."""
    if not x.indices and not x.domain.guards and not y.domain.guards:
        starts = [np.array([[piece.domain.ranges[v][0]] for v in clocks]) for piece in (x, y)]
        return [(start, start) for start in starts]
    visits = []
    for piece, position in zip((x, y), positions_along(range(len(x.indices)), [x, y]), strict=True):
        where, *times = piece.domain.points([position, *(clock.term for clock in clocks)])
        order = np.lexsort([*reversed(times), where])
        elements, firsts = np.unique(where[order], return_index=True)
        ordered = np.array(times)[:, order]
        least = np.minimum.reduceat(ordered, firsts, axis=1) if len(firsts) else ordered
        visits.append((elements, ordered[:, firsts], least))
    _, *places = np.intersect1d(visits[0][0], visits[1][0], True, return_indices=True)
    return [(once[:, p], least[:, p]) for (_, once, least), p in zip(visits, places, strict=True)]


def _count_read_first(touches: Sequence[Touch]) -> int:
    """The elements whose first touch is a read, found by listing when each touch happens."""
    pieces = [
        Piece(t.domain.around(v for i in t.index for v in i.free), [*t.index]) for t in touches
    ]
    extents: dict[Var, int] = defaultdict(lambda: 1)
    for touch, piece in zip(touches, pieces, strict=True):
        for variable, (low, high) in touch.domain.ranges.items():
            guarded = any(variable in guard.free for guard in touch.domain.guards)
            last = high if guarded or variable in piece.domain.ranges else low
            extents[variable] = max(extents[variable], last + 1)
    clocks, duration = _schedule(list(enumerate(list(t.domain.ranges) for t in touches)), extents)
    if duration >= 1 << 62 or sum(piece.domain.box_size() for piece in pieces) > 2 * MOST_POINTS:
        raise TooLargeError
    positions = positions_along(range(len(touches[0].index)), pieces)
    columns = []
    for number, (touch, (domain, _)) in enumerate(zip(touches, pieces, strict=True)):
        clock = clocks[number]
        idle = touch.domain.around(clock.free - domain.ranges.keys())
        moving = Term(clock.const, {v: clock.parts[v] for v in domain.ranges})
        where, when = domain.points([positions[number], moving])
        # Loops that do not move the index only matter for their first iteration.
        wait = sum(_first_moment(factor, clock) for factor in idle.factors())
        if not math.isinf(wait):
            columns.append((where, when + int(wait), np.full(len(where), touch.writes)))
    if not columns:
        return 0
    where, when, writes = map(np.concatenate, zip(*columns, strict=True))
    order = np.lexsort([when, where])
    firsts = np.unique(where[order], return_index=True)[1]
    return int((~writes[order][firsts]).sum())


def _first_moment(domain: Domain, clock: Term) -> float:
    delay = Term(0, {v: clock.parts[v] for v in domain.ranges})
    if not domain.guards:
        return bounds(delay, domain.ranges)[0]
    (values,) = domain.points([delay])
    return int(values.min()) if len(values) else math.inf


def _schedule(
    nests: list[tuple[int, list[Var]]], extents: dict[Var, int], depth: int = 0
) -> tuple[dict[int, Term], int]:
    """The time of each numbered touch as a function of its loops, and the time that all take."""
    children: dict[Var | int, list[tuple[int, list[Var]]]] = defaultdict(list)
    for number, loops in nests:
        children[loops[depth] if depth < len(loops) else number].append((number, loops))
    clocks, elapsed = {}, 0
    for child, members in children.items():
        if isinstance(child, int):
            clocks[child] = Term(elapsed)
            elapsed += 1
        else:
            inner, body = _schedule(members, extents, depth + 1)
            clocks.update({n: clock + child.term * body + elapsed for n, clock in inner.items()})
            elapsed += body * extents[child]
    return clocks, elapsed


def count_traffic(touches: list[Touch]) -> tuple[Amount, Amount]:
    """The elements that are read before they are written, and those that are written."""
    try:
        reached = [
            (touch, piece) for touch in touches for piece in pieces_of(touch.domain, touch.index)
        ]
        cells = overlaps([piece for _, piece in reached])
    except TooLargeError:
        return _rough(touches, writes=False), _rough(touches, writes=True)
    order = _Order([touch for touch, _ in reached])
    written = Amount(sum(size for mask, size in cells.items() if mask & order.writers))
    read = order.read_first(cells, _FEW_COMPARISONS)
    if not read.exact:
        try:
            read = Amount(_count_read_first([t for t in touches if t.certain or not t.writes]))
        except TooLargeError:
            read = order.read_first(cells, 20 * _FEW_COMPARISONS + len(touches))
    return read, written


def _rough(touches: list[Touch], *, writes: bool) -> Amount:
    mine = [touch for touch in touches if touch.writes == writes]
    apart = sum(count_distinct([touch.domain], touch.index).value for touch in mine)
    spans = zip(*([bounds(i, t.domain.ranges) for i in t.index] for t in mine), strict=True)
    box = math.prod(max(s[1] for s in axis) - min(s[0] for s in axis) + 1 for axis in spans)
    return Amount(int(min(apart, box)), exact=not mine)


class _Order:
    """Compares touches in pairs. Sets of them are bit masks."""

    def __init__(self, touches: list[Touch]) -> None:
        self.writers = sum(1 << bit for bit, touch in enumerate(touches) if touch.writes)
        self._touches = touches
        self._readers = (1 << len(touches)) - 1 & ~self.writers
        self._covers = sum(1 << bit for bit, t in enumerate(touches) if t.writes and t.certain)
        self._pairs: dict[tuple[int, int], Touch | None] = {}
        self._comparisons_left = 0

    def read_first(self, cells: dict[int, int], comparisons: int) -> Amount:
        """Count the elements that are read first. Those that so many hard comparisons do not settle
        count as read."""
        self._comparisons_left = comparisons
        verdicts = [(self._is_read_first(mask), size) for mask, size in cells.items()]
        read = sum(size for verdict, size in verdicts if verdict is not False)
        return Amount(read, all(verdict is not None for verdict, _ in verdicts))

    def _is_read_first(self, mask: int) -> bool | None:
        reads, writes = mask & self._readers, mask & self._covers
        if not reads or not writes:
            return bool(reads)
        for bit in _bits(reads | writes):
            is_read = not self._touches[bit].writes
            if all(self._leads(bit, rival) for rival in _bits(writes if is_read else reads)):
                return is_read
            if self._comparisons_left <= 0:
                break
        return None

    def _leads(self, one: int, rival: int) -> bool:
        pair = (min(one, rival), max(one, rival))
        early, late = (self._touches[bit] for bit in pair)
        same = early.index == late.index and early.domain == late.domain
        if same or early.domain.ranges.keys().isdisjoint(late.domain.ranges):
            return one < rival  # The one that stands first in the text plainly happens first.
        if pair not in self._pairs and self._comparisons_left > 0:
            self._comparisons_left -= 1
            self._pairs[pair] = _goes_first(early, late)
        return self._pairs.get(pair) is self._touches[one]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
