"""Transposes: square tiles, so that each cache line that is read or written is used whole."""

import functools
from collections.abc import Iterator

from ...core.findings import Suggestion
from ...core.work import bits_of
from .scheduler import Problem, Scheduler, StagePlan
from .stages import Axis, Stage

_LINE_BITS = 512


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    if stage.reduces or len(stage.spatial) < 2 or not stage.reads:
        return
    source, written = max(stage.reads, key=stage.footprint), stage.spatial[-1]
    read = next((axis for axis in stage.spatial[:-1] if source.is_contiguous(axis)), None)
    if read is None or not source.uses(written) or source.is_contiguous(written):
        return
    line = _LINE_BITS // max(bits_of(stage.dtype), 8)
    for side, vectorised in ((line // 2, True), (line, True), (2 * line, False)):
        step = f"tile the two loops by {side}, with `sch.split` and `sch.reorder`"
        apply = functools.partial(_apply, stage, read, side, vectorised)
        yield StagePlan(Suggestion("transpose", step), (stage,), apply)


def _apply(stage: Stage, read: Axis, side: int, vectorised: bool, scheduler: Scheduler) -> None:
    _, loops = scheduler.loops(stage)
    written, inner = stage.spatial[-1], []
    for axis in (read, written):
        width = min(side, axis.extent) if axis.static else side
        loops[axis], within = scheduler.split(loops[axis], axis, width)
        inner.append(within)
    scheduler.sch.reorder(*(tiles.loop for tiles in loops.values()), *inner)
    scheduler.parallel(list(loops.values()), stage.cost)
    if vectorised:
        scheduler.vectorize(within, written, width)
