"""What TVM's interface does not tell: which instrument a VM has, and who holds a module."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tvm_ffi

from . import abi
from .hook.log import Log
from .hook.records import Segment
from .patches import interruptible
from .runtime_modules import raw_function, scratch_vm, set_instrument
from .self_check import self_check

_EMPTY_CALLS = 2000


class WeakHandle:
    """Holds a TVM object, and knows when nobody else does. The ffi has no weak references."""

    def __init__(self, obj: Any) -> None:
        # In an Array, our reference counts apart from that of the user's Python wrapper.
        self._box = tvm_ffi.Array([obj])
        self._count = abi.strong_count(obj)

    def get(self) -> Any:
        return self._box[0]

    @property
    def abandoned(self) -> bool:
        return self_check().reference_counts and self._count.value <= 1


def instrument_slot(vm_module: Any) -> ctypes.c_size_t:
    """The VM's field for its instrument: the function's address, or 0."""
    offset = self_check().instrument_offset
    assert offset is not None  # `require_watching` has passed.
    return abi.word_at(abi.handle(vm_module) + offset)


def current_instrument(vm_module: Any) -> Any:
    """The instrument that is set on a VM, or None."""
    address = instrument_slot(vm_module).value
    return abi.function_at(address) if address else None


@contextlib.contextmanager
def instrumented(vm_module: Any, instrument: Any) -> Iterator[Any]:
    """Set an instrument for the block. Yields the user's own, which is put back afterwards."""
    users = current_instrument(vm_module)
    set_instrument(vm_module, instrument)
    try:
        with interruptible():
            yield users
    finally:
        set_instrument(vm_module, users)


def is_vm_function(function: Any) -> bool:
    """Whether a handle is a VM's function: all of those enter through the same C++ closure."""

    def entry_points(of: Any) -> bytes:
        size = 2 * ctypes.sizeof(ctypes.c_void_p)
        return ctypes.string_at(abi.handle(of) + abi.HEADER_BYTES, size)

    known = raw_function(scratch_vm(), "main")
    return self_check().header_size and entry_points(function) == entry_points(known)


def new_log(consume: Callable[[Segment], object]) -> Log:
    """With the native hook, if that passed the self-check."""
    return Log(consume, self_check().hook_address)


@functools.cache
def empty_reading_ns(native: bool) -> float:
    """What the hook of that kind reads for a call that does nothing."""
    segments: list[Segment] = []
    log, module = new_log(segments.append), scratch_vm(calls=_EMPTY_CALLS, passed=0)
    set_instrument(module, log.hook)
    for _ in range(9 if native else 3):
        raw_function(module, "main")(0)
        log.finish_run()
    # A mean, since clocks tick in steps of 10 ns or more; trimmed, against interrupts.
    return min(float(np.sort(s.times_ns)[: _EMPTY_CALLS * 19 // 20].mean()) for s in segments)
