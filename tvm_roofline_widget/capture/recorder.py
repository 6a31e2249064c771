"""Adds the user's calls of VMs and kernels to a Run."""

import threading
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

from ..tvm_glue.abi import handle
from ..tvm_glue.call_patches import RunCounter, Thunk
from ..tvm_glue.runtime_modules import VM_KIND, libraries_in
from ..tvm_glue.tensors import address_of, as_tensor, describe, on_cpu, signature
from .argument_copies import OVER_CAP, ArgumentCopies
from .build import Build, builds_of
from .run import Entry, Run, Tally, logged_call
from .vm_watch import RunTotals, VmWatch

_MAX_ENTRIES = 1024

SKIPPED = "your instrument skips some of its calls"
COMPILED_VM_NOTE = (
    'A VM built with exec_mode="compiled" reports none of its calls. '
    'Build with exec_mode="bytecode", the default: the kernels are the same.'
)
NO_TIR_NOTE = (
    "A library ran whose TIR was not saved, so its kernels have times but no counts. It was "
    "loaded from a file or built earlier: build it after `%load_ext tvm_roofline_widget`, "
    "or inside `record()`."
)
UNSEEN_ENTRY_NOTE = (
    "A VM was called through a handle that was fetched earlier, so that run was timed only as "
    'observed. Fetch the handle where it is profiled, as in `vm["main"](x)`.'
)


class Recorder:
    """Makes calls on the user's behalf and records them. `close` removes every hook."""

    def __init__(self, *, keep_arguments: bool) -> None:
        self.run = Run()
        self.on_tick: Callable[[], object] = lambda: None
        self.saw_earlier_handle = False
        self._copies = ArgumentCopies() if keep_arguments else None
        self._watches: dict[int, VmWatch] = {}
        self._lock = threading.RLock()

    def note(self, text: str) -> None:
        self.run.note(text)

    def call(
        self, module: Any, name: str, arguments: Any, call: Thunk, runs: RunCounter = None
    ) -> Any:
        """Make `call`, which runs a function of a VM or a library on `arguments`, and record it."""
        route = self._call_vm if module.kind == VM_KIND else self._call_kernel
        return route(module, name, arguments, call, runs)

    def watch(self, vm_module: Any, builds: Sequence[Build] | None = None) -> VmWatch:
        """Put our hook on a VM, unless it is there."""
        watch = self._watches.get(handle(vm_module))
        if watch is None:
            with self._lock:
                for address in [a for a, old in self._watches.items() if old.vm.abandoned]:
                    self._record_unseen(self._watches[address])
                    self._watches.pop(address).release()
                builds = builds_of(vm_module) if builds is None else builds
                watch = VmWatch(vm_module, self.run, builds)
                watch.log.on_tick = self.on_tick
                self._watches[handle(vm_module)] = watch
        watch.take_over()
        return watch

    def _call_vm(
        self, module: Any, name: str, arguments: Any, call: Thunk, runs: RunCounter
    ) -> Any:
        """Run a VM's function. Without `arguments` it cannot be repeated."""
        watch = self.watch(module)
        if watch.running:
            return call()  # from a callback of a run that is already being logged
        with self._lock:
            self._record_unseen(watch)
            key = (watch.owner, name, signature(arguments))
            entry = self.run.entries.get(key)
            if entry is None:
                entry = self._new_entry(key, module, name, arguments)
                entry.builds, entry.owner = watch.builds, watch.owner
                watch.totals = RunTotals(history=entry.first_run, outside=entry.outside)
        watch.running = True
        start = perf_counter()
        try:
            result = call()
            seconds = perf_counter() - start
            each_s = seconds / (runs(result, seconds) if runs else 1)
            entry.shortest_s = min(entry.shortest_s, each_s)
        except BaseException:
            entry.unsafe_reason = "one of its runs failed"
            raise
        finally:
            watch.running = False
            with self._lock:
                totals, skipped = watch.finish_run()
                entry.calls.update(totals.calls)
        if skipped:
            entry.unsafe_reason = SKIPPED
        self._note_gaps(watch, name, totals)
        return result

    def _call_kernel(
        self, library: Any, name: str, arguments: Any, call: Thunk, runs: RunCounter
    ) -> Any:
        """Call a compiled PrimFunc."""
        tensors = {at: t for at, t in enumerate(map(as_tensor, arguments)) if t is not None}
        described = tuple(describe(tensors.get(at, value)) for at, value in enumerate(arguments))
        builds, all_on_cpu = builds_of(library), all(map(on_cpu, tensors.values()))
        function = builds[0].real_name(name) if builds else name
        with self._lock:
            tally = self.run.tally(builds, library, function, described, on_cpu=all_on_cpu)
            entry = self.run.entries.get(tally)
            is_new = entry is None
            entry = entry or self._new_entry(tally, library, name, arguments)
        start = perf_counter()
        try:
            result = call()
        except BaseException:
            if is_new:
                self.run.entries.pop(tally, None)
            raise
        seconds = perf_counter() - start
        calls = runs(result, seconds) if runs else 1
        with self._lock:
            tally.calls += calls
            entry.calls[tally] += calls
            entry.shortest_s = min(entry.shortest_s, seconds / calls)
            if runs:  # a time_evaluator, whose own timer is also right on a device
                for sample in result.results:
                    tally.observed.add(sample * 1e6)
            elif tally.on_cpu:
                tally.observed.add(seconds * 1e6)
            addresses = [address_of(tensor) for tensor in tensors.values()]
            self.run.history.add([logged_call(tally, tensors)], addresses)
            if tally.build is None:
                self.run.note(NO_TIR_NOTE)
        return result

    def record_unseen(self) -> None:
        for watch in list(self._watches.values()):
            self._record_unseen(watch)

    def close(self) -> None:
        try:
            self.record_unseen()
        finally:
            while self._watches:
                self._watches.popitem()[1].release()

    def take_run(self) -> Run:
        """Hand the Run over, so that a traceback that holds us does not hold its tensors."""
        run, self.run = self.run, Run()
        return run

    def _new_entry(self, key: Hashable, module: Any, name: str, arguments: Any) -> Entry:
        kernel = key if isinstance(key, Tally) else None
        entry = Entry(None, name, None, kernel)
        if self._copies and arguments is not None:
            keep = self._copies.for_kernel if kernel else self._copies.for_model
            entry.arguments = None if self._copies.full else keep(arguments)
            if entry.arguments is None:
                self.run.note(f"Some runs were timed only as observed: {OVER_CAP}.")
            else:
                entry.module = module
        if len(self.run.entries) < _MAX_ENTRIES:
            self.run.entries[key] = entry
        return entry

    def _record_unseen(self, watch: VmWatch) -> None:
        """Record the calls that the hook logged outside any run that we made."""
        totals, _ = watch.finish_run()
        if totals.calls:
            self.saw_earlier_handle = True
            if self._copies:
                self.run.note(UNSEEN_ENTRY_NOTE)
            self._note_gaps(watch, "", totals)

    def _note_gaps(self, watch: VmWatch, name: str, totals: RunTotals) -> None:
        if not totals.calls:
            if _in_library(watch.vm.get(), f"__vmtir__{name}"):
                self.run.note(COMPILED_VM_NOTE)
        elif NO_TIR_NOTE not in self.run.notes:
            externs = (tally.function for tally in totals.calls if tally.kind == "extern")
            if any(_in_library(watch.vm.get(), function) for function in externs):
                self.run.note(NO_TIR_NOTE)


def _in_library(vm_module: Any, name: str) -> bool:
    return any(library.implements_function(name) for library in libraries_in(vm_module))
