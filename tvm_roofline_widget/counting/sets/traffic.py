"""Of the elements that some touches reach: how many are read first, and how many are written."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .domain import TooLargeError
from .order import Touch, count_read_first, goes_first, in_text_order
from .points import Amount
from .regions import count_distinct, overlaps, pieces_of
from .terms import bounds

_FEW_COMPARISONS = 48


def measure(touches: list[Touch]) -> tuple[Amount, Amount]:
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
            read = Amount(count_read_first([t for t in touches if t.certain or not t.writes]))
        except TooLargeError:
            read = order.read_first(cells, 20 * _FEW_COMPARISONS + len(touches))
    return read, written


def _rough(touches: list[Touch], *, writes: bool) -> Amount:
    mine = [touch for touch in touches if touch.writes == writes]
    apart = sum(count_distinct(touch.domain, touch.index) for touch in mine)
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
        """What that many hard comparisons do not settle counts as read."""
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
        if in_text_order(early, late):
            return one < rival
        if pair not in self._pairs and self._comparisons_left > 0:
            self._comparisons_left -= 1
            self._pairs[pair] = goes_first(early, late)
        return self._pairs.get(pair) is self._touches[one]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
