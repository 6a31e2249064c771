"""What one walk over a kernel finds, with its shapes still symbolic, and how that is noted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.work import is_float, is_integer
from .sets.algebra import multiply, simplify
from .sets.terms import ONE, ZERO, Term, Var, combine, unknown_value, wrap

OpCounts = Counter[Hashable]
"""Keyed by "flops", "special_ops", "int_ops", "accessed_bits", an `Arithmetic` or a `Storage`."""

Index = tuple[Term, ...]


class Arithmetic(NamedTuple):
    """The key that counts the operations done in one type."""

    dtype: str
    tensor_unit: bool = False
    sum_dtype: str | None = None
    """The type that a matrix intrinsic accumulates in."""


@dataclass(eq=False)
class Storage:
    """Memory: an argument, or an allocation. As a key, it counts the bits stored there."""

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
    fragment: tuple[int, ...] = ()
    """The M, N and K of a tensor-core fragment."""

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
        """Where an element lies in its storage, in bits."""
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

    @property
    def position(self) -> Term:
        """The number of a loop's trip."""
        return self.counter.term if self.counter else ZERO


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
    """What a walk has found. Scopes and accesses are in the order of the text."""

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


@dataclass(eq=False)
class PendingOps:
    """The operations behind one variable. They count unless it only ever feeds an index."""

    entries: Counter[tuple[Scope, Operation]] = field(default_factory=Counter)
    feeds_on: set[PendingOps] = field(default_factory=set)

    def with_inputs(self) -> set[PendingOps]:
        found, queue = {self}, [self]
        for pending in queue:
            queue += pending.feeds_on - found
            found |= pending.feeds_on
        return found


class Computed(NamedTuple):
    """What we know of an expression."""

    term: Term
    expression: Expression
    sources: frozenset[Storage] = frozenset()
    """The memory that it was loaded from; empty if it does not depend on data."""
    pointer: View | None = None


class ProgramBuilder:
    """Builds up a `Program`, as a walk meets its loops, operations and accesses."""

    def __init__(self) -> None:
        self.program = Program()
        self.scope = self.program.scopes[0]
        self.results = PendingOps()
        """For what is stored or branched on."""
        self.indices = PendingOps()
        """For what is used as an index."""
        self._pending = [self.results, self.indices]
        self._lanes: dict[int, Var] = {}
        self._expressions: dict[Hashable, Expression] = {}
        self.tables: dict[View, Var] = {}
        """A symbol for the contents of each parameter that will be known."""

    def new_pending(self) -> PendingOps:
        self._pending.append(PendingOps())
        return self._pending[-1]

    def finish(self) -> Program:
        only_indices = self.indices.with_inputs() - self.results.with_inputs()
        sites: dict[Operation, dict[Scope, None]] = defaultdict(dict)
        for pending in self._pending:
            if pending not in only_indices:
                for (scope, operation), copies in pending.entries.items():
                    operation.add_to(scope.counts, copies)
                    sites[operation][scope] = None
        for operation, scopes in sites.items():
            outermost = tuple(scope for scope in scopes if not _within(scope, scopes))
            operation.add_to(self.program.distinct[Sites(outermost, operation.expression.loops)], 1)
        return self.program

    def expression(
        self, form: Hashable, operands: Sequence[Computed] = (), loops: Sequence[Scope] = ()
    ) -> Expression:
        """The same object for every expression of this form, on the same operands."""
        parts = [operand.expression for operand in operands]
        key = (form, *parts, *loops)
        if (found := self._expressions.get(key)) is None:
            depends_on = frozenset(loops).union(*(part.loops for part in parts))
            found = self._expressions[key] = Expression(depends_on)
        return found

    def unique(self) -> Expression:
        """Make an expression that equals no other, and may differ in every iteration."""
        return Expression(frozenset(self.scope.loops))

    def loop(self, name: str, trips: Term, kind: str, parent: Scope | None = None) -> Scope:
        parent = parent or self.scope
        scope = Scope(parent, Var(name, len(parent.loops) + 1), trips, kind)
        scope.loops = (*parent.loops, scope)
        self.program.scopes.append(scope)
        return scope

    def guard(self, condition: Term, otherwise: Scope | None = None) -> Scope:
        scope = Scope(self.scope, condition=condition, otherwise=otherwise, loops=self.scope.loops)
        self.program.scopes.append(scope)
        return scope

    def lane(self, lanes: int) -> Term:
        """The number of the lane, in any vector of this width."""
        if lanes not in self._lanes:
            self._lanes[lanes] = Var("lane", len(self.scope.loops) + 1)
        return self._lanes[lanes].term

    def give_up(self, reason: str) -> None:
        self.program.obstacles.append((self.scope, reason))

    def charge(
        self,
        pending: PendingOps,
        amount: int,
        arithmetic: Arithmetic,
        expression: Expression | None = None,
        *,
        is_math: bool = False,
    ) -> None:
        if is_float(arithmetic.dtype) or is_integer(arithmetic.dtype):
            operation = Operation(expression or self.unique(), amount, arithmetic, is_math)
            pending.entries[self.scope, operation] += 1

    def access(
        self, view: View, index: Index, bits: int, *, writes: bool, tile: Scope | None = None
    ) -> None:
        """Notes `bits` of traffic. `tile` holds the loops, if any, that one access spans."""
        storage = view.storage
        storage.version += writes
        if storage.is_global:
            self.scope.counts["accessed_bits"] += bits
            if writes:
                self.scope.counts[storage] += bits
        elif not self.tables:
            return
        scope = tile or self.scope
        for lanes, lane in self._lanes.items():
            if any(lane in term.free for term in index):
                scope = self.loop("lane", Term(lanes), "lanes", scope)
                index = tuple(simplify(term, {}, {lane: scope.position}) for term in index)
        if storage.is_global:
            self.program.accesses[Access(scope, view, index, writes)] = None
        else:
            self.program.private_accesses.append(Access(scope, view, index, writes))

    def loaded(self, view: View, index: Sequence[Computed]) -> Computed:
        """The value of a load: a function of its index, and of the loops that change the memory."""
        storage = view.storage
        writers = [
            loop
            for depth, loop in enumerate(self.scope.loops)
            if depth < storage.level or storage in loop.changes
        ]
        clocks = [loop.position for loop in writers]
        tag = (view, storage.version)
        terms = tuple(value.term for value in index)
        if table := self.tables.get(view):
            term = wrap("lookup", table.term, view.element(terms))
        else:
            term = wrap("data", *terms, *clocks, tag=tag)
        return Computed(
            unknown_value(term) if term.depth > (16 if table else 8) else term,
            self.expression(tag, index, writers),
            frozenset([storage]),
        )

    def varying(self, operands: list[Computed]) -> Computed:
        """A value, made from these, that may differ in every iteration."""
        counters = [loop.position for loop in self.scope.loops]
        sources = frozenset[Storage]().union(*(operand.sources for operand in operands))
        term = unknown_value(*counters, *(operand.term for operand in operands))
        return Computed(term, self.unique(), sources)


def _within(scope: Scope, others: Container[Scope]) -> bool:
    outer = scope.parent
    while outer is not None and outer not in others:
        outer = outer.parent
    return outer is not None
