"""Stages with no reduction: the last axis is vectorised, and the outer ones are parallel."""

import functools
from collections.abc import Iterator

from ...core.findings import Suggestion
from .scheduler import Problem, Scheduler, StagePlan, vector_width
from .stages import Stage


def plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    if stage.reduces or not stage.spatial:
        return
    last, lanes = stage.spatial[-1], problem.cpu.lanes(stage.dtype)
    width = vector_width(stage, last, lanes)
    loadable = all(read.is_contiguous(last) or read.repeats(last) for read in stage.reads)
    if loadable and width >= min(lanes // 2, last.extent):
        step = f"`sch.split` {width} lanes off its innermost loop, and `sch.vectorize` them"
        yield StagePlan(
            Suggestion("elementwise", step), (stage,), functools.partial(_apply, stage, width)
        )
    step = "keep its loops in the order of its output, for LLVM to vectorise"
    yield StagePlan(Suggestion("elementwise", step), (stage,), functools.partial(_apply, stage, 1))


def _apply(stage: Stage, width: int, scheduler: Scheduler) -> None:
    _, loops = scheduler.loops(stage)
    last = stage.spatial[-1]
    if width > 1:
        loops[last], lanes = scheduler.split(loops[last], last, width)
        scheduler.vectorize(lanes, last, width)
    if stage.conditions and stage.period(last) and not loops[last].ragged and last.static:
        scheduler.peel(loops[last].loop, last)
        loops[last] = loops[last]._replace(ragged=True)
    scheduler.parallel(list(loops.values()), stage.cost)
