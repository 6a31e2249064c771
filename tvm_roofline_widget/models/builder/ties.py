"""Ties together the inputs' symbols that a model's checks hold to be equal."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from .builder import SizeCheck
from .sizes import Size, as_size, evaluated, is_symbolic, simplified, symbols_in


def learned_sizes(
    shapes: Mapping[str, Sequence[Size]], checks: Sequence[SizeCheck]
) -> tuple[dict[str, list[Size]], list[SizeCheck]]:
    """The inputs' shapes, in which symbols that checks hold equal are tied; and the other checks.

    An exporter may declare apart the lengths of a cache's keys and values, for instance.
    """
    symbols = symbols_in(*(size for shape in shapes.values() for size in shape))
    given = set(map(hash, symbols))
    checks = [c for c in checks if given.issuperset(map(hash, symbols_in(c.condition)))]
    tied = {name: list(shape) for name, shape in shapes.items()}
    for at in range(len(checks)):
        if values := _solved(checks[at].condition, symbols):
            tied = {name: [evaluated(n, values) for n in shape] for name, shape in tied.items()}
            checks = [c._replace(condition=evaluated(c.condition, values)) for c in checks]
    return tied, checks


def _solved(condition: Any, symbols: Sequence[Any]) -> dict[Any, Size]:
    """The last symbol that an equation gives as a number, or as a sum of others, with its value."""
    if isinstance(condition, tvm.tirx.EQ):
        difference = condition.a - condition.b
        for symbol, sign in itertools.product(reversed(symbols), (1, -1)):
            value = simplified(symbol + sign * difference)
            is_free = not any(map(symbol.same_as, symbols_in(value)))
            if is_free and _is_sum(value):
                return {symbol: value}
    return {}


def _is_sum(size: Size) -> bool:
    if isinstance(size := as_size(size), tvm.tirx.Add):
        return _is_sum(size.a) and _is_sum(size.b)
    return isinstance(size, tvm.ir.Var) if is_symbolic(size) else bool(size >= 0)
