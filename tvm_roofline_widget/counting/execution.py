"""How often each scope of a program runs, and each operation must, once its symbols have values."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from .program import OpCounts, Program, Scope, Sites
from .sets.algebra import may_hold, nonnegative, simplify
from .sets.domain import Domain, TooLargeError
from .sets.points import Amount, count_points
from .sets.regions import count_projection, value_range
from .sets.terms import TRUE, Atom, Term, Var, bounds, unknown_value

INTRICATE = "its guards are too intricate to count exactly at this size"


class Place(NamedTuple):
    """Where a scope may run."""

    domain: Domain
    values: Mapping[Atom, Term]
    """Those of the symbols, and an unknown one for each loop that has no bound."""
    certain: bool = True
    """It runs at every point of the domain, whatever the data."""
    bounded: bool = True
    limit: Term = TRUE
    """What this scope adds to its parent's guards, or its trips."""

    def resolve(self, term: Term) -> Term:
        return simplify(term, self.domain.ranges, self.values)


class Execution:
    """One call of a program."""

    def __init__(
        self,
        program: Program,
        values: Mapping[Atom, Term],
        only_where: Mapping[Scope, Term] | None = None,
    ) -> None:
        """`only_where` holds conditions, free of data and symbols, that narrow some scopes."""
        self.program = program
        self.places = {program.scopes[0]: Place(Domain({}), values)}
        """A scope that is missing never runs."""
        self.inexact_reasons: list[str] = []
        """Reasons why the counts are only bounds."""
        self._runs: dict[Scope, Amount] = {}
        self._unbounded: list[Scope] = []
        for scope in program.scopes[1:]:
            outer = self.places.get(scope.parent) if scope.parent else None
            place = self._enter(scope, outer) if outer else None
            if place and only_where and scope in only_where:
                domain = place.domain.assume(only_where[scope])
                place = place._replace(domain=domain) if domain else None
            if place:
                self.places[scope] = place
        self.jumps = any(self.runs(scope) for scope in program.jumps)
        if self.jumps:
            self.inexact_reasons.append("a break, continue or return may skip some of its work")

    def _enter(self, scope: Scope, outer: Place) -> Place | None:
        if scope.counter is not None:
            return self._enter_loop(scope, scope.counter, outer)
        condition = outer.resolve(scope.condition or TRUE)
        domain = outer.domain.assume(may_hold(condition))
        if domain is None:
            return None
        certain = outer.certain and not condition.data
        return outer._replace(domain=domain, certain=certain, limit=condition)

    def _enter_loop(self, scope: Scope, counter: Var, outer: Place) -> Place | None:
        trips = outer.resolve(scope.trips)
        most = bounds(trips, outer.domain.ranges)[1]
        if math.isinf(most) and not trips.data:
            most = value_range(outer.domain, trips)[1]
        if math.isinf(most):
            self._unbounded.append(scope)
            values = {**outer.values, counter: unknown_value()}
            return Place(outer.domain, values, certain=False, bounded=False)
        if most <= 0:
            return None
        box = outer.domain.extended(counter, int(most))
        domain: Domain | None = box
        if trips.parts:
            domain = box.assume(may_hold(nonnegative(trips - counter.term - 1, box.ranges)))
        certain = outer.certain and not trips.data
        return outer._replace(domain=domain, certain=certain, limit=trips) if domain else None

    def runs(self, scope: Scope) -> int:
        """How many times the scope runs, at most."""
        if scope not in self._runs:
            place = self.places.get(scope)
            self._runs[scope] = count_points(place.domain if place else None)
        return self._runs[scope].value

    def obstacle(self) -> str | None:
        """Why the counts are unknown, if they are."""
        endless = "the number of trips of a loop depends on data"
        found = [*self.program.obstacles, *((scope, endless) for scope in self._unbounded)]
        return next((reason for scope, reason in found if self.runs(scope)), None)

    def total(self) -> OpCounts:
        """The sum of all counts, with the larger arm wherever data chooses between two."""
        total: OpCounts = Counter()
        on_data = False
        for scope, place in self.places.items():
            if scope.counts:
                add_counts(total, scope.counts, self.runs(scope))
            on_data = on_data or (place.limit.data and self.runs(scope) > 0)
        if on_data:
            self.inexact_reasons.append("a branch or a loop depends on data")
        if not all(amount.exact for amount in self._runs.values()):
            self.inexact_reasons.append(INTRICATE)
        elif on_data:
            with contextlib.suppress(TooLargeError):
                total.subtract(self._smaller_arms())
        return total

    def _smaller_arms(self) -> OpCounts:
        """What the total holds too much for having counted both arms of branches on data.

        Only the work that is the same in every pass through an arm can be set against the other
        arm's. So work is kept apart by the outermost loop level that its guards refer to.
        """
        excess: OpCounts = Counter()
        within: dict[Scope, dict[float, OpCounts]] = defaultdict(lambda: defaultdict(Counter))
        second_arms = {scope.otherwise: scope for scope in self.places if scope.otherwise}

        def each_pass(arm: Scope) -> OpCounts:
            steady: OpCounts = Counter()
            for level, counts in within[arm].items():
                if level > len(arm.loops):
                    add_counts(steady, counts, 1)
            passes = self.runs(arm)
            return Counter({key: amount // passes for key, amount in steady.items() if passes})

        # A first arm's scope is made before the second's, and both before all that is in them.
        for scope, place in reversed(self.places.items()):
            own, outer = within[scope], within[scope.parent or Scope()]
            if scope.counts:
                add_counts(own[math.inf], scope.counts, self.runs(scope))
            limit = may_hold(place.limit) if scope.condition else place.limit
            for level, counts in own.items():
                add_counts(outer[min(level, _outermost(limit))], counts, 1)
            if place.limit.data and scope in second_arms:
                second = second_arms[scope]
                other = may_hold(self.places[second].limit)
                both = count_points(place.domain.assume(other))
                if not both.exact:
                    raise TooLargeError
                smaller = each_pass(scope) & each_pass(second)
                add_counts(excess, smaller, both.value)
                add_counts(outer[min(_outermost(limit), _outermost(other))], smaller, -both.value)
        if not all(amount.exact for amount in self._runs.values()):
            raise TooLargeError
        return excess


def add_counts(total: OpCounts, counts: OpCounts, times: int) -> None:
    for key, amount in counts.items():
        total[key] += amount * times


def _outermost(term: Term) -> float:
    return min((variable.level for variable in term.free), default=math.inf)


class Needed(NamedTuple):
    """What is left of a call's operations once each repeated subexpression is merged."""

    useful: OpCounts
    """No operation is done again in a loop that it does not depend on."""
    hoisted: OpCounts
    """The same, but only for the loops inside all those that it depends on, as a compiler does."""
    exact: bool


def needed_operations(execution: Execution) -> Needed:
    """Count each operation once for each value of the loops that it depends on."""
    evaluations = cache(partial(_evaluations, execution))
    useful: OpCounts = Counter()
    hoisted: OpCounts = Counter()
    exact = True
    for (scopes, loops), counts in execution.program.distinct.items():
        if live := tuple(scope for scope in scopes if execution.runs(scope)):
            amount = evaluations(Sites(live, loops))
            add_counts(useful, counts, amount.value)
            exact &= amount.exact
            for sites in _after_hoisting(live, loops):
                add_counts(hoisted, counts, evaluations(sites).value)
    return Needed(useful, hoisted, exact)


def operations(counts: OpCounts) -> int:
    return counts["flops"] + counts["int_ops"]


def _after_hoisting(scopes: Sequence[Scope], loops: frozenset[Scope]) -> list[Sites]:
    """Where a compiler leaves an operation. Every thread has its copy, and a vector loop one."""
    by_loops: dict[frozenset[Scope], list[Scope]] = defaultdict(list)
    for scope in scopes:
        stays_in = (s for s in scope.loops if s in loops or s.kind == "parallel" or "Idx" in s.kind)
        depth = max((len(loop.loops) for loop in stays_in), default=0)
        by_loops[frozenset(scope.loops[:depth])].append(scope)
    return [Sites(tuple(sharing), around) for around, sharing in by_loops.items()]


def _evaluations(execution: Execution, sites: Sites) -> Amount:
    runs = sum(map(execution.runs, sites.scopes))
    if len(sites.scopes) == 1 and len(sites.loops) == len(sites.scopes[0].loops):
        return Amount(runs)
    counters = {loop.counter for loop in sites.loops if loop.counter}
    found = count_projection([execution.places[scope].domain for scope in sites.scopes], counters)
    return Amount(min(found.value, runs), found.exact)
