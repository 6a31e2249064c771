"""Our hook on one VM, and how its log becomes calls and times for each row."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from ..data.rows import Kind, computes
from ..tvm_glue import watched_vm
from ..tvm_glue.abi import handle
from ..tvm_glue.hook.records import Segment, decode
from ..tvm_glue.runtime_modules import set_instrument
from .build import Build
from .run import ALLOC_TENSOR, History, LoggedCall, Run, Tally

_CACHED_BYTES = 1 << 22

PYTHON_HOOK_NOTE = (
    "The native hook cannot load on this platform, so a Python hook timed the VM's calls. "
    "It disturbs kernels that take less than about 20 µs."
)


@dataclass(frozen=True)
class _Plan:
    """A segment's words, decoded."""

    tallies: list[Tally]
    calls: list[int]
    """For each of `tallies`."""
    tally_of_call: npt.NDArray[np.intp]
    steps: list[LoggedCall]
    allocations: list[int]
    """Indices of the addresses of newly allocated tensors."""


@dataclass
class RunTotals:
    """What one run of a VM did."""

    calls: dict[Tally, int] = field(default_factory=dict)
    total_ns: dict[Tally, float] = field(default_factory=dict)
    history: History | None = None
    """If given, the calls are added to it."""
    outside: set[tuple[Tally, int]] | None = None
    """If given, the kernel arguments that the run did not allocate are added to it."""
    allocated: set[int] = field(default_factory=set)

    def mean_us(self, tally: Tally, empty_ns: float) -> float:
        return (self.total_ns[tally] / self.calls[tally] - empty_ns) / 1e3


class LogReader:
    """Reads the segments of one VM."""

    def __init__(self, run: Run, builds: Sequence[Build], owner: Hashable) -> None:
        self._tally = functools.partial(run.tally, builds, owner)
        self._plans: dict[bytes, _Plan] = {}
        self._cached_bytes = 0

    def read(self, segment: Segment, totals: RunTotals, *also: History) -> None:
        plan = self._plans.get(segment.words) or self._decode(segment.words)
        sums = np.bincount(plan.tally_of_call, segment.times_ns).tolist()
        for tally, calls, total in zip(plan.tallies, plan.calls, sums, strict=True):
            totals.calls[tally] = totals.calls.get(tally, 0) + calls
            totals.total_ns[tally] = totals.total_ns.get(tally, 0.0) + total
        for history in (totals.history, *also):
            if history is not None:
                history.add(plan.steps, segment.addresses)
        if totals.outside is not None:
            addresses = segment.addresses.tolist()
            totals.allocated.update(addresses[index] for index in plan.allocations)
            totals.outside.update(
                (tally, position)
                for tally, slots in plan.steps
                for position, index in slots
                if addresses[index] not in totals.allocated
            )

    def _decode(self, words: bytes) -> _Plan:
        numbers: dict[Tally, int] = {}
        tally_of_call, steps, allocations = [], [], []
        for call in decode(words):
            kind: Kind | None = "vm" if call.is_relax_function else None
            tally = self._tally(call.name, call.arguments, on_cpu=call.on_cpu, kind=kind)
            tally_of_call.append(numbers.setdefault(tally, len(numbers)))
            if computes(tally.kind):
                steps.append((tally, tuple(slot for slot in call.slots if slot[0] >= 0)))
            elif call.name == ALLOC_TENSOR:
                allocations += [index for position, index in call.slots if position < 0]
        calls = np.bincount(tally_of_call).tolist()
        plan = _Plan(list(numbers), calls, np.array(tally_of_call, np.intp), steps, allocations)
        if self._cached_bytes > _CACHED_BYTES:
            self._plans.clear()
            self._cached_bytes = 0
        self._plans[words] = plan
        self._cached_bytes += len(words) + 1024
        return plan


class VmWatch:
    """Adds all that a VM calls to a Run, until it is closed."""

    def __init__(self, module: Any, run: Run, builds: Sequence[Build]) -> None:
        self.vm = watched_vm.WeakHandle(module)
        self.builds = builds
        self.owner = object()
        """Identifies the VM. Its address cannot, since a later VM may get the same."""
        self._reader = LogReader(run, builds, self.owner)
        self.totals = RunTotals()
        self.running = False
        self._run = run
        self._slot = watched_vm.instrument_slot(module)
        self.log = watched_vm.new_log(self._consume)
        self._hook_address = handle(self.log.hook)
        self._empty_ns = watched_vm.empty_reading_ns(self.log.native)
        self.take_over()

    def take_over(self) -> None:
        """Set our hook, and have it call whichever instrument the user has set."""
        if self._slot.value != self._hook_address:
            module = self.vm.get()
            self.log.chain_to(watched_vm.current_instrument(module))
            set_instrument(module, self.log.hook)

    def finish_run(self) -> tuple[RunTotals, bool]:
        """Record the calls since the last run. Returns them, and whether any was skipped."""
        skipped = self.log.finish_run()
        totals, self.totals = self.totals, RunTotals()
        for tally, calls in totals.calls.items():
            tally.calls += calls
            # On a device, a call returns when it is launched, which says nothing of its time.
            if tally.on_cpu:
                tally.observed.add(totals.mean_us(tally, self._empty_ns))
        if totals.calls and not self.log.native:
            self._run.note(PYTHON_HOOK_NOTE)
        return totals, skipped

    def release(self) -> None:
        """Give the VM back to the user's instrument, or to none."""
        if self._slot.value == self._hook_address:
            set_instrument(self.vm.get(), self.log.user)
        self.log.consume = lambda _: None

    def _consume(self, segment: Segment) -> None:
        self._reader.read(segment, self.totals, self._run.history)
