"""How a kernel is scheduled, read off the loop nest that does most of its work."""

import itertools
import math
from collections.abc import Iterable

from ..core.work import Traits, Use
from .execution import Execution, operations
from .products import matrix_types
from .program import Access, Arithmetic, OpCounts, Scope
from .sets.algebra import simplify
from .sets.terms import Atom, Term, Var


def schedule_traits(
    execution: Execution, useful: OpCounts, total: OpCounts, uses: tuple[Use, ...]
) -> Traits:
    kinds = {key: n for key, n in useful.items() if isinstance(key, Arithmetic) and n > 0}
    main = max(kinds, key=kinds.__getitem__, default=None)

    def work(scope: Scope) -> int:
        each = operations(scope.counts) if kinds else scope.counts["accessed_bits"]
        return each and each * execution.runs(scope)

    busiest = max(execution.places, key=work)
    domain = execution.places[busiest].domain
    loops = [(s, domain.extent(s.counter)) for s in busiest.loops if s.counter in domain.ranges]
    tasks = [extent for scope, extent in loops if scope.kind == "parallel"][:1]
    tasks += {s.kind: n for s, n in loops if s.kind.startswith(("blockIdx", "threadIdx"))}.values()
    lanes = math.prod(extent for scope, extent in loops if scope.kind == "vectorized")
    innermost = next((scope.counter for scope, extent in reversed(loops) if extent > 1), None)
    stride, buffer = _largest_step(execution, innermost) if innermost else (1, None)
    tensor_unit = 2 * sum(n for key, n in kinds.items() if key.tensor_unit) > sum(kinds.values())
    matrix_dtype, sum_dtype = matrix_types(execution, total) or (None, None)
    return Traits(
        uses=uses,
        opaque=execution.program.opaque,
        dtype=main and main.dtype,
        tensor_unit=tensor_unit,
        matrix_dtype=None if tensor_unit else matrix_dtype,
        sum_dtype=main.sum_dtype if main and tensor_unit else sum_dtype,
        scheduled=busiest.lanes > 1 or any(scope.kind != "serial" for scope in busiest.loops),
        parallel_tasks=math.prod(tasks),
        vector_lanes=lanes * busiest.lanes,
        inner_stride=stride,
        strided_buffer=buffer,
        idle_math=_math_of(execution.program.scopes) - _math_of(execution.places),
    )


def _math_of(scopes: Iterable[Scope]) -> frozenset[str]:
    return frozenset(name for scope in scopes for name in scope.math)


def _largest_step(execution: Execution, counter: Var) -> tuple[int, str | None]:
    steps = [
        (_step_of(execution, access, counter), access.view.storage.name)
        for access in execution.program.accesses
        if access.scope in execution.places and any(counter in i.free for i in access.index)
    ]
    return max([(1, None), *steps], key=lambda step: step[0])


def _step_of(execution: Execution, access: Access, counter: Var) -> int:
    """How far one trip moves an access: in elements, or in whole vectors. 0 where data decides."""
    place = execution.places[access.scope]
    ranges = place.domain.ranges
    element = place.resolve(access.view.element(access.index))
    if all(atom is counter or counter not in atom.free for atom in element.parts):
        step = abs(element.parts.get(counter, 0))
    else:
        # The median of a few steps, so that the jump at the end of a row does not stand for all.
        middle: dict[Atom, Term] = {v: Term(sum(span) // 2) for v, span in ranges.items()}
        low, high = ranges[counter]
        start = max(low, (low + high) // 2 - 2)
        spots = range(start, min(start + 5, high) + 1)
        at = [simplify(element, {}, {**middle, counter: Term(spot)}) for spot in spots]
        moves = [b - a for a, b in itertools.pairwise(at)]
        steps = sorted(0 if move.parts else abs(move.const) for move in moves)
        step = steps[(len(steps) - 1) // 2] if steps else 0
    lanes = [s.trips.const for s in access.scope.loops if s.kind == "lanes"]
    return 1 if lanes and step == lanes[-1] else step
