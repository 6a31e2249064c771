"""How a kernel is scheduled, read off the loop nest that does most of its work."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..data.findings import LoopNest
from ..data.work import Traits
from ..tvm_glue.tir_nodes import Node, descendants
from ..tvm_glue.tir_reader import TirReader
from .execution import Execution
from .footprint import Footprint
from .program import Access, Arithmetic, OpCounts, Scope, Storage, Varying
from .sets.algebra import simplify
from .sets.domain import Domain
from .sets.points import count_points
from .sets.terms import Atom, Term, Var

_LIBRARY_MATH = frozenset(
    ("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "pow", "erf", "sigmoid")
) | {f"{a}{f}{h}" for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")}
_OPERANDS = ("load", "buffer", "const", "var")
_SERIAL_WEIGHT = 8
"""LLVM cannot vectorise a reduction in the innermost loop, as it does the loops beside it."""
_SYMBOLIC_TRIPS = 256
"""Stands for a symbolic extent: enough to outweigh, and to overflow, any tile."""


def schedule_traits(execution: Execution, total: OpCounts) -> Traits:
    kinds = {key: n for key, n in total.items() if isinstance(key, Arithmetic) and n > 0}
    main = max(kinds, key=kinds.__getitem__, default=None)

    def work(scope: Scope) -> int:
        counts = scope.counts
        each = counts["flops"] + counts["int_ops"] if kinds else counts["accessed_bits"]
        return each and each * execution.runs(scope)

    busiest = max(execution.places, key=work)
    domain = execution.places[busiest].domain
    loops = [(s, domain.extent(s.counter)) for s in busiest.loops if s.counter in domain.ranges]
    tasks = [extent for scope, extent in loops if scope.kind == "parallel"][:1]
    tasks += {s.kind: n for s, n in loops if s.kind.startswith(("blockIdx", "threadIdx"))}.values()
    lanes = math.prod(extent for scope, extent in loops if scope.kind == "vectorized")
    innermost = next((scope.counter for scope, extent in reversed(loops) if extent > 1), None)
    stride, buffer = _largest_step(execution, innermost) if innermost else (1, None)
    return Traits(
        dtype=main and main.dtype,
        tensor_unit=2 * sum(n for key, n in kinds.items() if key.tensor_unit) > sum(kinds.values()),
        scheduled=busiest.lanes > 1 or any(scope.kind != "serial" for scope in busiest.loops),
        parallel_tasks=math.prod(tasks),
        vector_lanes=lanes * busiest.lanes,
        inner_stride=stride,
        strided_buffer=buffer,
        varying_special_ops=min(_varying_special_ops(execution), total["special_ops"]),
    )


def is_elementwise(total: OpCounts, footprints: Sequence[tuple[Storage, Footprint]]) -> bool:
    """Whether something is written, and no element of an argument more than once."""
    written = [(total[storage], f.written.value if f.written else 0) for storage, f in footprints]
    return any(stored for stored, _ in written) and all(a <= b for a, b in written)


def _largest_step(execution: Execution, counter: Var) -> tuple[int, str | None]:
    largest: tuple[int, str | None] = (1, None)
    for access in execution.program.accesses:
        if access.scope in execution.places and any(counter in i.free for i in access.index):
            step = _step_of(execution, access, counter)
            if step > largest[0]:
                largest = (step, access.view.storage.name)
    return largest


def _step_of(execution: Execution, access: Access, counter: Var) -> int:
    """In elements; for a vector access, in whole vectors. 0 where data decides."""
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


def _varying_special_ops(execution: Execution) -> int:
    calls = 0
    for scope, place in execution.places.items():
        for key, amount in scope.counts.items():
            if isinstance(key, Varying):
                # Every thread computes its own copy, and a vector loop one for all lanes.
                kinds = enumerate((loop.kind for loop in scope.loops), 1)
                threads = [depth for depth, kind in kinds if "Idx" in kind or kind == "parallel"]
                level = max(key.level, *threads, 0)
                ranges = {v: span for v, span in place.domain.ranges.items() if v.level <= level}
                guards = tuple(g for g in place.domain.guards if g.free <= ranges.keys())
                distinct = count_points(Domain(ranges, guards)).value
                calls += amount * min(distinct, execution.runs(scope))
    return calls


@dataclass(frozen=True)
class _Store:
    node: Node
    loops: tuple[Node, ...]
    """Those that repeat it, outermost first."""
    reduction: Node | None
    """The innermost loop that adds to the same element again and again."""

    @property
    def work(self) -> int:
        value = self.node.args[1]
        steps = sum(p.dtype == value.dtype and p.op not in _OPERANDS for p in descendants(value))
        weight = _SERIAL_WEIGHT if self.reduction is self.loops[-1] else 1
        return weight * (steps + 1) * value.lanes * math.prod(map(_trips, self.loops))

    @property
    def accumulators(self) -> int:
        inside = self.loops[self.loops.index(self.reduction) + 1 :]
        return self.node.lanes * math.prod(map(_trips, inside))


def nest_of(lowered_func: Any) -> LoopNest | None:
    """From a PrimFunc as it is counted. None if it cannot be read, or stores nothing in a loop."""
    try:
        body = TirReader().function(lowered_func).body
    except Exception:  # Counting says why.
        return None
    bound = {node.args[0]: node.args[1] for node in descendants(body) if node.op in ("bind", "let")}
    stores = [_store(node, loops, bound) for node, loops in _stores(body) if loops]
    if not stores:
        return None
    busiest = max(stores, key=lambda store: (store.work, store.reduction is not None))
    inner = busiest.loops[-1]
    # A tile that is written out by hand is several stores in one loop.
    alike = [store for store in stores if store.reduction and store.reduction is busiest.reduction]
    stride, operand = max(_reduction_strides(busiest, bound), default=(0, None))
    return LoopNest(
        inner_extent=_extent(inner),
        inner_reduces=busiest.reduction is inner,
        accumulators=sum(store.accumulators for store in alike) or None,
        initialises_inside=any(
            store.node.args[0] is busiest.node.args[0]
            and store.reduction is None
            and busiest.reduction in store.loops
            for store in stores
        ),
        reduction_stride=stride,
        reduction_operand=operand,
        math=tuple(sorted({node.tag for node in descendants(body) if _calls_library(node)})),
    )


def _stores(body: Node) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    stack: list[tuple[Node, tuple[Node, ...]]] = [(body, ())]
    while stack:
        node, loops = stack.pop()
        if node.op == "store":
            yield node, loops
            continue
        if node.op == "for" and _trips(node) > 1:
            loops = (*loops, node)
        stack.extend((part, loops) for part in node.args)


def _store(node: Node, loops: tuple[Node, ...], bound: dict[Node, Node]) -> _Store:
    buffer, value, *indices = node.args
    if not any(part.op == "load" and part.args[0] is buffer for part in descendants(value, bound)):
        return _Store(node, loops, None)
    moving = {part for index in indices for part in descendants(index, bound)}
    still = [loop for loop in loops if loop.args[0] not in moving]
    return _Store(node, loops, still[-1] if still else None)


def _reduction_strides(store: _Store, bound: dict[Node, Node]) -> Iterator[tuple[int, str]]:
    """The length of a row, for each operand whose rows the reduction walks down."""
    if store.reduction is None:
        return
    for load in descendants(store.node.args[1], bound):
        if load.op != "load" or load.args[0].op != "buffer":
            continue
        layout, indices = load.args[0].tag, load.args[1:]
        axes = [
            n for n, at in enumerate(indices) if store.reduction.args[0] in descendants(at, bound)
        ]
        row = layout.shape[axes[-1] + 1 :] if axes else ()
        if row and all(size.op == "const" for size in row):
            yield math.prod(int(size.tag) for size in row), layout.name


def _extent(loop: Node) -> int | None:
    extent = loop.args[2]
    return int(extent.tag) if extent.op == "const" else None


def _trips(loop: Node) -> int:
    extent = _extent(loop)
    return _SYMBOLIC_TRIPS if extent is None else extent


def _calls_library(node: Node) -> bool:
    if node.op != "call" or node.tag not in _LIBRARY_MATH:
        return False
    # LLVM turns these powers into arithmetic.
    return (
        node.tag != "pow" or node.args[1].op != "const" or node.args[1].tag not in (-1, 0.5, 1, 2)
    )
