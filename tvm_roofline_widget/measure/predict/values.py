"""What a static walk holds in place of the VM's values. None is anything that is not known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...core.work import Argument, TensorSpec
from ..capture.call_stats import CallStats

Extents = tuple[int | None, ...] | None


@dataclass(frozen=True, eq=False)
class Given:
    """Data that no kernel makes: a constant, or an input, real or synthetic."""

    value: Any


class SyntheticInt(int):
    """A synthetic scalar input."""


@dataclass(frozen=True, eq=False)
class KernelCall:
    """One call of a kernel, with all that it takes to make it for real."""

    stats: CallStats
    operands: tuple[Operand | int | float | None, ...]


@dataclass(frozen=True)
class Written:
    """The data that a call leaves in one of its arguments."""

    call: KernelCall
    position: int


@dataclass(frozen=True)
class Operand:
    """A tensor at one moment: its type, and where its data comes from."""

    spec: TensorSpec
    source: Given | Written | None = None
    offset: int = 0
    """Bytes into the source."""


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    on_cpu: bool
    size: int | None


@dataclass(eq=False)
class Contents:
    """The data that a tensor shares with its views."""

    storage: Allocation
    start: int = 0
    source: Given | Written | None = None


@dataclass(frozen=True)
class Tensor:
    dtype: str | None
    shape: Extents
    contents: Contents
    offset: int = 0
    whole: bool = True
    """Whether it is sure to cover all its contents."""

    @property
    def spec(self) -> TensorSpec | None:
        shape = known(self.shape)
        return None if self.dtype is None or shape is None else TensorSpec(self.dtype, shape)

    @property
    def operand(self) -> Operand | None:
        spec = self.spec
        return None if spec is None else Operand(spec, self.contents.source, self.offset)

    @property
    def address(self) -> int:
        return self.contents.storage.address + self.contents.start + self.offset

    @property
    def on_cpu(self) -> bool:
        return self.contents.storage.on_cpu


@dataclass(frozen=True)
class Shape:
    shape: Extents


@dataclass(frozen=True)
class Closure:
    """A function, and the values that it takes after its own arguments."""

    name: str
    captured: tuple[Any, ...] = ()


def known(extents: Extents) -> tuple[int, ...] | None:
    if extents is None or None in extents:
        return None
    return tuple(extent for extent in extents if extent is not None)


def as_argument(value: Any) -> Argument:
    """The value as a hook would have logged it."""
    if isinstance(value, Tensor):
        return value.spec
    if isinstance(value, float):
        return value
    return int(value) if isinstance(value, int) else None


def as_operand(value: Any) -> Any:
    """The value as a `KernelCall` holds it."""
    if isinstance(value, Tensor):
        return value.operand
    return value if isinstance(value, SyntheticInt) else as_argument(value)


def either(first: Any, second: Any) -> Any:
    """What is known of a value that may be one or the other."""
    if first == second or type(first) is not type(second):
        return first if first == second else None
    if isinstance(first, tuple):
        return tuple(map(either, first, second)) if len(first) == len(second) else None
    if isinstance(first, Shape):
        return Shape(either(first.shape, second.shape))
    if isinstance(first, Tensor):
        dtype, shape = either(first.dtype, second.dtype), either(first.shape, second.shape)
        return Tensor(dtype, shape, replace(first.contents, source=None))
    return None
