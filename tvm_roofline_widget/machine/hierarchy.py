"""From cache sizes to the sizes of probes, and from a bandwidth sweep to cache sizes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from ..data.roofs import LEVELS, Level

_MIN_DRAM_BYTES = 512 << 20
_AMPLE_DRAM_BYTES = 2 << 30
_FLAT = 0.88
_DISTINCT = 0.75


def effective(capacities: Mapping[Level, int]) -> dict[Level, int]:
    """Adds to a cache the one inside it where both are of like size: those hold different lines."""
    found: dict[Level, int] = {}
    inner = 0
    for level, size in capacities.items():
        found[level] = inner = size + inner if size < 4 * inner else size
    return found


def probe_sizes(capacities: Mapping[Level, int], memory: int | None) -> dict[Level, int]:
    """For each level, a working set that is just clear of the level before: there it is fastest."""
    sizes: dict[Level, int] = {}
    inner = 0
    for level, size in capacities.items():
        sizes[level] = min(2 * inner, (inner + size) // 2) if inner else size * 3 // 4
        inner = size
    return {**sizes, "DRAM": dram_size(inner, memory)}


def dram_size(last_cache: int, memory: int | None) -> int:
    """Caches keep a part even of a stream several times their size, hence the wide margin."""
    wanted = max(_MIN_DRAM_BYTES, min(8 * last_cache, _AMPLE_DRAM_BYTES), 4 * last_cache)
    return min(wanted, memory // 4) if memory else wanted


def sweep_sizes(threads: int, largest: int) -> list[int]:
    """Two sizes an octave, from well inside any L1."""
    sizes = (int(threads * 8192 * 2 ** (i / 2)) for i in itertools.count())
    return list(itertools.takewhile(lambda size: size <= largest, sizes))


def capacities_from_sweep(rates: Mapping[int, float]) -> dict[Level, int]:
    """Each plateau of bandwidth over size but the last is a cache, which ends halfway down."""
    sizes = sorted(rates)
    # Noise only lowers a rate, and no size is truly slower than a larger one.
    curve = list(itertools.accumulate((rates[size] for size in reversed(sizes)), max))[::-1]
    plateaus: list[float] = []
    for i, rate in enumerate(curve):
        flat = curve[min(i + 2, len(curve) - 1)] >= _FLAT * rate
        if (flat or i == 0) and (not plateaus or rate < _DISTINCT * plateaus[-1]):
            plateaus.append(rate)
    ends = [
        max(size for size, rate in zip(sizes, curve, strict=True) if rate >= math.sqrt(high * low))
        for high, low in itertools.pairwise(plateaus)
    ]
    ends = sorted(set(ends))
    return dict(zip(LEVELS, ends if len(ends) <= 3 else [*ends[:2], ends[-1]], strict=False))
