"""Counts the points of a domain."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from .domain import FEW_POINTS, Domain, TooLargeError
from .polytope import count_polytope
from .reindex import reindex
from .terms import ZERO

_MOST_CASES = 200


class Amount(NamedTuple):
    """A number, or a bound that the number does not exceed."""

    value: int
    exact: bool = True


def count_points(domain: Domain | None) -> Amount:
    return _count(domain, [_MOST_CASES])


def _count(domain: Domain | None, cases_left: list[int]) -> Amount:
    if domain is not None and not domain.guards:
        return Amount(domain.box_size())
    simple = domain and reindex(domain)
    if not simple:
        return Amount(0)
    total, exact = 1, True
    for factor in simple[0].factors():
        amount = _count_factor(factor, cases_left)
        total, exact = total * amount.value, exact and amount.exact
    return Amount(total, exact or total == 0)


def _count_factor(domain: Domain, cases_left: list[int]) -> Amount:
    if not domain.guards:
        return Amount(domain.box_size())
    sliding = max(filter(domain.slides, domain.ranges), key=domain.extent, default=None)

    def by_listing() -> Amount:
        if sliding is None:
            return Amount(len(domain.points([ZERO])[0]))
        first, last = domain.points([], sliding)
        return Amount(int((last - first + 1).sum()))

    if domain.box_size(v for v in domain.ranges if v is not sliding) <= FEW_POINTS:
        return by_listing()
    bound = domain.box_size()
    cases = domain.cases([]) if cases_left[0] > 0 else None
    if cases is not None:
        cases_left[0] -= 1
        amounts = [_count(case, cases_left) for case, _ in cases]
        bound = min(bound, sum(amount.value for amount in amounts))
        if all(amount.exact for amount in amounts):
            return Amount(bound)
    with contextlib.suppress(TooLargeError):
        return Amount(count_polytope(domain))
    with contextlib.suppress(TooLargeError):
        return by_listing()
    return Amount(bound, exact=False)
