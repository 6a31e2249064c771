"""One measured kernel, with the quantities that several rules reason from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...core.findings import Finding, Host, LoopNest, ScheduleRules
from ...core.roofs import Roofs
from ...core.rows import Row
from ...core.words import listed
from ...core.work import Traits, bits_of
from .waste import performed_ops

NEAR_ROOF_PCT = 75


class Fault(NamedTuple):
    """A cause that a schedule can cure. Both texts are clauses."""

    cause: str
    step: str
    """It names no sizes: those are the schedule rules' to choose."""
    in_schedule: bool = False
    """A kernel that has a schedule lacks only this one step, and need not start again."""


@dataclass(frozen=True)
class Case:
    """A row that has a time, counts and a roof of its own kind of device."""

    finding: Finding
    row: Row
    traits: Traits
    time_us: float
    efficiency_pct: float
    machine: Roofs
    host: Host | None
    rules: ScheduleRules | None

    def reschedule(self, fault: Fault) -> str:
        """The cause, then the step that `suggest` would take; its own step only if no rule fits."""
        wanted = self.finding.on_cpu and not (fault.in_schedule and self.traits.scheduled)
        found = self.rules.suggestion(self.finding) if self.rules and wanted else None
        step = f"{found.step}. The kernel's `suggest()` tries that" if found else fault.step
        return f"{fault.cause[0].upper()}{fault.cause[1:]}: {step}."

    @property
    def nest(self) -> LoopNest:
        return self.finding.tir.nest or LoopNest()

    def buffer(self, name: str | None) -> str:
        """A buffer in words. In a kernel that several layers share, it is a value of each."""
        values = dict(self.finding.tir.shared_buffers).get(name or "")
        if not values or len(self.row.layers) < 2:
            return f"`{name}`"
        shown = listed(f"`{value}`" for value in values)
        return f"{shown} in turn" if name in values else f"`{name}` ({shown} in turn)"

    @property
    def threads(self) -> int:
        """The size of TVM's thread pool in the run; 1 if that is not known."""
        return (self.host and self.host.threads) or 1

    @property
    def busy_threads(self) -> float:
        """The mean number of threads at work: TVM hands each an equal run of tasks."""
        tasks = max(self.traits.parallel_tasks, 1)
        return tasks / math.ceil(tasks / self.threads)

    @property
    def own_efficiency_pct(self) -> float:
        """Its efficiency against the part of the roof that its busy threads have."""
        pool = self.machine.threads or self.threads
        return self.efficiency_pct * max(pool / self.busy_threads, 1)

    @property
    def element_bits(self) -> int:
        return max(bits_of(self.traits.dtype or "float32"), 8)

    @property
    def lanes(self) -> int:
        """The elements in one vector register of its target."""
        return max((self.finding.tir.vector_bits or 0) // self.element_bits, 1)

    @property
    def gflop_per_s(self) -> float:
        """The pace of its code, whether the operations are useful or not."""
        return performed_ops(self.row, self.traits) / self.time_us / 1e3

    @property
    def at_scalar_pace(self) -> bool:
        """Whether it is as slow as scalar code. The TIR does not show what LLVM vectorises."""
        name = f"{self.traits.dtype} scalar"
        ceiling = next((r.gflop_per_s for r in self.machine.compute if r.name == name), None)
        if ceiling is None:
            widest = (self.host and self.host.vector_bits) or self.finding.tir.vector_bits or 0
            ceiling = (self.row.peak_gflop_per_s or 0) / max(widest // self.element_bits, 1)
        share = min(self.busy_threads / (self.machine.threads or self.threads), 1)
        return self.gflop_per_s <= ceiling * share
