"""Spends a budget on the kernels of a measured module, where there is most to gain."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ...core.findings import Finding, Findings
from ...core.progress import waiting
from ...core.roofline import roof_time_us
from ...core.roofs import Roofs
from ...core.words import shorten
from ...counting.signature import parameters
from ...measure.capture.kernel_source import KernelSource
from ...measure.child_process import OutOfTimeError
from ...measure.compiling import Compiled
from ...measure.machine.device import Device
from ...models.builder.bounds import CHECK_KERNEL
from ...models.workload import Workload
from ...tvm_glue.saved_tir import symbol
from .proposals import meta_schedule_proposals, rule_proposals
from .search import KernelSearch, Searcher

_NEGLIGIBLE = 0.001
"""A kernel that can save less than this share of the model's time is left as it is."""


@dataclass(eq=False)
class ModelKernel:
    """A PrimFunc of the module, at all the shapes that it ran with. The heaviest is searched."""

    name: str
    unscheduled: Any
    """Its least scheduled form."""
    search: KernelSearch
    total_us: float
    recoverable_us: float
    trials: int = 0

    @property
    def time_us(self) -> float:
        return self.total_us / self.search.speedup

    @property
    def left_us(self) -> float:
        """What it still takes above its time at the roof."""
        return self.recoverable_us - (self.total_us - self.time_us)


def model_kernels(
    rewritten: Workload,
    compiled: Compiled,
    findings: Findings,
    device: Device,
    roofs: Roofs,
    packable: Mapping[str, Collection[int]],
) -> list[ModelKernel]:
    """The module's kernels that ran, heaviest first. It lacks those that `tvm.compile` makes.

    `packable` gives the positions of the weights that each kernel may lay out anew.
    """
    module = rewritten.module
    names = {symbol(var.name_hint, func): var.name_hint for var, func in module.functions_items()}
    rows: dict[str, list[Finding]] = defaultdict(list)
    for row in sorted(findings.rows, key=_total_us, reverse=True):
        # A check gives one bit, which could not show that a schedule of it is right.
        is_work = row.kind == "kernel" and not row.function.startswith(CHECK_KERNEL)
        if is_work and row.function in names and row.build is not None:
            rows[names[row.function]].append(row)

    kernels = []
    for name, found in rows.items():
        source, func = KernelSource.of(compiled.build, found[0]), module[name]
        # For a GPU, an earlier form is the module's own, which `tvm.compile` has scheduled.
        starts = [func, *(form for form in source.earlier if not form.body.same_as(func.body))]
        proposals = rule_proposals(starts, source.arguments, device, packable.get(name, ()))
        given = (c for c in rewritten.calls if c.entry == source.function and not c.synthetic)
        search = KernelSearch(source, device, proposals, next((c.inputs for c in given), ()))
        above_us = (_total_us(row) - row.calls * (roof_time_us(row, roofs) or 0) for row in found)
        recoverable_us = sum(max(us, 0) for us in above_us)
        kernels.append(
            ModelKernel(name, starts[-1], search, sum(map(_total_us, found)), recoverable_us)
        )
    return kernels


def _total_us(row: Finding) -> float:
    return row.calls * row.times.time_us if row.times else 0.0


class KernelQueue:
    """Chooses which kernel to work on next. What was found stays in `kernels` if time runs out."""

    def __init__(self, kernels: Sequence[ModelKernel] = (), rows: Sequence[Finding] = ()) -> None:
        """`rows` are those of the whole model."""
        self.kernels = kernels
        self._rest_us = max(sum(map(_total_us, rows)) - sum(k.total_us for k in kernels), 0)

    def worthwhile(self) -> list[ModelKernel]:
        """The kernels with something left to try and to gain, against the model's time by now."""
        model_us = self._rest_us + sum(kernel.time_us for kernel in self.kernels)
        return [
            k for k in self.kernels if k.search.proposals and k.left_us > _NEGLIGIBLE * model_us
        ]

    def try_rules(self, searcher: Searcher) -> None:
        """Try our rules' schedules. Every kernel gets its first before any gets its second."""
        while kernels := self.worthwhile():
            self._try(searcher, max(kernels, key=lambda k: (not k.search.tried, k.left_us)))

    def try_meta_schedule(self, searcher: Searcher, trials: int) -> None:
        """Share MetaSchedule's trials out, in proportion to what is left to gain."""
        for kernel in self.kernels:
            sizes = (size for p in parameters(kernel.unscheduled) for size in p.shape or ())
            tunable = not kernel.search.failure and all(isinstance(size, int) for size in sizes)
            proposals = meta_schedule_proposals(kernel.unscheduled, kernel.search.device, trials)
            kernel.search.proposals = proposals if tunable else None
        while trials and (kernels := self.worthwhile()):
            kernel = max(kernels, key=lambda k: k.left_us / (1 + k.trials))
            if self._try(searcher, kernel):
                kernel.trials, trials = kernel.trials + 1, trials - 1

    def _try(self, searcher: Searcher, kernel: ModelKernel) -> bool:
        if monotonic() >= searcher.deadline:
            raise OutOfTimeError
        done = f"{sum(k.search.best is not None for k in self.kernels)} of {len(self.kernels)}"
        with waiting(f"Scheduling {shorten(kernel.name, 32)}, {done} faster"):
            return searcher.try_next(kernel.search)
