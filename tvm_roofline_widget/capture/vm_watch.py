"""Our hook on one VM, beside the user's own instrument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..tvm_glue.abi import handle
from ..tvm_glue.hook.records import Segment
from ..tvm_glue.runtime_modules import set_instrument
from ..tvm_glue.watched_vm import (
    WeakHandle,
    current_instrument,
    empty_reading_ns,
    instrument_slot,
    new_log,
)
from .build import Build
from .log_reader import LogReader, RunTotals
from .run import Run

PYTHON_HOOK_NOTE = (
    "The native hook cannot load on this platform, so a Python hook timed the VM's calls. "
    "It disturbs kernels that take less than about 20 µs."
)


class VmWatch:
    """Adds all that a VM calls to a Run, until it is closed."""

    def __init__(self, module: Any, run: Run, builds: Sequence[Build]) -> None:
        self.vm = WeakHandle(module)
        self.builds = builds
        self.owner = object()
        """Identifies the VM. Its address cannot, since a later VM may get the same."""
        self.reader = LogReader(run, builds, self.owner)
        self.totals = RunTotals()
        self.running = False
        self._run = run
        self._slot = instrument_slot(module)
        self.log = new_log(self._consume)
        self._hook_address = handle(self.log.hook)
        self._empty_ns = empty_reading_ns(self.log.native)
        self.take_over()

    def take_over(self) -> None:
        """Set our hook, and have it call whichever instrument the user has set."""
        if self._slot.value != self._hook_address:
            module = self.vm.get()
            self.log.user = current_instrument(module)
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
        self.reader.read(segment, self.totals, self._run.history)
