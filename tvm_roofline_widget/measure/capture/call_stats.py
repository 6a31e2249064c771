"""The statistics of the calls that make one row of the report, and the table of all rows."""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.rows import Kind
from ...core.work import Argument, Counted, Quality, RealCall, TensorSpec, Traits
from ...counting.data_dependence import DataDependence
from ...tvm_glue.tensors import spec_bytes
from .build import Build
from .kinds import is_generated, kind_without_tir, uses_cache
from .variants import Variants, decisive_arguments, wanted_tables


class Sample(NamedTuple):
    """The calls of one row in one of the user's runs, or in several consecutive ones."""

    calls: float
    mean_us: float


@dataclass(eq=False)
class CallStats:
    """The calls of one function at one set of shapes. They make one row."""

    build: Build | None
    """Set for kernels."""
    function: str
    kind: Kind
    arguments: tuple[Argument, ...]
    """A scalar is None if it differs between the calls, and a table is the largest."""
    on_cpu: bool
    device_index: int = 0
    """Which GPU it ran on."""
    calls: int = 0
    observed: list[Sample] = field(default_factory=list)
    allocated: int | None = 0
    """For an allocation, the bytes of all its calls."""
    variants: Variants | None = None
    """Set if small integer tensors decide its work."""
    in_cache: bool = False
    """A KV cache calls it, and not the VM."""

    @functools.cached_property
    def counted(self) -> Counted | None:
        """A call's counts from the shapes alone, so they hold for any data."""
        return self.build.count(self.function, self.arguments) if self.build else None

    @functools.cached_property
    def as_run(self) -> Counted | None:
        """The mean counts of its calls, with the data that they had. Ask once all are recorded."""
        return (self.variants and self.variants.mean()) or self.counted

    @property
    def quality(self) -> Quality:
        return self.counted.work.quality if self.counted else "unknown"

    @property
    def traits(self) -> Traits:
        """How it uses its arguments. With no counts, it may read and write them all."""
        return self.counted.traits if self.counted else Traits()

    @property
    def lowered(self) -> Any:
        """A kernel's PrimFunc, in the form that is counted."""
        assert self.build is not None
        return self.build.lowered[self.function]

    @property
    def dependence(self) -> DataDependence:
        """Which of a kernel's parameters reach an index, a branch, a loop's bound or a divisor."""
        assert self.build is not None
        return self.build.dependence(self.function)

    @property
    def data_dependent(self) -> bool:
        """Whether its calls may differ in their work, by a tensor's or a scalar's value."""
        if self.traits.opaque or self.build is None:
            return self.traits.opaque or self.kind == "extern"
        arguments = enumerate(self.arguments)
        varying = (at for at, value in arguments if not isinstance(value, int | float))
        return not self.dependence.parameters.isdisjoint(varying)

    @property
    def sizes(self) -> dict[int, int]:
        """The bytes of its tensor arguments, by position."""
        arguments = enumerate(self.arguments)
        return {at: spec_bytes(spec) for at, spec in arguments if isinstance(spec, TensorSpec)}

    @property
    def example(self) -> RealCall | None:
        """Its heaviest call, if it makes sense only with tables that agree with each other."""
        needs_tables = self.in_cache or self.quality == "unknown"
        return self.variants.heaviest if self.variants and needs_tables else None

    @property
    def uses_cache(self) -> bool:
        return self.in_cache or uses_cache(self.function)

    def add_allocated(self, calls: int, size: int | None) -> None:
        known = self.allocated
        self.allocated = None if known is None or size is None else known + calls * size


@dataclass(eq=False)
class CallTable:
    """Sorts calls into rows."""

    call_stats: dict[Hashable, CallStats] = field(default_factory=dict)
    """In order of first call."""

    @property
    def rows(self) -> list[CallStats]:
        """The call stats that have calls."""
        return [stats for stats in self.call_stats.values() if stats.calls]

    @property
    def builds(self) -> list[Build]:
        """The builds behind its rows, in order of first call."""
        return list(dict.fromkeys(stats.build for stats in self.rows if stats.build))

    def stats(
        self,
        builds: Sequence[Build],
        owner: Hashable,
        name: str,
        arguments: tuple[Argument, ...],
        *,
        on_cpu: bool = True,
        kind: Kind | None = None,
        device_index: int = 0,
        relayed: bool = False,
    ) -> CallStats:
        """Find or add the row of a call. `owner` tells models apart that have no saved build."""
        build = None
        if kind is None and not is_generated(name):
            build = next((build for build in builds if name in build.functions), None)
        kind = kind or ("kernel" if build else kind_without_tir(name))
        if kind in ("alloc", "vm"):
            arguments, on_cpu, device_index = (), True, 0
        elif kind == "copy":
            arguments = arguments[:1]
        tables = (
            wanted_tables(build, name, arguments, on_cpu) if build and (on_cpu or relayed) else ()
        )
        owner = build or (builds[0] if builds else owner)
        key = (owner, name, decisive_arguments(build, name, arguments, tables), device_index)
        stats = self.call_stats.get(key)
        if stats is None:
            stats = CallStats(build, name, kind, arguments, on_cpu, device_index)
            stats.variants = Variants(build, name, on_cpu) if build and tables else None
            self.call_stats[key] = stats
        elif stats.arguments != arguments:
            stats.arguments = tuple(map(_merged, stats.arguments, arguments))
        stats.in_cache |= relayed
        return stats


def _merged(old: Argument, new: Argument) -> Argument:
    if isinstance(old, TensorSpec) and isinstance(new, TensorSpec):
        return max(old, new, key=lambda spec: math.prod(spec.shape))
    return old if old == new else None
