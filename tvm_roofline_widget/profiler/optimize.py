"""From a subject to a faster module: rewrite the graph, schedule kernels, check and compare."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

from ..core.changes import ComparisonData
from ..core.errors import RooflineError
from ..core.progress import waiting
from ..core.steps import OptimizationStep
from ..core.words import ratio
from ..measure.capture.saved_builds import forget_abandoned
from ..measure.child_process import OutOfTimeError
from ..measure.compiling import CompiledSubject
from ..measure.machine.device import Device
from ..measure.output_check import Compiled, calls_to_check
from ..models.inputs import Invocation
from ..models.workload import Subject
from ..optimizer import notes
from ..optimizer.graph_search import GraphSearch
from ..optimizer.kernel_queue import KernelQueue, model_kernels
from ..optimizer.model_check import ModelCheck, given_samples
from ..optimizer.recipe import Recipe, script_of
from ..optimizer.rewrites.fusion import kernels_for_operators
from ..optimizer.rewrites.packing import constant_parameters
from ..optimizer.rewrites.registry import FAST_MATH, FOR_A_CPU, PACK_WEIGHTS, REWRITES
from ..optimizer.search import searching
from ..report.compare.changes import compare_data
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.self_check import require_watching
from .model_runs import ASK_FOR_INPUTS, LABELS, Observed, compare_versions, observe
from .profile import compile_subject, lower_and_compile
from .reporting import Settings

_GAIN_DESPITE_NOISE = 1.1


class OptimizeRequest(NamedTuple):
    """What the user asked of `optimize`."""

    load: Callable[[], tuple[Subject, list[Invocation]]]
    deadline: float
    trials: int = 0
    samples: Sequence[Sequence[Any]] = ()
    skip: Collection[str] = ()
    output_names: Callable[[], Sequence[str]] = tuple


class Optimized(NamedTuple):
    """What an `Optimization` wraps."""

    module: Any
    comparison: ComparisonData
    script: str
    notes: tuple[str, ...]
    """What was done, and what was dropped."""
    steps: tuple[OptimizationStep, ...]


def optimize_subject(request: OptimizeRequest, device: Device, settings: Settings) -> Optimized:
    """Search for a faster module until the deadline.

    The first Ctrl-C ends the search, or has the last check done again. The second is raised.
    """
    require_watching()
    optimizer = _Optimizer(request, device, settings)
    try:
        with waiting("Optimizing"):
            try:
                with unwatched():
                    optimizer.search()
                    return optimizer.finish()
            except KeyboardInterrupt:
                if optimizer.ending is None:
                    optimizer.ending = "Ctrl-C ended the search"
            with waiting("Checking the best so far; Ctrl-C again gives up"), unwatched():
                return optimizer.finish()
    finally:
        vars(optimizer).clear()
        forget_abandoned()


class _Optimizer:
    """Holds each result as it comes, so that `finish` can follow at any moment."""

    def __init__(self, request: OptimizeRequest, device: Device, settings: Settings) -> None:
        self._request, self._device, self._settings = request, device, settings
        self._load, self._deadline = functools.cache(request.load), request.deadline
        self._recipe: Recipe | None = None
        """The graph, once its outputs have passed."""
        self._rewrite_steps: dict[str, OptimizationStep] = {}
        self._queue = KernelQueue([], 0.0, 0.0)
        self.ending: str | None = None
        """What cut the search short; "" if nothing did."""

    @property
    def _subject(self) -> Subject:
        return self._load()[0]

    @functools.cached_property
    def _ready(self) -> CompiledSubject:
        return lower_and_compile(self._subject, self._device.target, self._settings)

    @property
    def _original(self) -> Compiled:
        return self._ready[:2]

    @functools.cached_property
    def _calls(self) -> list[Invocation]:
        return calls_to_check(self._ready, self._load()[1], self._device, ASK_FOR_INPUTS)

    @functools.cached_property
    def _expected(self) -> Observed:
        return observe(LABELS[0], self._original, self._calls, self._device)

    @functools.cached_property
    def _check(self) -> ModelCheck:
        subject, request = self._subject, self._request
        samples = given_samples(subject, self._calls, request.samples)
        first, names = self._expected.outputs, request.output_names()
        with self._beyond_the_budget():
            return ModelCheck(
                subject, self._ready, samples, first, names, self._device, self._compile
            )

    @contextlib.contextmanager
    def _beyond_the_budget(self) -> Iterator[None]:
        """A more thorough check must not leave the user with a slower model."""
        start = monotonic()
        yield
        self._deadline += monotonic() - start

    def search(self) -> None:
        try:
            skipped = self._skipped()
            recipe, compiled, observed = self._checked_graph(skipped)
            self._recipe = recipe
            profile = observed.profile(compiled, self._device, self._settings)
            del compiled
            with searching(self._deadline) as searcher:
                module, model_us = recipe.rewritten, profile.data.weight_us or 0.0
                packable = {} if PACK_WEIGHTS in skipped else constant_parameters(module)
                kernels = model_kernels(module, profile, self._calls, self._device, packable)
                self._queue = KernelQueue(kernels, model_us, self._deadline)
                self._queue.try_rules(searcher)
                if trials := self._request.trials:
                    self._queue.try_meta_schedule(searcher, self._device, trials)
            self.ending = ""
        except OutOfTimeError:
            self.ending = "The budget ended the search"

    def finish(self) -> Optimized:
        subject, refusals, before = self._subject, list[str](), None
        for recipe in self._recipes():
            dropped = f"A version with {notes.contents(recipe)} was dropped"
            try:
                module = recipe.module()
                compiled = self._original, self._compile(module)
                outputs = self._check.require(recipe, compiled[1])
                data = compare_versions(
                    compiled, self._calls, outputs, self._device, self._settings
                )
            except RooflineError as error:
                refusals.append(f"{dropped}. {error}")
                continue
            if _is_faster(data):
                data = replace(data, warnings=(*self._check.warnings, *data.warnings))
                return self._result(recipe, module, data, refusals)
            noise = "" if data.significant else ", within the noise"
            refusals.append(f"{dropped}, as it was {ratio(data.speedup)}{noise}.")
            before = data.before
            break
        settings = replace(self._settings, label=LABELS[0])
        before = before or self._expected.profile(self._original, self._device, settings).data
        same = replace(compare_data(before, before)[0], warnings=(notes.UNCHANGED,), doubt=None)
        itself = self._check.of_the_original() if self._recipe else None
        same = replace(same, speedup=1.0, significant=False, outputs=itself)
        return self._result(Recipe(subject, (), subject.module), subject.module, same, refusals)

    def _result(
        self, recipe: Recipe, module: Any, data: ComparisonData, refusals: Sequence[str]
    ) -> Optimized:
        steps = tuple(notes.steps(recipe, self._rewrite_steps, self._queue, self.ending, refusals))
        said = (
            *notes.summary(recipe, self._rewrite_steps.values(), self._queue, self.ending),
            *refusals,
        )
        return Optimized(module, data, script_of(recipe, self._device.target), said, steps)

    def _recipes(self) -> Iterator[Recipe]:
        """The best, and what to fall back on where rounding has changed the model's outputs."""
        if (graph := self._recipe) is None:
            return
        searches = {kernel.name: kernel.search for kernel in self._queue.kernels}
        best = {name: search.best for name, search in searches.items() if search.best}
        safe = {name: s.best_identical for name, s in searches.items() if s.best_identical}
        choices = [best, safe, {}]
        for at, schedules in enumerate(choices):
            changes = schedules or set(graph.rewrites) - {kernels_for_operators}
            if changes and schedules not in choices[:at]:
                yield replace(graph, schedules=schedules)

    def _compile(self, module: Any) -> Compiled:
        subject = replace(self._subject, module=module)
        return compile_subject(subject, self._device.target, self._settings)

    def _skipped(self) -> dict[str, str]:
        """The rewrites that are not to be tried, each with the reason."""
        reasons = {}
        if not self._check.can_fail:
            reasons[FAST_MATH] = "The model's outputs could not show whether it does harm."
        if self._device.is_gpu:
            reasons |= dict.fromkeys(FOR_A_CPU, "It is for a CPU.")
        if not self._subject.is_relax:
            reasons |= dict.fromkeys((*REWRITES, PACK_WEIGHTS), "The module has no Relax function.")
        reasons |= dict.fromkeys(self._request.skip, "You asked to skip it.")
        for name, reason in reasons.items():
            self._rewrite_steps[name] = OptimizationStep(name, "rewrite", "skipped", reason)
        return reasons

    def _checked_graph(self, skipped: Collection[str]) -> tuple[Recipe, Compiled, Observed]:
        def check(recipe: Recipe) -> tuple[Compiled, Observed]:
            compiled = self._compile(recipe.rewritten)
            observed = observe(LABELS[1], compiled, self._calls, self._device)
            with self._beyond_the_budget():
                self._check.require(recipe, compiled, observed.outputs)
            return compiled, observed

        subject = self._subject
        # On a GPU, `tvm.compile` first hands some operators to libraries.
        graphs = GraphSearch(subject, check, legalize=subject.is_relax and not self._device.is_gpu)
        found = graphs.choose(skipped)
        self._rewrite_steps |= graphs.steps
        if found is None:
            return Recipe(subject, (), subject.module), self._original, self._expected
        return found[0], *found[1]


def _is_faster(data: ComparisonData) -> bool:
    speedup = data.speedup or 0.0
    return speedup > (1 if data.significant else _GAIN_DESPITE_NOISE)
