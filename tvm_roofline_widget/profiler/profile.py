"""From a subject, a trace or a device to a report or to roofs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.errors import RooflineError, tvm_errors
from ..core.progress import waiting
from ..core.roofs import Roofs
from ..core.work import TensorSpec
from ..measure.capture.build import Build
from ..measure.capture.own_runs import Trace, run_of, run_once
from ..measure.capture.saved_builds import SAVE_BUILDS, builds_of, forget_abandoned
from ..measure.compiling import CompiledSubject, generate_code, lower_relax
from ..measure.findings import measure_run
from ..measure.isolation import ASK, findings_from_child, needs_child, note_synthetic_shapes
from ..measure.machine.compute_roofs import COMMON_DTYPES
from ..measure.machine.device import Device
from ..measure.machine.measure import measure_roofs
from ..measure.predict.predict import folded_output_bytes, predict
from ..measure.safe_inputs import with_safe_inputs
from ..measure.timing.measurements import Measurements
from ..measure.timing.opaque_kernels import refuse_blind_run
from ..models.inputs import Invocation, SyntheticInput
from ..models.workload import Subject
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.relax_patches import without_large_folds
from ..tvm_glue.self_check import require_counting, require_watching
from .remote import profile_one_by_one, profile_remotely, profile_run_remotely
from .reporting import Profile, Settings, make_profile, profile_run

Reporter = Callable[[Sequence[Invocation], Settings], Profile]


@unwatched()
def profile_subject(
    subject: Subject, calls: Sequence[Invocation], device: Device, settings: Settings
) -> Profile:
    require_watching()
    route = _profile_here if device.remote is None else profile_remotely
    try:
        return route(subject, calls, device, settings)
    finally:
        forget_abandoned()


def compile_subject(subject: Subject, target: Any, settings: Settings) -> tuple[Any, Build]:
    return lower_and_compile(subject, target, settings)[:2]


def lower_and_compile(subject: Subject, target: Any, settings: Settings) -> CompiledSubject:
    if subject.compiled is not None:
        kernels = None if subject.is_relax else subject.module
        return CompiledSubject(subject.compiled, builds_of(subject.compiled)[0], kernels)
    with waiting("Compiling"):
        module = lower_relax(subject, target, settings.pipeline)
        with SAVE_BUILDS.held():
            compiled = generate_code(module, target, settings.tir_pipeline)
    build = next(iter(builds_of(compiled)), None) or Build({}, {}, target)
    return CompiledSubject(compiled, build, module)


def _profile_here(
    subject: Subject, calls: Sequence[Invocation], device: Device, settings: Settings
) -> Profile:
    ready = lower_and_compile(subject, device.target, settings)
    return profile_compiled(ready, device, calls, settings)


def profile_compiled(
    ready: CompiledSubject, device: Device, calls: Sequence[Invocation], settings: Settings
) -> Profile:
    """Run once, and repeat.

    Made-up inputs that could crash are run in a child process. On a GPU they are not run whole.
    """
    compiled, build, lowered = ready
    builds = builds_of(compiled)
    if device.is_gpu:
        _refuse_blind_kernels(build, calls)
    calls, hazard = with_safe_inputs(lowered, ready.library, build, calls, device)
    if not device.is_gpu and needs_child(build, calls):
        with waiting("Running in a child process"):
            findings = findings_from_child(compiled, build, calls, settings.budget)
        return make_profile(findings, builds, device, settings)
    if device.is_gpu and hazard:
        why = f"The model is not run whole on made-up integers: {hazard.rstrip('.')}."
        if lowered is None:
            raise RooflineError(f"{why} {ASK}")
        note = f"{why} Each kernel was timed alone, on integers that are safe for it. {ASK}"
        return profile_one_by_one(lowered, build, ready.library, calls, device, settings, note)
    with waiting("Running"):
        keep = settings.budget > 0 or device.is_gpu
        run = run_once(compiled, calls, device.tvm_device, keep_arguments=keep)
    note_synthetic_shapes(run, calls)
    return profile_run(run, measure_run(run, settings.budget), device, settings)


def _refuse_blind_kernels(build: Build, calls: Sequence[Invocation]) -> None:
    for call in calls:
        if call.entry in build.functions and all(
            isinstance(v, SyntheticInput) for v in call.inputs
        ):
            specs = [v.spec if isinstance(v.spec, TensorSpec) else None for v in call.inputs]
            refuse_blind_run(build, call.entry, specs, ASK)


@unwatched()
def estimate_subject(
    subject: Subject, calls: Sequence[Invocation], target: Any, settings: Settings
) -> Profile:
    """Lower, walk the graph, count. Nothing is run, and no code is generated."""
    return estimator(subject, target, settings)(calls, settings)


def estimator(subject: Subject, target: Any, settings: Settings) -> Reporter:
    """Lowers once, for estimates at any shapes."""
    require_counting()
    with waiting("Lowering"):
        module = without_large_folds(
            subject.module,
            lambda: lower_relax(subject, target, settings.pipeline),
            folded_output_bytes,
        )
        build = Build.without_code(module, target)

    def estimate(calls: Sequence[Invocation], own: Settings) -> Profile:
        with waiting("Finding the calls"):
            run = predict(module, build, calls).run
        return profile_run(run, Measurements(), None, own)

    return estimate


def trace_vm(vm_module: Any, entry: str, arguments: Sequence[Any]) -> Trace:
    require_watching()
    with tvm_errors(f"Running {entry!r} failed"):
        return Trace(vm_module, entry, arguments)


@unwatched()
def profile_trace(trace: Trace, functions: Mapping[str, Any], device: Device) -> Profile:
    """Join a trace with its TIR, and repeat it here, or time its kernels on a remote device."""
    settings = Settings()
    build = Build.of(functions, device.target)
    run = run_of(trace, build)
    if device.remote is not None:
        return profile_run_remotely(run, build, device, settings)
    return profile_run(run, measure_run(run, settings.budget), device, settings)


@unwatched()
def measure_device(target: Any, remote: Any, refresh: bool) -> Roofs:
    device = Device.of(target, remote)
    return measure_roofs(device, device.target, COMMON_DTYPES, refresh)
