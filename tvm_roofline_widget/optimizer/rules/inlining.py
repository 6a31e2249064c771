"""Decides which stages of a kernel are inlined, and gives the stages that then remain."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...tvm_glue.tir_nodes import Node
from .indices import substituted
from .stages import Read, Stage

_CHEAP_OPS = 2
_MOST_LOADS = 6000
"""In one expanded expression. TVM compiles that tree, which each inlined polynomial multiplies."""


def inline(stages: Sequence[Stage], kept: Collection[Node]) -> tuple[list[Stage], list[Stage]]:
    """The stages that go, and those that stay. `kept` are the buffers that must be written."""
    writers = Counter(write.buffer for stage in stages for write in stage.writes)
    inlined, remaining = [], list[Stage]()
    for stage in reversed(stages):
        buffer = stage.writes[0].buffer
        free = not stage.reduces and len(stage.writes) == writers[buffer] == 1
        if free and buffer not in kept and _pays(stage, remaining) and _fits(stage, remaining):
            inlined.append(stage)
            remaining = [_with_inlined(stage, consumer) for consumer in remaining]
        else:
            remaining.insert(0, stage)
    return inlined, remaining


def _pays(stage: Stage, later: Sequence[Stage]) -> bool:
    """Whether inlining computes it no more often than before, or that is next to free."""
    buffer = stage.writes[0].buffer
    users = [consumer for consumer in later for read in consumer.reads if read.buffer is buffer]
    if sum(user.size for user in users) <= stage.size:
        return bool(users)
    if stage.conditions:
        return False
    if any(user.reduces and user.size > stage.size for user in users):
        return stage.ops == 0 and all(is_aligned(stage, read) for read in stage.reads)
    return stage.ops <= _CHEAP_OPS


def _fits(stage: Stage, later: Sequence[Stage]) -> bool:
    """Whether inlining leaves no expression too long to compile, and no variable defined twice."""
    buffer = stage.writes[0].buffer
    if stage.binds and sum(consumer.loads[buffer] for consumer in later) > 1:
        return False
    return all(
        _loads_with(own, buffer, stage.expanded_loads).total() <= max(_MOST_LOADS, own.total())
        for own in (consumer.expanded_loads for consumer in later)
    )


def _loads_with(outer: Counter[Node], buffer: Node, inner: Counter[Node]) -> Counter[Node]:
    """The loads of an expression, once another stands in place of each load of `buffer`."""
    loads = outer.copy()
    copies = loads.pop(buffer, 0)
    return loads + Counter({source: copies * times for source, times in inner.items()})


def is_aligned(stage: Stage, read: Read) -> bool:
    """Whether the stage reads the element that it writes."""
    write = stage.writes[0]
    return all(read.dimension_of(axis) == write.dimension_of(axis) for axis in stage.spatial)


def _with_inlined(stage: Stage, consumer: Stage) -> Stage:
    write = stage.writes[0]
    reads: dict[object, Read] = {}
    conditions, ops = consumer.conditions, consumer.ops
    for read in consumer.reads:
        found = [read]
        if read.buffer is write.buffer:
            values = dict(zip(write.indices, read.indices, strict=True))
            found = [
                Read(inner.buffer, tuple(substituted(index, values) for index in inner.indices))
                for inner in stage.reads
            ]
            conditions += tuple(substituted(condition, values) for condition in stage.conditions)
            ops += stage.ops
        reads |= {each.spelling: each for each in found}
    return replace(
        consumer,
        reads=tuple(reads.values()),
        conditions=conditions,
        ops=ops,
        loads=_loads_with(consumer.loads, write.buffer, stage.loads),
        expanded_loads=_loads_with(consumer.expanded_loads, write.buffer, stage.expanded_loads),
    )
