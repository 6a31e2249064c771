"""The arguments that a kernel is timed on, away from its model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from ...core.work import TensorSpec, is_float, is_integer
from ...counting.index_check import Hazard
from ...counting.signature import parameters
from ...models.fills import Fills, choose_fills, filled, holds_integers, is_fillable
from ...models.inputs import synthetic_tensor
from ...tvm_glue.tensors import size_of, spec_of
from ..capture.call_stats import CallStats
from ..machine.device import Device
from ..predict.values import SyntheticInt


@dataclass(frozen=True, eq=False)
class HostTensor:
    """A tensor's contents, on this CPU. An object that is passed twice is one buffer."""

    tensor: Any
    synthetic: bool = False


# A spec is a tensor whose contents we are free to choose; None is a scalar that nothing fixes.
ArgumentSource = HostTensor | TensorSpec | int | float | None


def needs_real_data(stats: CallStats, position: int) -> bool:
    """Whether the values of a tensor argument may change the kernel's time, or crash it."""
    spec = stats.arguments[position]
    if not isinstance(spec, TensorSpec) or not stats.traits.may_read(position):
        return False
    exact = stats.counted is not None and stats.counted.work.quality == "exact"
    return stats.counts_depend_on_data and not (exact and is_float(spec.dtype))


def guesses_integers(stats: CallStats, values: Sequence[ArgumentSource]) -> bool:
    """Whether integers that we make up choose the kernel's addresses or branches."""
    if stats.counted is None or stats.counted.work.quality == "exact":
        return False
    return any(
        is_synthetic_integer(value) and stats.traits.may_read(position)
        for position, value in enumerate(values)
    )


class UnsafeIntegersError(Exception):
    """No synthetic integers could be shown to be safe. It says why."""


def index_inputs(stats: CallStats) -> list[int]:
    """The positions of the integer inputs that may reach an index, a branch or a divisor."""
    assert stats.build is not None and stats.dependence is not None
    return [
        at
        for at, parameter in enumerate(parameters(stats.build.lowered[stats.function]))
        if at in stats.dependence.parameters
        and (
            holds_integers(spec) and stats.traits.may_read(at)
            if isinstance(spec := stats.arguments[at], TensorSpec)
            else is_integer(parameter.dtype)
        )
    ]


def hazards_of(
    stats: CallStats, values: Sequence[ArgumentSource], doubtful: Collection[int]
) -> list[Hazard]:
    """What the integers at `doubtful` may do to the call. A spec stands for unknown contents."""
    assert stats.build is not None
    arguments = [spec_of(v.tensor) if isinstance(v, HostTensor) else v for v in values]
    contents = {
        at: value.tensor.numpy()
        for at in index_inputs(stats)
        if isinstance(value := values[at], HostTensor) and is_fillable(spec_of(value.tensor))
    }
    return stats.build.analysis(stats.function).hazards(arguments, contents, doubtful)


def with_safe_integers(stats: CallStats, values: Sequence[ArgumentSource]) -> list[ArgumentSource]:
    """The values, with synthetic integers that keep every index in range and no divisor at 0.

    A bad one would end a CUDA context or an RPC server, so this raises UnsafeIntegersError.
    """
    usual = list(values)
    synthetic = [at for at in index_inputs(stats) if _is_synthetic(values[at])]
    if not synthetic:
        return usual
    for at in synthetic:
        if isinstance(spec := values[at], TensorSpec):
            tensor = synthetic_tensor(spec, np.random.default_rng(at), tvm.cpu())
            usual[at] = HostTensor(tensor, synthetic=True)
        elif not isinstance(spec, HostTensor):
            usual[at] = 1 if spec is None else int(spec)

    def changed(fills: Fills) -> list[ArgumentSource]:
        found = list(usual)
        for at, fill in fills.items():
            if not isinstance(value := usual[at], HostTensor):
                found[at] = fill
            elif is_fillable(own := spec_of(value.tensor)):
                found[at] = HostTensor(tvm.runtime.tensor(filled(own, fill)), synthetic=True)
        return found

    choice = choose_fills(lambda fills: hazards_of(stats, changed(fills), synthetic))
    if choice.hazard:
        raise UnsafeIntegersError(choice.hazard)
    return changed(choice.fills)


def _is_synthetic(value: ArgumentSource) -> bool:
    if isinstance(value, HostTensor):
        return value.synthetic
    return isinstance(value, SyntheticInt | TensorSpec | None)


def place(device: Device, stats: CallStats, values: Sequence[ArgumentSource]) -> list[Any]:
    """The values as the kernel takes them, on the device. Give those of `with_safe_integers`."""
    assert stats.build is not None
    function = stats.build.lowered[stats.function]
    sent: dict[HostTensor, Any] = {}
    arguments: list[Any] = []
    for position, value in enumerate(values):
        spec = stats.arguments[position]
        if value is None:
            dtype = parameters(function)[position].dtype
            arguments.append(1.0 if is_float(dtype) else 1)
        elif not isinstance(spec, TensorSpec):
            arguments.append(value)
        elif isinstance(value, HostTensor):
            if value not in sent:
                sent[value] = upload(device, value.tensor)
            arguments.append(sent[value])
        elif stats.traits.may_read(position):
            random = np.random.default_rng(position)
            arguments.append(upload(device, synthetic_tensor(spec, random, tvm.cpu())))
        else:
            arguments.append(device.empty(spec.shape, spec.dtype))
    return arguments


def upload(device: Device, tensor: Any) -> Any:
    there = device.empty(tensor.shape, str(tensor.dtype))
    device.call(lambda: tensor.copyto(there), nbytes=size_of(tensor))
    return there


def download(device: Device, tensor: Any) -> Any:
    return device.call(lambda: tensor.copyto(tvm.cpu()), nbytes=size_of(tensor))


def is_synthetic_integer(value: ArgumentSource) -> bool:
    if isinstance(value, HostTensor):
        return value.synthetic and "int" in str(value.tensor.dtype)
    return isinstance(value, TensorSpec) and "int" in value.dtype
