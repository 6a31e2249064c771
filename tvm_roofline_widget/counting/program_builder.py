"""Fills in a `Program` as the walk goes: scopes, operations, loads and stores."""

from __future__ import annotations

from collections.abc import Hashable

from ..data.dtypes import is_float, is_integer
from ..tvm_glue.tir_nodes import Node
from .program import Access, Arithmetic, PendingOps, Program, Scope, Storage, Value, Varying, View
from .sets.algebra import negate, simplify, truth
from .sets.terms import Atom, Term, Var, unknown_value, wrap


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

    def new_pending(self) -> PendingOps:
        self._pending.append(PendingOps())
        return self._pending[-1]

    def finish(self) -> Program:
        for pending in set(self._pending) - (
            self.indices.with_inputs() - self.results.with_inputs()
        ):
            for (scope, key), amount in pending.entries.items():
                scope.counts[key] += amount
        return self.program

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
        self, pending: PendingOps, amount: int, dtype: str, *, tensor_unit: bool = False
    ) -> None:
        if is_float(dtype) or is_integer(dtype):
            pending.entries[self.scope, "flops" if is_float(dtype) else "int_ops"] += amount
            pending.entries[self.scope, Arithmetic(dtype, tensor_unit)] += amount

    def charge_math(self, pending: PendingOps, node: Node, value: Term) -> None:
        lanes = self._lanes.values()
        level = max((v.level for v in value.free if v not in lanes), default=0)
        keys: tuple[Hashable, ...] = ("special_ops", Varying(level))
        for key in keys:
            pending.entries[self.scope, key] += node.lanes

    def access(
        self,
        view: View,
        index: tuple[Term, ...],
        bits: int,
        *,
        writes: bool,
        tile: Scope | None = None,
    ) -> None:
        """Notes `bits` of traffic. `tile` holds the loops, if any, that one access spans."""
        storage = view.storage
        storage.version += writes
        if not storage.is_global:
            return
        self.scope.counts["accessed_bits"] += bits
        if writes:
            self.scope.counts[storage] += bits
        scope = tile or self.scope
        for lanes, lane in self._lanes.items():
            if any(lane in term.free for term in index):
                scope = self.loop("lane", Term(lanes), "lanes", scope)
                own: dict[Atom, Term] = {lane: scope.counter.term} if scope.counter else {}
                index = tuple(simplify(term, {}, own) for term in index)
        self.program.accesses[Access(scope, view, index, writes)] = None

    def loaded(self, view: View, index: tuple[Term, ...]) -> Value:
        """The value of a load: a function of its index, and of the loops that change the memory."""
        storage = view.storage
        clocks = [
            loop.counter.term
            for depth, loop in enumerate(self.scope.loops)
            if loop.counter and (depth < storage.level or storage in loop.changes)
        ]
        tag = (view, storage.version)
        term = wrap("data", *index, *clocks, tag=tag)
        return Value(unknown_value(term) if term.depth > 8 else term, frozenset([storage]))

    def varying(self, operands: list[Value]) -> Value:
        """A value, made from these, that may differ in every iteration."""
        counters = [scope.counter.term for scope in self.scope.loops if scope.counter]
        sources = frozenset[Storage]().union(*(operand.sources for operand in operands))
        return Value(unknown_value(*counters, *(operand.term for operand in operands)), sources)

    def lose_track(self, storage: Storage, reason: str) -> None:
        storage.escapes = True
        storage.version += 1
        self.give_up(reason)
