"""Schedules a reduction as tiles of sums, each finished and written while it is in registers."""

from dataclasses import dataclass, replace
from typing import Any

from ...tvm_glue.block_reader import read_number
from ..rewrites.packing import Packing, lay_out_in_panels
from .inlining import is_aligned
from .scheduler import Problem, Scheduler, Tiles
from .stages import Axis, Read, Stage

_UNROLLED_TAPS = 3
_LONG_EPILOGUE_OPS = 12


@dataclass(frozen=True)
class Tile:
    """`height` rows of `width` lanes."""

    columns: Axis
    width: int
    rows: Axis | None
    height: int
    operand: Read
    """The one that is loaded as vectors."""
    packed: bool = False
    """The operand is a constant, and is laid out as one panel for each tile of columns."""
    copied: bool = False
    """The kernel copies each panel of the operand before it uses it."""
    columns_outside: bool = False
    """All rows use one panel before the next is touched."""
    group: int = 0
    """The channels of a group, if the width does not divide them. Each is then tiled alone."""

    @property
    def run(self) -> Axis:
        """What is cut into tiles of `width`."""
        return replace(self.columns, extent=self.group) if self.group else self.columns


def is_packable(stage: Stage, problem: Problem, operand: Read, columns: Axis) -> bool:
    alone = problem.readers(operand.buffer) == [stage]
    once = sum(read.buffer is operand.buffer for read in stage.reads) == 1
    direct = operand.dimension_of(columns) is not None
    return (
        operand.buffer in problem.constants and alone and once and direct and _is_movable(operand)
    )


def _is_movable(access: Read) -> bool:
    """`transform_layout` refuses indices of two types, as TOPI makes for a symbolic batch."""
    return len({index.dtype for index in access.indices}) == 1


def covered_by_tile(stage: Stage, problem: Problem) -> tuple[Stage, ...]:
    """The reduction, and its epilogue: a lone consumer that works element by element."""
    buffer, consumers = stage.writes[0].buffer, problem.consumers(stage)
    if buffer in problem.parameters or len(consumers) != 1 or consumers[0].reduces:
        return (stage,)
    (last,) = consumers
    later = {s.writes[0].buffer for s in problem.stages[problem.stages.index(stage) + 1 :]}
    same_size = [axis.extent for axis in last.spatial] == [axis.extent for axis in stage.spatial]
    aligned = all(is_aligned(last, read) for read in last.reads if read.buffer is buffer)
    waits = any(read.buffer in later for read in last.reads)
    return (stage, last) if same_size and aligned and not waits else (stage,)


def apply_tile(stage: Stage, problem: Problem, tile: Tile, scheduler: Scheduler) -> None:
    sch, covered = scheduler.sch, covered_by_tile(stage, problem)
    block, loops = scheduler.loops(stage)
    operand = _operand_number(sch.get(block), stage, tile)
    if tile.packed:
        at = _in_panels(sch, block, ("read", operand), tile.operand, tile)
        parameter = problem.parameters.index(tile.operand.buffer)
        scheduler.packings.append(Packing(parameter, at, tile.width))
    last = sch.get_sblock(covered[1].name) if covered[1:] else sch.cache_write(block, 0, "global")
    panel = sch.cache_read(block, operand, "global") if tile.copied else None

    in_group = []
    if tile.group:
        loops[tile.columns], channels = scheduler.split(
            loops[tile.columns], tile.columns, tile.group
        )
        across, lanes = scheduler.split(Tiles(channels, tile.group), tile.run, tile.width)
        in_group.append(across)
    else:
        loops[tile.columns], lanes = scheduler.split(loops[tile.columns], tile.columns, tile.width)
    inner = [lanes]
    if tile.rows:
        loops[tile.rows], rows = scheduler.split(loops[tile.rows], tile.rows, tile.height)
        inner.insert(0, rows)
    order = _outer_order(stage, tile)
    outer, reduced = [loops[axis] for axis in order], _reduction_order(stage, tile)
    sch.reorder(*(t.loop for t in (*outer, *in_group, *(loops[axis] for axis in reduced))), *inner)

    _write_back(scheduler, stage, covered[-1], tile, last, outer[-1])
    if panel is not None:
        _copy_panel(scheduler, tile, panel, loops[tile.columns])
        outer = outer[: order.index(tile.columns) + 1]
    # LLVM keeps the sums in registers only if it can tell that its rows do not overlap.
    overlaps = tile.columns is not stage.spatial[-1] or not tile.columns.static
    if overlaps and _is_movable(stage.writes[0]):
        _in_panels(sch, block, ("write", 0), stage.writes[0], tile)
    scheduler.parallel(outer, stage.cost)
    for loop in inner[:-1]:
        sch.unroll(loop)
    if reduced and reduced[-1].static and reduced[-1].extent <= _UNROLLED_TAPS:
        sch.unroll(loops[reduced[-1]].loop)
    first = loops[reduced[0]].loop if reduced else inner[0]
    scheduler.finish_sums(block, first, tile.run, tile.width)


def _outer_order(stage: Stage, tile: Tile) -> list[Axis]:
    others = [axis for axis in stage.spatial if axis is not tile.columns]
    if not tile.columns_outside:
        return [*others, tile.columns]
    batch = [axis for axis in others if tile.operand.uses(axis)]
    return [*batch, tile.columns, *(axis for axis in others if axis not in batch)]


def _reduction_order(stage: Stage, tile: Tile) -> list[Axis]:
    """The reduced axes, in the order in which the vectors lie in memory."""
    return sorted(stage.reduced, key=lambda axis: tile.operand.dimension_of(axis) or 0)


def _operand_number(block: Any, stage: Stage, tile: Tile) -> int:
    name, dimension = tile.operand.buffer.tag.name, tile.operand.dimension_of(tile.columns)
    return read_number(block, name, dimension or 0, stage.axes.index(tile.columns))


def _in_panels(sch: Any, block: Any, buffer: tuple[str, int], access: Read, tile: Tile) -> int:
    """Lay a buffer out as one panel for each tile of columns. Gives the dimension that is cut."""
    at, width = access.dimension_of(tile.columns), tile.width
    assert at is not None
    lay_out_in_panels(sch, block, buffer, Packing(0, at, width))
    return at


def _write_back(
    scheduler: Scheduler, stage: Stage, epilogue: Stage, tile: Tile, block: Any, under: Tiles
) -> None:
    sch = scheduler.sch
    sch.reverse_compute_at(block, under.loop)
    own = sch.get_loops(block)[len(stage.spatial) :]
    if tile.columns is stage.spatial[-1] and tile.width > 1 and not tile.group:
        scheduler.vectorize(own.pop(), tile.columns, tile.width)
        for loop in own if epilogue.ops <= _LONG_EPILOGUE_OPS else ():
            sch.unroll(loop)


def _copy_panel(scheduler: Scheduler, tile: Tile, panel: Any, under: Tiles) -> None:
    sch = scheduler.sch
    sch.compute_at(panel, under.loop)
    contiguous = tile.operand.is_contiguous(tile.columns)
    if (not contiguous or not tile.columns.static) and _is_movable(tile.operand):
        _in_panels(sch, panel, ("write", 0), tile.operand, tile)
    if contiguous and tile.width > 1:
        scheduler.vectorize(sch.get_loops(panel)[-1], tile.columns, tile.width)
