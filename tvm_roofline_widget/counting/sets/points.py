"""Counts the points of a domain: by listing them, or in closed form under linear guards.

Variables are summed out one by one, innermost first, as one would on paper: the running total is a
polynomial in the variables that are left. Where several bounds compete, each wins in a case.
"""

import contextlib
import itertools
import math
from collections import defaultdict
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from .algebra import nonnegative
from .domain import FEW_POINTS, Domain, TooLargeError
from .reindex import reindex
from .terms import ONE, ZERO, Atom, Term, Var, bounds

_MOST_CASES, _MOST_STEPS = 200, 600

Polynomial = dict[tuple[int, ...], Fraction]
"""Coefficients by monomial, which is the sorted serial numbers of its variables."""


class Amount(NamedTuple):
    """A number, or a bound that the number does not exceed."""

    value: int
    exact: bool = True


def count_points(domain: Domain | None, cases_left: list[int] | None = None) -> Amount:
    """Count a domain's points. `cases_left` is the budget that recursive calls share."""
    cases_left = cases_left or [_MOST_CASES]
    if domain is not None and not domain.guards:
        return Amount(domain.box_size())
    simple = domain and reindex(domain)
    if not simple:
        return Amount(0)
    return product([_count_factor(factor, cases_left) for factor in simple[0].factors()])


def product(amounts: list[Amount]) -> Amount:
    total = math.prod(amount.value for amount in amounts)
    return Amount(total, total == 0 or all(amount.exact for amount in amounts))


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
        amounts = [count_points(case, cases_left) for case, _ in cases]
        bound = min(bound, sum(amount.value for amount in amounts))
        if all(amount.exact for amount in amounts):
            return Amount(bound)
    with contextlib.suppress(TooLargeError):
        return Amount(count_polytope(domain))
    with contextlib.suppress(TooLargeError):
        return by_listing()
    return Amount(bound, exact=False)


def count_polytope(domain: Domain) -> int:
    """Count in closed form. Raise TooLargeError if a guard is not linear, or cases are too many."""
    return int(_sum(_from_term(ONE), _without_divisions(domain), [_MOST_STEPS]))


def _inequalities(domain: Domain) -> list[Term]:
    margins = [margin for guard in domain.guards if (margin := guard.margin)]
    if len(margins) < len(domain.guards):
        raise TooLargeError
    return margins


def _without_divisions(domain: Domain | None) -> Domain | None:
    """Gives each quotient a variable. The others determine it, so the count stays the same."""
    while domain is not None:
        inner = [a for t in _inequalities(domain) for s in t.nested() for a in s.parts if a.depth]
        if not inner:
            break
        atom = min(inner, key=lambda a: a.depth)
        if atom.op not in ("floordiv", "floormod") or atom.args[1].parts or atom.args[1].const < 1:
            raise TooLargeError
        dividend, divisor = atom.args[0], atom.args[1].const
        quotient = Var("quotient")
        low, high = bounds(dividend, domain.ranges)
        ranges = {**domain.ranges, quotient: (int(low) // divisor, int(high) // divisor)}
        remainder = dividend - quotient.term * divisor
        changes = {
            Atom("floordiv", atom.args): quotient.term,
            Atom("floormod", atom.args): remainder,
        }
        limits = (nonnegative(margin, ranges) for margin in (remainder, -remainder + (divisor - 1)))
        domain = Domain(ranges, domain.guards).replaced(changes, *limits)
    return domain


def _sum(summand: Polynomial, domain: Domain | None, steps_left: list[int]) -> Fraction:
    if domain is None:
        return Fraction(0)
    if not domain.ranges:
        return summand.get((), Fraction(0))
    steps_left[0] -= 1
    if steps_left[0] < 0:
        raise TooLargeError
    inequalities = _inequalities(domain)
    slopes = {v: [t.parts[v] for t in inequalities if v in t.parts] for v in domain.ranges}
    unit = [v for v, ks in slopes.items() if all(abs(k) == 1 for k in ks)]
    if not unit:
        return _sum_by_residue(summand, domain, inequalities, steps_left)
    variable = min(unit, key=lambda v: len(slopes[v]))
    low, high = domain.ranges[variable]
    lowers = [Term(low), *(variable.term - t for t in inequalities if t.parts.get(variable) == 1)]
    uppers = [Term(high), *(variable.term + t for t in inequalities if t.parts.get(variable) == -1)]
    rest = Domain(
        {v: span for v, span in domain.ranges.items() if v is not variable},
        tuple(guard for guard in domain.guards if variable not in guard.free),
    )
    total = Fraction(0)
    for (i, lower), (j, upper) in itertools.product(enumerate(lowers), enumerate(uppers)):
        # A tie goes to the bound that is listed first.
        margins = [lower - other - int(k < i) for k, other in enumerate(lowers)]
        margins += [other - upper - int(k < j) for k, other in enumerate(uppers)]
        case = rest.assume(*(nonnegative(m, rest.ranges) for m in (*margins, upper - lower)))
        if case is not None:
            total += _sum(_sum_between(summand, variable, lower, upper), case, steps_left)
    return total


def _sum_by_residue(
    summand: Polynomial, domain: Domain, inequalities: list[Term], steps_left: list[int]
) -> Fraction:
    """Takes one variable's residues in turn, which brings another's slopes nearer to 1."""
    options = []
    for term in inequalities:
        gentlest = min((abs(k) for k in term.parts.values() if abs(k) > 1), default=1)
        for v, k in term.parts.items():
            if isinstance(v, Var):
                period = gentlest // math.gcd(k, gentlest)
                extent = domain.extent(v)
                options.append((min(period, extent) if period > 1 else extent, v))
    period, variable = min(options, key=lambda option: option[0])
    if period > steps_left[0]:
        raise TooLargeError
    low, high = domain.ranges[variable]
    total = Fraction(0)
    for start in range(low, low + period):
        ranges = {**domain.ranges, variable: (0, (high - start) // period)}
        value = variable.term * period + start
        case = Domain(ranges, domain.guards).replaced({variable: value})
        total += _sum(_substitute(summand, variable, value), case, steps_left)
    return total


def _from_term(term: Term) -> Polynomial:
    linear: Polynomial = {
        (v.serial,): Fraction(k) for v, k in term.parts.items() if isinstance(v, Var)
    }
    return {(): Fraction(term.const), **linear}


def _substitute(polynomial: Polynomial, variable: Var, value: Term) -> Polynomial:
    factor = _from_term(value)
    powers = [_from_term(ONE)]
    result: Polynomial = defaultdict(Fraction)
    for monomial, coefficient in polynomial.items():
        degree = monomial.count(variable.serial)
        while len(powers) <= degree:
            power: Polynomial = defaultdict(Fraction)
            for (a, j), (b, k) in itertools.product(powers[-1].items(), factor.items()):
                power[tuple(sorted(a + b))] += j * k
            powers.append(power)
        others = tuple(serial for serial in monomial if serial != variable.serial)
        for part, k in powers[degree].items():
            result[tuple(sorted(others + part))] += coefficient * k
    return result


def _sum_between(summand: Polynomial, variable: Var, lower: Term, upper: Term) -> Polynomial:
    running: Polynomial = defaultdict(Fraction)
    for monomial, coefficient in summand.items():
        others = tuple(serial for serial in monomial if serial != variable.serial)
        for degree, k in enumerate(_power_sum(len(monomial) - len(others))):
            running[tuple(sorted(others + (variable.serial,) * degree))] += coefficient * k
    result = _substitute(running, variable, upper + 1)
    for monomial, coefficient in _substitute(running, variable, lower).items():
        result[monomial] -= coefficient
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}


@cache
def _power_sum(degree: int) -> tuple[Fraction, ...]:
    """The coefficients, by power of n, of the sum of x**degree over 0 <= x < n."""
    # Summing (x + 1)**(d + 1) - x**(d + 1) telescopes to n**(d + 1).
    coefficients = [Fraction(0)] * (degree + 1) + [Fraction(1)]
    for lesser in range(degree):
        for power, k in enumerate(_power_sum(lesser)):
            coefficients[power] -= math.comb(degree + 1, lesser) * k
    return tuple(k / (degree + 1) for k in coefficients)
