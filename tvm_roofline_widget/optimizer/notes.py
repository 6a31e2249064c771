"""Says what `optimize` did and what it dropped: in a few lines, and step by step."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..core.steps import OptimizationStep, StepOutcome
from ..core.words import listed, plural, ratio, shorten
from .kernel_queue import KernelQueue
from .proposals import META_SCHEDULE
from .recipe import Recipe
from .rewrites.registry import PACK_WEIGHTS, REWRITES

UNCHANGED = (
    "Nothing faster was found that gives the same outputs: the result is the subject itself."
)
_MOST_FAILURES = 3


def contents(recipe: Recipe) -> str:
    rewrites = plural(len(set(recipe.rewrites) & set(REWRITES.values())), "graph rewrite")
    return f"{rewrites} and {plural(len(recipe.schedules), 'new schedule')}"


def summary(
    recipe: Recipe, rewrites: Collection[OptimizationStep], queue: KernelQueue, ending: str | None
) -> Iterator[str]:
    kernels = queue.kernels
    if kept := [name for name, rewrite in REWRITES.items() if rewrite in recipe.rewrites]:
        yield f"Graph: {', '.join(kept)}."
    yield from (f"Dropped {s.name}. {s.reason}" for s in rewrites if s.outcome == "dropped")
    if kernels:
        tried = plural(sum(kernel.search.tried for kernel in kernels), "schedule")
        packed = f", {len(recipe.packings)} with packed weights" if recipe.packings else ""
        share = f"{len(recipe.schedules)} of {len(kernels)}"
        yield f"Kernels: {share} rescheduled{packed}; {tried} tried."
    if trials := sum(kernel.trials for kernel in kernels):
        won = sum(proposal.origin == META_SCHEDULE for proposal in recipe.schedules.values())
        yield f"MetaSchedule: {plural(trials, 'trial')}, which won {plural(won, 'kernel')}."
    if ending:
        untried = [shorten(k.name, 40) for k in queue.worthwhile() if not k.search.tried]
        yield f"{ending}{f' before it reached {listed(untried)}' if untried else ''}."
    failures = []
    for kernel in kernels:
        name, search = shorten(kernel.name, 40), kernel.search
        failures += [f"Dropped for {name} ({origin}): {why}" for origin, why in search.dropped]
        if search.failure:
            failures.append(f"Nothing more was tried on {name}. {search.failure}")
    yield from (shorten(line, 280) for line in failures[:_MOST_FAILURES])
    if more := failures[_MOST_FAILURES:]:
        yield f"{len(more)} more were dropped."


def steps(
    recipe: Recipe,
    rewrites: Mapping[str, OptimizationStep],
    queue: KernelQueue,
    ending: str | None,
    refusals: Sequence[str],
) -> Iterator[OptimizationStep]:
    """`rewrites` are as the search left them. `refusals` say why `recipe` may hold less."""
    cut, refusal = f"{ending} first.", " ".join(refusals)
    for name, rewrite in REWRITES.items():
        step = rewrites.get(name, OptimizationStep(name, "rewrite", "not reached", cut))
        lost = step.outcome == "kept" and rewrite not in recipe.rewrites
        yield step._replace(outcome="dropped", reason=refusal) if lost else step
    packing: tuple[StepOutcome, str] = "skipped", "No schedule that was kept asks for it."
    if recipe.packings:
        packing = "kept", "Store weights as the panels that their kernels read."
    elif ending and not recipe.schedules:
        packing = "not reached", cut
    yield rewrites.get(PACK_WEIGHTS, OptimizationStep(PACK_WEIGHTS, "rewrite", *packing))
    unreached = queue.worthwhile() if ending else []
    for kernel in queue.kernels:
        search, step_of = kernel.search, functools.partial(OptimizationStep, kernel.name, "kernel")
        if (kept := recipe.schedules.get(kernel.name)) is not None:
            speedup = search.speedup if kept is search.best else search.identical_speedup
            reason = (
                f"{kept.origin}: {ratio(speedup)}, of {plural(search.tried, 'schedule')} tried."
            )
            yield step_of("kept", reason, kernel.total_us * (1 - 1 / speedup))
        elif search.best:
            yield step_of("dropped", refusal)
        elif search.failure or search.tried:
            faults = search.dropped[-1].reason if len(search.dropped) >= search.tried > 0 else None
            slower = f"No gain from {plural(search.tried, 'schedule')}."
            yield step_of("dropped", search.failure or faults or slower)
        elif kernel in unreached:
            yield step_of("not reached", cut)
        else:
            little = search.proposals is not None
            yield step_of("skipped", "It has too little to gain." if little else "No rule fits it.")
