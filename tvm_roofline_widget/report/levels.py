"""The bytes of a kernel that must cross each level of memory. docs/roofs.md gives the model."""

from collections.abc import Sequence

from ..core.findings import Reuse
from ..core.roofs import LEVELS, MemoryRoof, Roofs
from ..core.rows import LevelTraffic

_READ_ONLY_BELOW = 0.04
_BALANCED_FROM = 0.45
_KEEPS_NOTHING_FROM = 4
"""In capacities. DRAM is probed on at least so many: what a cache keeps there is in its rate."""


def crossings(size: int, reuse: Sequence[Reuse], machine: Roofs) -> tuple[LevelTraffic, ...]:
    """Innermost first. All `size` bytes cross that level, and those that it misses the next."""
    total = sum(part.size for part in reuse)
    found, held = [], 0
    for level in LEVELS:
        missed = [(part, 1 - _kept_share(held, part.distance)) for part in reuse]
        crossing = sum(part.size * share for part, share in missed)
        if not total or not (level_bytes := round(size * crossing / total)):
            break
        written = sum(part.written * share for part, share in missed)
        if roof := _roof_for_mix(machine, level, written / crossing):
            found.append(LevelTraffic(roof.name, level_bytes, roof.gbyte_per_s))
            held = max(held, roof.capacity_bytes or 0)
    return tuple(found)


def _kept_share(capacity: int, distance: float) -> float:
    """Real caches are not least-recently-used: they keep part of what overflows them."""
    if distance <= capacity:
        return 1.0
    return max(0.0, (_KEEPS_NOTHING_FROM * capacity / distance - 1) / (_KEEPS_NOTHING_FROM - 1))


def _roof_for_mix(machine: Roofs, level: str, written_share: float) -> MemoryRoof | None:
    """A mix between reading and copying can reach whichever of the two roofs is higher."""
    read, both = machine.memory_roof(level, "read"), machine.memory_roof(level, "read+write")
    if read is None or both is None:
        return read or both
    if written_share < _READ_ONLY_BELOW:
        return read
    if written_share >= _BALANCED_FROM:
        return both
    return max(read, both, key=lambda roof: roof.gbyte_per_s)
