"""The child process's side of a search: it holds each kernel's best version, and tries others."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.paired import total_speedup
from ..measure.child_process import Heartbeat
from ..measure.machine.device import Device
from .rewrites.packing import Packing
from .side_by_side import LONG_CALL_US, KernelVersions, LoadedVersion, ScheduleJob, ScheduleTimes

_TURNS_S = 0.12
_CLEAR_FACTOR = 3
"""One long call of each settles a difference of this size."""
_LEAST_GAIN = 1.02
_GAIN_DESPITE_NOISE = 1.3
_MOST_HELD_BYTES = 1 << 30


class PackedModule(NamedTuple):
    """A version of a kernel, and the parameters that it takes in another layout."""

    module: Any
    packings: tuple[Packing, ...]


class Win(NamedTuple):
    speedup: float
    """Over the version that was the best before."""
    identical: bool
    """Its results are the original's to the last bit."""


@dataclass
class _HeldKernel:
    versions: KernelVersions
    best: LoadedVersion
    nbytes: int


class CandidateRunner:
    """Each method is one request, so the parent knows whose fault a crash is."""

    _current: _HeldKernel
    _loaded: LoadedVersion

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._kernels: dict[str, _HeldKernel] = {}
        """The latest last."""

    def select(self, job: ScheduleJob, best: PackedModule | None) -> None:
        """Turn to a kernel. Its original runs only if its results are not held."""
        self._heartbeat("old")
        held = self._kernels.pop(job.function, None)
        for other in self._kernels.values():
            other.versions.free_tensors()
        while sum(other.nbytes for other in self._kernels.values()) > _MOST_HELD_BYTES:
            del self._kernels[next(iter(self._kernels))]
        if held is None:
            device = Device.of(job.target, index=job.device_index)
            versions = KernelVersions(job, device, self._heartbeat)
            nbytes = sum(np.asarray(value).nbytes for value in versions.reference.values)
            held = _HeldKernel(versions, versions.old, nbytes)
            if best:
                held.best = versions.load("best", *best)
                versions.take_turn(held.best)
        self._current = self._kernels[job.function] = held

    def compile(self, candidate: PackedModule) -> None:
        self._heartbeat("new")
        self._loaded = self._current.versions.load("new", *candidate)

    def attempt(self) -> Win | None:
        """Check what was compiled last, and time it against the best. Raises if it is wrong."""
        held, new = self._current, self._loaded
        identical = held.versions.check(new)
        speedup = self._gain(held, new)
        if speedup is not None:
            held.best = new
        held.versions.free_tensors(kept=held.best)
        return None if speedup is None else Win(speedup, identical)

    def time_best(self, seconds: float) -> ScheduleTimes:
        """Against the original."""
        return self._current.versions.trial(self._current.best, seconds)

    @staticmethod
    def _gain(held: _HeldKernel, new: LoadedVersion) -> float | None:
        versions, best = held.versions, held.best
        if best.call_us > max(LONG_CALL_US, _CLEAR_FACTOR * new.call_us):
            return best.call_us / versions.take_turn(new)
        if new.call_us > max(LONG_CALL_US, _CLEAR_FACTOR * best.call_us):
            return None
        ratio, interval = total_speedup(versions.time(best, new, _TURNS_S))
        # The user's own version gives way only to a gain that is no noise.
        sure = best is not versions.old or interval.low > 1 or ratio > _GAIN_DESPITE_NOISE
        return ratio if sure and ratio > _LEAST_GAIN else None
