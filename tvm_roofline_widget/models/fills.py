"""Searches for synthetic integers that are good indices and divisors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi

from ..core.work import Argument, TensorSpec, is_integer
from ..counting.index_check import Hazard

Fills = Mapping[int, int]
"""One number for all the elements of an input, by its position. The others stay as they are."""

_MOST_TRIES = 40
_LARGEST = 1 << 31


class Choice(NamedTuple):
    fills: Fills
    hazard: str | None = None
    """Why the inputs are not safe, if no fills were found that make them so."""


def choose_fills(hazards_of: Callable[[Fills], Sequence[Hazard]]) -> Choice:
    """Find fills that leave no hazard. It changes only inputs that a hazard comes from."""
    first = hazards_of({})
    if not first:
        return Choice({})
    tried: list[Fills] = [{}]
    waiting: list[tuple[Fills, Sequence[Hazard]]] = [({}, first)]
    while waiting and len(tried) < _MOST_TRIES:
        fills, hazards = waiting.pop(min(range(len(waiting)), key=lambda n: len(waiting[n][1])))
        for other in _next_tries(fills, hazards[0]):
            if other not in tried:
                tried.append(other)
                if not (left := hazards_of(other)):
                    return Choice(other)
                waiting.append((other, left))
    return Choice({}, first[0].reason)


def _next_tries(fills: Fills, hazard: Hazard) -> Iterator[Fills]:
    """Fills that might cure a hazard. For an index with an offset, that is a move by the excess."""
    inputs = sorted(hazard.inputs)
    for changed in (*([at] for at in inputs), *([inputs] if inputs[1:] else ())):
        now = fills.get(changed[0], 1)
        for value in (1, 0, now - hazard.excess, now + hazard.excess, 2):
            if abs(value) < _LARGEST:
                yield {**fills, **dict.fromkeys(changed, value)}


def holds_integers(spec: Argument) -> bool:
    """Whether it is a tensor of integers or flags, whatever their width."""
    return isinstance(spec, TensorSpec) and (is_integer(spec.dtype) or spec.dtype == "bool")


def is_plain(dtype: Any) -> bool:
    """Whether NumPy holds a tensor of this type element for element."""
    dtype = tvm_ffi.dtype(dtype)
    return bool(dtype.lanes == 1 and (dtype.bits >= 8 or str(dtype) == "bool"))


def is_fillable(spec: TensorSpec) -> bool:
    return holds_integers(spec) and is_plain(spec.dtype)


def filled(spec: TensorSpec, value: int) -> Any:
    return np.full(spec.shape, np.int64(value).astype(spec.dtype))
