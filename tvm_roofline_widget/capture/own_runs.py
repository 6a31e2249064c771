"""Runs that we start ourselves: of a compiled subject, and of a VM whose TIR comes later."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from tvm import relax

from ..base.errors import tvm_errors
from ..subjects.inputs import Invocation, realise
from ..tvm_glue.hook.records import Segment
from ..tvm_glue.patches import interruptible
from ..tvm_glue.runtime_modules import EXECUTABLE_KIND, raw_function
from ..tvm_glue.watched_vm import instrumented, new_log
from .argument_copies import ArgumentCopies
from .build import Build
from .recorder import SKIPPED, Recorder
from .run import Run


def run_once(
    compiled: Any,
    calls: Sequence[Invocation],
    tvm_device: Any,
    *,
    keep_arguments: bool,
    heartbeat: Callable[[], object] = lambda: None,
) -> Run:
    """Record one run of each invocation of a VM executable, or of a library of kernels."""
    is_model = compiled.kind == EXECUTABLE_KIND
    module = relax.VirtualMachine(compiled, tvm_device).module if is_model else compiled
    with interruptible(), contextlib.closing(Recorder(keep_arguments=keep_arguments)) as recorder:
        recorder.on_tick = heartbeat
        for call in calls:
            with tvm_errors(f"Running {call.entry!r} failed"):
                arguments = realise(call.inputs, tvm_device)
                function = raw_function(module, call.entry)
                recorder.call(
                    module, call.entry, arguments, functools.partial(function, *arguments)
                )
    return recorder.run


class Trace:
    """What `profile_vm` gives, for `roofline_from_existing`. It keeps the VM and its inputs."""

    def __init__(self, vm_module: Any, entry: str, arguments: Sequence[Any]) -> None:
        self._module, self._entry = vm_module, entry
        self._arguments = ArgumentCopies().for_model(arguments)
        self._segments: list[Segment] = []
        function = raw_function(vm_module, entry)
        log = new_log(self._segments.append)
        with instrumented(vm_module, log.hook) as users:
            log.chain_to(users)
            start = perf_counter()
            function(*arguments)
            self._seconds = perf_counter() - start
        self._skipped = log.finish_run()

    def __repr__(self) -> str:
        calls = sum(len(segment.times_ns) for segment in self._segments)
        return f"<trace of {self._entry!r}: {calls} calls>"


def run_of(trace: Trace, build: Build) -> Run:
    """The Run that a recording would have made, had it known the build."""
    with contextlib.closing(Recorder(keep_arguments=True)) as recorder:
        log = recorder.watch(trace._module, [build]).log

        def play_back() -> None:
            for segment in trace._segments:
                log.consume(segment)

        recorder.call(trace._module, trace._entry, trace._arguments, play_back)
    for entry in recorder.run.entries.values():
        entry.shortest_s = trace._seconds
        entry.unsafe_reason = SKIPPED if trace._skipped else None
    return recorder.run
