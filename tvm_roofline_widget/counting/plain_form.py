"""Rebuilds what a scheduled kernel computes: one plain loop nest for each of its blocks.

A schedule changes the loops around a block, and keeps the block's own variables and their extents.
So the plain form does nothing twice, and its sums stop where their operands' padding starts.
`live_iterations` then leaves out the results that never reach an output.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..tvm_glue.block_reader import BlockVar, Region, ScheduledBlock, scheduled_blocks
from ..tvm_glue.tir_nodes import Function, Loop, Node, descendants, find, operands_of, spelling
from ..tvm_glue.tir_reader import TirReader
from .execution import Execution
from .intrinsics import DOT_PRODUCTS, MATRIX_CALLS, row_of
from .program import Access, Scope, Storage
from .sets.algebra import join, nonnegative
from .sets.reindex import reindex
from .sets.terms import FALSE, TRUE, Term, bounds

_IndexLimits = list[tuple[float, float]]
"""The least and the greatest index along each axis."""
_ZERO, _ONE = (Node("const", tag=n, dtype="int64") for n in (0, 1))
_NOT_PLAIN = {"for", "while", "allocate", "declare", "evaluate", "invoke", "pointer", "unknown"}


def plain_form(func: Any) -> Function | None:
    """Rebuild the plain form of a PrimFunc that still has its blocks.

    Return None if it could not do less than the kernel, or is not sure to compute the same.
    """
    reader = TirReader()
    blocks = scheduled_blocks(func, reader)
    stages = [stage for stage in map(_stage, blocks) if stage]
    parameters = reader.function(func, body=False).parameters
    inner = dict.fromkeys(b for stage in stages for b in stage.written if b not in parameters)
    if len(stages) < len(blocks) or not inner or not _is_dataflow(stages):
        return None
    copies = {buffer: stage for buffer in inner if (stage := _only_writer(buffer, stages))}
    share_loops = any(
        a.loops[:1] == b.loops[:1] != () and a.written != b.written for a, b in pairwise(stages)
    )
    pads = any(any(_nonzero_where(stage.body.args[1], {})) for stage in copies.values())
    if not (share_loops or pads):
        return None
    for buffer in inner:  # Only accesses to global memory are followed.
        buffer.tag = replace(buffer.tag, scope="global")
    allocations = (Node("allocate", (buffer,)) for buffer in inner)
    nests = (_nest(stage, copies) for stage in stages)
    return Function(parameters, Node("seq", (*allocations, *nests)))


def _stage(block: ScheduledBlock) -> ScheduledBlock | None:
    """The block as statements on single elements, if it can be written so."""
    if block.tiles:
        return _from_tiles(block)
    return None if any(node.op in _NOT_PLAIN for node in descendants(block.body)) else block


def _from_tiles(block: ScheduledBlock) -> ScheduledBlock | None:
    """Undoes `tensorize`. Axes that start at the same index run together."""
    if any(tile.buffer.tag.scope == "warp" for tile in block.tiles):
        return None  # Its axes are threads and registers.
    axes: dict[Hashable, BlockVar] = {}

    def element(tile: Region, *, reduces: bool) -> tuple[Node, set[Hashable]]:
        index, own = [], set[Hashable]()
        for start, extent in tile.ranges:
            if not extent.is_constant(1):
                key = spelling(start, extent) if start.op != "const" else object()
                inner = Node("var", tag="inner", dtype="int64")
                axis = axes.setdefault(key, BlockVar(inner, extent, reduces, _ZERO))
                own.add(key)
                start = Node("add", (start, axis.variable), dtype="int64")
            index.append(start)
        return Node("load", (tile.buffer, *index), False, tile.buffer.dtype), own

    target, written = element(block.tiles[0], reduces=False)
    sources = [element(t, reduces=True) for t in block.tiles[1:] if t.buffer is not target.args[0]]
    loads = [Node("cast", (load,), dtype=target.dtype) for load, _ in sources]
    actions = {_action_of(call.tag) for call in find("call", block.body)}
    summed = [own - written for _, own in sources]
    if "multiply" in actions and len(sources) == 2 and summed[0] == summed[1] != set():
        product = Node("mul", tuple(loads), dtype=target.dtype)
        value = Node("add", (target, product), dtype=target.dtype)
    elif actions & {"load", "store"} and [own for _, own in sources] == [written]:
        (value,) = loads
    elif "fill" in actions and not sources:
        value = Node("call", tag="undef", dtype=target.dtype)
    else:
        return None
    store = Node("store", (target.args[0], value, *target.args[1:]), False, target.dtype)
    return ScheduledBlock(block.loops, (*block.variables, *axes.values()), store)


def _action_of(intrinsic: str) -> str | None:
    if matrix := row_of(intrinsic, MATRIX_CALLS):
        return matrix.action if matrix.plain_tiles else None
    dot = row_of(intrinsic, DOT_PRODUCTS)
    return "multiply" if dot and dot.operations % 2 == 0 else None


def _is_dataflow(stages: Sequence[ScheduledBlock]) -> bool:
    """Whether each element has one final value, so that a block that runs again adds nothing."""
    loops = {loop for stage in stages for loop in stage.loops}
    for at, stage in enumerate(stages):
        extents = (variable.extent for variable in stage.variables)
        if any(not loops.isdisjoint(descendants(root)) for root in (stage.body, *extents)):
            return False
        if any((stage.read - stage.written) & later.written for later in stages[at + 1 :]):
            return False
        for store in find("store", stage.body):
            if stage.spatial - {node for index in store.indices for node in descendants(index)}:
                return False
        if stage.read & stage.written and not _is_reduction(stage, stages[:at]):
            return False
    return True


def _is_reduction(stage: ScheduledBlock, earlier: Sequence[ScheduledBlock]) -> bool:
    """Whether it updates only its own element, which starts anew in any loop that repeats it."""
    stored = set(map(_element, find("store", stage.body)))
    own = (load for load in find("load", stage.body) if load.args[0] in stage.written)
    if not stored.issuperset(map(_element, own)):
        return False
    bound = {node for variable in stage.variables for node in descendants(variable.binding)}
    repeating = set(stage.loops) - bound
    starts = (other for other in earlier if stage.written <= other.written - other.read)
    return any(variable.reduces for variable in stage.variables) and (
        not repeating or any(repeating <= set(start.loops) for start in starts)
    )


def _only_writer(buffer: Node, stages: Sequence[ScheduledBlock]) -> ScheduledBlock | None:
    first, *others = (stage for stage in stages if buffer in stage.written)
    return first if not others and first.body.op == "store" and buffer not in first.read else None


def _nest(stage: ScheduledBlock, copies: Mapping[Node, ScheduledBlock]) -> Node:
    body = stage.body
    if body.op == "store" and body.args[1].op == "add":
        terms = [t for t in body.args[1].args if t.op != "load" or _element(t) != _element(body)]
        # A limit that moves with the output is the operator's own, as a convolution's border is.
        for limit in _nonzero_where(terms[0], copies) if len(terms) == 1 else ():
            if stage.spatial.isdisjoint(descendants(limit)):
                body = Node("if", (limit, body, Node("seq")))
    kind = Loop("serial", frozenset(stage.written))
    once = BlockVar(Node("var", tag="stage", dtype="int64"), _ONE, False, _ZERO)
    for variable in reversed((once, *stage.variables)):
        body = Node("for", (variable.variable, _ZERO, variable.extent, _ONE, body), kind)
    return body


def _nonzero_where(value: Node, copies: Mapping[Node, ScheduledBlock]) -> Iterator[Node]:
    """Upper limits on indices, beyond each of which the value is a padding of zeros."""
    if value.op in ("cast", "mul"):
        for operand in value.args:
            yield from _nonzero_where(operand, copies)
    elif value.op == "select" or (value.op == "call" and value.tag == "if_then_else"):
        condition, inside, outside = value.args
        if outside.is_constant(0):
            limits = operands_of("and", condition)
            if all(part.op == "lt" for part in limits) and not find("load", condition):
                yield from limits
            yield from _nonzero_where(inside, copies)
    elif value.op == "load" and (writer := copies.get(value.args[0])):
        _, stored, *index = writer.body.args
        pairs = zip(index, value.indices, strict=True)
        here = {spelling(theirs): ours for theirs, ours in pairs if theirs.op != "const"}
        theirs = {variable.variable for variable in writer.variables}
        for limit in _nonzero_where(stored, copies):
            moved = _replaced(limit, here)
            if theirs.isdisjoint(descendants(moved)) and not find("load", moved):
                yield moved


def _replaced(node: Node, by_spelling: Mapping[Hashable, Node]) -> Node:
    if (found := by_spelling.get(spelling(node))) or not node.args:
        return found or node
    return replace(node, args=tuple(_replaced(operand, by_spelling) for operand in node.args))


def _element(access: Node) -> Hashable:
    return spelling(access.args[0], *access.indices)


def live_iterations(execution: Execution) -> dict[Scope, Term]:
    """For each nest's innermost loop, a condition outside which its result is never used.

    It goes backwards from the outputs, and keeps a box around what is read of each buffer.
    """
    nests: dict[Scope, list[Access]] = defaultdict(list)
    for access in execution.program.accesses:
        if access.scope in execution.places:
            nests[access.scope.loops[0]].append(access)
    needed: dict[Storage, _IndexLimits] = {}
    limits = {}
    for accesses in reversed(nests.values()):
        writes = [access for access in accesses if access.writes]
        live = TRUE
        if len(writes) == 1 and (innermost := writes[0].scope.loops[-1]).kind != "lanes":
            live = limits[innermost] = _is_needed(execution, writes[0], needed)
        written = {access.view.storage for access in writes}
        for access in accesses:
            storage = access.view.storage
            if storage.parameter is not None or storage in written:
                continue
            if (box := _reach(execution, access, live)) is not None:
                pairs = zip(box, needed.get(storage, box), strict=True)
                needed[storage] = [(min(a, c), max(b, d)) for (a, b), (c, d) in pairs]
    return limits


def _is_needed(execution: Execution, write: Access, needed: dict[Storage, _IndexLimits]) -> Term:
    place, storage = execution.places[write.scope], write.view.storage
    if storage.parameter is not None:
        box: _IndexLimits = [
            (0, bounds(place.resolve(size), {})[1] - 1) for size in write.view.shape
        ]
    elif storage in needed:
        box = needed[storage]
    else:
        return FALSE
    margins = []
    for index, (low, high) in zip(map(place.resolve, write.index), box, strict=True):
        if not index.data and math.isfinite(high - low):
            margins += _margins(index, int(low), int(high))
    return join("and", (nonnegative(margin, {}) for margin in margins))


def _margins(index: Term, low: int, high: int) -> list[Term]:
    """Two terms that are 0 or more within the limits. For a quotient, in terms of its dividend."""
    atom = index.atom
    if atom is not None and atom.op == "floordiv" and not atom.args[1].parts:
        dividend, divisor = atom.args[0], atom.args[1].const
        if divisor > 0:
            return _margins(dividend, low * divisor, (high + 1) * divisor - 1)
    return [index - low, -index + high]


def _reach(execution: Execution, read: Access, live: Term) -> _IndexLimits | None:
    """The box of elements that a load reads where `live` holds; None if it reads nothing."""
    place = execution.places[read.scope]
    domain = place.domain.assume(live)
    simple = domain and reindex(domain, [place.resolve(index) for index in read.index])
    return [bounds(index, simple[0].ranges) for index in simple[1]] if simple else None
