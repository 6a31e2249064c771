"""Measures a device's roofs, or takes them from the cache."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...core.errors import RooflineError
from ...core.progress import progress
from ...core.roofs import Roofs
from ...tvm_glue.connection import ConnectionLostError
from . import memory_roofs
from .cache import DISTURBED_LIFE_S, Cache
from .compute_roofs import RoofPlan, compute_roofs, cpu_plans, device_notes, gpu_plans, probed_as
from .device import Device
from .probes import sampling
from .probes.runner import Probe, ProbeRunner
from .probes.sampling import Reading, Readings
from .targets import check_runnable_on, require_compiler, resolve_target, vector_bits

MEMORY_S = 2.0
COMPUTE_S = 0.6
_FAILED = Reading(0.0, steady=False)


def measure_roofs(
    device: Device, target: Any, dtypes: Iterable[str], refresh: bool = False
) -> Roofs:
    """The roofs of `device`, with a compute roof for each of `dtypes`, or for float32 if none."""
    names = list(dict.fromkeys(map(str, dtypes)))
    if not any(map(probed_as, names)):
        names.append("float32")
    reported = device.threads
    threads = None if device.is_gpu else reported or len(device.info.cpus) or os.cpu_count() or 1
    plan = _plan(device, target, names, threads)
    probes = list({p.key: p for lines in plan.values() for x in lines for p in x.probes}.values())

    cache = Cache(device.identity, device.remote)
    readings = cache.read()
    complete = memory_roofs.is_complete(readings) and all(p.key in readings for p in probes)
    if refresh or not complete:
        require_compiler(device.info.native)  # or each probe would be cached as failed
        with cache.locked(local=device.remote is None):
            readings = {} if refresh else cache.read()  # whoever we waited for may have measured
            new = _measure(ProbeRunner(device, threads), probes, readings)
            cache.write(new, replace=refresh)
            readings |= new

    compute = [roof for name in names for roof in compute_roofs(name, plan[name], readings)]
    memory = memory_roofs.roofs(readings, memory_roofs.memory_bytes(device))
    missing = [name for name in names if not any(roof.name == name for roof in compute)]
    # An unsteady ceiling is measured again soon, but is not worth a warning.
    judged = {roof.name: [roof.name] for roof in memory} | {
        name: [p.key for line in lines if not line.ceiling for p in line.probes]
        for name, lines in plan.items()
    }
    notes = _busy_notes(judged, readings)
    notes += [f"{name} cannot be probed, so its kernels have no compute roof." for name in missing]
    notes += device_notes(names, device.info.native, readings)
    notes += _crowding_notes(reported, device.info.usable_cpus)
    return Roofs(
        name=device.info.name,
        threads=reported,
        compute=tuple(compute),
        memory=memory,
        kind="gpu" if device.is_gpu else "cpu",
        cores=memory_roofs.fact(readings, "cores"),
        vector_bits=vector_bits(device.info.native),
        target=str(device.info.native),
        notes=(*notes, *memory_roofs.notes(readings), *cache.notes),
    )


def _plan(
    device: Device, target: Any, names: list[str], threads: int | None
) -> dict[str, list[RoofPlan]]:
    native = device.info.native
    dtypes = {dtype for name in names if (dtype := probed_as(name))}
    if threads is None:
        multiprocessors = device.attribute("multi_processor_count")
        lines = {dtype: gpu_plans(dtype, native, multiprocessors) for dtype in dtypes}
    else:
        narrow = _runnable(device, target)
        lines = {dtype: cpu_plans(dtype, native, narrow, threads) for dtype in dtypes}
    return {name: lines.get(probed_as(name) or "", []) for name in names}


def _runnable(device: Device, target: Any) -> Any:
    """The user's target, if it is one that the device's CPU can be probed with."""
    target = device.target if target is None else resolve_target(target)
    try:
        check_runnable_on(target, device.info.native, device.info.name)
    except RooflineError:
        return None
    return target if target.kind.name == "llvm" else None


def _measure(runner: ProbeRunner, probes: Sequence[Probe], known: Readings) -> dict[str, Reading]:
    """Take the readings that `known` lacks."""
    probes = [probe for probe in probes if probe.key not in known]
    found: dict[str, Reading] = {probe.key: _FAILED for probe in probes}
    samplers: list[sampling.Sampler] = []
    seconds = COMPUTE_S if probes else 0.0
    with progress(f"Measuring {runner.device.info.name}", 2.0) as advance:
        if not memory_roofs.is_complete(known):
            samplers, facts = memory_roofs.plan_memory(runner)
            if all(known.get(key) == fact for key, fact in facts.items()):
                samplers = [sampler for sampler in samplers if sampler.key not in known]
            seconds += MEMORY_S
            found |= facts
        for probe in probes:
            try:
                samplers.append(runner.compute_sampler(probe))
            except ConnectionLostError:
                raise
            except (RooflineError, RuntimeError, ValueError):
                pass  # the device or its compiler lacks the type, which gets a note
            advance(1 / len(probes))
        return found | (sampling.measure(samplers, seconds, advance) if samplers else {})


def _busy_notes(judged: Mapping[str, list[str]], readings: Readings) -> list[str]:
    def unsteady(keys: list[str]) -> bool:
        best = max((readings[key] for key in keys), key=lambda r: r.value, default=_FAILED)
        return best.value > 0 and not best.steady

    names = [name for name, keys in judged.items() if unsteady(keys)]
    if not names:
        return []
    which = ", ".join(names) if len(names) <= 4 else f"{len(names)} of them"
    return [
        f"The machine was busy while its roofs were measured, so some may be too low ({which}). "
        f"They are measured again after {DISTURBED_LIFE_S // 60} minutes, or at once by "
        "measure_machine(refresh=True)."
    ]


def _crowding_notes(threads: int | None, cpus: float | None) -> list[str]:
    """Warn of more threads than CPUs: TVM sizes its pool by the host, whatever a container
    allows."""
    if not threads or not cpus or threads <= cpus:
        return []
    fewer = max(int(cpus), 1)
    remedy = f"Set TVM_NUM_THREADS={fewer} before TVM is imported."
    return [
        f"TVM uses {threads} thread{'s' * (threads > 1)}, but the process may keep only {cpus:g} "
        f"CPU{'s' * (cpus != 1)} busy. Kernels wait for their turn, so times may be too long, and "
        f"the roofs hold only for short bursts. {remedy if fewer < threads else ''}".strip()
    ]
