"""Which pairs of kernels may share a job, and how likely each pair is."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from .kernel_rows import KernelRow

Pair = tuple[KernelRow, KernelRow]
"""An old kernel and a new one."""

_ALL_PAIRS = 4096
_NEIGHBOURS = 8


def candidates(
    old: Sequence[KernelRow],
    new: Sequence[KernelRow],
    keys: Callable[[KernelRow], Iterable[Hashable]],
) -> list[Pair]:
    """The pairs that have a key in common."""
    olds, news = _index(old, keys), _index(new, keys)
    pairs: dict[Pair, None] = {}
    for key, ones in olds.items():
        others = news.get(key, [])
        if len(ones) * len(others) <= _ALL_PAIRS:
            pairs.update(((one, other), None) for one in ones for other in others)
        else:
            pairs.update(dict.fromkeys(_neighbours(ones, others)))
    # The order of a set of strings differs between processes, and must not break ties.
    order = {kernel: place for place, kernel in enumerate((*old, *new))}
    return sorted(pairs, key=lambda pair: (order[pair[0]], order[pair[1]]))


def _index(
    side: Sequence[KernelRow], keys: Callable[[KernelRow], Iterable[Hashable]]
) -> dict[Hashable, list[KernelRow]]:
    index: dict[Hashable, list[KernelRow]] = defaultdict(list)
    for kernel in side:
        for key in set(keys(kernel)):
            index[key].append(kernel)
    return index


def _neighbours(ones: list[KernelRow], others: list[KernelRow]) -> Iterable[Pair]:
    """Among thousands of sizes of one kernel, only those of a similar rank by size."""
    ones, others = (sorted(side, key=lambda k: k.row.bytes or 0) for side in (ones, others))
    steps = max(len(ones), len(others))
    for step in range(steps):
        middle = step * len(others) // steps
        for other in others[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS + 1]:
            yield ones[step * len(ones) // steps], other


def votes(
    old_calls: Sequence[KernelRow],
    new_calls: Sequence[KernelRow],
    parts: Callable[[KernelRow], Iterable[Hashable]],
) -> Counter[Pair]:
    """How often the nth use of an operator is in this old kernel and in that new one."""
    uses: dict[Hashable, tuple[list[KernelRow], list[KernelRow]]] = defaultdict(lambda: ([], []))
    for side, calls in enumerate((old_calls, new_calls)):
        for kernel in calls:
            for part in parts(kernel):
                uses[part][side].append(kernel)
    return Counter(
        pair
        for ones, others in uses.values()
        if len(ones) == len(others)
        for pair in zip(ones, others, strict=True)
    )


def finer_first(old: KernelRow, new: KernelRow) -> Pair:
    """The kernel that may be a part of the other, and then the other."""

    def size(kernel: KernelRow) -> tuple[int, int, int]:
        return len(kernel.named), len(kernel.computed), kernel.operations or 0

    return (old, new) if size(old) <= size(new) else (new, old)


def likeness(old: KernelRow, new: KernelRow, agreed: int) -> tuple[float, ...]:
    """The higher, the likelier that one is the other or a part of it. `agreed` is from `votes`."""
    part, whole = finer_first(old, new)
    shared = len(part.tensors & whole.tensors)
    known = part.operations is not None and whole.operations is not None
    share = (part.operations or 0) / (whole.operations or 1) if known else 0.0
    resized = not shared and old.named == new.named
    return (
        resized or share <= 1.05,
        shared,
        resized,
        resized and old.calls == new.calls,
        -len(part.tensors - whole.tensors) if shared else 0,
        agreed > 0,
        _spelt_alike(part.row.function, whole.row.function),
        len(part.dimensions & whole.dimensions) - len(part.dimensions - whole.dimensions),
        agreed,
        -abs(old.position - new.position) if old.position and new.position else 0,
        min(share, 1.0),
    )


def _spelt_alike(part: str, whole: str) -> bool:
    """Numbers in names can differ between builds, but most often they do not."""
    return f"_{re.sub('^fused_', '', part)}_" in f"_{whole}_"
