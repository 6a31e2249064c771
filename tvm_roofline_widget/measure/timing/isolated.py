"""Times a kernel on its own, outside any model."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any

import tvm

from ...core.errors import RooflineError
from ...core.work import Traits
from ...tvm_glue.runtime_modules import raw_function
from ...tvm_glue.tensors import address_of, size_of
from ..capture.run import Entry
from ..machine.device import Device

_ENOUGH_SAMPLES = 400
_SAMPLE_S = 0.001
_BATCH_S = 0.05

_Correction = Callable[[Callable[[], list[float]], int], list[float]]
"""Takes a measurement in seconds, which makes that many calls, and gives its samples."""


def time_alone(
    timer: Callable[..., list[float]],
    seconds: float,
    restore: Callable[[], object] | None = None,
    heartbeat: Callable[[], object] = lambda: None,
) -> list[float]:
    """Take samples, in microseconds a call: at least one, and as many as `seconds` allow.

    `timer` is from `Device.timer`. `restore` runs before each sample.
    """
    deadline = perf_counter() + seconds
    (call_s,) = timer()
    call_s = max(call_s, 1e-8)
    number = math.ceil(_SAMPLE_S / call_s)
    samples: list[float] = []
    while len(samples) < _ENOUGH_SAMPLES:
        # The timer makes one more call, to warm up.
        affordable = int((deadline - perf_counter() - call_s) / (number * call_s))
        # One short call on its own would measure the timer as much as the kernel.
        if affordable < 1 and (samples or number == 1):
            break
        if restore:
            restore()
        wanted = 1 if restore else max(3, int(_BATCH_S / (number * call_s)))
        samples += timer(number, max(1, min(wanted, affordable)))
        heartbeat()
    return [1e6 * sample for sample in samples or [call_s]]


def time_each(calls: Iterable[Callable[[], float]], seconds: float) -> list[float]:
    """Make calls that give their own microseconds, until another would overrun `seconds`."""
    deadline, samples = perf_counter() + seconds, []
    for call in calls:
        samples.append(call())
        if perf_counter() + samples[-1] / 1e6 > deadline:
            break
    return samples


def kernel_sampler(
    entry: Entry,
    heartbeat: Callable[[], object],
    correct: _Correction = lambda measure, _: measure(),
) -> Callable[[float], list[float]]:
    """Make a function that samples a directly called kernel for so many seconds.

    It runs on the saved arguments, and leaves them as they were.
    """
    kernel, kept = entry.kernel, entry.kept
    assert kernel is not None and kernel.build is not None and kept is not None
    arguments = kept.arguments
    tensors = {at: value for at, value in enumerate(arguments) if hasattr(value, "data_ptr")}
    addresses = {position: address_of(tensor) for position, tensor in tensors.items()}
    updated = [tensors[position] for position in updated_positions(kernel.traits, addresses)]
    tvm_device = next((tensor.device for tensor in tensors.values()), tvm.cpu())
    target = None if kernel.on_cpu else kernel.build.target
    device = Device.of(target, index=tvm_device.index, ran=True)
    if sum(map(size_of, updated)) > kept.room_bytes:
        raise RooflineError("there is no room under the cap to restore what it overwrites")
    restore = restorer(device, updated)

    call = functools.partial(raw_function(kept.module, entry.name), *arguments)
    device_timer = device.timer(kept.module, entry.name, arguments)
    # A data-dependent kernel that overwrites its input may take its own output for an index.
    singly = (updated and kernel.data_dependent) or (kernel.on_cpu and entry.shortest_s > _BATCH_S)

    def timer(number: int = 1, repeat: int = 1) -> list[float]:
        return correct(lambda: device_timer(number, repeat), 1 + number * repeat)

    def one_call_us() -> float:
        if restore:
            restore()
        (call_s,) = correct(lambda: [time_one_call_us(call, tvm_device) / 1e6], 1)
        heartbeat()
        return 1e6 * call_s

    def sample(seconds: float) -> list[float]:
        if singly:
            samples = time_each([one_call_us] * _ENOUGH_SAMPLES, seconds)
        else:
            samples = time_alone(timer, seconds, restore, heartbeat)
        if restore:
            restore()
        return samples

    return sample


def restorer(device: Device, updated: Sequence[Any]) -> Callable[[], object] | None:
    """Copy the tensors that a kernel updates in place, and give a function that puts them back."""
    originals = [device.empty(tensor.shape, str(tensor.dtype)) for tensor in updated]

    def copy(sources: Sequence[Any], targets: Sequence[Any]) -> None:
        for source, target in zip(sources, targets, strict=True):
            device.call(functools.partial(source.copyto, target))

    copy(updated, originals)
    return functools.partial(copy, originals, updated) if updated else None


def time_one_call_us(call: Callable[[], object], tvm_device: Any) -> float:
    """Time one call by the host's clock. That adds a microsecond, but needs no call to warm up."""
    tvm_device.sync()
    start = perf_counter()
    _result = call()  # held, so that freeing it is not timed
    tvm_device.sync()
    return 1e6 * (perf_counter() - start)


def updated_positions(traits: Traits, buffers: Mapping[int, Hashable]) -> list[int]:
    """Which of a call's tensors it both reads and writes, given the buffer at each position."""
    read = {buffer for position, buffer in buffers.items() if traits.may_read(position)}
    return [at for at, buffer in buffers.items() if traits.may_write(at) and buffer in read]
