"""Builds and runs the models that a study of layers needs, which no user gets."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from tvm import relax

from ...core.comparator import Output
from ...core.errors import RooflineError, tvm_errors
from ...counting.signature import bind_arguments, symbol_names
from ...measure.child_process import heartbeat
from ...measure.compiling import Compiled, compile_module
from ...measure.machine.device import Device
from ...measure.runs import as_arrays
from ...models.builder.bounds import CHECK_KERNEL
from ...models.inputs import Invocation, realise
from ...models.workload import Workload
from ...tvm_glue.tvm_log import without_tvm_log
from ..graph_search import rewritten_by
from ..kernels.proposals import freedoms_in, kernel_proposals
from ..rewrites.registry import BEFORE_CONVERSION, REWRITES

SOME_SIZE = 64
"""For an open one that nothing fixes."""


def compile_probe(module: Any, device: Device, skipped: Collection[str]) -> Compiled:
    """With each kernel's likeliest implementation. None is checked, so run it in a child."""
    names = [name for name in REWRITES if name not in {*BEFORE_CONVERSION, *skipped}]
    plan, rewritten = rewritten_by(module, names, legalize=True)
    freedoms, found = freedoms_in(rewritten, skipped), {}
    for name, func in plan.kernels.items():
        if name.startswith(("reshape", CHECK_KERNEL)):
            continue
        with contextlib.suppress(RooflineError), tvm_errors(name), without_tvm_log():
            sizes = bind_arguments(func, dict.fromkeys(symbol_names(func), SOME_SIZE), {})
            if likeliest := next(kernel_proposals([func], sizes, device, freedoms[name]), None):
                found[name] = likeliest
    with contextlib.suppress(RooflineError):
        faster = replace(plan, implementations=found).implement(rewritten)
        return compile_module(Workload(faster), device.target)
    return compile_module(Workload(module), device.target)


def probe_runner(device: Device, compiled: Compiled) -> Callable[..., list[Output]]:
    """Gives a function from a call, and any further inputs, to its outputs."""
    machine = relax.VirtualMachine(compiled.runtime_module, device.tvm_device)

    def outputs(call: Invocation, *more: Any) -> list[Output]:
        heartbeat()
        with tvm_errors("The model fails on a sample"):
            inputs = realise((*call.inputs, *more), device.tvm_device)
            return as_arrays(machine[call.entry](*inputs))

    return outputs
