"""Softmax, norms and reductions along the last axes: all stages run on one row before the next.

A row's intermediates then stay in L1, and each sum keeps one partial sum in each lane.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import tvm

from ...core.findings import Suggestion
from .scheduler import Problem, Scheduler, StagePlan, Tiles, vector_width
from .stages import Stage


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    if not _runs_along_memory(stage):
        return
    lanes, along = problem.cpu.lanes(stage.dtype), stage.reduced[-1]
    longest = 4 if along.extent >= 64 * lanes else 1
    for width in dict.fromkeys(vector_width(stage, along, lanes, most) for most in (longest, 2)):
        covered = _sharing_rows(stage, problem.stages, width)
        step = (
            f"`sch.split` {width} lanes off its reduction, `sch.rfactor` and `sch.vectorize` them"
        )
        if len(covered) > 1:
            step += ", and `sch.merge` its stages' loops over the rows"
        apply = functools.partial(_apply, covered, stage, width)
        yield StagePlan(Suggestion("rows", step), covered, apply)


def _runs_along_memory(stage: Stage) -> bool:
    if not stage.reduced or not stage.reads:
        return False
    return max(stage.reads, key=stage.footprint).is_contiguous(stage.reduced[-1])


def _sharing_rows(anchor: Stage, stages: Sequence[Stage], width: int) -> tuple[Stage, ...]:
    """All stages if each one's row needs only that same row of the others; else the anchor."""
    rows = [(axis.extent, axis.static) for axis in anchor.spatial]
    places: dict[object, list[int | None]] = {}
    for stage in stages:
        axes = stage.spatial[: len(rows)]
        fits = not stage.reduces or (_runs_along_memory(stage) and axes == stage.spatial)
        # After a second `rfactor`, TVM no longer takes a block with a predicate for a reduction.
        fits &= all(along.divides_by(width) for along in stage.reduced[-1:])
        if not fits or [(axis.extent, axis.static) for axis in axes] != rows:
            return (anchor,)
        for read in stage.reads:
            found = [read.dimension_of(axis) for axis in axes]
            if places.get(read.buffer, found) != found:
                return (anchor,)
        places |= {w.buffer: [w.dimension_of(axis) for axis in axes] for w in stage.writes}
    return tuple(stages)


def _apply(stages: Sequence[Stage], anchor: Stage, width: int, scheduler: Scheduler) -> None:
    sch, depth = scheduler.sch, len(anchor.spatial)
    blocks = {
        stage: scheduler.rfactor(stage, width) if stage.reduces else scheduler.loops(stage)[:1]
        for stage in stages
    }
    if depth and anchor.reduced[-1].divides_by(width):
        # It makes all loops anew, and `rfactor` would refuse the merged ones.
        rows = [sch.get_loops(block)[depth - 1] for own in blocks.values() for block in own]
        with contextlib.suppress(tvm.error.InternalError):  # 0.26 cannot merge all of a kernel.
            sch.merge(*rows)
    sums = {s: scheduler.partial_loops(s, blocks[s][0], width)[0] for s in stages if s.reduces}
    for stage in stages:
        if not stage.reduces and len(stage.spatial) > depth:
            along = stage.spatial[-1]
            lanes = vector_width(stage, along, width)
            last = Tiles(sch.get_loops(blocks[stage][0])[-1], along.extent)
            scheduler.vectorize(scheduler.split(last, along, lanes)[1], along, lanes)
    scheduler.parallel([sums[anchor][a] for a in anchor.spatial], sum(s.cost for s in stages))
    for stage, loops in sums.items():
        first, along = stage.reduced[0], stage.reduced[-1]
        scheduler.finish_sums(blocks[stage][0], loops[first].loop, along, width)
