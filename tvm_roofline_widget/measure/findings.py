"""Times a Run, and states what was found about each of its rows."""

import itertools
from collections.abc import Callable
from time import perf_counter

from ..core.findings import Finding, Findings, Host, TirFacts, WeightUse
from ..core.gc_pause import gc_paused
from ..core.timeline import Timeline
from ..core.work import Counted, TensorSpec, Traits, Work
from ..tvm_glue.lowering import on_deep_stack
from ..tvm_glue.tensors import spec_bytes
from .capture.call_stats import CallStats
from .capture.kinds import CUDA_GRAPH, TO_DEVICE
from .capture.log_reader import HISTORY_CALLS
from .capture.run import Run
from .capture.weight_use import weight_uses
from .machine.device import Device
from .machine.disturbance import WaitMeter
from .machine.targets import vector_bits
from .timing.gpu import time_gpu_rows
from .timing.measurements import Measurements
from .timing.repeats import repeat_entries
from .timing.reuse import producers_of
from .timing.row_times import observed_wall_us, row_times, wall_time_us
from .timing.shares import Shares
from .timing.timelines import timelines_of

IMPORT_NOTE = (
    "TVM's importers drop the names of a model's layers. To see them, import the model with "
    "`tvm_roofline_widget.import_model(source)`."
)
UNREAD_NOTE = (
    "had more distinct integer inputs than are read, so its later calls are counted from their "
    "shapes alone. For exact counts, record fewer calls."
)
CUDA_GRAPH_NOTE = (
    "The model uses CUDA graphs. The rows are those of their kernels launched one by one, as they "
    "are during a recording. The launch time that a graph saves is in no row."
)


@gc_paused()
def measure_run(
    run: Run, budget: float, heartbeat: Callable[[], object] = lambda: None
) -> Measurements:
    """Repeat what is safe to repeat, then time a GPU's kernels with what is left of `budget`."""
    deadline = perf_counter() + budget
    meter = WaitMeter()
    repeats = repeat_entries(run, budget, heartbeat)
    cpu_time = meter.read()
    timed = {stats for repeated in repeats.values() for stats in repeated.samples_us}
    with run.tolerating("The kernels on the GPU have no times, because timing them failed"):
        return Measurements(repeats, time_gpu_rows(run, timed, deadline - perf_counter()), cpu_time)
    return Measurements(repeats, cpu_time=cpu_time)


@gc_paused()
def findings_of(run: Run, measured: Measurements, device: Device | None = None) -> Findings:
    """Gather the facts about each row. `device` is where the run took place, if not on this CPU."""
    numbers = {stats: number for number, stats in enumerate(run.rows)}
    times = row_times(run, measured)
    observed_us = observed_wall_us(run, times)
    wall_us = observed_us or wall_time_us(run, measured, times)
    builds, reuse, producers = run.builds, measured.reuse(run, times), producers_of(run.history)
    tir = on_deep_stack(  # TVM's printer recurses.
        lambda: {s: s.build.tir_facts(s.function, s.arguments) for s in numbers if s.build}
    )
    shares, device = Shares(run, measured, times), device or Device.of(None)
    parts, weights = shares.parts(), weight_uses(run, producers)
    timelines: tuple[Timeline, ...] = ()
    with run.tolerating("The report has no timeline and no memory, because following a run failed"):
        timelines = timelines_of(run, shares, numbers, device.threads or 1)
    rows = tuple(
        Finding(
            stats.function,
            stats.kind,
            stats.arguments,
            stats.calls,
            times=times.get(stats),
            counted=stats.as_run or _bytes_alone(stats),
            on_cpu=stats.on_cpu,
            build=builds.index(stats.build) if stats.build else None,
            reuse=reuse.get(stats, ()),
            producers=tuple(numbers[p] for p in producers.get(stats, ()) if p in numbers),
            tir=tir.get(stats, TirFacts()),
            parts=parts.get(stats, ()),
            weights=weights.get(stats, WeightUse()),
            device_index=stats.device_index,
            example=stats.example,
        )
        for stats in numbers
    )
    if any(row.function.startswith(CUDA_GRAPH) for row in rows):
        run.note(CUDA_GRAPH_NOTE)
    if any(build.wants_import for build in builds):
        run.note(IMPORT_NOTE)
    unread = (stats for stats in numbers if stats.variants and stats.variants.unread)
    run.note_about([stats.function for stats in unread if stats.observed], UNREAD_NOTE)
    order = (numbers[stats] for stats in measured.one_run_of_each(run) if stats in numbers)
    sequence = tuple(itertools.islice(order, HISTORY_CALLS))
    host = host_of(device) if any(r.times and r.on_cpu for r in rows) else None
    waiting_pct, runs = measured.waiting_pct(run, times), shares.runs(numbers)
    notes, observed = tuple(run.notes), observed_us is not None
    sites = (site for build in builds for own in build.sites.values() for site in own)
    fused = {layer: site.layer for site in sites if site.layer for layer in site.fused}
    return Findings(
        rows, wall_us, sequence, notes, host, waiting_pct, runs, timelines, observed, fused
    )


def _bytes_alone(stats: CallStats) -> Counted | None:
    """What an allocation takes, on average, or what a copy to or from a GPU reads and writes."""
    size = None
    if stats.kind == "alloc" and stats.allocated is not None:
        size = round(stats.allocated / stats.calls)
    elif stats.function == TO_DEVICE and not stats.on_cpu:
        size = 2 * spec_bytes(spec) if isinstance(spec := stats.arguments[0], TensorSpec) else None
    work = Work(None, None, None, size, None, None, "exact")
    return None if size is None else Counted(work, Traits())


def host_of(device: Device) -> Host | None:
    info = device.info
    return None if device.is_gpu else Host(info.name, device.threads, vector_bits(info.native))
