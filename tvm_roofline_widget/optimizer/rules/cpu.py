"""What the rules need to know of a CPU."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from ...core.work import bits_of
from ...measure.machine.targets import features_of, vector_bits
from ...measure.machine.topology import cache_capacities, describe_cpu, read_local

_USUAL_L2_BYTES = 512 << 10


@dataclass(frozen=True)
class Cpu:
    """A target's vectors, registers and features, with the cache of the CPU here."""

    vector_bits: int
    registers: int
    cache_bytes: int
    """One thread's L2."""
    threads: int
    features: frozenset[str] = frozenset()

    @classmethod
    def of(cls, target: Any, threads: int | None) -> Cpu:
        features = frozenset(features_of(target))
        registers = 32 if features & {"avx512f", "neon"} else 16
        return cls(vector_bits(target) or 128, registers, _l2_bytes(), threads or 1, features)

    def lanes(self, dtype: str) -> int:
        return max(self.vector_bits // max(bits_of(dtype), 8), 1)


@functools.cache
def _l2_bytes() -> int:
    capacities = cache_capacities(read_local, describe_cpu(read_local).allowed, 1)
    return capacities.get("L2", _USUAL_L2_BYTES)
