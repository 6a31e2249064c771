"""Matrix-vector products that sum along the matrix's rows, and other long sums along memory.

Each lane of a vector keeps a partial sum, for a few rows at once. The lanes are added at the end.
"""

import functools
from collections.abc import Iterator

from ...core.findings import Suggestion
from .scheduler import Problem, Scheduler, StagePlan
from .stages import Stage


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    if len(stage.reads) != 2 or len(stage.writes) != 1 or not stage.reduced or not stage.spatial:
        return
    along, lanes = stage.reduced[-1], problem.cpu.lanes(stage.dtype)
    if along.extent < lanes or not all(read.is_contiguous(along) for read in stage.reads):
        return
    if all(read.uses(axis) for read in stage.reads for axis in stage.spatial):
        return
    for height in (4, 8):
        step = (
            f"`sch.split` {lanes} lanes off its reduction, `sch.rfactor` and `sch.vectorize` "
            f"them, and `sch.unroll` {height} rows inside the reduction"
        )
        apply = functools.partial(_apply, stage, height, lanes)
        yield StagePlan(Suggestion("dot_product", step), (stage,), apply)


def _apply(stage: Stage, height: int, width: int, scheduler: Scheduler) -> None:
    sch, (partial, block) = scheduler.sch, scheduler.rfactor(stage, width)
    matrix, along = max(stage.reads, key=stage.footprint), stage.reduced[-1]
    rows = [axis for axis in stage.spatial if matrix.uses(axis)][-1]
    # The matrix is read once: whatever else shares its rows goes inside them.
    order = sorted(stage.spatial, key=lambda axis: not matrix.uses(axis))
    loops, lanes = scheduler.partial_loops(stage, partial, width)
    height = min(height, rows.extent) if rows.static else height
    loops[rows], tile = scheduler.split(loops[rows], rows, height)
    outer, reduction = [loops[axis] for axis in order], [loops[a].loop for a in stage.reduced]
    sch.reorder(*(tiles.loop for tiles in outer), *reduction, tile, lanes)
    sch.reverse_compute_at(block, outer[-1].loop)
    scheduler.parallel(outer, stage.cost)
    sch.unroll(tile)
    scheduler.finish_sums(partial, reduction[0], along, width)
