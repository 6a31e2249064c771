"""Compiles, checks and times versions of a kernel, in whichever process it is called."""

import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from ...core.changes import OutputDifference
from ...core.errors import RooflineError, tvm_errors
from ...core.paired import PairedSamples
from ...core.work import TensorSpec
from ...measure.child_process import heartbeat
from ...measure.machine.device import Device
from ...measure.timing.interleave import KERNEL_SAMPLE_S, less_waiting, time_interleaved
from ...measure.timing.isolated import time_alone, time_one_call_us
from ...tvm_glue.formulas import nodes_in
from ...tvm_glue.runtime_modules import raw_function
from ...tvm_glue.tensors import address_of, memory_at
from ..rewrites.packing import Packing, pack
from .arguments import ArgumentValues
from .check import Buffer, Reference, same_bits
from .job import BenchJob
from .versions import compile_version

LONG_CALL_US = 30_000
"""One call of this length is a fair sample, even a cold one."""
_SETTLING_S, _SHORTEST_TURN_US = 0.3, 700


class TrialResult(NamedTuple):
    """How a new version of a kernel compares with the old one."""

    samples: PairedSamples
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


def run_trial(job: BenchJob, module: Any, budget: float) -> TrialResult:
    """Check the new version in `module`, and time it against the old one."""
    bench = KernelBench(job)
    new = bench.load("new", module)
    bench.check(new)
    return bench.trial(new, budget)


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
        laid_out = pack(value, packing) if packing else value
        if self.tensor is None:
            shape = laid_out.shape if packing else self._spec.shape
            self.tensor = device.empty(shape, self._spec.dtype)
        device.call(functools.partial(self.tensor.copyfrom, laid_out), nbytes=laid_out.nbytes)
        self.holds, self._laid_out = value, laid_out

    def read(self) -> Buffer:
        """Its contents: the very array that was put, if the kernel has not changed it."""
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


class KernelBench:
    """Runs versions of a kernel on one set of tensors, so that none has the better addresses.

    Its heartbeats say which version runs next, so that a crash can be traced to it.
    """

    def __init__(self, job: BenchJob) -> None:
        self._job, self._device = job, job.device
        self._tensors: dict[tuple[int, Packing | None], _DeviceTensor] = {}
        parameters = job.specs.parameters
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
        return Reference(functools.partial(self._run, self.old), job.specs, job.given, job.rtol)

    def check(self, new: LoadedVersion) -> bool:
        """Whether its results are the old one's to the last bit. Raises if they are wrong."""
        return self.reference.check(functools.partial(self._run, new))

    def time(self, one: LoadedVersion, other: LoadedVersion, seconds: float) -> PairedSamples:
        timers = [functools.partial(self.sample_us, version) for version in (one, other)]
        return time_interleaved(timers, seconds)

    def trial(self, new: LoadedVersion, seconds: float) -> TrialResult:
        """Time a version that has passed the check against the old one."""
        outputs = self.reference.difference(functools.partial(self._run, new))
        return TrialResult(self.time(self.old, new, seconds), self.reference.warning, outputs)

    def sample_us(self, version: LoadedVersion) -> float:
        """Time one version briefly, in microseconds a call."""
        job, values = self._job, self.reference.values

        def restore() -> list[Any]:
            self._forget(self._updated)
            return self._put(version, values, skipped=set(self._written) - set(self._updated))

        arguments = restore()
        # A second call in a row might take the first one's output for an index or a divisor.
        data_dependent = self._updated and (job.specs.index_bound is not None or job.specs.divides)
        if data_dependent or (version.call_us > LONG_CALL_US and self._device.remote is None):
            self._call(version, arguments)
        else:
            heartbeat(version.which)
            timer = self._device.timer(version.library, job.function, arguments, job.hang_limit_s)

            def sample(number: int = 1, repeat: int = 1) -> list[float]:
                return self._measure(functools.partial(timer, number, repeat), 1 + number * repeat)

            samples_us = time_alone(sample, KERNEL_SAMPLE_S, restore if self._updated else None)
            version.call_us = statistics.median(samples_us)
        self._forget(self._written)
        return version.call_us

    def settled_us(self, version: LoadedVersion, enough_us: float) -> float:
        """Its time once its threads have a core each, or as soon as that is under `enough_us`.

        A worker that has slept may wake on its caller's core, also under a hypervisor. Each call
        then takes a turn of the scheduler, until both have been busy for a while.
        """
        deadline = monotonic() + (_SETTLING_S if self.has_workers else 0)
        while self.sample_us(version) > max(enough_us, _SHORTEST_TURN_US):
            if monotonic() > deadline:
                break
        return version.call_us

    @functools.cached_property
    def old_is_serial(self) -> bool:
        loops = (
            loop for f in self._job.old.functions.values() for loop in nodes_in(f.body, tirx.For)
        )
        return all(loop.kind != tirx.ForKind.PARALLEL for loop in loops)

    @property
    def has_workers(self) -> bool:
        return _is_this_cpu(self._device) and self._device.threads != 1

    def free_tensors(self, kept: LoadedVersion | None = None) -> None:
        """Free all but those that `kept` takes. They are made again when they are needed."""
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
        packing, spec = version.packings.get(at), self._job.specs.parameters[at].argument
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

        heartbeat(version.which)
        with tvm_errors(f"Running the {version.which} version failed"):
            version.call_us = 1e6 * self._measure(seconds, 1)[0]

    def _measure(self, seconds: Callable[[], list[float]], calls: int) -> list[float]:
        return less_waiting(seconds, calls) if _is_this_cpu(self._device) else seconds()


def _is_this_cpu(device: Device) -> bool:
    return device.remote is None and not device.is_gpu
