"""The memory roofs of a device: which samplers to run, and how their readings become roofs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..base.errors import RooflineError, tvm_cause
from ..data.roofs import LEVELS, AccessKind, Level, MemoryRoof
from . import topology
from .probes import cpu_kernels, gpu_kernels
from .probes.runner import Probe, ProbeRunner
from .probes.sampling import Reading, Sampler, measure
from .probes.tvmscript import ProbeKernel
from .targets import vector_bits

_PAGE = 4096
_SWEEP_S = 0.5


@dataclass(frozen=True)
class MemoryPlan:
    """The samplers of every level, and what was found out on the way to them."""

    samplers: list[Sampler]
    facts: dict[str, Reading]


def is_complete(readings: Mapping[str, Reading]) -> bool:
    levels = [level for level in LEVELS if _value(readings, f"{level} probe bytes")]
    wanted = [f"{level} {access}" for level in levels for access in ("read", "read+write")]
    return "DRAM" in levels and all(key in readings for key in wanted)


def plan_memory(runner: ProbeRunner, threads: int | None) -> MemoryPlan:
    return _plan_gpu(runner) if threads is None else _plan_cpu(runner, threads)


def roofs(readings: Mapping[str, Reading]) -> tuple[MemoryRoof, ...]:
    """No level is held below an outer one, nor a kernel that also writes below one that reads."""
    found: list[MemoryRoof] = []
    read = both = 0.0
    for level in reversed(LEVELS):
        if _value(readings, f"{level} probe bytes"):
            read = max(read, readings[f"{level} read"].value)
            both = max(both, read, readings[f"{level} read+write"].value)
            capacity = _value(readings, f"{level} bytes")
            found += [
                MemoryRoof(level, "read+write", both, capacity),
                MemoryRoof(level, "read", read, capacity),
            ]
    return tuple(reversed(found))


def cores(readings: Mapping[str, Reading]) -> int | None:
    return _value(readings, "cores")


def notes(readings: Mapping[str, Reading]) -> list[str]:
    found = []
    if _value(readings, "swept"):
        found.append(
            "The system does not give its cache sizes, so they were inferred from bandwidth. "
            "Two levels of like speed appear as one."
        )
    largest = max(_value(readings, f"{level} bytes") or 0 for level in LEVELS)
    if readings["DRAM probe bytes"].value < 3 * largest:
        found.append(
            "There is too little memory to get clear of the caches: the DRAM roof is high."
        )
    return found


def _value(readings: Mapping[str, Reading], key: str) -> int | None:
    return int(readings[key].value) or None if key in readings else None


def _plan_cpu(runner: ProbeRunner, threads: int) -> MemoryPlan:
    device = runner.device
    read, bits = device.reader(), vector_bits(device.info.native)
    memory = device.attribute("total_global_memory")
    patterns: dict[AccessKind, list[ProbeKernel]] = {
        "read": cpu_kernels.readers(bits),
        "read+write": cpu_kernels.writers(bits),
    }
    runner.load([*patterns["read"], *patterns["read+write"]], device.info.native)
    capacities = topology.effective(topology.cache_capacities(read, device.info.cpus, threads))
    swept = not capacities
    if swept:
        capacities = _sweep(runner, threads, patterns["read"][0], memory)
    sizes = topology.probe_sizes(capacities, memory)
    arena = _Arena(runner, threads, max(sizes.values()), cpu_kernels.memset())
    facts = {"swept": swept, "cores": topology.count_cores(read, device.info.cpus) or 0}
    return _plan(arena, patterns, capacities, sizes, facts)


def _plan_gpu(runner: ProbeRunner) -> MemoryPlan:
    device = runner.device
    patterns: dict[AccessKind, list[ProbeKernel]] = {
        "read": [gpu_kernels.stream("read")],
        "read+write": [gpu_kernels.stream(kind) for kind in ("update", "copy", "fill")],
    }
    runner.load([*patterns["read"], *patterns["read+write"]], device.info.native)
    l2 = device.attribute("l2_cache_size_bytes")
    capacities: dict[Level, int] = {"L2": l2} if l2 else {}
    # Large GPUs keep a copy of a line in each half of their L2.
    sizes: dict[Level, int] = {level: size * 3 // 8 for level, size in capacities.items()}
    sizes["DRAM"] = topology.dram_size(4 * (l2 or 0), device.attribute("total_global_memory"))
    arena = _Arena(runner, 1, sizes["DRAM"], gpu_kernels.stream("fill"))
    return _plan(arena, patterns, capacities, sizes, {})


def _plan(
    arena: _Arena,
    patterns: Mapping[AccessKind, list[ProbeKernel]],
    capacities: Mapping[Level, int],
    sizes: Mapping[Level, int],
    facts: Mapping[str, int],
) -> MemoryPlan:
    samplers = [
        arena.sampler(f"{level} {access}", kernel, size)
        for level, size in sizes.items()
        for access, kernels in patterns.items()
        for kernel in kernels
    ]
    # An absent level gets 0, to overwrite what an earlier sweep may have found.
    known = {**facts, **{f"{level} bytes": capacities.get(level, 0) for level in LEVELS}}
    known |= {f"{level} probe bytes": sizes.get(level, 0) for level in LEVELS}
    return MemoryPlan(samplers, {key: Reading(float(value)) for key, value in known.items()})


def _sweep(
    runner: ProbeRunner, threads: int, kernel: ProbeKernel, memory: int | None
) -> dict[Level, int]:
    largest = topology.dram_size(64 << 20, memory)
    arena = _Arena(runner, threads, largest, cpu_kernels.memset())
    sizes = topology.sweep_sizes(threads, largest)
    readings = measure([arena.sampler(str(size), kernel, size) for size in sizes], _SWEEP_S)
    return topology.capacities_from_sweep({int(key): r.value for key, r in readings.items()})


class _Arena:
    """One allocation for all probes, with a slice for each task."""

    def __init__(self, runner: ProbeRunner, tasks: int, nbytes: int, fill: ProbeKernel) -> None:
        self._runner, self._tasks = runner, tasks
        self._pitch = -(-nbytes // tasks // _PAGE) * _PAGE // 4
        try:
            self._data: Any = runner.arena(self._pitch * 4 * tasks)
        except (MemoryError, RuntimeError) as error:
            raise RooflineError(
                f"Cannot allocate {nbytes >> 20} MiB on {runner.device.info.name} to measure its "
                f"bandwidth: {tvm_cause(error)}. Free some memory, or pass machine=."
            ) from error
        # Pages that were never written all map to one page of zeros. Each thread touches its own
        # slice, which also puts the slice on the thread's NUMA node.
        blocks = self._pitch // fill.elements
        self._sampler("", fill, blocks).run(1, 1)

    def sampler(self, key: str, kernel: ProbeKernel, nbytes: int) -> Sampler:
        blocks = max(1, nbytes // self._tasks // 4 // kernel.elements)
        # With an odd number, the streams fall into different sets of the caches.
        return self._sampler(key, kernel, blocks - 1 + blocks % 2)

    def _sampler(self, key: str, kernel: ProbeKernel, blocks: int) -> Sampler:
        probe = Probe(key, kernel, self._runner.device.info.native, self._tasks)
        return self._runner.sampler(probe, self._data, kernel.work * blocks, blocks, self._pitch)
