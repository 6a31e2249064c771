"""Builds up a `Program`, as a walk meets its loops, operations and accesses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.work import is_float, is_integer
from .program import (
    Access,
    Arithmetic,
    Expression,
    Index,
    Operation,
    Program,
    Scope,
    Sites,
    Storage,
    View,
)
from .sets.algebra import negate, simplify, truth
from .sets.terms import Atom, Term, Var, unknown_value, wrap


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
        """One that equals no other, and may differ in every iteration."""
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

    def arms(self, condition: Term) -> tuple[Scope, Scope]:
        first = self.guard(truth(condition))
        return first, self.guard(negate(truth(condition)), first)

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
                own: dict[Atom, Term] = {lane: scope.counter.term} if scope.counter else {}
                index = tuple(simplify(term, {}, own) for term in index)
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
        clocks = [loop.counter.term for loop in writers if loop.counter]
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
        counters = [scope.counter.term for scope in self.scope.loops if scope.counter]
        sources = frozenset[Storage]().union(*(operand.sources for operand in operands))
        term = unknown_value(*counters, *(operand.term for operand in operands))
        return Computed(term, self.unique(), sources)

    def lose_track(self, storage: Storage, reason: str) -> None:
        storage.escapes = True
        storage.version += 1
        self.give_up(reason)


def _within(scope: Scope, others: Container[Scope]) -> bool:
    outer = scope.parent
    while outer is not None and outer not in others:
        outer = outer.parent
    return outer is not None
