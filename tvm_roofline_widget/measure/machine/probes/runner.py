"""Loads probe kernels on a device, and makes samplers of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import tvm

from ....tvm_glue.connection import ANSWER_S
from ..device import Device
from .sampling import Sampler
from .tvmscript import ProbeKernel, compile_probes

_HUGE_PAGE = 2 << 20


@dataclass(frozen=True)
class Probe:
    """A compute kernel, and how to run it for the reading `key`."""

    key: str
    kernel: ProbeKernel
    target: Any
    tasks: int


class ProbeRunner:
    """The kernels loaded on a device for one measurement."""

    def __init__(self, device: Device, threads: int | None) -> None:
        self.device, self.threads = device, threads
        self._loaded: dict[tuple[str, str], Any] = {}

    def load(self, kernels: Sequence[ProbeKernel], target: Any) -> None:
        new = {k.name: k for k in kernels if (k.name, str(target)) not in self._loaded}
        if new:
            module = self.device.load(compile_probes(new.values(), target))
            self._loaded |= {(name, str(target)): module for name in new}

    def compute_sampler(self, probe: Probe) -> Sampler:
        kernel = probe.kernel
        self.load([kernel], probe.target)
        # Zeros stay zeros: no overflow, no denormals, and the least power, so the highest clock.
        dtype = getattr(ml_dtypes, kernel.dtype, kernel.dtype)
        data = self.device.tensor(np.zeros(probe.tasks * kernel.elements, dtype))
        sampler = self.sampler(probe, data, kernel.work)
        sampler.run(1, 1)  # so that a probe that cannot run fails here, apart from the others
        return sampler

    def sampler(self, probe: Probe, data: Any, work: int, *extra: int) -> Sampler:
        """Make the sampler of a loaded probe. `work` is what one task does in one step."""
        module = self._loaded[probe.kernel.name, str(probe.target)]

        def run(steps: int, repeat: int) -> list[float]:
            args = (data, probe.tasks, steps, *extra)
            return self.device.timer(module, probe.kernel.name, args, ANSWER_S)(repeat=repeat)

        return Sampler(probe.key, run, work * probe.tasks, self._cores(probe.tasks))

    def arena(self, nbytes: int) -> Any:
        """Untouched int32 memory."""
        if self.device.remote is not None or self.device.is_gpu:
            return self.device.empty((nbytes // 4,), "int32")
        # NumPy asks for huge pages, as it does for a user's arrays; TVM's allocator does not.
        raw = np.empty(nbytes + _HUGE_PAGE, "uint8")
        start = -raw.ctypes.data % _HUGE_PAGE
        return tvm.runtime.from_dlpack(raw[start : start + nbytes].view("int32"))

    def _cores(self, tasks: int) -> float:
        if self.device.remote is not None or tasks != self.threads:
            return 0
        return min(tasks, self.device.info.usable_cpus or os.cpu_count() or 1)
