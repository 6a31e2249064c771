"""From a subject, a trace or a device to a report or to roofs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..base.errors import tvm_errors
from ..base.progress import waiting
from ..capture.build import SAVE_BUILDS, Build, builds_of, forget_abandoned
from ..capture.own_runs import Trace, run_of, run_once
from ..data.roofs import Roofs
from ..machine.compute_roofs import COMMON_DTYPES
from ..machine.device import Device
from ..machine.measure import measure_roofs
from ..predict.predict import folded_output_bytes, predict
from ..subjects.inputs import Invocation
from ..subjects.subject import Subject, generate_code, lower_relax
from ..timing.measurements import Measurements
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.relax_patches import without_large_folds
from ..tvm_glue.self_check import require_counting, require_watching
from .child import findings_from_child, needs_child
from .remote import profile_remotely, profile_run_remotely
from .reporting import Profile, Settings, make_profile, measure_run, profile_run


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


def _profile_here(
    subject: Subject, calls: Sequence[Invocation], device: Device, settings: Settings
) -> Profile:
    """Compile, run once, repeat. Made-up inputs that could crash are run in a child process."""
    with waiting("Compiling"):
        module = lower_relax(subject, device.target, settings.pipeline)
        with SAVE_BUILDS.held():
            compiled = generate_code(module, device.target, settings.tir_pipeline)
    builds = builds_of(compiled)
    build = builds[0] if builds else Build({}, {}, device.target)
    if not device.is_gpu and needs_child(build, calls):
        with waiting("Running in a child process"):
            findings = findings_from_child(compiled, build, calls, settings.budget)
        return make_profile(findings, builds, device, settings)
    with waiting("Running"):
        keep = settings.budget > 0 or device.is_gpu
        run = run_once(compiled, calls, device.tvm_device, keep_arguments=keep)
    return profile_run(run, measure_run(run, settings.budget), device, settings)


@unwatched()
def estimate_subject(
    subject: Subject, calls: Sequence[Invocation], target: Any, settings: Settings
) -> Profile:
    """Lower, walk the graph, count. Nothing is run, and no code is generated."""
    require_counting()
    with waiting("Lowering"):
        module = without_large_folds(
            lambda: lower_relax(subject, target, settings.pipeline), folded_output_bytes
        )
        run = predict(module, Build.without_code(module, target), calls).run
        return profile_run(run, Measurements(), None, settings)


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
