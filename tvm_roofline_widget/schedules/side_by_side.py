"""Compiles, checks and times two versions of a kernel, in whichever process it is called."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.errors import tvm_errors
from ..machine.device import Device
from ..timing.child_process import Heartbeat
from ..timing.isolated import time_alone, time_by_turns, time_one_call_us
from ..tvm_glue.runtime_modules import raw_function
from .check import check
from .check_inputs import ArgumentPlan, ArgumentValues
from .versions import compile_version

_TURN_S = 0.04


@dataclass(frozen=True)
class ScheduleJob:
    """Two versions of a kernel and their inputs, in a form that can be sent to a child process."""

    function: str
    modules: dict[str, Any]
    """Under "old" and "new"."""
    target: Any
    plan: ArgumentPlan
    given: ArgumentValues | None
    rtol: float
    budget: float
    hang_limit_s: float


@dataclass(frozen=True)
class ScheduleTimes:
    samples_us: dict[str, list[float]]
    warning: str | None


def compare_schedules(job: ScheduleJob, device: Device, heartbeat: Heartbeat) -> ScheduleTimes:
    """`heartbeat` is told which version runs next, so that a crash can be traced to it."""
    versions = _Versions(job, device, heartbeat)
    old, new = (functools.partial(versions.run, which) for which in ("old", "new"))
    values, warning = check(old, new, job.plan, job.given, job.rtol)
    versions.put(values)
    timers = {which: functools.partial(versions.time, which, values) for which in job.modules}
    return ScheduleTimes(time_by_turns(timers, job.budget), warning)


class _Versions:
    """Both libraries, and one set of tensors, so that neither has the better addresses."""

    def __init__(self, job: ScheduleJob, device: Device, heartbeat: Heartbeat) -> None:
        self._job, self._device, self._heartbeat = job, device, heartbeat
        self._libraries = {
            which: device.load(compile_version(module, device.target, which))
            for which, module in job.modules.items()
        }
        # Fetching a function generates its machine code.
        self._functions = {
            which: device.call(lambda: device.keep(raw_function(library, job.function)))  # noqa: B023
            for which, library in self._libraries.items()
        }
        self._arguments: dict[int, Any] = {}
        parameters = job.plan.parameters
        self._updated = [
            at for at, param in enumerate(parameters) if param.written and not param.output
        ]

    def put(self, values: ArgumentValues, only: list[int] | None = None) -> None:
        for at in range(len(values)) if only is None else only:
            value, spec = values[at], self._job.plan.parameters[at].argument
            if not isinstance(value, np.ndarray):
                self._arguments[at] = value
                continue
            if at not in self._arguments:
                self._arguments[at] = self._device.empty(spec.shape, spec.dtype)  # type: ignore[union-attr]
            copy = functools.partial(self._arguments[at].copyfrom, value)
            self._device.call(copy, nbytes=value.nbytes)

    def run(self, which: str, values: ArgumentValues) -> ArgumentValues:
        self.put(values)
        self._call(which)
        return [
            self._device.call(self._arguments[at].numpy, nbytes=value.nbytes)
            if isinstance(value, np.ndarray)
            else value
            for at, value in enumerate(values)
        ]

    def time(self, which: str, values: ArgumentValues) -> list[float]:
        restore = functools.partial(self.put, values, self._updated)
        restore()
        plan = self._job.plan
        if self._updated and (plan.index_bound is not None or plan.divides):
            # A second call in a row might take the first one's output for an index or a divisor.
            return [self._call(which)]
        self._heartbeat(which)
        job, arguments = self._job, list(self._arguments.values())
        timer = self._device.timer(
            self._libraries[which], job.function, arguments, job.hang_limit_s
        )
        return time_alone(timer, _TURN_S, restore if self._updated else None)

    def _call(self, which: str) -> float:
        """Microseconds."""

        call = functools.partial(self._functions[which], *self._arguments.values())
        request = functools.partial(time_one_call_us, call, self._device.tvm_device)

        self._heartbeat(which)
        with tvm_errors(f"Running the {which} version failed"):
            return self._device.call(request, work_s=self._job.hang_limit_s)
