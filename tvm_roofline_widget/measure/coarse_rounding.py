"""Measures how far rounding alone moves a model that quantises, or computes in 16 bits.

There, a change in one last bit flips a step, and the layers after it flip many more. Two right
versions of such a model differ by as much as the model differs from itself with nudged weights.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.comparator import Output, type_tolerance, typical_size
from ..core.work import bits_of, is_float
from ..counting.signature import parameters
from ..models.check_samples import nearby_inputs
from ..models.inputs import Invocation, realise
from ..tvm_glue.runtime_modules import EXECUTABLE_KIND
from ..tvm_glue.tensors import map_leaves
from ..tvm_glue.vm_fields import exchange_constants
from .capture.build import Build
from .child_process import heartbeat
from .compiling import Compiled
from .machine.device import Device
from .risks import written_parameters
from .runs import run_on_copies

_NUDGES = 4
_MOST_NOISE = 0.25
"""Of an output's size, on average. More says that the model is chaotic, and excuses nothing."""


def rounds_coarsely(compiled: Compiled) -> bool:
    """Whether it is a model in which a kernel makes 16-bit floats, or bytes of floats."""
    build = compiled.build
    is_ours = compiled.runtime_module.kind == EXECUTABLE_KIND and build.file is None
    return is_ours and any(_writes_few_bits(build, name) for name in build.lowered)


def _writes_few_bits(build: Build, name: str) -> bool:
    tensors = [p for p in parameters(build.lowered[name]) if p.shape is not None]
    narrow = {
        p.name
        for p in tensors
        if p.dtype in ("int8", "uint8") or (is_float(p.dtype) and bits_of(p.dtype) <= 16)
    }
    on_floats = any(is_float(p.dtype) for p in tensors)
    return on_floats and bool(narrow) and not narrow.isdisjoint(written_parameters(build, name))


def nudged_outputs(
    device: Device, compiled: Compiled, calls: Sequence[Invocation]
) -> list[list[Output]]:
    """The outputs of a few runs in which each float, weight or input, is off in its last bits."""
    runs = []
    for nudge in range(_NUDGES):
        heartbeat()
        given = (realise(call.inputs, device.tvm_device) for call in calls)
        moved = [_nudged_all(inputs, nudge) for inputs in given]
        with _nudged_weights(compiled.runtime_module, nudge):
            nudged = list(map(Invocation, (call.entry for call in calls), moved))
            runs.append(run_on_copies(device, compiled, nudged)[1])
    return runs


def _nudged_all(inputs: Sequence[Any], nudge: int) -> tuple[Any, ...]:
    return tuple(map_leaves(lambda value: _nudged(value, nudge), inputs))


def _nudged(value: Any, nudge: int) -> Any:
    if not is_float(dtype := str(getattr(value, "dtype", ""))) or not value.shape:
        return value
    by = type_tolerance(np.dtype(dtype)) / 4
    (moved,) = next(each for n, each in enumerate(nearby_inputs([value], by)) if n == nudge)
    return realise(moved, value.device)


@contextlib.contextmanager
def _nudged_weights(executable: Any, nudge: int) -> Iterator[None]:
    own: dict[int, Any] = {}
    try:
        exchange_constants(executable, lambda n, tensor: _nudged(own.setdefault(n, tensor), nudge))
        yield
    finally:
        exchange_constants(executable, own.get)


def with_its_noise(old: Output, new: Output, nudged: Sequence[Output]) -> Output:
    """`old`, moved so far that the comparator excuses a bit more than the nudges' largest effect.

    It is None unless `new` is also about as near as they are on average, which a fault is not.
    """
    if old is None or new is None or not is_float(old.dtype.name):
        return None
    alike = [each for each in nudged if each is not None and each.shape == old.shape]
    if not alike or new.shape != old.shape:
        return None
    wide = old.astype(np.float64)
    with np.errstate(all="ignore"):
        size = abs(wide) + typical_size(wide)
        shares = abs(np.array([new, *alike], np.float64) - wide) / size
        shares = np.nan_to_num(shares, posinf=0).reshape(len(shares), -1)
        noise = shares[1:].mean(axis=1).max()
        if not shares[0].mean() / 2 <= noise <= _MOST_NOISE:
            return None
        return np.asarray(wide + np.nan_to_num(size, posinf=0) * shares[1:].max() / 2)
