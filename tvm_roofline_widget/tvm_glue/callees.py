"""What a call runs: a function of a VM or of a library, which a handle's C++ closure tells.

All handles of one sort share their entry points, and so the places of what they captured. Those
are found in a handle of each sort that we make ourselves.
"""

import contextlib
import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tvm_ffi

from ..core.errors import RooflineError
from . import abi
from .diversion import entry_points
from .runtime_modules import LIBRARY_KINDS, VM_KIND, private_function, raw_function, scratch_vm
from .self_check import probe, self_check
from .watched_vm import graph_slot, instrument_slot, pc_address

_INVOKERS = ("invoke_stateful", "invoke_closure")
_VM_METHODS = {
    *("vm_initialization", "save_function", "set_instrument"),
    *("set_input", "set_input_with_param_module", "get_output", "get_output_arity"),
    *("get_function_arity", "get_function_param_name"),
}
_FIRST_CAPTURE = abi.HEADER_BYTES + 2 * abi.WORD
_LARGEST_CLOSURE_BYTES = 128

KernelNames = Callable[[Any], Iterable[str]]
"""Gives the names that a library may have."""


class _VmAccess(NamedTuple):
    """What hooking a VM reads and changes. The slots are live views of its fields."""

    instrument_slot: ctypes.c_size_t
    set_instrument: Any
    pc_address: int | None
    graph_slot: abi.AnyValue | None


class Runnable:
    """Stands for one runtime module, for as long as the user holds that or one of its functions.

    A module can have many Python wrappers, and none of them can be referred to weakly.
    """

    def __init__(self, module: Any) -> None:
        self.module = abi.twin(module)  # The user's wrapper refers to us.
        self.kind = str(module.kind)
        self.is_vm = self.kind == VM_KIND
        self._kernels: dict[str, Any] = {}
        self._private: dict[str, Any] = {}

    @functools.cached_property
    def vm(self) -> _VmAccess:
        module = self.module
        setter = raw_function(module, "set_instrument")
        return _VmAccess(instrument_slot(module), setter, pc_address(module), graph_slot(module))

    def kernel(self, name: str) -> Any:
        """A new handle of a library's own kernel; else None. LLVM's look-up is slow: it is kept."""
        if self.is_vm or not self.runs(name):
            return None
        if name not in self._kernels:
            self._kernels[name] = tvm_ffi.Array([raw_function(self.module, name)])
        return self._kernels[name][0]

    def private_kernel(self, name: str) -> Any:
        """A kernel whose calls go straight to its code."""
        if name not in self._private:
            self._private[name] = private_function(self.module, name)
        return self._private[name]

    def runs(self, name: str) -> bool:
        """Whether its function of that name is a model or a kernel."""
        if self.is_vm:
            return name not in _VM_METHODS
        return self.kind in LIBRARY_KINDS and not name.startswith("__tvm")


_runnables: weakref.WeakValueDictionary[int, Runnable] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def runnable_of(module: Any) -> Runnable:
    found: Runnable | None = vars(module).get("_runnable")
    if found is None:
        with _lock:
            found = _runnables.get(abi.handle(module)) or Runnable(module)
            vars(module)["_runnable"] = _runnables[abi.handle(module)] = found
    return found


class Timer(NamedTuple):
    """The settings of a time_evaluator."""

    number: int
    min_repeat_ms: int

    def samples_s(self, result: Any) -> tuple[float, ...]:
        return struct.unpack(f"{len(result) // 8}d", result)

    def runs(self, result: Any, seconds: float) -> int:
        """How many runs one use of it made. With `min_repeat_ms`, only its duration tells."""
        samples = self.samples_s(result)
        planned = 1 + self.number * len(samples)  # It makes one call to warm up.
        if not self.min_repeat_ms or not sum(samples):
            return planned
        return max(planned, round(seconds * len(samples) / sum(samples)))


class Callee(NamedTuple):
    """A function that the user can call."""

    runnable: Runnable
    name: str
    timer: Timer | None = None
    """Set if a time_evaluator calls it."""

    @property
    def is_invoker(self) -> bool:
        """Whether it runs a function, or on inputs, that the VM holds."""
        return self.runnable.is_vm and self.name in _INVOKERS


def knows_every_sort() -> bool:
    """Whether we know a VM's functions and two invokers, JIT and loaded kernels, and timers."""
    return len(_sorts() or ()) == 5 and _timer_fields() is not None


def runs_compiled_code(function: Any) -> bool:
    """Whether it is a function of a VM or a library, or a time_evaluator of one."""
    return _closure_of(function) is not None


def callee_of(function: Any, names: KernelNames) -> Callee | None:
    """What a handle runs; None if that is no compiled code, or its name cannot be found."""
    if (closure := _closure_of(function)) is None:
        return None
    address, module, invoker, timer = closure
    runnable = runnable_of(abi.object_at(module))
    if runnable.is_vm:
        return Callee(runnable, invoker or _closure_name(address), timer)
    for name in (*names(runnable.module), *runnable._kernels):
        kernel = raw_function(runnable.module, name)
        if kernel is not None and _target(abi.handle(kernel)) == _target(address):
            return Callee(runnable, name, timer)
    return None


def saved_closure(vm_module: Any, name: str, arguments: int) -> Any:
    """The closure that `save_function` made, which any VM of its kind can run; else None.

    A saved function has no arity, or hides one that takes more arguments.
    """
    with contextlib.suppress(ValueError):
        if raw_function(vm_module, "get_function_arity")(name) == arguments:
            return None
    function = raw_function(vm_module, name)
    if not runs_compiled_code(function):
        raise RooflineError("this TVM's saved functions are not laid out as we expect")
    return abi.object_at(_target(abi.handle(function)))


def code_address(kernel: Any) -> int:
    """Where the machine code of a library's function lies; 0 if that cannot be told."""
    return _target(abi.handle(kernel)) if runs_compiled_code(kernel) else 0


def _closure_of(function: Any) -> tuple[int, int, str | None, Timer | None] | None:
    """The addresses of a compiled function and its module, its name if an invoker, its timer."""
    if not (address := abi.handle(function)):  # Another thread has just moved it out.
        return None
    timer, (of_timers, settings) = None, _timer_fields() or (None, ())
    if entry_points(address) == of_timers:
        address, timer = _target(address), Timer(*(abi.int32_at(address + at) for at in settings))
    offset, invoker = (_sorts() or {}).get(entry_points(address), (0, None))
    return (address, abi.word_at(address + offset).value, invoker, timer) if offset else None


def _target(function: int) -> int:
    """A VM's closure, a kernel's machine code, or the function of a time_evaluator."""
    return abi.word_at(function + _FIRST_CAPTURE).value


def _closure_name(function: int) -> str:
    name = abi.AnyValue.from_address(_target(function) + abi.HEADER_BYTES)
    return str(abi.python_value(name)) if name.type in (abi.SMALL_STRING, abi.STRING) else ""


@probe
def _sorts() -> dict[tuple[int, int], tuple[int, str | None]]:
    """By the entry points of each sort: the offset of its module, and its name if an invoker."""
    vm, native = scratch_vm(), self_check().native
    sorts: dict[tuple[int, int], tuple[int, str | None]] = {}
    examples = [*((vm, name) for name in ("main", *_INVOKERS)), _system_library()]
    for module, name in examples + ([] if native is None else [(native, "hook_address")]):
        function = private_function(module, name)
        address = abi.handle(function)
        offset = abi.offset_of(abi.handle(module), function, _LARGEST_CLOSURE_BYTES)
        follows_target = offset == _FIRST_CAPTURE + abi.WORD
        if offset and name in _INVOKERS:
            sorts[entry_points(address)] = offset, name
        elif follows_target and (module is not vm or _closure_name(address) == name):
            sorts[entry_points(address)] = offset, None
    return sorts


def _system_library() -> tuple[Any, str]:
    """A module of the same class as a loaded file, and the name of a function that is never run."""
    prefix, name = "tvm_roofline_widget_", "example"
    register = tvm_ffi.LIB.TVMFFIEnvModRegisterSystemLibSymbol
    register(f"__tvm_ffi_{prefix}{name}".encode(), register)
    return tvm_ffi.system_lib(prefix), name


@probe
def _timer_fields() -> tuple[tuple[int, int], list[int]] | None:
    """The entry points of a time_evaluator, and the offsets of the settings that `Timer` has."""
    name, known = "vm.builtin.null_value", Timer(0x5EED1, 0x5EED2)
    settings = (known.number, 1, known.min_repeat_ms, 1, 0, 1, 0, "")
    timer = tvm_ffi.get_global_func("runtime.RPCTimeEvaluator")(None, name, 1, 0, *settings)
    offsets = [abi.offset_of(n, timer, _LARGEST_CLOSURE_BYTES, ctypes.c_int32) for n in known]
    holds = all(offsets) and _target(abi.handle(timer)) == abi.handle(tvm_ffi.get_global_func(name))
    return (entry_points(abi.handle(timer)), offsets) if holds else None
