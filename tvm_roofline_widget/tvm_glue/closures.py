"""Finds which function of which module a handle stands for, from its C++ closure.

All handles of one sort share their entry points, and so the places of what they captured. Those
are found in a handle of each sort that we make ourselves.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tvm
import tvm_ffi

from ..core.errors import RooflineError
from . import abi
from .callees import INVOKE_CLOSURE, INVOKE_STATEFUL, Callee, Timer, runnable_of
from .diversion import original_entry
from .runtime_modules import raw_function, scratch_vm
from .self_check import attempt, self_check

_FIRST_CAPTURE = abi.HEADER_BYTES + 2 * abi.WORD
_LARGEST_BYTES = 128
_NUMBER, _MIN_REPEAT_MS = 0x5EED1, 0x5EED2

# Gives the names that a library may have.
KernelNames = Callable[[Any], Iterable[str]]
_EntryPoints = tuple[int, int]


class _Sort(NamedTuple):
    module: int
    """The offset of the module. Unless the sort has a `name`, its function's comes first."""
    name: str | None = None


class _TimerFields(NamedTuple):
    entry_points: _EntryPoints
    number: int
    min_repeat_ms: int


def knows_every_sort() -> bool:
    """A VM's functions and its two invokers, JIT-compiled and loaded kernels, and timers."""
    return len(_sorts()) == 5 and _timer_fields() is not None


def runs_compiled_code(function: Any) -> bool:
    """Whether it is a function of a VM or a library, or a time_evaluator of one."""
    if not (address := abi.handle(function)):  # Another thread has just moved it out.
        return False
    address, native = _timed(address)[0], self_check().native
    sort = _sorts().get(_entry_points(address))
    ours = 0 if native is None else abi.handle(native)
    return sort is not None and abi.word_at(address + sort.module).value != ours


def callee_of(function: Any, names: KernelNames) -> Callee | None:
    """Of a handle that `runs_compiled_code`; None if its name cannot be found."""
    address, timer = _timed(abi.handle(function))
    sort = _sorts()[_entry_points(address)]
    runnable = runnable_of(abi.object_at(abi.word_at(address + sort.module).value))
    if sort.name or runnable.is_vm:
        return Callee(runnable, sort.name or _closure_name(address), timer)
    for name in (*names(runnable.module), *runnable.fetched):
        twin = raw_function(runnable.module, name)
        if twin is not None and _target(abi.handle(twin)) == _target(address):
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


def _entry_points(function: int) -> _EntryPoints:
    of_c, of_cpp = (ctypes.c_size_t * 2).from_address(function + abi.HEADER_BYTES)
    return of_c, original_entry(of_cpp)


def _target(function: int) -> int:
    """A VM's closure, a kernel's machine code, or the function of a time_evaluator."""
    return abi.word_at(function + _FIRST_CAPTURE).value


def _closure_name(function: int) -> str:
    name = abi.AnyValue.from_address(_target(function) + abi.HEADER_BYTES)
    return str(abi.python_value(name)) if name.type in (abi.SMALL_STRING, abi.STRING) else ""


def _timed(function: int) -> tuple[int, Timer | None]:
    """The function that a time_evaluator times, and its settings. Any other stands for itself."""
    fields = _timer_fields()
    if fields is None or _entry_points(function) != fields.entry_points:
        return function, None
    settings = (ctypes.c_int32.from_address(function + at).value for at in fields[1:])
    return _target(function), Timer(*settings)


@functools.cache
def _sorts() -> dict[_EntryPoints, _Sort]:
    return attempt(_find_sorts, {}) if self_check().header_size else {}


def _find_sorts() -> dict[_EntryPoints, _Sort]:
    vm, native, sorts = scratch_vm(), self_check().native, {}
    examples = [(vm, "main"), (vm, INVOKE_STATEFUL), (vm, INVOKE_CLOSURE), _system_library()]
    for module, name in examples + ([] if native is None else [(native, "hook_address")]):
        function = raw_function(module, name)
        address = abi.handle(function)
        offset = abi.offset_of(abi.handle(module), function, _LARGEST_BYTES)
        if offset is not None and name in (INVOKE_STATEFUL, INVOKE_CLOSURE):
            sorts[_entry_points(address)] = _Sort(offset, name)
        elif offset == _FIRST_CAPTURE + abi.WORD and (
            module is not vm or _closure_name(address) == name
        ):
            sorts[_entry_points(address)] = _Sort(offset)
    return sorts


def _system_library() -> tuple[Any, str]:
    """A module of the same class as a loaded file, and the name of a function that is never run."""
    prefix, name = "tvm_roofline_widget_", "example"
    register = tvm_ffi.LIB.TVMFFIEnvModRegisterSystemLibSymbol
    register(f"__tvm_ffi_{prefix}{name}".encode(), register)
    return tvm_ffi.system_lib(prefix), name


@functools.cache
def _timer_fields() -> _TimerFields | None:
    return attempt(_find_timer_fields, None) if self_check().header_size else None


def _find_timer_fields() -> _TimerFields | None:
    name = "vm.builtin.null_value"
    settings = (_NUMBER, 1, _MIN_REPEAT_MS, 1, 0, 1, 0, "")
    timer = tvm.get_global_func("runtime.RPCTimeEvaluator")(None, name, 1, 0, *settings)
    address = abi.handle(timer)
    if _target(address) != abi.handle(tvm.get_global_func(name)):
        return None
    number, min_repeat_ms = (
        next(
            at
            for at in range(_FIRST_CAPTURE, _LARGEST_BYTES, 4)
            if ctypes.c_int32.from_address(address + at).value == known
        )
        for known in (_NUMBER, _MIN_REPEAT_MS)
    )
    return _TimerFields(_entry_points(address), number, min_repeat_ms)
