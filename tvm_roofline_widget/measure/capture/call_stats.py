"""The calls that make one row, and which arguments tell two rows apart."""

import functools
import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.rows import Kind
from ...core.work import Argument, Counted, RealCall, TensorSpec, Traits
from ...counting.data_dependence import DataDependence
from .build import Build
from .kinds import uses_cache
from .variants import Variants, is_sized


class Sample(NamedTuple):
    """The calls of one row in one of the user's runs, or in several on end."""

    calls: float
    mean_us: float


@dataclass(eq=False)
class CallStats:
    """The calls that make one row."""

    build: Build | None
    """Set for kernels."""
    function: str
    kind: Kind
    arguments: tuple[Argument, ...]
    """A scalar is None if it differs between the calls, and a table is the largest."""
    on_cpu: bool
    calls: int = 0
    observed: list[Sample] = field(default_factory=list)
    allocated: int | None = 0
    """For an allocation, the bytes of all its calls."""
    device_index: int = 0
    """Which GPU it ran on."""
    variants: Variants | None = None
    """Set if small integer tensors decide its work."""
    in_cache: bool = False
    """A KV cache calls it, and not the VM."""

    @functools.cached_property
    def counted(self) -> Counted | None:
        """From the shapes alone, so it holds for any data."""
        return self.build.count(self.function, self.arguments) if self.build else None

    @functools.cached_property
    def as_run(self) -> Counted | None:
        """The mean of its calls, with the data that they had. Ask once they are all recorded."""
        return (self.variants and self.variants.mean()) or self.counted

    @property
    def example(self) -> RealCall | None:
        """Its heaviest call, if it makes sense only with tables that agree with each other."""
        unbounded = self.counted is not None and self.counted.work.quality == "unknown"
        return self.variants.heaviest if self.variants and (self.in_cache or unbounded) else None

    @property
    def uses_cache(self) -> bool:
        return self.in_cache or uses_cache(self.function)

    def add_allocated(self, calls: int, size: int | None) -> None:
        known = self.allocated
        self.allocated = None if known is None or size is None else known + calls * size

    @property
    def traits(self) -> Traits:
        """With no counts, it may read and write every argument."""
        return self.counted.traits if self.counted else Traits()

    @property
    def counts_depend_on_data(self) -> bool:
        return self.counted is None or self.counted.data_dependent

    @property
    def dependence(self) -> DataDependence | None:
        return self.build.dependence(self.function) if self.build else None

    @property
    def data_dependent(self) -> bool:
        """Whether its calls may differ in their work, by a tensor's or a scalar's value."""
        if self.traits.opaque or self.dependence is None:
            return self.traits.opaque or self.kind == "extern"
        arguments = enumerate(self.arguments)
        varying = (at for at, value in arguments if not isinstance(value, int | float))
        return not self.dependence.parameters.isdisjoint(varying)


def decisive(
    build: Build | None, name: str, arguments: tuple[Argument, ...], tables: Collection[int]
) -> Hashable:
    """The arguments that tell one row of a function from another. A table may grow in one row."""
    if not tables and all(isinstance(argument, TensorSpec) for argument in arguments):
        return arguments
    counted = build.analysis(name).counted_scalars if build else frozenset()
    return tuple(
        argument if at not in tables and (is_sized(argument) or at in counted) else None
        for at, argument in enumerate(arguments)
    )


def merged(old: Argument, new: Argument) -> Argument:
    if isinstance(old, TensorSpec) and isinstance(new, TensorSpec):
        return max(old, new, key=lambda spec: math.prod(spec.shape))
    return old if old == new else None
