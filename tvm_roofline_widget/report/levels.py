"""Chooses the memory roof that a kernel is held to."""

from __future__ import annotations

import math

from ..data.findings import Finding
from ..data.roofs import LEVELS, MemoryRoof, Roofs

_READ_ONLY_BELOW = 0.04
_BALANCED_FROM = 0.45
# Real caches are not least-recently-used: they keep part of a working set that overflows them.
_OVERFLOW_THAT_STILL_HITS = 4
_SHARE_THAT_HELPS = 0.05


def memory_roof(finding: Finding, machine: Roofs) -> MemoryRoof | None:
    """The roof of the level that the kernel's bytes come from; for a mix, the nearest in speed.

    A kernel that beats that roof, while a part of its data may well sit nearer, was served from
    nearer, and is held to the nearer level.
    """
    if finding.counted is None or finding.counted.work.bytes is None:
        return None
    size = finding.counted.work.bytes
    written = sum(use.written_bytes or 0 for use in finding.counted.traits.uses)
    found = (_binding(machine, level, written / size if size else 0) for level in LEVELS)
    roofs = [roof for roof in found if roof]
    if not roofs:
        return None
    blended = _blended_gbyte_per_s(finding, roofs)
    chosen = min(
        reversed(range(len(roofs))), key=lambda n: abs(math.log(roofs[n].gbyte_per_s / blended))
    )
    while (
        chosen
        and finding.times
        and size / finding.times.median_us / 1e3 > roofs[chosen].gbyte_per_s
        and _share_within(finding, roofs[chosen - 1], _OVERFLOW_THAT_STILL_HITS) > _SHARE_THAT_HELPS
    ):
        chosen -= 1
    return roofs[chosen]


def _blended_gbyte_per_s(finding: Finding, roofs: list[MemoryRoof]) -> float:
    """The rate if each byte came from its own level, one level after the other."""
    nearer = 0.0
    seconds = 0.0
    for roof in roofs:
        within = 1.0 if roof is roofs[-1] else max(nearer, _share_within(finding, roof, 1))
        seconds += (within - nearer) / roof.gbyte_per_s
        nearer = within
    return 1 / seconds


def _share_within(finding: Finding, roof: MemoryRoof, times_capacity: int) -> float:
    """The share of the kernel's bytes that were last used within so many capacities."""
    total = sum(size for size, _ in finding.reuse)
    if roof.capacity_bytes is None or not total:
        return 0.0
    reach = roof.capacity_bytes * times_capacity
    return sum(size for size, distance in finding.reuse if distance <= reach) / total


def _binding(machine: Roofs, level: str, written_share: float) -> MemoryRoof | None:
    """A mix between reading and copying can reach whichever of the two roofs is higher."""
    read, both = machine.memory_roof(level, "read"), machine.memory_roof(level, "read+write")
    if read is None or both is None:
        return read or both
    if written_share < _READ_ONLY_BELOW:
        return read
    if written_share >= _BALANCED_FROM:
        return both
    return max(read, both, key=lambda roof: roof.gbyte_per_s)
