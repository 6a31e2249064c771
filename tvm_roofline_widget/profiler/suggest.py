"""From a kernel of a report to the best schedule that our rules find for it."""

import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

from ..core.changes import ComparisonData
from ..core.errors import RooflineError
from ..core.progress import waiting
from ..core.roofs import Roofs
from ..core.rows import Row
from ..core.words import ratio
from ..measure.capture.kernel_source import KernelSource
from ..measure.machine.device import Device
from ..optimizer.proposals import rule_proposals
from ..optimizer.recipe import kernel_script
from ..optimizer.search import KernelSearch, Searcher, searching
from ..optimizer.versions import forms_of
from ..tvm_glue.call_patches import unwatched
from .try_schedule import check_runnable, schedule_job, trial_data

_ENOUGH_S = 9.0
"""Once a schedule has won, no other is begun that would end after this."""
_TRIAL_S = 1.0


@unwatched()
def suggest(row: Row, source: KernelSource) -> Any:
    device = _device_of(row, source)
    with waiting("Trying schedules"), searching() as searcher:
        best = _search(searcher, row, source, device, lambda _: None).best
    return best and best.schedule


@unwatched()
def try_fix(
    machine: Roofs, row: Row, source: KernelSource, on_progress: Callable[[str], object]
) -> tuple[ComparisonData, str] | None:
    """The original against the winner, and the code that makes the winner."""
    device = _device_of(row, source)
    with searching() as searcher:
        kernel = _search(searcher, row, source, device, on_progress)
        if (best := kernel.best) is None:
            return None
        on_progress("Timing the best schedule against the original")
        times = searcher.time_best(kernel, _TRIAL_S)
    data = trial_data(machine, row, source, kernel.module_of(best).module, device, times)
    from_earlier = not best.start.same_as(source.prim_func)
    return data, kernel_script(source.function, best, from_earlier=from_earlier)


def _device_of(row: Row, source: KernelSource) -> Device:
    if source.remote:
        raise RooflineError(
            f"{row.name!r} ran on a remote device, and schedules are searched on this machine "
            "only. Run `suggest` there, or try your own with `kernel.profile(sch, remote=session)`."
        )
    check_runnable(row, source, None)
    return Device.of(source.target, index=source.device_index, ran=True)


def _search(
    searcher: Searcher,
    row: Row,
    source: KernelSource,
    device: Device,
    on_progress: Callable[[str], object],
) -> KernelSearch:
    proposals = rule_proposals(forms_of(source), source.arguments, device)
    job = functools.partial(schedule_job, row, source, device)
    kernel = KernelSearch(source, row.time_us or 0.0, job, proposals)
    start, last_s = monotonic(), 0.0
    while kernel.best is None or monotonic() + last_s < start + _ENOUGH_S:
        so_far = f"; the best so far is {ratio(kernel.speedup)}" if kernel.best else ""
        on_progress(f"Trying schedule {kernel.tried + 1}{so_far}")
        began = monotonic()
        if not searcher.try_next(kernel):
            break
        # The first has waited for the child and for the original.
        last_s = monotonic() - began if kernel.tried > 1 else 1.0
    if kernel.failure and kernel.best is None:
        raise RooflineError(f"No schedule can be checked against {row.name!r}. {kernel.failure}")
    return kernel
