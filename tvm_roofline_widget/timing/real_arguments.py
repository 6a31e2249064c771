"""Runs a model once more, to copy the indices and other data that its kernels' times depend on."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import tvm

from ..capture.run import Entry, Run, Tally
from ..machine.device import Device
from ..tvm_glue.runtime_modules import raw_function
from ..tvm_glue.tensors import as_tensor, describe
from ..tvm_glue.watched_vm import instrumented
from .device_arguments import ArgumentSource, HostTensor, needs_real_data
from .on_device import KernelJob
from .safety import why_not_repeatable


def jobs_for(run: Run, rows: Sequence[tuple[Tally, Device, Any]]) -> list[KernelJob]:
    """A job for each row that a hook has seen, given its device and its library."""
    wanted = {tally for tally, *_ in rows if _needs_real_arguments(tally)}
    found: dict[Tally, list[ArgumentSource]] = {}
    for entry in run.entries.values():
        missing = wanted.intersection(entry.calls).difference(found)
        if not missing or entry.arguments is None:
            continue
        if entry.kernel:
            found[entry.kernel] = _snapshot(entry.kernel, entry.arguments)
        elif why_not_repeatable(entry) is None:
            found |= _from_one_run(run, entry, missing)
    return [
        KernelJob(tally, device, library, found.get(tally, list(tally.arguments)).copy)
        for tally, device, library in rows
    ]


def _needs_real_arguments(tally: Tally) -> bool:
    positions = range(len(tally.arguments))
    return None in tally.arguments or any(needs_real_data(tally, at) for at in positions)


def _from_one_run(run: Run, entry: Entry, rows: set[Tally]) -> dict[Tally, list[ArgumentSource]]:
    assert entry.arguments is not None
    names = {tally.function for tally in rows}
    found: dict[Tally, list[ArgumentSource]] = {}

    def hook(_callee: Any, name: str, before: bool, _result: Any, *arguments: Any) -> None:
        if before and name in names:
            described = tuple(map(describe, arguments))
            tally = run.tally(entry.builds, entry.owner, str(name), described)
            if tally in rows and tally not in found:
                found[tally] = _snapshot(tally, arguments)

    # The rows that a failed run does not reach get made-up data, and a warning that says so.
    with instrumented(entry.module, hook), contextlib.suppress(RuntimeError, MemoryError):
        raw_function(entry.module, entry.name)(*entry.arguments)
    return found


def _snapshot(tally: Tally, arguments: Sequence[Any]) -> list[ArgumentSource]:
    return [
        HostTensor(_on_this_cpu(value)) if needs_real_data(tally, position) else describe(value)
        for position, value in enumerate(arguments)
    ]


def _on_this_cpu(value: Any) -> Any:
    tensor = as_tensor(value)
    copy = tvm.runtime.empty(tensor.shape, tensor.dtype, tvm.cpu())
    tvm.get_global_func("runtime.TVMTensorCopyFromTo")(tensor, copy)
    return copy
