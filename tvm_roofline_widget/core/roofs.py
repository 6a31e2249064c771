"""The limits of one device."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, with_config

from .schema import LOWER_CASE, UPPER_CASE, Flag, Positive, Rate, without_nulls

Level = Literal["L1", "L2", "L3", "DRAM"]
LEVELS: tuple[Level, ...] = ("L1", "L2", "L3", "DRAM")
AccessKind = Literal["read", "read+write"]
Source = Literal["measured", "data sheet", "given"]
DOT_PRODUCT = "dot product"
"""On a CPU, it follows the type in the name of a roof for matrix products."""
UNNAMED_MACHINE = "unnamed machine"
"""Stands for the name that a file does not hold."""
_NO_OTHER_KEYS = ConfigDict(extra="forbid")
"""People edit machine files, and a misspelt key must not pass for an absent one."""


@with_config(_NO_OTHER_KEYS)
@dataclass(frozen=True)
class ComputeRoof:
    """A limit on operations a second."""

    name: str
    """Like "float32", "float32 scalar", "float16 tensor" or "float16 tensor, float32 sum"."""
    dtype: str
    gflop_per_s: Rate
    tensor: Flag = False
    """Only for matrix products, and kernels that use dot-product intrinsics."""
    ceiling: Flag = False
    """A lower line (scalar code, one thread, a narrow target): drawn, but never judged by."""

    @classmethod
    def named(cls, name: str, gflop_per_s: float) -> "ComputeRoof":
        """The roof that a name like "int8" or "float16 tensor" stands for."""
        dtype, _, rest = name.strip().partition(" ")
        return cls(name, dtype, gflop_per_s, tensor="tensor" in rest or DOT_PRODUCT in rest)

    @property
    def sum_dtype(self) -> str | None:
        """The type that a tensor roof's products are added up in, if it is for that one alone."""
        found = re.search(r", (\w+) sum$", self.name)
        return found[1] if found else None


@with_config(_NO_OTHER_KEYS)
@dataclass(frozen=True)
class MemoryRoof:
    """A limit on bytes a second, read and written together."""

    level: Annotated[Level, UPPER_CASE]
    access: Annotated[AccessKind, LOWER_CASE]
    gbyte_per_s: Rate
    capacity_bytes: Positive | None = None
    """What the level holds for all the threads in use; None if unknown."""

    @property
    def name(self) -> str:
        return f"{self.level} {self.access}"


@with_config(_NO_OTHER_KEYS)
@dataclass(frozen=True)
class Roofs:
    """A device's compute and memory roofs, at one thread count."""

    name: str
    threads: Positive | None
    compute: tuple[Annotated[ComputeRoof, BeforeValidator(without_nulls)], ...]
    memory: tuple[Annotated[MemoryRoof, BeforeValidator(without_nulls)], ...]
    source: Annotated[Source, LOWER_CASE] = "measured"
    kind: Annotated[Literal["cpu", "gpu"], LOWER_CASE] = "cpu"
    cores: Positive | None = None
    """Physical cores that the process may use, and no more than its container's quota."""
    vector_bits: Positive | None = None
    target: str | None = None
    """The TVM target that suits the device, as a tag or as JSON."""
    notes: tuple[str, ...] = ()
    """Why the roofs may be off, such as a busy machine. Each becomes a warning of a report."""

    @property
    def memory_bytes(self) -> int | None:
        """The size of the device's memory, if it is known."""
        return next((roof.capacity_bytes for roof in self.memory if roof.level == "DRAM"), None)

    def compute_roof(
        self, dtype: str, tensor: bool = False, sum_dtype: str | None = None
    ) -> ComputeRoof | None:
        """Find the roof for a type. An unsigned one with no roof of its own takes the signed one.

        A tensor roof that names no sum is for all that have none. An unknown sum gets the highest.
        """
        roofs = [roof for roof in self.compute if roof.tensor == tensor and not roof.ceiling]
        own = [roof for roof in roofs if roof.dtype == dtype]
        own = own or [roof for roof in roofs if roof.dtype == dtype.removeprefix("u")]
        if sum_dtype:
            by_sum = {roof.sum_dtype: roof for roof in own}
            return by_sum.get(sum_dtype) or by_sum.get(None)
        return max(own, key=lambda roof: roof.gflop_per_s, default=None)

    def memory_roof(self, level: str, access: AccessKind) -> MemoryRoof | None:
        return next((r for r in self.memory if (r.level, r.access) == (level, access)), None)
