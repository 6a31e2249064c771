"""Times the rows of a run one by one, on a device where no hook can: a GPU, or a remote one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from ...core.errors import RooflineError, tvm_cause
from ...core.findings import Times
from ...core.progress import progress
from ...core.work import TensorSpec
from ..capture.call_stats import CallStats
from ..capture.run import Run
from ..machine.device import Device
from ..machine.rpc import ConnectionLostError
from .device_arguments import (
    ArgumentSource,
    HostTensor,
    UnsafeIntegersError,
    guesses_integers,
    place,
    with_safe_integers,
)
from .hang_limit import hang_limit_s
from .isolated import restorer, time_alone, updated_positions
from .measurements import summarise
from .opaque_kernels import BLIND, depends_on_unknown_data


@dataclass(frozen=True)
class KernelJob:
    """One row to be timed."""

    stats: CallStats
    device: Device
    library: Any
    """Loaded on the device."""
    values: Callable[[], Sequence[ArgumentSource]]

    @property
    def hang_limit_s(self) -> float:
        counted = self.stats.counted
        return hang_limit_s(counted.work if counted else None, remote=True)


def time_jobs(
    run: Run, jobs: Sequence[KernelJob], seconds: float, *, forgiving: bool = False
) -> dict[CallStats, Times]:
    """Share `seconds` among the jobs, but take one sample of each whatever that costs.

    If `forgiving`, a kernel that fails is a warning, so that the rest of the run is not lost.
    """
    deadline = perf_counter() + seconds
    found: dict[CallStats, Times] = {}
    guessed, unsafe, blind, failed = [], [], [], {}
    unproven: dict[str, list[str]] = defaultdict(list)
    # What the quick ones leave of their shares goes to the slow ones.
    ordered = sorted(jobs, key=lambda job: job.hang_limit_s)
    with progress("Timing on the device", len(jobs)) as advance:
        for done, job in enumerate(ordered):
            start, name = perf_counter(), job.stats.function
            end = start + (deadline - start) / (len(jobs) - done)
            if _depends_on_its_output(job.stats):
                unsafe.append(name)
                continue
            values = job.values()
            on_a_remote_cpu = job.device.remote is not None and not job.device.is_gpu
            if not on_a_remote_cpu and depends_on_unknown_data(job.stats, values):
                blind.append(name)
                continue
            try:
                values = with_safe_integers(job.stats, values)
            except UnsafeIntegersError as error:
                unproven[str(error)].append(name)
                continue
            if guesses_integers(job.stats, values):
                guessed.append(name)
            try:
                if times := summarise(_time(job, values, end), "isolated"):
                    found[job.stats] = times
            except RooflineError as error:
                if not forgiving:
                    raise
                failed[name] = error
            advance(1)
    run.note_about(
        guessed,
        "ran on made-up integers, so every index is the same and lookups stay in cache. Pass real "
        "inputs, and a budget above 0, if such kernels matter.",
    )
    run.note_about(
        unsafe,
        "cannot be timed alone: a second call could take what the first one wrote for an index.",
    )
    run.note_about(
        blind,
        f"cannot be timed on made-up integers: {BLIND} Call the kernel directly, on real inputs "
        "and with a budget above 0, or use Nsight Systems.",
    )
    for cause, names in unproven.items():
        run.note_about(
            names,
            f"cannot be timed on made-up integers: {cause}, and that could crash the device. Pass "
            "real inputs, and a budget above 0.",
        )
    run.note_about(list(failed), f"could not be timed. {next(iter(failed.values()), '')}")
    return found


def error_naming_kernel(
    error: Exception, job: KernelJob, values: Sequence[ArgumentSource]
) -> RooflineError:
    name, synthetic = job.stats.function, guesses_integers(job.stats, values)
    hint = " It ran on made-up integers, which may be bad indices: pass real inputs." * synthetic
    if isinstance(error, ConnectionLostError):
        return ConnectionLostError(f"{error} The kernel at hand was {name}.{hint}")
    if isinstance(error, RooflineError):
        return RooflineError(f"{error}{hint}")
    return RooflineError(
        f"Cannot run {name} on {job.device.info.name}: {tvm_cause(error)}. Check that its "
        f"arguments fit in the device's free memory.{hint}"
    )


def _time(job: KernelJob, values: Sequence[ArgumentSource], end: float) -> list[float]:
    stats, device = job.stats, job.device
    try:
        arguments = place(device, stats, values)
        restore = restorer(device, [arguments[position] for position in _updated(stats, values)])
        timer = device.timer(job.library, stats.function, arguments, job.hang_limit_s)
        return time_alone(timer, end - perf_counter(), restore)
    except (RooflineError, RuntimeError, MemoryError) as error:
        raise error_naming_kernel(error, job, values) from error


def _updated(stats: CallStats, values: Sequence[ArgumentSource]) -> list[int]:
    """The positions of the tensors that the kernel both reads and writes."""
    buffers = {
        at: value if isinstance(value, HostTensor) else at
        for at, value in enumerate(values)
        if isinstance(value, HostTensor | TensorSpec)
    }
    return updated_positions(stats.traits, buffers)


def _depends_on_its_output(stats: CallStats) -> bool:
    """TVM's timer calls a kernel twice at least, and nothing can be restored in between."""
    updated = set(_updated(stats, stats.arguments))
    if stats.traits.opaque and stats.dependence and not stats.on_cpu:
        updated &= stats.dependence.parameters
    elif stats.counted is None or stats.counted.work.quality != "upper_bound":
        return False
    specs = (stats.arguments[position] for position in updated)
    return any(isinstance(spec, TensorSpec) and "int" in spec.dtype for spec in specs)
