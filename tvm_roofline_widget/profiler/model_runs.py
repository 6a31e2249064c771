"""The whole runs that `optimize` makes: one for outputs and a profile, and two by turns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ..core.changes import ComparisonData, OutputDifference
from ..core.comparator import Output
from ..core.findings import Findings
from ..core.paired import PairedSamples
from ..core.progress import waiting
from ..measure.child_process import Heartbeat
from ..measure.findings import findings_of, measure_run
from ..measure.isolation import loss_explained, needs_child, note_synthetic, run_in_child
from ..measure.machine.device import Device
from ..measure.output_check import Compiled
from ..measure.timing.side_by_side import run_on_copies
from ..measure.timing.totals import time_totals
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation
from ..models.pairs import Pairing
from ..report.compare.interleaved import compare_interleaved
from .compare import compare_compiled
from .reporting import Profile, Settings, make_profile

_Result = TypeVar("_Result")

LABELS = ("original", "optimized")
ASK_FOR_INPUTS = f"Pass real inputs: `optimize(subject, *inputs)` {ON_THE_COMMAND_LINE}."
_REPEATS_S = 0.2


class Observed(NamedTuple):
    """One run of a compiled subject."""

    findings: Findings
    outputs: list[Output]

    def profile(self, compiled: Compiled, device: Device, settings: Settings) -> Profile:
        return make_profile(self.findings, [compiled[1]], device, settings)


def observe(name: str, compiled: Compiled, calls: Sequence[Invocation], device: Device) -> Observed:
    """Refuses a subject that cannot be run again and again."""
    with waiting("Running"):
        work = functools.partial(_observe, name, device.target, device.index)
        return _run(work, [compiled], calls, device)


def compare_versions(
    compiled: Sequence[Compiled],
    calls: Sequence[Invocation],
    outputs: OutputDifference,
    device: Device,
    settings: Settings,
) -> ComparisonData:
    """Times two versions that have been checked; only the totals on a GPU or for several calls."""
    if not device.is_gpu and len(calls) == 1:
        return compare_compiled(
            compiled, calls[0], Pairing(), lambda *_: outputs, device, settings, LABELS
        )
    with waiting("Timing by turns"):
        work = functools.partial(_time_totals, device.target, device.index, settings.budget)
        observed, turns = _run(work, compiled, calls, device)
    before, after = (
        found.profile(built, device, replace(settings, label=label)).data
        for found, built, label in zip(observed, compiled, LABELS, strict=True)
    )
    return compare_interleaved(before, after, turns, outputs=outputs)


def _run(
    work: Callable[[list[Any], list[Invocation], Heartbeat], _Result],
    compiled: Sequence[Compiled],
    calls: Sequence[Invocation],
    device: Device,
) -> _Result:
    if device.is_gpu or not any(needs_child(build, calls) for _, build in compiled):
        return work([module for module, _ in compiled], list(calls), lambda _: None)
    with loss_explained(ASK_FOR_INPUTS):
        return run_in_child(work, compiled, calls, ASK_FOR_INPUTS)


def _observe(
    name: str,
    target: Any,
    index: int,
    compiled: list[Any],
    calls: list[Invocation],
    heartbeat: Heartbeat,
) -> Observed:
    device = Device.of(target, index=index)
    run, outputs = run_on_copies(name, compiled[0], calls, device.tvm_device, heartbeat)
    measured = measure_run(run, _REPEATS_S, functools.partial(heartbeat, name))
    note_synthetic(run, calls)
    return Observed(findings_of(run, measured, device), outputs)


def _time_totals(
    target: Any,
    index: int,
    seconds: float,
    compiled: list[Any],
    calls: list[Invocation],
    heartbeat: Heartbeat,
) -> tuple[list[Observed], PairedSamples]:
    sides = zip(LABELS, compiled, strict=True)
    observed = [_observe(name, target, index, [module], calls, heartbeat) for name, module in sides]
    tvm_device = Device.of(target, index=index).tvm_device
    return observed, time_totals(compiled, calls, tvm_device, seconds, heartbeat)
