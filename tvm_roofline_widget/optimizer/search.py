"""Tries schedules for many kernels in one child process, and keeps the best of each here."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, NamedTuple

from ..core.errors import RooflineError, tvm_errors
from ..measure.capture.kernel_source import KernelSource
from ..measure.child_process import ChildLostError, ChildProcess
from .proposals import Proposal
from .runner import CandidateRunner, PackedModule
from .side_by_side import ScheduleJob, ScheduleTimes
from .versions import kernel_module

_SLOWEST_CANDIDATE = 10
"""One that takes so many times as long as the original is not worth waiting for."""
_GPU_COMPILE_S = 100.0


class Dropped(NamedTuple):
    origin: str
    reason: str


@dataclass(eq=False)
class KernelSearch:
    """One kernel, what is left to try on it, and what has come of the rest."""

    source: KernelSource
    call_us: float
    make_job: Callable[[], ScheduleJob]
    proposals: Iterator[Proposal] | None
    """None once they are used up."""
    best: Proposal | None = None
    best_identical: Proposal | None = None
    """The last winner whose results are the original's to the last bit."""
    speedup: float = 1.0
    identical_speedup: float = 1.0
    tried: int = 0
    dropped: list[Dropped] = field(default_factory=list)
    failure: str | None = None
    """Why nothing can be tried on it."""
    seen: set[tuple[Any, ...]] = field(default_factory=set)

    @functools.cached_property
    def job(self) -> ScheduleJob:
        return self.make_job()

    @property
    def limit_s(self) -> float:
        compile_s = 0 if self.source.target.kind.name == "llvm" else _GPU_COMPILE_S
        return compile_s + min(self.job.hang_limit_s, _SLOWEST_CANDIDATE * self.call_us / 1e6)

    def module_of(self, proposal: Proposal) -> PackedModule:
        source, func = self.source, proposal.schedule.mod["main"]
        module = kernel_module(source.function, func, source.siblings)
        return PackedModule(module, proposal.packings)

    def next_proposal(self) -> Proposal | None:
        try:
            with tvm_errors("Making a schedule failed"):
                for proposal in self.proposals or ():
                    if (key := (proposal.start, proposal.steps)) not in self.seen:
                        self.seen.add(key)
                        return proposal
        except RooflineError as error:
            self.dropped.append(Dropped("no schedule", str(error)))
        self.proposals = None
        return None


class Searcher:
    """Past `deadline`, which is by `time.monotonic`, its methods raise OutOfTimeError."""

    def __init__(self, child: ChildProcess[CandidateRunner], deadline: float) -> None:
        self._child, self._deadline = child, deadline

    def try_next(self, kernel: KernelSearch) -> bool:
        """False if there is nothing left to try on it."""
        if (proposal := kernel.next_proposal()) is None or not self._select(kernel):
            return False
        ran = False
        try:
            self._ask(kernel, "compile", kernel.module_of(proposal))
            ran = True
            win = self._ask(kernel, "attempt")
        except RooflineError as error:
            if ran:
                self._child.stop()  # It may have written anywhere.
            kernel.dropped.append(Dropped(proposal.origin, _reason("It", error)))
        else:
            if win:
                kernel.best, kernel.speedup = proposal, kernel.speedup * win.speedup
                if win.identical:
                    kernel.best_identical, kernel.identical_speedup = proposal, kernel.speedup
        kernel.tried += 1
        return True

    def time_best(self, kernel: KernelSearch, seconds: float) -> ScheduleTimes:
        """Against the original."""
        if not self._select(kernel):
            raise RooflineError(kernel.failure)
        times: ScheduleTimes = self._ask(kernel, "time_best", seconds)
        return times

    def _select(self, kernel: KernelSearch) -> bool:
        try:
            self._ask(kernel, "select", kernel.job, kernel.best and kernel.module_of(kernel.best))
        except RooflineError as error:
            kernel.failure = _reason("On made-up inputs, the kernel itself", error)
            kernel.proposals = None
        return kernel.failure is None

    def _ask(self, kernel: KernelSearch, method: str, *arguments: Any) -> Any:
        return self._child.call(methodcaller(method, *arguments), kernel.limit_s, self._deadline)


def _reason(who: str, error: RooflineError) -> str:
    return f"{who} {error.failure}." if isinstance(error, ChildLostError) else str(error)


@contextlib.contextmanager
def searching(deadline: float = math.inf) -> Iterator[Searcher]:
    """The child starts at once, to be ready when the first schedule is."""
    child = ChildProcess(CandidateRunner)
    try:
        child.start()
        yield Searcher(child, deadline)
    finally:
        child.stop()
