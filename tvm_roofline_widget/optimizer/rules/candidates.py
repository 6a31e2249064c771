"""From a kernel to a few candidate schedules. None of them is checked or timed here."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm
from tvm.s_tir import Schedule, ScheduleError

from ...core.errors import RooflineError
from ...core.findings import Suggestion
from ...core.work import Argument
from ..rewrites.packing import Packing
from . import dot_product, elementwise, register_tile, rows, transpose, window
from .cpu import Cpu
from .inlining import inline
from .scheduler import Problem, Scheduler, StagePlan
from .stages import Stage, read_stages

_FOR_REDUCTIONS = (dot_product, rows, window)
_FOR_THE_REST = (transpose, elementwise)
_MOST_CANDIDATES = 5
_REFUSALS = (ScheduleError, tvm.error.InternalError)


@dataclass(frozen=True)
class Candidate:
    """A schedule of the kernel, as the function `main`."""

    schedule: Schedule
    packings: tuple[Packing, ...]
    """The parameters whose layout it changed."""
    suggestion: Suggestion
    narrowed: bool = False
    """It began with `ForceNarrowIndexToInt32`: TVM loses the hint to peel an int64 loop."""


def candidates(
    func: Any, arguments: Sequence[Argument], cpu: Cpu, constants: Collection[int] = ()
) -> Iterator[Candidate]:
    """Schedules, the likeliest first. They hold at any shape, and suit that of `arguments`.

    `constants` are the positions of the parameters whose layout they may change.
    """
    module, retry = tvm.IRModule({"main": func}), True
    # TVM 0.26 cannot inline between indices of two types, as TOPI's convolutions have.
    for inlines in (True, False):
        for inlined, plans in _variants(func, arguments, cpu, constants, inlines):
            if not inlined:  # A second round would make the same plans.
                retry = False
            try:
                scheduler = _scheduled(module, inlined, plans, cpu)
                if narrowed := scheduler.needs_int32:
                    narrow = tvm.tirx.transform.ForceNarrowIndexToInt32()(module)
                    scheduler = _scheduled(narrow, inlined, plans, cpu)
                schedule, packings = scheduler.finish(), tuple(scheduler.packings)
            except _REFUSALS:
                continue
            retry = False
            yield Candidate(schedule, packings, _suggestion(inlined, plans[0]), narrowed)
        if not retry:
            return


def _scheduled(module: Any, inlined: list[Stage], plans: list[StagePlan], cpu: Cpu) -> Scheduler:
    scheduler = Scheduler(Schedule(module), cpu)
    for stage in inlined:
        scheduler.sch.compute_inline(scheduler.sch.get_sblock(stage.name))
    for plan in plans:
        plan.apply(scheduler)
    return scheduler


def first_suggestion(func: Any, arguments: Sequence[Argument], cpu: Cpu) -> Suggestion | None:
    """What the first candidate does. No schedule is built."""
    variants = _variants(func, arguments, cpu, (), inlines=True)
    return next((_suggestion(inlined, plans[0]) for inlined, plans in variants), None)


def _variants(
    func: Any, arguments: Sequence[Argument], cpu: Cpu, constants: Collection[int], inlines: bool
) -> Iterator[tuple[list[Stage], list[StagePlan]]]:
    """What to inline, and a plan for each other stage. They differ in the heaviest, the first."""
    try:
        stages, parameters = read_stages(func, arguments)
    except RooflineError:
        return
    inlined, stages = inline(stages, parameters) if inlines else ([], stages)
    problem = Problem(stages, parameters, frozenset(parameters[at] for at in constants), cpu)
    # Reductions choose first, since their plans take in the stages around them.
    ranked = sorted(stages, key=lambda stage: (stage.reduces, stage.cost), reverse=True)
    for lead in itertools.islice(_leading_plans(ranked, problem), _MOST_CANDIDATES):
        plans, done = [lead], set(lead.covers)
        for stage in ranked:
            free = (plan for plan in _plans(stage, problem) if done.isdisjoint(plan.covers))
            if stage not in done and (plan := next(free, None)):
                plans.append(plan)
                done.update(plan.covers)
        yield inlined, plans


def _leading_plans(ranked: Sequence[Stage], problem: Problem) -> Iterator[StagePlan]:
    """The plans of the first stage that has any."""
    for stage in ranked:
        plans = _plans(stage, problem)
        if first := next(plans, None):
            return itertools.chain([first], plans)
    return iter(())


def _plans(stage: Stage, problem: Problem) -> Iterator[StagePlan]:
    """The plans of a register tile, which has no rival; else of the first two rules that fit."""
    if stage.reduces and (plans := list(register_tile.plans(stage, problem))):
        yield from plans
        return
    rules = _FOR_REDUCTIONS if stage.reduces else _FOR_THE_REST
    fitting = filter(None, (list(rule.plans(stage, problem)) for rule in rules))
    yield from itertools.chain.from_iterable(itertools.islice(fitting, 2))


def _suggestion(inlined: Sequence[Stage], lead: StagePlan) -> Suggestion:
    if not inlined or any(stage.reduces for stage in lead.covers):
        return lead.suggestion
    step = f"`sch.compute_inline` its intermediates, then {lead.suggestion.step}"
    return replace(lead.suggestion, step=step)
