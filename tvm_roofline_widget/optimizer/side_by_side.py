"""Compiles, checks and times versions of a kernel, in whichever process it is called."""

import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.changes import OutputDifference
from ..core.errors import RooflineError, tvm_errors
from ..core.paired import PairedSamples
from ..core.work import TensorSpec
from ..measure.child_process import Heartbeat
from ..measure.machine.device import Device
from ..measure.timing.interleave import KERNEL_SAMPLE_S, less_waiting, time_interleaved
from ..measure.timing.isolated import time_alone, time_one_call_us
from ..tvm_glue.runtime_modules import raw_function
from ..tvm_glue.tensors import address_of, memory_at
from .check import Buffer, Reference, same_bits
from .check_inputs import ArgumentPlan, ArgumentValues
from .rewrites.packing import Packing, pack
from .versions import compile_version

LONG_CALL_US = 30_000
"""One call of this length is a fair sample, even a cold one."""


@dataclass(frozen=True)
class ScheduleJob:
    """A kernel and its inputs, in a form that can be sent to a child process."""

    function: str
    old: Any
    """The module that holds it."""
    target: Any
    plan: ArgumentPlan
    given: ArgumentValues | None
    rtol: float
    hang_limit_s: float
    device_index: int = 0


@dataclass(frozen=True)
class ScheduleTimes:
    turns: PairedSamples
    warning: str | None
    outputs: OutputDifference


@dataclass(eq=False)
class LoadedVersion:
    which: str
    """Its name in errors and heartbeats."""
    library: Any
    function: Any
    packings: dict[int, Packing]
    call_us: float = 0.0
    """Its latest time."""


def compare_schedules(
    job: ScheduleJob, module: Any, budget: float, device: Device, heartbeat: Heartbeat
) -> ScheduleTimes:
    """`heartbeat` is told which version runs next, so that a crash can be traced to it."""
    versions = KernelVersions(job, device, heartbeat)
    new = versions.load("new", module)
    versions.check(new)
    return versions.trial(new, budget)


class _DeviceTensor:
    """One argument on the device. It knows which array it holds, and is spared a second copy."""

    def __init__(self, device: Device, spec: TensorSpec, packing: Packing | None) -> None:
        self._device, self._spec, self._packing = device, spec, packing
        self.tensor: Any = None
        self.holds: Buffer | None = None

    def put(self, value: Buffer) -> None:
        if self.holds is value:
            return
        packing, device = self._packing, self._device
        laid_out = pack(value, packing.axis, packing.width) if packing else value
        if self.tensor is None:
            shape = laid_out.shape if packing else self._spec.shape
            self.tensor = device.empty(shape, self._spec.dtype)
        device.call(functools.partial(self.tensor.copyfrom, laid_out), nbytes=laid_out.nbytes)
        self.holds, self._laid_out = value, laid_out

    def read(self) -> Buffer:
        """The very array that was put, if the tensor is still the same."""
        device, before = self._device, self._laid_out
        assert self.holds is not None
        if before.size and _is_this_cpu(device):
            memory = memory_at(address_of(self.tensor), TensorSpec("uint8", (before.nbytes,)))
            after = np.frombuffer(memory, before.dtype).reshape(before.shape)
        else:
            after = device.call(self.tensor.numpy, nbytes=before.nbytes)
        if same_bits(before, after):
            return self.holds
        self.holds = None
        if self._packing:
            raise RooflineError("The new version gives a wrong result: it writes to a weight.")
        return after.copy()


class KernelVersions:
    """The old version, and one set of tensors for all, so that none has the better addresses."""

    def __init__(self, job: ScheduleJob, device: Device, heartbeat: Heartbeat) -> None:
        self._job, self._device, self._heartbeat = job, device, heartbeat
        self._tensors: dict[tuple[int, Packing | None], _DeviceTensor] = {}
        parameters = job.plan.parameters
        self._written = [at for at, param in enumerate(parameters) if param.written]
        self._updated = [at for at in self._written if not parameters[at].output]
        self.old = self.load("old", job.old)

    def load(self, which: str, module: Any, packings: Iterable[Packing] = ()) -> LoadedVersion:
        device = self._device
        library = device.load(compile_version(module, device.target, which))
        # Fetching a function generates its machine code.
        function = device.call(lambda: device.keep(raw_function(library, self._job.function)))
        return LoadedVersion(which, library, function, {p.parameter: p for p in packings})

    @functools.cached_property
    def reference(self) -> Reference:
        job = self._job
        return Reference(functools.partial(self._run, self.old), job.plan, job.given, job.rtol)

    def check(self, new: LoadedVersion) -> bool:
        """Raises if it is wrong. True if its results are the old one's to the last bit."""
        return self.reference.check(functools.partial(self._run, new))

    def time(self, one: LoadedVersion, other: LoadedVersion, seconds: float) -> PairedSamples:
        timers = [functools.partial(self.take_turn, version) for version in (one, other)]
        return time_interleaved(timers, seconds)

    def trial(self, new: LoadedVersion, seconds: float) -> ScheduleTimes:
        """A version that has passed the check, against the old one."""
        outputs = self.reference.difference(functools.partial(self._run, new))
        return ScheduleTimes(self.time(self.old, new, seconds), self.reference.warning, outputs)

    def take_turn(self, version: LoadedVersion) -> float:
        """Microseconds a call."""
        job, values = self._job, self.reference.values

        def restore() -> list[Any]:
            self._forget(self._updated)
            return self._put(version, values, skipped=set(self._written) - set(self._updated))

        arguments = restore()
        # A second call in a row might take the first one's output for an index or a divisor.
        data_dependent = self._updated and (job.plan.index_bound is not None or job.plan.divides)
        if data_dependent or (version.call_us > LONG_CALL_US and self._device.remote is None):
            self._call(version, arguments)
        else:
            self._heartbeat(version.which)
            timer = self._device.timer(version.library, job.function, arguments, job.hang_limit_s)

            def sample(number: int = 1, repeat: int = 1) -> list[float]:
                return self._measure(functools.partial(timer, number, repeat), 1 + number * repeat)

            samples_us = time_alone(sample, KERNEL_SAMPLE_S, restore if self._updated else None)
            version.call_us = statistics.median(samples_us)
        self._forget(self._written)
        return version.call_us

    def free_tensors(self, kept: LoadedVersion | None = None) -> None:
        """All but those that `kept` takes. They are made again when they are needed."""
        self._tensors = {
            (at, packing): tensor
            for (at, packing), tensor in self._tensors.items()
            if kept and packing in (None, kept.packings.get(at))
        }

    def _forget(self, positions: Sequence[int]) -> None:
        for (at, _), tensor in self._tensors.items():
            if at in positions:
                tensor.holds = None

    def _tensor(self, version: LoadedVersion, at: int) -> _DeviceTensor:
        packing, spec = version.packings.get(at), self._job.plan.parameters[at].argument
        assert isinstance(spec, TensorSpec)
        return self._tensors.setdefault((at, packing), _DeviceTensor(self._device, spec, packing))

    def _put(
        self, version: LoadedVersion, values: ArgumentValues, skipped: Iterable[int] = ()
    ) -> list[Any]:
        """The arguments of a call. What the `skipped` tensors hold does not matter."""
        arguments = list(values)
        for at, value in enumerate(values):
            if isinstance(value, np.ndarray):
                slot = self._tensor(version, at)
                if slot.tensor is None or at not in skipped:
                    slot.put(value)
                arguments[at] = slot.tensor
        return arguments

    def _run(self, version: LoadedVersion, values: ArgumentValues) -> ArgumentValues:
        self._call(version, self._put(version, values))
        return [
            self._tensor(version, at).read() if isinstance(value, np.ndarray) else value
            for at, value in enumerate(values)
        ]

    def _call(self, version: LoadedVersion, arguments: Sequence[Any]) -> None:
        device, call = self._device, functools.partial(version.function, *arguments)
        request = functools.partial(time_one_call_us, call, device.tvm_device)

        def seconds() -> list[float]:
            return [device.call(request, work_s=self._job.hang_limit_s) / 1e6]

        self._heartbeat(version.which)
        with tvm_errors(f"Running the {version.which} version failed"):
            version.call_us = 1e6 * self._measure(seconds, 1)[0]

    def _measure(self, seconds: Callable[[], list[float]], calls: int) -> list[float]:
        return less_waiting(seconds, calls) if _is_this_cpu(self._device) else seconds()


def _is_this_cpu(device: Device) -> bool:
    return device.remote is None and not device.is_gpu
