"""Spends a budget on the kernels of a profiled module, where there is most to gain."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ..core.progress import waiting
from ..core.rows import Row
from ..core.words import shorten
from ..counting.signature import parameters
from ..measure.child_process import OutOfTimeError
from ..measure.machine.device import Device
from ..models.inputs import Invocation
from ..profiler.reporting import Profile
from ..profiler.try_schedule import schedule_job
from ..tvm_glue.saved_tir import symbol
from .proposals import meta_schedule_proposals, rule_proposals
from .search import KernelSearch, Searcher
from .side_by_side import ScheduleJob

_NEGLIGIBLE = 0.001
"""A kernel that can save less than this share of the model's time is left as it is."""


@dataclass(eq=False)
class ModelKernel:
    """A PrimFunc of the module, at all the shapes that it ran with. The heaviest is searched."""

    name: str
    starts: list[Any]
    """Its forms, the least scheduled last."""
    search: KernelSearch
    total_us: float
    recoverable_us: float
    trials: int = 0

    @property
    def time_us(self) -> float:
        return self.total_us / self.search.speedup

    @property
    def left_us(self) -> float:
        return self.recoverable_us - (self.total_us - self.time_us)


def model_kernels(
    module: Any,
    profile: Profile,
    calls: Sequence[Invocation],
    device: Device,
    packable: Mapping[str, Collection[int]],
) -> list[ModelKernel]:
    """Not those that `tvm.compile` makes as it goes, which the module does not hold.

    `packable` gives the positions of the weights that each kernel may lay out anew.
    """
    names = {symbol(var.name_hint, func): var.name_hint for var, func in module.functions_items()}
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in profile.data.rows:
        if row.kind == "kernel" and row.function in names and row.name in profile.sources:
            rows[names[row.function]].append(row)
    kernels = []
    for name, found in rows.items():
        row, source, func = found[0], profile.sources[found[0].name], module[name]
        # For a GPU, an earlier form is the module's own, which `tvm.compile` has scheduled.
        starts = [func, *(form for form in source.earlier if not form.body.same_as(func.body))]
        proposals = rule_proposals(starts, source.arguments, device, packable.get(name, ()))
        own = next((c.inputs for c in calls if c.entry == row.function and not c.synthetic), ())
        job = functools.partial(_job, functools.partial(schedule_job, row, source, device), own)
        search = KernelSearch(source, row.time_us or 0.0, job, proposals)
        total_us = sum(each.total_time_us or 0.0 for each in found)
        kernels.append(ModelKernel(name, starts, search, total_us, sum(map(_recoverable, found))))
    return kernels


def _recoverable(row: Row) -> float:
    return (row.total_time_us or 0.0) if row.recoverable_us is None else row.recoverable_us


def _job(make: Callable[..., ScheduleJob], own_inputs: Sequence[Any]) -> ScheduleJob:
    """Our inputs reveal more than the user's, unless integers have a meaning."""
    job = make()
    return make(own_inputs) if own_inputs and job.plan.index_bound is not None else job


class KernelQueue:
    """Raises OutOfTimeError at the deadline. What was found by then is in `kernels`."""

    def __init__(self, kernels: list[ModelKernel], model_us: float, deadline: float) -> None:
        self.kernels, self._deadline = kernels, deadline
        self._rest_us = max(model_us - sum(kernel.total_us for kernel in kernels), 0)

    def worthwhile(self) -> list[ModelKernel]:
        """As the model gets faster, smaller kernels come to matter."""
        model_us = self._rest_us + sum(kernel.time_us for kernel in self.kernels)
        return [
            k for k in self.kernels if k.search.proposals and k.left_us > _NEGLIGIBLE * model_us
        ]

    def try_rules(self, searcher: Searcher) -> None:
        """Every kernel gets its first schedule before any gets its second."""
        while kernels := self.worthwhile():
            self._try(searcher, max(kernels, key=lambda k: (not k.search.tried, k.left_us)))

    def try_meta_schedule(self, searcher: Searcher, device: Device, trials: int) -> None:
        """The trials are shared out in proportion to what is left to gain."""
        for kernel in self.kernels:
            sizes = (size for p in parameters(kernel.starts[-1]) for size in p.shape or ())
            tunable = not kernel.search.failure and all(isinstance(size, int) for size in sizes)
            proposals = meta_schedule_proposals(kernel.starts[-1], device, trials)
            kernel.search.proposals = proposals if tunable else None
        while trials and (kernels := self.worthwhile()):
            kernel = max(kernels, key=lambda k: k.left_us / (1 + k.trials))
            if self._try(searcher, kernel):
                kernel.trials, trials = kernel.trials + 1, trials - 1

    def _try(self, searcher: Searcher, kernel: ModelKernel) -> bool:
        if monotonic() >= self._deadline:
            raise OutOfTimeError
        done = sum(other.search.best is not None for other in self.kernels)
        with waiting(
            f"Scheduling {shorten(kernel.name, 32)}, {done} of {len(self.kernels)} faster"
        ):
            return searcher.try_next(kernel.search)
