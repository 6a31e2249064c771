"""Finds how long ago each kernel's data was last used, from the order of calls and buffers."""

import collections
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from ...core.findings import Reuse
from ...core.work import Use
from ..capture.call_stats import CallStats
from ..capture.log_reader import Call

# TVM serves every kernel's scratch from one pool.
_SCRATCH = "scratch"
# A part of a buffer: its end, the call of its latest use, and whether that use was counted.
_Stretch = tuple[int, int, bool]


class _BufferUse(NamedTuple):
    extent: int
    """Distinct bytes, which take room in a cache."""
    traffic: int
    """Bytes read plus bytes written."""
    written: int
    counted: bool = True
    """If not, any part of it may have been brought near, and none is sure to take room."""


def reuse_of(calls: Iterable[Call]) -> dict[CallStats, tuple[Reuse, ...]]:
    """Find the reuse distances in the steady state, where the calls come round again and again.

    A kernel's own working set, scratch included, counts into each distance: when it streams
    through its data, that much passes the cache before a given byte is reached.
    """
    steps = [(stats, _buffer_uses(stats, addresses)) for stats, addresses in calls]
    # live[t]: the bytes whose latest use was call t.
    live = np.zeros(2 * len(steps), np.int64)
    stretches: dict[Hashable, list[_Stretch]] = collections.defaultdict(list)
    # For each row, its traffic and its written bytes at each distance.
    found: dict[CallStats, dict[int, tuple[int, int]]] = collections.defaultdict(dict)
    for now, (stats, uses) in enumerate(steps * 2):
        reused = [
            (use, *part) for at, use in uses.items() for part in _take(stretches[at], use, now)
        ]
        for _, size, when, counted in reused:
            if counted:
                live[when] -= size
        working_set = sum(use.extent for use in uses.values() if use.counted)
        for use, size, when, _ in reused if now >= len(steps) else ():
            distance = int(live[when + 1 : now].sum()) + working_set
            traffic, written = found[stats].get(distance, (0, 0))
            traffic += use.traffic * size // use.extent
            found[stats][distance] = traffic, written + use.written * size // use.extent
        live[now] = working_set
    return {
        stats: tuple(Reuse(n, at, written) for at, (n, written) in sorted(sizes.items()) if n)
        for stats, sizes in found.items()
    }


def reuse_alone(stats: CallStats) -> tuple[Reuse, ...]:
    """The reuse of a kernel that is called again and again on the same buffers."""
    return reuse_of([(stats, {at: at for at in range(len(stats.arguments))})]).get(stats, ())


def producers_of(calls: Iterable[Call]) -> dict[CallStats, list[CallStats]]:
    """For each row, the rows that wrote what it reads."""
    writers: dict[int, CallStats] = {}
    producers: dict[CallStats, dict[CallStats, None]] = collections.defaultdict(dict)
    for stats, addresses in calls:
        for position, address in addresses.items():
            if address in writers and stats.traits.may_read(position):
                producers[stats][writers[address]] = None
        writers.update({a: stats for at, a in addresses.items() if stats.traits.may_write(at)})
    return {stats: list(found) for stats, found in producers.items()}


def _take(stretches: list[_Stretch], use: _BufferUse, now: int) -> list[_Stretch]:
    """Mark the front of a buffer as used now. Returns what it covers, with sizes in place of ends.

    The VM puts tensors of many sizes at one address, so parts of a buffer differ in age.
    `stretches` has the front last.
    """
    taken, start = [], 0
    while stretches and start < use.extent:
        end, when, counted = stretches[-1]
        taken.append((min(end, use.extent) - start, when, counted))
        start = end
        if end <= use.extent:
            stretches.pop()
    stretches.append((use.extent, now, use.counted))
    return taken


def _buffer_uses(stats: CallStats, addresses: dict[int, int]) -> dict[Hashable, _BufferUse]:
    counted, sizes = stats.as_run, stats.sizes
    uses: dict[Hashable, _BufferUse] = {}
    for position, address in addresses.items():
        if (whole := sizes.get(position)) is None:
            continue
        use = counted.traits.use(position) if counted else Use(None, 0)
        read, written = (whole if n is None else n for n in (use.read_bytes, use.written_bytes))
        same = uses.get(address, _BufferUse(0, 0, 0))
        extent = max(same.extent, min(whole, max(read, written)))
        traffic = same.traffic + read + written
        known = same.counted and None not in (use.read_bytes, use.written_bytes)
        uses[address] = _BufferUse(extent, traffic, same.written + written, known)
    if counted and counted.work.scratch_bytes:
        uses[_SCRATCH] = _BufferUse(counted.work.scratch_bytes, 0, 0)
    return {buffer: use for buffer, use in uses.items() if use.extent}
