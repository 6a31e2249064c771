"""Pooling, depthwise convolutions and other reductions whose outputs share no operand.

Neighbouring outputs along the last axis become the lanes of a vector.
"""

import functools
import math
from collections.abc import Iterator

from ...core.findings import Suggestion
from .scheduler import Problem, Scheduler, StagePlan, Tiles, vector_width
from .stages import Stage
from .tiling import Tile, apply_tile, covered_by_tile

_SMALL_WINDOW = 49
_STREAMS = (4, 8)
_CHAINS = 8
"""Independent sums, enough to hide the latency of each step."""


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    if not stage.spatial or not stage.reads or len(stage.writes) != 1:
        return
    columns, lanes = stage.spatial[-1], problem.cpu.lanes(stage.dtype)
    largest = max(stage.reads, key=stage.footprint)
    window = math.prod(axis.extent for axis in stage.reduced)
    is_small = window <= _SMALL_WINDOW and all(axis.static for axis in stage.reduced)
    contiguous = largest.is_contiguous(columns)
    if not contiguous and not (is_small and largest.slopes(columns)[-1]):
        return
    if contiguous and not is_small and columns.extent >= 16 * lanes:
        for streams in _STREAMS:
            step = (
                f"`sch.reorder` the loop over its outputs inside the reduction, `sch.vectorize` "
                f"it, and `sch.unroll` {streams} steps of the reduction inside that"
            )
            sweep = functools.partial(_sweep, stage, lanes, streams)
            yield StagePlan(Suggestion("window", step), (stage,), sweep)
    if not contiguous:
        step = "`sch.unroll` its window, so that LLVM vectorises the loop over its outputs"
        yield StagePlan(Suggestion("window", step), (stage,), functools.partial(_unroll, stage))
    for width in dict.fromkeys(vector_width(stage, columns, lanes, most) for most in (4, 1)):
        rows = stage.spatial[-2] if len(stage.spatial) > 1 else None
        most = _CHAINS // math.ceil(width / lanes)
        height = max(h for h in range(1, most + 1) if not rows or rows.extent % h == 0)
        tile = Tile(columns, width, rows, height if rows and rows.static else 1, largest)
        step = (
            f"`sch.split` {width} outputs off its last axis, `sch.reorder` them inside the "
            "reduction, and `sch.vectorize` them"
        )
        apply = functools.partial(apply_tile, stage, problem, tile)
        yield StagePlan(Suggestion("window", step), covered_by_tile(stage, problem), apply)


def _sweep(stage: Stage, lanes: int, streams: int, scheduler: Scheduler) -> None:
    """Reads a few long rows side by side, and adds them to a row of outputs that stays cached."""
    sch, (block, loops) = scheduler.sch, scheduler.loops(stage)
    *outer, columns = stage.spatial
    *slow, fast = stage.reduced
    width = vector_width(stage, columns, lanes)
    across, vector = scheduler.split(loops[columns], columns, width)
    shares = [loops[axis] for axis in outer]
    if not outer and not across.ragged and across.trips % scheduler.threads == 0:
        share, rest = sch.split(across.loop, [scheduler.threads, None])
        shares, across = [Tiles(share, scheduler.threads)], Tiles(rest, 0)
    down, rows = scheduler.split(loops[fast], fast, streams)
    reduction = [*(loops[axis].loop for axis in slow), down.loop]
    sch.reorder(*reduction, across.loop, rows, vector)
    scheduler.parallel(shares, stage.cost)
    sch.unroll(rows)
    init = scheduler.finish_sums(block, reduction[0], columns, width)
    if across.ragged:
        scheduler.peel(sch.get_loops(init)[-2], columns)


def _unroll(stage: Stage, scheduler: Scheduler) -> None:
    _, loops = scheduler.loops(stage)
    scheduler.parallel([loops[axis] for axis in stage.spatial[:-1]], stage.cost)
    for axis in stage.reduced:
        scheduler.sch.unroll(loops[axis].loop)
