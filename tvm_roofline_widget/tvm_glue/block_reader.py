"""Reads the blocks of a PrimFunc that is not lowered yet."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .formulas import buffer_of
from .tir_nodes import Node, Step, descendants, find, run
from .tir_reader import TirReader

_SPATIAL, _REDUCE = 0, 2


@dataclass(frozen=True)
class BlockVar:
    """An iteration variable of a block, and how its loops give it a value."""

    variable: Node
    extent: Node
    reduces: bool
    binding: Node


@dataclass(frozen=True)
class PlainBlock:
    """A block, alone in a perfect nest of loops."""

    name: str
    loops: tuple[Node, ...]
    """Their variables, outermost first."""
    serial: bool
    variables: tuple[BlockVar, ...]
    body: Node
    has_init: bool


class Region(NamedTuple):
    """A box of a buffer: the start and the extent along each axis."""

    buffer: Node
    ranges: tuple[tuple[Node, Node], ...]


@dataclass(frozen=True)
class ScheduledBlock:
    """A block that holds no other, or the `init` of one, in whatever loops a schedule has made."""

    loops: tuple[Node, ...]
    """The variables of the loops around it, less those that run once."""
    variables: tuple[BlockVar, ...]
    """Its own and those of the blocks around it, outermost first."""
    body: Node
    tiles: tuple[Region, ...] = ()
    """If it is tensorised, what it writes and then what it reads."""

    @property
    def written(self) -> set[Node]:
        return {store.args[0] for store in find("store", self.body)}

    @property
    def read(self) -> set[Node]:
        return {load.args[0] for load in find("load", self.body)}

    @property
    def spatial(self) -> set[Node]:
        """The variables that do not reduce, and take several values."""
        return {v.variable for v in self.variables if not (v.reduces or v.extent.is_constant(1))}


class _NotBlocksError(Exception):
    """A function holds something that the blocks which were asked for cannot describe."""


def plain_blocks(func: Any, reader: TirReader) -> list[PlainBlock] | None:
    """Read a function's blocks in order, or None unless each is alone in a perfect nest."""
    if type(func.body).__name__ != "SBlockRealize":
        return None
    body = func.body.block.body
    try:
        return [_plain_block(nest, reader) for nest in getattr(body, "seq", [body])]
    except _NotBlocksError:
        return None


def scheduled_blocks(func: Any, reader: TirReader) -> list[ScheduledBlock]:
    """Read a function's innermost blocks in order, or none if it does anything outside them."""
    try:
        return list(_blocks_in(func.body, reader, (), ()))
    except _NotBlocksError:
        return []


def writing_blocks(func: Any, reader: TirReader) -> list[tuple[str, Node, Node]]:
    """Read the name, output buffer and body of each innermost block that writes, in order."""
    found: list[tuple[str, Node, Node]] = []

    def visit(stmt: Any) -> Step[None]:
        before = len(found)
        for part in _parts(stmt):
            yield visit(part)
        if type(stmt).__name__ == "SBlock" and len(found) == before and len(stmt.writes):
            written = reader.expression(buffer_of(stmt.writes[0]))
            found.append((str(stmt.name_hint), written, reader.expression(stmt.body)))

    run(visit(func.body))
    return found


def fits_int32(blocks: Sequence[PlainBlock], parameters: Sequence[Node]) -> bool:
    """Whether `ForceNarrowIndexToInt32` would change only the type of the function's indices."""
    if any(parameter.op != "buffer" for parameter in parameters):
        return False
    for root in (*parameters, *(block.body for block in blocks)):
        for node in descendants(root):
            if node.op in ("buffer", "cast") and node.dtype in ("int64", "uint64"):
                return False
            sizes = node.tag.shape if node.op == "buffer" else ()
            if node.op == "const" and node.dtype == "int64":
                sizes = (node,)
            if any(size.op != "const" for size in sizes):
                return False
            if abs(math.prod(size.tag for size in sizes)) >= 1 << 30:
                return False
    return True


def read_number(block: Any, name: str, dimension: int, variable: int) -> int:
    """The number by which schedule primitives know a buffer that a block reads.

    Names can repeat. It is then the one whose index in `dimension` is the block's `variable`.
    """
    index = block.iter_vars[variable].var

    def fit(number: int) -> tuple[bool, bool]:
        read = block.reads[number]
        ranges = list(read.region)[dimension : dimension + 1]
        return buffer_of(read).name == name, any(each.min.same_as(index) for each in ranges)

    return max(range(len(block.reads)), key=fit)


def _plain_block(stmt: Any, reader: TirReader) -> PlainBlock:
    loops = []
    while type(stmt).__name__ == "For":
        loops.append(stmt)
        stmt = stmt.body
    variables = _variables(stmt, reader)
    return PlainBlock(
        str(stmt.block.name_hint),
        tuple(reader.expression(loop.loop_var) for loop in loops),
        not any(loop.kind for loop in loops),
        variables,
        reader.expression(stmt.block.body),
        stmt.block.init is not None,
    )


def _blocks_in(
    stmt: Any, reader: TirReader, loops: tuple[Node, ...], variables: tuple[BlockVar, ...]
) -> Iterator[ScheduledBlock]:
    kind, read = type(stmt).__name__, reader.expression
    if kind == "For" and getattr(stmt.extent, "value", None) != 1:
        loops = (*loops, read(stmt.loop_var))
    if kind in ("For", "SeqStmt", "IfThenElse"):
        for part in _parts(stmt):
            yield from _blocks_in(part, reader, loops, variables)
        return
    own, block = _variables(stmt, reader), stmt.block
    if any(getattr(var.dom.min, "value", None) != 0 for var in block.iter_vars):
        raise _NotBlocksError
    if block.match_buffers and (block.init is not None or len(block.writes) != 1):
        raise _NotBlocksError
    tiles = tuple(
        Region(read(buffer_of(each)), tuple((read(r.min), read(r.extent)) for r in each.region))
        for each in ((*block.writes, *block.reads) if block.match_buffers else ())
    )
    spatial = tuple(variable for variable in own if not variable.reduces)
    for part, its_own in ((block.init, spatial), (block.body, own)):
        if not tiles and _holds_block(part):
            yield from _blocks_in(part, reader, loops, (*variables, *its_own))
        elif part is not None:
            body = read(part)
            roots = [start for tile in tiles for start, _ in tile.ranges] or [body]
            used = {node for root in roots for node in descendants(root)}
            outer = tuple(variable for variable in variables if variable.variable in used)
            yield ScheduledBlock(loops, (*outer, *its_own), body, tiles)


def _variables(realize: Any, reader: TirReader) -> tuple[BlockVar, ...]:
    if type(realize).__name__ != "SBlockRealize":
        raise _NotBlocksError
    iter_vars, read = realize.block.iter_vars, reader.expression
    if any(var.iter_type not in (_SPATIAL, _REDUCE) for var in iter_vars):
        raise _NotBlocksError
    return tuple(
        BlockVar(read(var.var), read(var.dom.extent), var.iter_type == _REDUCE, read(value))
        for var, value in zip(iter_vars, realize.iter_values, strict=True)
    )


def _parts(stmt: Any) -> list[Any]:
    parts = (getattr(stmt, field, None) for field in ("block", "body", "then_case", "else_case"))
    return list(getattr(stmt, "seq", [part for part in parts if part is not None]))


def _holds_block(stmt: Any) -> bool:
    return type(stmt).__name__ == "SBlockRealize" or any(map(_holds_block, _parts(stmt)))
