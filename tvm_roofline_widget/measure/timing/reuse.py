"""Finds how long ago each kernel's data was last used, from the order of calls and buffers."""

import collections
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from ...core.findings import Reuse
from ...core.work import TensorSpec, Use
from ...tvm_glue.tensors import spec_bytes
from ..capture.call_stats import CallStats
from ..capture.run import Call

# TVM serves every kernel's scratch from one pool.
_SCRATCH = "scratch"


@dataclass(frozen=True)
class _BufferUse:
    buffer: Hashable
    extent: int
    """Distinct bytes, which take room in a cache."""
    traffic: int
    """Bytes read plus bytes written."""
    written: int
    counted: bool = True
    """If not, any part of it may have been brought near, and none is sure to take room."""


def reuse_of(calls: Iterable[Call]) -> dict[CallStats, tuple[Reuse, ...]]:
    """Reuse distances in the steady state, where the calls come round again and again.

    A kernel's own working set, scratch included, counts into each distance: when it streams
    through its data, that much passes the cache before a given byte is reached.
    """
    steps = [(stats, _touches(stats, addresses)) for stats, addresses in calls]
    # live[t]: the bytes whose latest use was call t.
    live = np.zeros(2 * len(steps), np.int64)
    # For each buffer, its stretches as (end, call of latest use), the front of the buffer last.
    stretches: dict[Hashable, list[tuple[int, int]]] = collections.defaultdict(list)
    uncounted: set[tuple[int, Hashable]] = set()
    # For each row, the bytes at each distance.
    traffic: dict[CallStats, collections.Counter[int]] = collections.defaultdict(
        collections.Counter
    )
    written: dict[CallStats, collections.Counter[int]] = collections.defaultdict(
        collections.Counter
    )
    for now, (stats, touches) in enumerate(steps * 2):
        reused = []
        for touch in touches:
            for size, when in _take(stretches[touch.buffer], touch.extent, now):
                if (when, touch.buffer) not in uncounted:
                    live[when] -= size
                reused.append((touch, size, when))
        uncounted.update((now, touch.buffer) for touch in touches if not touch.counted)
        working_set = sum(touch.extent for touch in touches if touch.counted)
        if now >= len(steps):
            for touch, size, when in reused:
                distance = int(live[when + 1 : now].sum()) + working_set
                traffic[stats][distance] += touch.traffic * size // touch.extent
                written[stats][distance] += touch.written * size // touch.extent
        live[now] = working_set
    return {
        stats: tuple(Reuse(n, at, written[stats][at]) for at, n in sorted(sizes.items()) if n)
        for stats, sizes in traffic.items()
    }


def reuse_alone(stats: CallStats) -> tuple[Reuse, ...]:
    """For a kernel that is called again and again on the same buffers."""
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


def _take(stretches: list[tuple[int, int]], extent: int, now: int) -> list[tuple[int, int]]:
    """Mark a buffer's first `extent` bytes as used now; return (size, last use) of those seen.

    The VM puts tensors of many sizes at one address, so parts of a buffer differ in age.
    """
    taken, start = [], 0
    while stretches and start < extent:
        end, when = stretches[-1]
        taken.append((min(end, extent) - start, when))
        start = end
        if end <= extent:
            stretches.pop()
    stretches.append((extent, now))
    return taken


def _touches(stats: CallStats, addresses: dict[int, int]) -> list[_BufferUse]:
    counted = stats.as_run
    touches: dict[Hashable, _BufferUse] = {}
    for position, address in addresses.items():
        spec = stats.arguments[position]
        if not isinstance(spec, TensorSpec):
            continue
        whole = spec_bytes(spec)
        use = counted.traits.use(position) if counted else Use(None, 0)
        read, written = (whole if n is None else n for n in (use.read_bytes, use.written_bytes))
        same = touches.get(address, _BufferUse(address, 0, 0, 0))
        extent = max(same.extent, min(whole, max(read, written)))
        traffic = same.traffic + read + written
        known = same.counted and None not in (use.read_bytes, use.written_bytes)
        touches[address] = _BufferUse(address, extent, traffic, same.written + written, known)
    if counted and counted.work.scratch_bytes:
        touches[_SCRATCH] = _BufferUse(_SCRATCH, counted.work.scratch_bytes, 0, 0)
    return [touch for touch in touches.values() if touch.extent]
