"""What one walk over a kernel finds, with its shapes still symbolic."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.work import is_float
from .sets.algebra import multiply
from .sets.terms import ONE, ZERO, Term, Var, combine

OpCounts = Counter[Hashable]
"""Keyed by "flops", "special_ops", "int_ops", "accessed_bits", an `Arithmetic` or a `Storage`."""


Index = tuple[Term, ...]


class Arithmetic(NamedTuple):
    """Tallies the operations done in one type."""

    dtype: str
    tensor_unit: bool = False
    sum_dtype: str | None = None
    """The type that a matrix intrinsic accumulates in."""


@dataclass(eq=False)
class Storage:
    """Memory: an argument, or an allocation. As a key, it tallies the bits stored there."""

    name: str
    scope: str
    parameter: int | None = None
    bits: Term | None = None
    """Its size, where known."""
    level: int = 0
    """The depth of the loop in which it is allocated."""
    escapes: bool = False
    """Code that we cannot follow has its address."""
    version: int = 0
    """Counts the stores seen so far: loads of one version and index give one value."""

    @property
    def is_global(self) -> bool:
        return not self.scope or self.scope.startswith("global")


@dataclass(frozen=True)
class View:
    """A buffer: a way to index a storage. With no dimensions, it is a pointer."""

    storage: Storage
    base: Term = ZERO
    """Where its data pointer points, in bits."""
    bits: int = 8
    """The size of an element."""
    shape: tuple[Term, ...] = ()
    strides: tuple[Term, ...] = ()
    offset: Term = ZERO
    dtype: str = field(default="", compare=False)

    def element(self, index: Index) -> Term:
        steps = [(multiply(i, stride), 1) for i, stride in zip(index, self.strides, strict=True)]
        return combine([(self.offset, 1), *steps])

    def address(self, index: Index) -> Term:
        """In bits."""
        return self.base + self.element(index) * self.bits


def compact_strides(shape: tuple[Term, ...]) -> tuple[Term, ...]:
    strides = [ONE]
    for extent in reversed(shape):
        strides.append(multiply(strides[-1], extent))
    return tuple(reversed(strides[:-1]))


@dataclass(eq=False)
class Scope:
    """The body of a loop, or an arm of a branch, and what one pass through it does."""

    parent: Scope | None = None
    counter: Var | None = None
    trips: Term = ONE
    kind: str = ""
    changes: frozenset[Storage] = frozenset()
    """What the loop stores to."""
    condition: Term | None = None
    otherwise: Scope | None = None
    """On the second arm of a branch, the first."""
    loops: tuple[Scope, ...] = ()
    """The loops around its statements, outermost first."""
    counts: OpCounts = field(default_factory=Counter)
    lanes: int = 1
    """The widest vector type in it."""
    math: set[str] = field(default_factory=set)
    """The math functions that it calls."""


@dataclass(frozen=True)
class Access:
    """A load or a store."""

    scope: Scope
    view: View
    index: Index
    writes: bool


class Product(NamedTuple):
    """A statement like `c[i, j] += a[i, k] * b[k, j]`."""

    scope: Scope
    left: Index
    """The indices of all that the left operand loads."""
    right: Index
    summed: frozenset[Var]
    """The counters of the loops that add to the same element."""
    dtype: str
    """The narrowest that both operands have, before or after their casts."""
    sum_dtype: str
    lanes: int


@dataclass(eq=False, slots=True)
class Expression:
    """What all the copies of one subexpression share."""

    loops: frozenset[Scope] = frozenset()
    """Those that its value depends on."""


class Operation(NamedTuple):
    """The arithmetic at the top of an expression."""

    expression: Expression
    amount: int
    arithmetic: Arithmetic
    is_math: bool

    def add_to(self, counts: OpCounts, times: int) -> None:
        amount = self.amount * times
        counts["flops" if is_float(self.arithmetic.dtype) else "int_ops"] += amount
        counts["special_ops"] += amount * self.is_math
        counts[self.arithmetic] += amount


class Sites(NamedTuple):
    """The scopes in which an operation stands, and the loops that it depends on."""

    scopes: tuple[Scope, ...]
    loops: frozenset[Scope]


@dataclass
class Program:
    """Scopes and accesses are in the order of the text."""

    scopes: list[Scope] = field(default_factory=lambda: [Scope()])
    accesses: dict[Access, None] = field(default_factory=dict)
    """Those of global memory."""
    distinct: dict[Sites, OpCounts] = field(default_factory=lambda: defaultdict(Counter))
    """The operations, with one copy of each subexpression."""
    scratch: dict[Hashable, tuple[Scope, Term]] = field(default_factory=dict)
    """The bits of each global allocation."""
    private_accesses: list[Access] = field(default_factory=list)
    """Those of shared and local memory, where the contents of some parameters will be known."""
    integer_stores: list[tuple[Scope, Storage, Term]] = field(default_factory=list)
    """The values that go into the kernel's own buffers of integers."""
    divisors: list[tuple[Scope, Term]] = field(default_factory=list)
    """Those of integer divisions, unless they are constant."""
    products: list[Product] = field(default_factory=list)
    obstacles: list[tuple[Scope, str]] = field(default_factory=list)
    """Reasons why the counts are unknown, if the scope is reached."""
    jumps: list[Scope] = field(default_factory=list)
    """Where a break, continue or return may skip what follows."""
    opaque: bool = False
    unreadable: bool = False
    """It holds a node that we do not know, which may touch any buffer."""
    reduces: bool = False
    """Some loop accumulates."""
    dilation: int = 1
    """Before it accumulates, it spreads data out with zeros, over so many times the elements."""
