"""Shows the hook the calls of a kernel that C++ makes, which no VM reports."""

import ctypes
import threading
from typing import Any

import tvm
import tvm_ffi

from ..core.work import TensorSpec
from .abi import function_at, handle
from .hook.instruments import c_string
from .runtime_modules import raw_function
from .self_check import self_check
from .tensors import address_of, describe
from .thread_slots import GET_ADDRESS, HOOK


class _Fields(ctypes.Structure):
    """hook/relay.ll has the same, in the same order."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("kernel", "name", "library", "get", "key", "teller")
    )


class _Current(threading.local):
    hook: Any = None
    copies: dict[Any, Any]
    """Of a GPU's tables, which stay the same throughout a run."""


_current = _Current()


def relay_to(hook: Any) -> Any:
    """Have this thread's relays tell a hook of ours, or None. Returns the one that they told."""
    before, _current.hook, _current.copies = _current.hook, hook, {}
    if HOOK:
        HOOK.set(0 if hook is None else handle(hook))
    return before


def relayed(kernel: Any, name: str, library: int, *, on_gpu: bool) -> Any:
    """A function that calls `kernel`. The hook gets `library`, a number, in place of the callee."""
    function = function_at(handle(kernel))
    slot = None if self_check().native is None else HOOK
    label = c_string(name) if slot else name

    def relay(*arguments: Any) -> Any:
        hook = _current.hook
        if hook is None:
            return function(*arguments)
        shown = [*map(_readable, arguments)] if on_gpu else arguments
        hook(library, label, True, None, *shown)
        result = function(*arguments)
        hook(library, label, False, None, *shown)
        return result

    in_python = tvm_ffi.convert(relay)
    if slot is None:
        return in_python
    teller = handle(in_python) if on_gpu else 0
    fields = _Fields(handle(function), label, library, GET_ADDRESS, slot.key, teller)
    fields.keep_alive = function, in_python
    address = raw_function(self_check().native, "relay_address")()
    return tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=fields)


def _readable(value: Any) -> Any:
    """A copy on this CPU in place of a table. The first one of a run waits for the GPU."""
    if not isinstance(spec := describe(value), TensorSpec) or not spec.is_table:
        return value
    if (key := (address_of(value), spec)) not in _current.copies:
        _current.copies[key] = tvm.runtime.tensor(value.numpy())
    return _current.copies[key]
