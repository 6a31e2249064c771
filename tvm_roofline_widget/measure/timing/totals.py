"""Times whole runs of two compiled subjects by turns, on any local device."""

import functools
from collections.abc import Sequence
from typing import Any

from tvm import relax

from ...core.gc_pause import gc_paused
from ...core.paired import PairedSamples
from ...models.inputs import Invocation, realise
from ...models.pairs import SIDES
from ...tvm_glue.runtime_modules import EXECUTABLE_KIND, raw_function
from ..child_process import Heartbeat
from .interleave import time_interleaved
from .isolated import time_one_call_us
from .side_by_side import copies


def time_totals(
    compiled: Sequence[Any],
    calls: Sequence[Invocation],
    tvm_device: Any,
    seconds: float,
    heartbeat: Heartbeat,
) -> PairedSamples:
    """A turn makes all the calls, by the host's clock, and waits for the device."""
    inputs = [realise(call.inputs, tvm_device) for call in calls]

    def take_turn(side: str, module: Any, is_model: bool) -> float:
        heartbeat(side)
        total_us = 0.0
        for call, given in zip(calls, inputs, strict=True):
            arguments = given if is_model else copies(given)  # A kernel writes to some.
            run = functools.partial(raw_function(module, call.entry), *arguments)
            total_us += time_one_call_us(run, tvm_device)
        return total_us

    sides = []
    for side, built in zip(SIDES, compiled, strict=True):
        is_model = built.kind == EXECUTABLE_KIND
        module = relax.VirtualMachine(built, tvm_device).module if is_model else built
        sides.append(functools.partial(take_turn, side, module, is_model))
        sides[-1]()  # It loads code and fills the allocator's pool.
    with gc_paused():
        return time_interleaved(sides, seconds)
