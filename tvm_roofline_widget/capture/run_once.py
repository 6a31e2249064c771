"""Runs a compiled subject once, for the user."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax

from ..base.errors import tvm_errors
from ..subjects.inputs import Invocation, realise
from ..tvm_glue.patches import interruptible
from ..tvm_glue.runtime_modules import EXECUTABLE_KIND, raw_function
from .recorder import Recorder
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
        route = recorder.route(module)
        for call in calls:
            with tvm_errors(f"Running {call.entry!r} failed"):
                arguments = realise(call.inputs, tvm_device)
                function = raw_function(module, call.entry)
                route(module, call.entry, arguments, functools.partial(function, *arguments), None)
    return recorder.run
