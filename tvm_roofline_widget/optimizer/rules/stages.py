"""A kernel as the rules see it: stages, each with its axes and what it reads."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core.work import Argument, bits_of
from ...counting.sets.algebra import simplify
from ...counting.signature import Header
from ...tvm_glue.block_reader import PlainBlock, fits_int32, plain_blocks
from ...tvm_glue.tir_nodes import Node, descendants, find, spelling
from .indices import mentions, period, slope

_ARITHMETIC = ("add", "sub", "mul", "min", "max", "select")
_CHOICE = "if_then_else"
_COSTLY_OPS = 8
"""What a division or a math function counts for."""


@dataclass(frozen=True, eq=False)
class Axis:
    """An iteration variable of a block."""

    variable: Node
    extent: int
    """At the sizes that are tuned for."""
    static: bool
    peelable: bool
    """TVM can cut a last, partial tile off its loop: it is symbolic, or can be made int32.

    Not if its extent holds a `max`: TVM then takes the first tile for whole, however short.
    """
    reduces: bool
    loops: tuple[int, ...]
    """The positions of its loops in the nest, the most significant first."""

    def divides_by(self, width: int) -> bool:
        return width == 1 or (self.static and self.extent % width == 0)


@dataclass(frozen=True)
class Read:
    """A load, or the store of a stage."""

    buffer: Node
    indices: tuple[Node, ...]

    def uses(self, axis: Axis) -> bool:
        return axis.variable in self._nodes

    @functools.cached_property
    def _nodes(self) -> frozenset[Node]:
        return frozenset(node for index in self.indices for node in descendants(index))

    def slopes(self, axis: Axis) -> list[int | None]:
        return [slope(index, axis.variable) for index in self.indices]

    def repeats(self, axis: Axis) -> bool:
        """Neighbours along the axis read one element, as a group's channels do."""
        return all(step == 0 for step in self.slopes(axis))

    def is_contiguous(self, axis: Axis) -> bool:
        sizes, slopes = self.buffer.tag.shape, self.slopes(axis)
        moving = [step for size, step in zip(sizes, slopes, strict=True) if size.tag != 1]
        return moving[-1:] == [1] and all(step == 0 for step in moving[:-1])

    def dimension_of(self, axis: Axis) -> int | None:
        """The one dimension that the axis runs along, if its index is the axis and no more."""
        used = [at for at, index in enumerate(self.indices) if mentions(index, axis.variable)]
        return used[0] if len(used) == 1 and self.indices[used[0]] is axis.variable else None

    @property
    def spelling(self) -> object:
        return self.buffer, *map(spelling, self.indices)


@dataclass(frozen=True, eq=False)
class Stage:
    """A block that writes each element of its buffers once, or reduces into it."""

    name: str
    axes: tuple[Axis, ...]
    writes: tuple[Read, ...]
    reads: tuple[Read, ...]
    """The distinct ones, without a reduction's own sums."""
    conditions: tuple[Node, ...]
    """On its indices, as in a padding or a concatenation."""
    ops: int
    """Roughly, for each element."""
    serial: bool
    binds: bool
    """Its expression has variables of its own, as fast math's has."""
    loads: Counter[Node]
    """How often each buffer stands in its expression."""
    expanded_loads: Counter[Node]
    """The same, once each variable is replaced by its value."""

    @functools.cached_property
    def spatial(self) -> list[Axis]:
        """The spatial axes that are longer than 1, in the order of the output's dimensions."""
        axes = [axis for axis in self.axes if not axis.reduces and _is_long(axis)]
        return sorted(axes, key=lambda axis: self.writes[0].dimension_of(axis) or 0)

    @property
    def reduced(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.reduces and _is_long(axis)]

    @property
    def reduces(self) -> bool:
        return any(axis.reduces for axis in self.axes)

    @functools.cached_property
    def size(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def cost(self) -> int:
        return self.size * (1 + self.ops)

    @property
    def dtype(self) -> str:
        return self.writes[0].buffer.dtype

    def footprint(self, read: Read) -> int:
        """Bytes, as if no two iterations of the axes that it uses met."""
        elements = math.prod(axis.extent for axis in self.axes if read.uses(axis))
        return elements * bits_of(read.buffer.dtype) // 8

    def period(self, axis: Axis) -> int:
        """The number that a vector's width must divide, or its lanes are loaded one by one."""
        indices = (index for read in self.reads for index in read.indices)
        found = period((*indices, *self.conditions), axis.variable)
        divides = axis.static and (found or not axis.peelable)
        return math.gcd(found, axis.extent) if divides else found


def _is_long(axis: Axis) -> bool:
    return axis.extent > 1 or not axis.static


def read_stages(func: Any, arguments: Sequence[Argument]) -> tuple[list[Stage], Sequence[Node]]:
    """The stages, and the kernel's parameters. It has no stages unless all are plain."""
    header = Header(func)
    values = header.binder.from_arguments(arguments)

    def extent_of(node: Node) -> int | None:
        term = simplify(header.walker.term(node), {}, values)
        return None if term.parts else term.const

    blocks, parameters = plain_blocks(func, header.reader) or [], header.binder.parameters
    narrow = fits_int32(blocks, parameters)
    stages = [_stage(b, [extent_of(var.extent) for var in b.variables], narrow) for b in blocks]
    return [stage for stage in stages if stage and all(stages)], parameters


def _stage(block: PlainBlock, extents: Sequence[int | None], narrow: bool) -> Stage | None:
    axes = []
    for var, extent in zip(block.variables, extents, strict=True):
        slopes = {at: slope(var.binding, loop) for at, loop in enumerate(block.loops)}
        loops = [at for at, loop in enumerate(block.loops) if mentions(var.binding, loop)]
        if not extent or not all(slopes[at] for at in loops):
            return None
        loops.sort(key=lambda at: -(slopes[at] or 0))
        static = var.extent.op == "const"
        peelable = narrow if static else not find("max", var.extent)
        axes.append(Axis(var.variable, extent, static, peelable, var.reduces, (*loops,)))
    used = [at for axis in axes for at in axis.loops]
    statements = block.body.args if block.body.op == "seq" else (block.body,)
    if len(set(used)) < len(used) or any(s.op not in ("store", "bind") for s in statements):
        return None
    writes = tuple(Read(s.args[0], s.args[2:]) for s in statements if s.op == "store")
    written = {write.buffer for write in writes}
    values = [statement.args[1] for statement in statements]
    reads, conditions, ops = _contents(list(values))
    stage = Stage(
        block.name,
        tuple(axes),
        writes,
        tuple(read for read in reads if read.buffer not in written),
        conditions,
        ops,
        block.serial,
        any(node.op == "let" for value in values for node in descendants(value)),
        _loads(values, expanded=False),
        _loads(values, expanded=True),
    )
    updates = any(read.buffer in written for read in reads)
    direct = all(w.dimension_of(axis) is not None for w in writes for axis in stage.spatial)
    return stage if writes and direct and updates == stage.reduces == block.has_init else None


def _contents(values: list[Node]) -> tuple[list[Read], tuple[Node, ...], int]:
    """The distinct loads, the conditions on indices, and the operations of some values."""
    reads: dict[object, Read] = {}
    conditions, ops, bound = [], 0, dict[Node, Node]()
    while values:
        node = values.pop()
        operands = list(node.args)
        if node.op == "load":
            read = Read(node.args[0], node.args[1:])
            reads.setdefault(read.spelling, read)
            operands = [n for index in read.indices for n in descendants(index) if n.op == "load"]
        elif node.op == "let":
            bound[node.args[0]] = node.args[1]
        elif node.op == "select" or (node.op == "call" and node.tag == _CHOICE):
            if not any(part.op == "load" for part in descendants(operands[0], bound)):
                conditions.append(operands.pop(0))
            ops += 1
        elif node.op in ("call", "div", "floordiv", "invoke"):
            ops += _COSTLY_OPS
        else:
            ops += node.op in _ARITHMETIC
        values += operands
    return list(reads.values())[::-1], tuple(conditions), ops


def _loads(values: Sequence[Node], expanded: bool) -> Counter[Node]:
    loads, uses = Counter[Node](), Counter[Node]()
    waiting: list[tuple[Node, int | Node]] = [(value, 1) for value in values]
    while waiting:
        node, times = waiting.pop()
        if isinstance(times, Node):  # A variable's value, which has waited for all its uses.
            times = uses.pop(times, 0)
        if node.op == "let" and expanded:
            variable, value, body = node.args
            waiting += [(value, variable), (body, times)]
        elif node.op == "var":
            uses[node] += times
        else:
            if node.op == "load":
                loads[node.args[0]] += times
            waiting += [(operand, times) for operand in node.args]
    return loads
