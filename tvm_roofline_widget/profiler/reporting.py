"""The steps that every route ends in: time a Run, state its findings, hold them to roofs."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..core.errors import NothingRanError, RooflineError
from ..core.findings import Findings
from ..core.gc_pause import gc_paused
from ..core.progress import waiting
from ..core.roofs import Roofs
from ..core.rows import ReportData, RunDevice
from ..measure.capture.build import Build
from ..measure.capture.kernel_source import KernelSource
from ..measure.capture.run import Run
from ..measure.findings import findings_of
from ..measure.machine.device import Device
from ..measure.timing.measurements import Measurements
from ..report.assemble import assemble
from ..tvm_glue.versions import untested_note
from .environment import device_of, environment_of, measured_roofs, with_other_gpus
from .kernel_sources import kernel_sources
from .rules_for_advice import RulesForAdvice

DEFAULT_BUDGET_S = 2.0


@dataclass(frozen=True)
class Settings:
    """What the user chose for a report."""

    machine: Roofs | None = None
    budget: float = DEFAULT_BUDGET_S
    label: str | None = None
    pipeline: Any = None
    tir_pipeline: str | None = None


class Profile(NamedTuple):
    """What a `Report` wraps."""

    data: ReportData
    sources: Mapping[str, KernelSource]
    """By the name of the row."""


def check_budget(budget: float) -> float:
    if not isinstance(budget, numbers.Real) or not (math.isfinite(budget) and budget >= 0):
        raise RooflineError(f"The budget is {budget!r}. Give seconds: a finite number, 0 or more.")
    return float(budget)


@gc_paused()
def make_profile(
    findings: Findings, builds: Sequence[Build], device: Device | None, settings: Settings
) -> Profile:
    if not findings.rows:
        raise NothingRanError(*findings.notes)
    if untested := untested_note():
        findings = replace(findings, notes=(*findings.notes, untested))
    timed = any(row.times for row in findings.rows)
    device = device or (device_of(findings, builds) if timed else None)
    if device and settings.machine is None:
        findings = with_other_gpus(findings, device)
    machine = settings.machine or measured_roofs(findings, builds, device or Device.of(None))
    ran_on = RunDevice(device.info.name, device.threads) if device and timed else None
    rules = RulesForAdvice(builds, findings.host)
    data = assemble(findings, machine, settings.label, environment_of(builds), ran_on, rules)
    return Profile(data, kernel_sources(findings, builds, device))


def profile_run(
    run: Run, measured: Measurements, device: Device | None, settings: Settings
) -> Profile:
    with waiting("Counting"):
        return make_profile(findings_of(run, measured, device), run.builds, device, settings)
