"""From a kernel of a report and a new version of it to a comparison of the two."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..core.changes import ComparisonData
from ..core.errors import RooflineError
from ..core.findings import SHORTEST_US
from ..core.paired import PairedSamples, drift_factors, total_speedup
from ..core.progress import waiting
from ..core.roofs import Roofs
from ..core.rows import ReportData, Row
from ..core.words import duration
from ..core.work import Argument
from ..counting.signature import parameters
from ..measure.capture.build import Build
from ..measure.capture.kernel_source import KernelSource
from ..measure.capture.run import Entry, Run
from ..measure.child_process import ChildLostError, Heartbeat, call_in_child
from ..measure.machine.device import Device
from ..measure.timing.hang_limit import hang_limit_s
from ..measure.timing.measurements import Measurements, summarise
from ..measure.timing.opaque_kernels import refuse_blind_run
from ..optimizer.check import ASK, tolerance
from ..optimizer.check_inputs import ArgumentPlan
from ..optimizer.side_by_side import ScheduleJob, ScheduleTimes, compare_schedules
from ..optimizer.versions import new_module, old_module
from ..report.compare.interleaved import compare_interleaved
from ..tvm_glue.call_patches import unwatched
from .reporting import Settings, check_budget, profile_run

_COLD_FACTOR = 2


@unwatched()
def try_schedule(
    machine: Roofs,
    row: Row,
    source: KernelSource,
    schedule: Any,
    inputs: Sequence[Any],
    budget: float,
    remote: Any,
) -> ComparisonData:
    budget = check_budget(budget)
    check_runnable(row, source, remote)
    with waiting("Checking and timing"):
        device = Device.of(source.target, remote, source.device_index, ran=True)
        new = new_module(source, schedule)
        job = schedule_job(row, source, device, inputs)
        if remote is not None or _calls_this_process(job, new):
            times = compare_schedules(job, new, budget, device, lambda _: None)
        else:
            times = _compare_in_child(job, new, budget)
        return trial_data(machine, row, source, new, device, times)


def schedule_job(
    row: Row, source: KernelSource, device: Device, inputs: Sequence[Any] = ()
) -> ScheduleJob:
    old = old_module(source)
    build = source.version(old, device.target)
    counted = build.count(source.function, source.arguments)
    arguments = _revealing_arguments(source, build)
    plan = ArgumentPlan.of(
        parameters(source.prim_func), arguments, counted, row.detail.script or ""
    )
    if source.tables:
        plan = replace(plan, tables=source.tables)
        counted = build.count(source.function, source.arguments, source.tables)
    elif not inputs:
        if device.is_gpu:
            refuse_blind_run(build, source.function, source.arguments, ASK)
        dependence = build.dependence(source.function).parameters
        plan, hazard = plan.with_safe_integers(build.analysis(source.function), dependence)
        if hazard and (device.is_gpu or device.remote is not None):
            raise RooflineError(
                f"{source.function!r} is not run on made-up integers: {hazard}. {ASK}"
            )
    given, rtol = plan.from_user(inputs) if inputs else None, tolerance(plan, counted)
    limit_s = hang_limit_s(counted.work, source.remote, measured_s=(row.time_us or 0) / 1e6)
    name = source.function
    return ScheduleJob(name, old, device.target, plan, given, rtol, limit_s, device.index)


def trial_data(
    machine: Roofs, row: Row, source: KernelSource, new: Any, device: Device, times: ScheduleTimes
) -> ComparisonData:
    """The comparison of the kernel with its version in the module `new`."""

    def report(which: str, module: Any, samples_us: list[float]) -> ReportData:
        run, build, name = Run(), source.version(module, device.target), source.function
        stats = run.stats([build], None, name, source.arguments, on_cpu=not device.is_gpu)
        stats.calls, stats.device_index = 1, device.index
        if source.tables:
            stats.as_run = build.count(name, source.arguments, source.tables)
        run.entries.append(Entry(name, stats))
        alone = summarise(samples_us, "isolated")
        measured = Measurements(alone={stats: alone} if alone else {})
        return profile_run(run, measured, device, Settings(machine, label=which)).data

    modules = old_module(source), new
    before, after = map(report, ("old", "new"), modules, _without_drift(times.turns))
    data = compare_interleaved(before, after, times.turns)
    warnings = filter(None, (times.warning, _slower_in_model(row, data.before.rows[0])))
    return replace(data, warnings=(*data.warnings, *warnings), outputs=times.outputs)


def _without_drift(turns: PairedSamples) -> list[list[float]]:
    old_us, new_us = (max(statistics.median(side), SHORTEST_US) for side in turns.run_us)
    factors = drift_factors(old_us, new_us, total_speedup(turns).ratio)
    return [[f * us for us in side] for f, side in zip(factors, turns.run_us, strict=True)]


def _compare_in_child(job: ScheduleJob, new: Any, budget: float) -> ScheduleTimes:
    """An untried kernel on made-up inputs may well crash."""
    try:
        return call_in_child(functools.partial(_serve, job, new, budget), job.hang_limit_s)
    except ChildLostError as lost:
        which = lost.last_heartbeat
        if which is None:
            message = f"TVM {lost.failure} while it compiled the kernel, in a child process."
            raise RooflineError(message) from None
        if which == "new":
            advice = "The old one did not: look for a wrong index, divisor or loop bound."
        else:
            advice = "Check the inputs." if job.given else f"Its inputs were made up. {ASK}"
        message = f"The {which} version {lost.failure} in a child process. {advice}"
        raise RooflineError(message) from None


def _serve(job: ScheduleJob, new: Any, budget: float, heartbeat: Heartbeat) -> ScheduleTimes:
    device = Device.of(job.target, index=job.device_index)
    return compare_schedules(job, new, budget, device, heartbeat)


def check_runnable(row: Row, source: KernelSource, remote: Any) -> None:
    if row.timing == "none":
        raise RooflineError(
            f"{row.name!r} has no measured time to improve on, as in an estimate. Profile it "
            "first, with `profile(kernel.prim_func)`, and take the kernel from that report."
        )
    if source.remote and remote is None:
        raise RooflineError(
            f"{row.name!r} ran on a remote device. Pass its RPC session again, as remote=."
        )


def _revealing_arguments(source: KernelSource, build: Build) -> list[Argument]:
    """The call's arguments, less any float of 0 or 1, which would hide a lost factor or term."""
    counted = build.analysis(source.function).counted_scalars
    return [
        None if isinstance(value, float) and value in (0, 1) and at not in counted else value
        for at, value in enumerate(source.arguments)
    ]


def _calls_this_process(job: ScheduleJob, new: Any) -> bool:
    """A packed function that the user has registered does not exist in a child process."""
    if not any("call_packed" in module.script() for module in (job.old, new)):
        return False
    if job.given is None and any(
        not param.output and "int" in param.dtype and not isinstance(param.argument, int)
        for param in job.plan.parameters
    ):
        raise RooflineError(
            "The kernel calls a packed function, so it must run in this process, where made-up "
            f"integers could crash it. {ASK}"
        )
    return True


def _slower_in_model(inside: Row, alone: Row) -> str | None:
    if not inside.time_us or not alone.time_us or inside.time_us <= _COLD_FACTOR * alone.time_us:
        return None
    return (
        f"The old version took {duration(inside.time_us)} in the report, and "
        f"{duration(alone.time_us)} alone. A schedule seldom cures that difference, so the real "
        "saving may be smaller."
    )
