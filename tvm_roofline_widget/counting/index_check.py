"""Shows that a call's indices stay inside their tables, given its integer inputs' contents."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from .execution import Execution
from .program import Access, Scope, Storage, View
from .sets.algebra import apply, equal, nonnegative, simplify
from .sets.domain import Domain, TooLargeError
from .sets.points import Amount, count_points
from .sets.regions import value_range
from .sets.terms import ZERO, Atom, Term, Var, bounds


class Hazard(NamedTuple):
    """An index or a divisor that is bad, or cannot be shown to be good."""

    reason: str
    inputs: frozenset[int]
    """The positions of the inputs that it may come from."""
    excess: int = 0
    """How far an index lies above its axis, or if negative, below. 0 where that is not known."""


class IndexCheck:
    """Checks one call. `inputs` has the position of each symbol that stands for a doubtful
    input."""

    def __init__(self, execution: Execution, inputs: Mapping[Var, int]) -> None:
        self._execution, self._inputs = execution, inputs
        self._held: dict[Storage, tuple[float, float]] = {}
        stores = defaultdict(list)
        for scope, storage, value in execution.program.integer_stores:
            if scope in execution.places:
                stores[storage].append((scope, value))
        for storage, own in stores.items():
            spans = [bounds(self._resolve(s, v), execution.places[s].domain.ranges) for s, v in own]
            self._held[storage] = min(low for low, _ in spans), max(high for _, high in spans)

    def hazards(self, *, misses: bool = False) -> Iterator[Hazard]:
        """With `misses`, also each lookup that the kernel leaves out as its index is too large."""
        program, places = self._execution.program, self._execution.places
        if obstacle := self._execution.obstacle():
            yield Hazard(obstacle, self._origin(None, ZERO))
            return
        for access in (*program.accesses, *program.private_accesses):
            if access.scope in places:
                yield from self._of_access(access)
            if misses:
                yield from self._misses(access)
        for scope, term in program.divisors:
            if scope in places and self._is_doubtful(scope, term):
                domain, divisor = places[scope].domain, self._resolve(scope, term)
                if _may_hold(domain, equal(divisor, ZERO, domain.ranges)):
                    yield Hazard("a divisor may be 0", self._origin(scope, term))

    def _misses(self, access: Access) -> Iterator[Hazard]:
        """Its hazards without the guards on data. A negative index may just stand for "none"."""
        scope = access.scope
        while scope.parent and self._is_doubtful(None, scope.condition or ZERO):
            scope = scope.parent
        if scope is not access.scope and scope in self._execution.places:
            yield from (h for h in self._of_access(replace(access, scope=scope)) if h.excess > 0)

    def _of_access(self, access: Access) -> Iterator[Hazard]:
        scope, view = access.scope, access.view
        name, domain = view.storage.name, self._execution.places[scope].domain
        unknown = f"an index into `{name}` depends on values that only a run can tell"
        axes = list(zip(access.index, view.shape, strict=True))
        if view.base != ZERO:  # a pointer into the buffer
            if view.storage.bits is not None:
                axes = [(view.address(access.index), view.storage.bits - (view.bits - 1))]
            elif self._is_doubtful(None, view.base):
                yield Hazard(unknown, self._origin(None, view.base))
        for term, length in axes:
            if not self._is_doubtful(scope, term):
                continue
            index, last = self._resolve(scope, term), self._resolve(scope, length) - 1
            for sign, beyond in ((1, index - last), (-1, -index)):
                if _may_hold(domain, outside := nonnegative(beyond - 1, domain.ranges)):
                    excess = 0 if beyond.data else _most(domain.assume(outside), beyond)
                    reason = f"an index lies outside `{name}`" if excess else unknown
                    yield Hazard(reason, self._origin(scope, term), sign * excess)

    def _is_doubtful(self, scope: Scope | None, term: Term) -> bool:
        """Whether data decides its value, or the points at which it is used."""
        return any(t.data or not t.free.isdisjoint(self._inputs) for t in _with_guards(scope, term))

    def _origin(self, scope: Scope | None, term: Term) -> frozenset[int]:
        symbols = {symbol for each in _with_guards(scope, term) for symbol in each.free}
        own = frozenset(at for symbol, at in self._inputs.items() if symbol in symbols)
        return own if own and not term.data else frozenset(self._inputs.values())

    def _resolve(self, scope: Scope, term: Term) -> Term:
        """Resolve a term, with each load from scratch between the least and the most stored
        there."""
        place = self._execution.places[scope]
        term = place.resolve(term)
        limited: dict[Atom, Term] = {}
        for atom in (a for inner in term.nested() for a in inner.parts if a.op == "data"):
            view = atom.tag[0] if isinstance(atom.tag, tuple) else None
            if isinstance(view, View) and (span := self._held.get(view.storage)):
                low, high = span
                if low == high:
                    limited[atom] = Term(int(low))
                elif math.isfinite(high - low):
                    above = apply("max", [Term(0, {atom: 1}), Term(int(low))], {})
                    limited[atom] = apply("min", [above, Term(int(high))], {})
        return simplify(term, place.domain.ranges, limited) if limited else term


def _with_guards(scope: Scope | None, term: Term) -> Iterator[Term]:
    yield term
    while scope is not None:
        yield from (scope.trips, scope.condition or ZERO)
        scope = scope.parent


def _may_hold(domain: Domain, condition: Term) -> bool:
    return condition.data or count_points(domain.assume(condition)) != Amount(0)


def _most(domain: Domain | None, term: Term) -> int:
    try:
        return value_range(domain, term)[1] if domain else 0
    except TooLargeError:
        return 0
