"""From a workload to a faster module: rewrite the graph, implement kernels, check and time."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

from ..core.changes import OutputDifference
from ..core.comparator import Output
from ..core.errors import RooflineError
from ..core.findings import Findings
from ..core.paired import total_speedup
from ..core.progress import waiting
from ..core.roofs import Roofs
from ..core.steps import OptimizationStep
from ..core.words import plural, ratio
from ..measure.capture.build import Build
from ..measure.child_process import OutOfTimeError
from ..measure.compiling import Compiled, compile_module, compile_workload
from ..measure.environment import measured_roofs
from ..measure.output_check import with_checkable_inputs
from ..measure.pair import BRIEF_REPEATS_S, TimedPair, time_pair
from ..measure.runner import Runner
from ..measure.runs import measure_with_outputs
from ..models.pairs import Pairing
from ..models.workload import Workload
from .graph_search import GraphSearch
from .kernels.queue import KernelQueue, model_kernels
from .kernels.search import Searcher
from .model_check import ModelCheck
from .plan import Plan
from .replay import kernels_in
from .rewrites.packing import constant_parameters
from .rewrites.registry import PACK_WEIGHTS, REWRITES
from .script import script_of
from .steps import SearchLog

NAMES = ("original", "optimized")
_GAIN_DESPITE_NOISE = 1.1


class OptimizeRequest(NamedTuple):
    """What the user asked of `optimize`."""

    load: Callable[[], Workload]
    deadline: float
    timing_s: float
    """For timing the result against the original."""
    trials: int = 0
    samples: Sequence[Sequence[Any]] = ()
    skip: Collection[str] = ()
    machine: Roofs | None = None
    """By default, the device's roofs are measured."""


class Optimized(NamedTuple):
    """The outcome of a search."""

    plan: Plan
    module: Any
    script: str
    notes: tuple[str, ...]
    """What was done, and what was dropped."""
    steps: tuple[OptimizationStep, ...]


class Evidence(NamedTuple):
    """The measurements on which that outcome rests."""

    original: Findings
    builds: list[Build]
    """The original's, and then that of the version in `timed`."""
    timed: TimedPair | None
    """The original against the last version that passed the checks, if one did."""
    faster: bool
    """That version is the result."""
    outputs: OutputDifference | None
    workload: Workload
    result: Compiled
    warnings: Sequence[str] = ()


class Optimizer:
    """Searches for a Plan. It keeps each result as it comes, so `finish` can follow any time."""

    def __init__(self, request: OptimizeRequest, runner: Runner) -> None:
        self._request, self._runner, self._device = request, runner, runner.device
        self._load, self._deadline = functools.cache(request.load), request.deadline
        self._rewritten: Any = None
        """What the graph's rewrites make of the module."""
        self.log = SearchLog()

    @functools.cached_property
    def _original(self) -> Compiled:
        return compile_workload(self._load(), self._device.target)

    @functools.cached_property
    def _workload(self) -> Workload:
        return with_checkable_inputs(self._load(), self._original, self._runner)

    @functools.cached_property
    def _first_run(self) -> tuple[Findings, list[Output]]:
        return self._run(self._original, NAMES[0])

    @functools.cached_property
    def _check(self) -> ModelCheck:
        samples, (_, outputs) = self._request.samples, self._first_run
        with self._beyond_the_budget():
            return ModelCheck(self._runner, self._workload, self._original, samples, outputs)

    def search(self) -> None:
        """Choose the rewrites, and then try implementations until the deadline."""
        log = self.log
        try:
            log.skipped = self._skipped()
            log.queue = self._queue_of(*self._choose_graph())
            searcher = Searcher(self._runner.child, self._deadline)
            log.queue.try_rules(searcher)
            if trials := self._request.trials:
                log.queue.try_meta_schedule(searcher, trials)
            log.ending = ""
        except OutOfTimeError:
            log.ending = "The budget ended the search"
        finally:
            self._runner.child.stop()  # It holds kernels, and has run some that are wrong.

    def finish(self) -> tuple[Optimized, Evidence]:
        """Build the best plan that passes the checks. It is the result only if it is faster."""
        refusals, builds, timed = list[str](), [self._original.build], None
        for plan in self._plans():
            rewrites = plural(len(plan.rewrites), "graph rewrite")
            schedules = plural(len(plan.implementations), "new schedule")
            dropped = f"A version with {rewrites} and {schedules} was dropped"
            try:
                compiled = self._compile(module := plan.implement(self._rewritten))
                outputs, both = self._check.require(plan, compiled), (self._original, compiled)
                calls, seconds = self._workload.calls, self._request.timing_s
                timed = time_pair(self._runner, both, calls, Pairing(), seconds)
            except RooflineError as error:
                refusals.append(f"{dropped}. {error}")
                continue
            builds.append(compiled.build)
            speedup, interval = total_speedup(timed.samples)
            if speedup > (1 if interval.excludes_one else _GAIN_DESPITE_NOISE):
                warnings = self._check.warnings
                evidence = Evidence(
                    self._first_run[0],
                    builds,
                    timed,
                    True,
                    outputs,
                    self._workload,
                    compiled,
                    warnings,
                )
                return self._result(plan, module, refusals), evidence
            noise = "" if interval.excludes_one else ", within the noise"
            refusals.append(f"{dropped}, as it was {ratio(speedup)}{noise}.")
            break
        itself = self._check.of_the_original if self.log.graph else None
        evidence = Evidence(
            self._first_run[0], builds, timed, False, itself, self._workload, self._original
        )
        return self._result(Plan(), self._workload.module, refusals), evidence

    def _result(self, plan: Plan, module: Any, refusals: Sequence[str]) -> Optimized:
        script = script_of(plan, self._workload, self._device.target)
        steps = tuple(self.log.steps(plan, " ".join(refusals)))
        notes = *self.log.summary(plan), *refusals, *(self._check.notes if self.log.graph else ())
        return Optimized(plan, module, script, notes, steps)

    def _plans(self) -> Iterator[Plan]:
        """The best plan, and what to fall back on where rounding has changed the outputs."""
        if (graph := self.log.graph) is None:
            return
        searches = [(kernel.name, kernel.search) for kernel in self.log.queue.kernels]
        best = {name: s.best.implementation for name, s in searches if s.best}
        safe = {name: s.best_identical.implementation for name, s in searches if s.best_identical}
        choices = [best, safe, {}]
        for at, implementations in enumerate(choices):
            if (implementations or graph.rewrites) and implementations not in choices[:at]:
                yield replace(graph, implementations=implementations)

    def _skipped(self) -> dict[str, str]:
        """The rewrites that are not to be tried, each with the reason."""
        reasons, rewrites = dict[str, str](), REWRITES.items()
        if not self._check.can_fail:
            blind = "The model's outputs could not show whether it does harm."
            reasons |= {name: blind for name, rewrite in rewrites if rewrite.approximates}
        if self._device.is_gpu:
            for_a_cpu = [name for name, rewrite in rewrites if rewrite.cpu_only]
            reasons |= dict.fromkeys((*for_a_cpu, PACK_WEIGHTS), "It is for a CPU.")
        if not self._workload.is_relax:
            reasons |= dict.fromkeys((*REWRITES, PACK_WEIGHTS), "The module has no Relax function.")
        return reasons | dict.fromkeys(self._request.skip, "You asked to skip it.")

    def _choose_graph(self) -> tuple[Compiled, Findings]:
        """Find the rewrites that pass the checks. Gives their module, compiled and measured."""

        def check(plan: Plan, rewritten: Any) -> tuple[Compiled, Findings]:
            findings, outputs = self._run(compiled := self._compile(rewritten), NAMES[1])
            with self._beyond_the_budget():
                self._check.require(plan, compiled, outputs)
            return compiled, findings

        module = self._workload.module
        # On a GPU, `tvm.compile` first hands some operators to libraries.
        legalize = self._workload.is_relax and not self._device.is_gpu
        graphs = GraphSearch(module, check, legalize=legalize)
        unchanged = Plan(kernels=kernels_in(module)), module, (self._original, self._first_run[0])
        plan, self._rewritten, measured = graphs.choose(self.log.skipped) or unchanged
        self.log.graph, self.log.dropped = plan, graphs.dropped
        return measured

    def _queue_of(self, compiled: Compiled, findings: Findings) -> KernelQueue:
        device, rewritten = self._device, replace(self._workload, module=self._rewritten)
        roofs = self._request.machine or measured_roofs(findings, [compiled.build], device)
        packable = {} if PACK_WEIGHTS in self.log.skipped else constant_parameters(self._rewritten)
        kernels = model_kernels(rewritten, compiled, findings, device, roofs, packable)
        return KernelQueue(kernels, findings.rows)

    def _compile(self, module: Any) -> Compiled:
        return compile_module(replace(self._workload, module=module), self._device.target)

    def _run(self, compiled: Compiled, name: str) -> tuple[Findings, list[Output]]:
        calls, runner = self._workload.calls, self._runner
        with waiting("Running"):
            arguments = compiled, calls, BRIEF_REPEATS_S, name
            isolated = runner.isolates(calls, compiled)
            return runner.run(measure_with_outputs, *arguments, isolated=isolated)

    @contextlib.contextmanager
    def _beyond_the_budget(self) -> Iterator[None]:
        """Move the deadline by the block's time, so that a thorough check costs no speed."""
        start = monotonic()
        yield
        self._deadline += monotonic() - start
