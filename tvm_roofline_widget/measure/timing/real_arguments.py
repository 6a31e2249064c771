"""Gets the model's own data for kernels that are timed alone: from one more run under a hook,
or by running the kernels that make it."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import tvm

from ...core.errors import RooflineError
from ...models.inputs import SyntheticInput, realise
from ...tvm_glue.runtime_modules import set_instrument
from ...tvm_glue.tensors import as_tensor, describe, tensors_in, view_as
from ..capture.call_stats import CallStats
from ..capture.run import Entry, Run
from ..machine.device import Device
from ..predict.values import Given, KernelCall, Operand, Written
from .device_arguments import (
    ArgumentSource,
    HostTensor,
    UnsafeIntegersError,
    download,
    needs_real_data,
    place,
    with_safe_integers,
)
from .on_device import KernelJob, error_naming_kernel
from .safety import why_not_repeatable


def jobs_for(run: Run, rows: Sequence[tuple[CallStats, Device, Any]]) -> list[KernelJob]:
    """A job for each row that a hook has seen, given its device and its library."""
    wanted = {stats for stats, *_ in rows if _needs_real_arguments(stats)}
    found: dict[CallStats, list[ArgumentSource]] = {}
    for entry in run.entries:
        missing = wanted.intersection(entry.calls).difference(found)
        if not missing or entry.kept is None:
            continue
        if entry.kernel:
            found[entry.kernel] = _snapshot(entry.kernel, entry.kept.arguments)
        elif why_not_repeatable(run, entry) is None:
            found |= _from_one_run(run, entry, missing)
    return [
        KernelJob(stats, device, library, found.get(stats, list(stats.arguments)).copy)
        for stats, device, library in rows
    ]


def _needs_real_arguments(stats: CallStats) -> bool:
    positions = range(len(stats.arguments))
    return None in stats.arguments or any(needs_real_data(stats, at) for at in positions)


def _from_one_run(
    run: Run, entry: Entry, rows: set[CallStats]
) -> dict[CallStats, list[ArgumentSource]]:
    source = entry.source
    assert entry.kept is not None and source is not None
    on_cpu = {stats.function: stats.on_cpu for stats in rows}
    found: dict[CallStats, list[ArgumentSource]] = {}

    def hook(_callee: Any, name: str, before: bool, _result: Any, *arguments: Any) -> None:
        if before and name in on_cpu:
            described = tuple(map(describe, arguments))
            index = max((t.device.index for t in tensors_in(arguments)), default=0)
            stats = run.stats(
                source.builds, source, name, described, on_cpu=on_cpu[name], device_index=index
            )
            if stats in rows and stats not in found:
                found[stats] = _snapshot(stats, arguments)

    # The rows that a failed run does not reach get made-up data, and a warning that says so.
    with contextlib.suppress(RuntimeError, MemoryError):
        vm, call = entry.kept.on_new_vm(entry.name)
        set_instrument(vm, hook)
        call()
    return found


def _snapshot(stats: CallStats, arguments: Sequence[Any]) -> list[ArgumentSource]:
    return [
        HostTensor(_on_this_cpu(value)) if needs_real_data(stats, position) else describe(value)
        for position, value in enumerate(arguments)
    ]


def _on_this_cpu(value: Any) -> Any:
    tensor = as_tensor(value)
    copy = tvm.runtime.empty(tensor.shape, tensor.dtype, tvm.cpu())
    tvm.get_global_func("runtime.TVMTensorCopyFromTo")(tensor, copy)
    return copy


class Intermediates:
    """Runs a kernel call at most once, and only if a branch, a shape or an index depends on it."""

    def __init__(self, device_of: Callable[[CallStats], Device], library: Any) -> None:
        self._device_of, self._library = device_of, library
        self._outputs: dict[KernelCall, dict[int, HostTensor]] = {}

    def fetch(self, operand: Operand) -> Any:
        """The operand's data on this CPU; None if it comes from a function that has no TIR."""
        data = self._data(operand)
        return data and data.tensor

    def job(self, call: KernelCall) -> KernelJob:
        """Times a call on the model's own data, where that is at hand or makes a difference."""
        stats = call.stats

        def wanted(position: int, operand: Operand) -> bool:
            at_hand = isinstance(operand.source, Given) and stats.traits.may_read(position)
            return at_hand or needs_real_data(stats, position)

        return KernelJob(
            stats, self._device_of(stats), self._library, lambda: self._values(call, wanted)
        )

    def _values(
        self, call: KernelCall, wanted: Callable[[int, Operand], bool]
    ) -> list[ArgumentSource]:
        found: dict[Operand, HostTensor | None] = {}
        for position, operand in enumerate(call.operands):
            if isinstance(operand, Operand) and wanted(position, operand):
                found[operand] = found.get(operand) or self._data(operand)
        return [
            found.get(operand) or operand.spec if isinstance(operand, Operand) else operand
            for operand in call.operands
        ]

    def _data(self, operand: Operand) -> HostTensor | None:
        source, whole = operand.source, None
        if isinstance(source, Given):
            whole = HostTensor(
                realise(source.value, tvm.cpu()), isinstance(source.value, SyntheticInput)
            )
        elif isinstance(source, Written):
            self._run_up_to(source.call)
            whole = self._outputs[source.call].get(source.position)
        return whole and HostTensor(
            view_as(whole.tensor, operand.spec, operand.offset), whole.synthetic
        )

    def _run_up_to(self, last: KernelCall) -> None:
        waiting = [last]  # Not recursion: a model can be thousands of kernels deep.
        while waiting:
            call = waiting[-1]
            sources = (x.source for x in call.operands if isinstance(x, Operand))
            needed = [source.call for source in sources if isinstance(source, Written)]
            if missing := [earlier for earlier in needed if earlier not in self._outputs]:
                waiting += missing
            elif waiting.pop() not in self._outputs:
                self._outputs[call] = self._run(call)

    def _run(self, call: KernelCall) -> dict[int, HostTensor]:
        stats, device = call.stats, self._device_of(call.stats)
        values = self._values(call, lambda *_: True)
        tensors = [at for at, value in enumerate(call.operands) if isinstance(value, Operand)]
        if None in values or any(
            stats.traits.may_read(at) and not isinstance(values[at], HostTensor) for at in tensors
        ):
            return {}
        synthetic = any(isinstance(value, HostTensor) and value.synthetic for value in values)
        job = self.job(call)
        try:
            arguments = place(device, stats, with_safe_integers(stats, values))
            device.call(lambda: self._library[stats.function](*arguments), job.hang_limit_s)
            written = (at for at in tensors if stats.traits.may_write(at))
            return {at: HostTensor(download(device, arguments[at]), synthetic) for at in written}
        except UnsafeIntegersError:
            return {}
        except (RooflineError, RuntimeError, MemoryError) as error:
            raise error_naming_kernel(error, job, values) from error
