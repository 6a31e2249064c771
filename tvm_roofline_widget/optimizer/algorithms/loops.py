"""The loops that all algorithms share: even tiles, and vectors with no scalar remainder."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tvm import tirx

from ...models.builder.sizes import (
    Size,
    as_expr,
    as_size,
    is_symbolic,
    larger,
    product,
    select,
    smaller,
)
from ...tvm_glue.formulas import is_number
from ...tvm_glue.tir_writer import TirWriter, load
from ..rules.scheduler import WORTH_THREADS

LINE = 16
"""The floats in a cache line. Rows that lay a power of two apart would share one set of a cache."""


def ceil_div(size: Size, step: Size) -> Size:
    """Of two that are not negative.

    For `//` on symbols, TVM adds a case for negative numbers, which can take minutes to simplify.
    """
    if is_symbolic(size) or is_symbolic(step):
        return tirx.truncdiv(as_expr(size + (step - 1)), as_expr(step))
    return -(-size // step)


class Partition:
    """`total` items in the fewest parts of up to `most`, or in a `multiple` of parts.

    If `even`, the last part is no sliver. Parts of a known total always differ by one at most.
    """

    def __init__(
        self, code: TirWriter, total: Size, most: int, multiple: int = 1, even: bool = True
    ) -> None:
        self._total, self.count = total, ceil_div(total, most * multiple) * multiple
        if is_symbolic(total):
            self.count = code.let("parts", self.count)
            self._step = code.let("step", ceil_div(total, larger(self.count, 1))) if even else most
            self.sizes = range(1, most + 1)
            """All that a part can have."""
        else:
            self.count = min(self.count, total)
            self._step, self._larger = divmod(total, self.count)
            self.sizes = range(self._step, self._step + 1 + bool(self._larger))

    def start(self, part: Size) -> Size:
        if is_symbolic(self._total) or not self._larger:
            return part * self._step
        return part * self._step + smaller(part, self._larger)

    def size(self, first: Size, parts: Size = 1) -> Size:
        """The items in that many parts together."""
        if is_symbolic(self._total):
            return smaller(parts * self._step, self._total - self.start(first))
        if is_number(parts, 1) and self._larger:
            return select(first < self._larger, self._step + 1, self._step)
        return self.start(first + parts) - self.start(first) if self._larger else parts * self._step


def vectors(code: TirWriter, extent: Size, lanes: int, whole: bool = False) -> Iterator[Any]:
    """Gives an index below `extent`, in a vectorised loop, and then one for what is left.

    The lanes of that last vector that would pass the end repeat the last index. `whole` says
    that a symbolic extent leaves nothing.
    """
    for _, index, _ in vector_lanes(code, extent, lanes, whole):
        yield index


def vector_lanes(
    code: TirWriter, extent: Size, lanes: int, whole: bool = False
) -> Iterator[tuple[Any, Any, Any]]:
    """As `vectors`, with the lane before that index, and the index that it stands for after it."""
    count = extent // lanes
    if is_symbolic(count) or count:
        with code.loop("vector", count) as at, code.loop("lane", lanes, "vectorized") as lane:
            yield lane, (index := at * lanes + lane), index
    if not whole and (is_symbolic(extent) or extent % lanes):
        with code.when(extent % lanes > 0), code.loop("lane", lanes, "vectorized") as lane:
            yield lane, smaller(count * lanes + lane, extent - 1), count * lanes + lane


def each_vector(
    code: TirWriter, extent: Size, lanes: int
) -> Iterator[tuple[Callable[[], Any], Callable[[Any], Size]]]:
    """As `vectors`, for several loops over the same lanes.

    Gives a function that opens such a loop, and one from its lane to the index.
    """
    each_lane, count = functools.partial(code.loop, "lane", lanes, "vectorized"), extent // lanes
    if is_symbolic(count) or count:
        with code.loop("vector", count) as at:
            yield each_lane, lambda lane: at * lanes + lane
    if not divides(lanes, extent):
        with code.when(extent % lanes > 0):
            yield each_lane, lambda lane: smaller(count * lanes + lane, extent - 1)


def fold_lanes(code: TirWriter, partial: Any, lanes: int, combine: Callable[..., Any]) -> Any:
    """Combine a vector of partial results into one, by halves."""
    while lanes := lanes // 2:
        with code.loop("lane", lanes, "vectorized") as lane:
            halves = load(partial, [lane]), load(partial, [lane + lanes])
            code.store(partial, [lane], combine(*halves))
    return load(partial, [0])


def divides(lanes: int, extent: Size) -> bool:
    return not is_symbolic(extent) and extent % lanes == 0


@contextlib.contextmanager
def tasks(code: TirWriter, extents: Sequence[Size], operations: Size) -> Iterator[list[Size]]:
    """A nest of loops as one, which the threads share if it holds enough work."""
    worth = is_symbolic(operations) or operations >= WORTH_THREADS
    with code.loop("task", product(extents), "parallel" if worth else "serial") as task:
        yield unravel(task, extents)


@contextlib.contextmanager
def nest(code: TirWriter, extents: Sequence[Size], unrolled: int = 0) -> Iterator[list[Size]]:
    """Loops in order. The innermost is unrolled if it takes up to `unrolled` steps."""
    with contextlib.ExitStack() as loops:
        index = []
        for at, extent in enumerate(extents, 1 - len(extents)):
            short = at == 0 and not is_symbolic(extent) and extent <= unrolled
            kind = "unrolled" if short else "serial"
            index.append(loops.enter_context(code.loop("step", extent, kind)))
        yield index


def ravel(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    """The place of an element in row-major order."""
    flat: Size = 0
    for each, size in zip(index, shape, strict=True):
        flat = flat * size + each
    return as_size(flat)


def unravel(flat: Size, shape: Sequence[Size]) -> list[Size]:
    """The index of the element at that place."""
    index: list[Size] = [0] * len(shape)
    long = [at for at, size in enumerate(shape) if is_symbolic(size) or size > 1]
    for at in reversed(long[1:]):
        if any(map(is_symbolic, shape)):  # As in `ceil_div`.
            pair = as_expr(flat), as_expr(shape[at])
            flat, index[at] = tirx.truncdiv(*pair), tirx.truncmod(*pair)
        else:
            flat, index[at] = flat // shape[at], flat % shape[at]
    for at in long[:1]:
        index[at] = flat
    return index
