"""Fields of a VM and of its executable that TVM does not expose.

From them we make a VM of our own: a VM serves one thread at a time, and the user's may be in use.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax

from ..core.errors import RooflineError
from . import abi
from .runtime_modules import raw_function
from .self_check import LARGEST_VM_BYTES, attempt, self_check
from .tensors import span_of

_VECTOR = 3 * abi.WORD
"""A C++ vector is its start, its end, and the end of its capacity."""
_DEVICE = ctypes.c_int32 * 2


class _Offsets(NamedTuple):
    executable: int
    """The vector of constants follows it."""
    allocators: int
    """The vector of devices follows it."""
    constants: int
    """In the executable."""


class _FunctionTable(NamedTuple):
    offset: int
    """In the executable."""
    words: int
    """Of one entry."""
    start: int
    """Which of those is the number of its first instruction."""


@dataclass(frozen=True)
class VmSetup:
    """All that a VM is made from, besides its executable."""

    devices: tuple[int, ...]
    """For each: its type, its index, and the type of its allocator."""
    constants: tuple[range, ...]
    """The addresses of its constant tensors."""

    def new_vm(self, executable: Any) -> Any:
        module = raw_function(executable, "vm_load_executable")()
        raw_function(module, "vm_initialization")(*self.devices)
        return module


def origin_of(vm_module: Any) -> tuple[Any, VmSetup]:
    """A VM's executable and setup. It only reads fields that no run changes."""
    offsets = _offsets()
    if offsets is None:
        raise RooflineError("this TVM's VM is not laid out as we expect")
    return _origin(vm_module, offsets)


def _origin(vm_module: Any, offsets: _Offsets) -> tuple[Any, VmSetup]:
    executable, allocators = (abi.handle(vm_module) + offset for offset in offsets[:2])
    pairs = zip(
        _items(allocators + _VECTOR, _DEVICE), _items(allocators, ctypes.c_size_t), strict=True
    )
    devices = tuple(
        number
        for device, allocator in pairs
        for number in (*device, ctypes.c_int32.from_address(allocator + abi.WORD).value)
    )
    pool = _items(executable + abi.WORD, abi.AnyValue)
    constants = (abi.python_value(value) for value in pool if value.type == abi.TENSOR)
    setup = VmSetup(devices, tuple(map(span_of, constants)))
    return abi.object_at(abi.word_at(executable).value), setup


def exchange_constants(executable: Any, swap: Callable[[int, Any], Any]) -> None:
    """Replace each constant tensor of an executable of ours by `swap(its number, the tensor)`."""
    offsets = _offsets()
    pool = _items(abi.handle(executable) + offsets.constants, abi.AnyValue) if offsets else ()
    for number, value in enumerate(pool):
        if value.type == abi.TENSOR:
            abi.replace_object(value, swap(number, abi.python_value(value)))


def function_pool(vm_module: Any) -> Sequence[abi.AnyValue]:
    """A live view of what a VM calls for each function in its table. It follows the constants."""
    offsets = _offsets()
    at = abi.handle(vm_module) + offsets.executable + abi.WORD + _VECTOR if offsets else 0
    return _items(at, abi.AnyValue) if offsets else ()


def function_starts(executable: Any, functions: int) -> list[int] | None:
    """For each of the `functions` in an executable's table, the number of its first instruction."""
    table = _function_table()
    if table is None:
        return None
    entries = _items(abi.handle(executable) + table.offset, ctypes.c_int64 * table.words)
    return [entry[table.start] for entry in entries] if len(entries) == functions else None


def constant_dtypes(executable: Any) -> dict[int, str]:
    """Those of an executable's constants that are data types, by their numbers."""
    offsets = _offsets()
    pool = _items(abi.handle(executable) + offsets.constants, abi.AnyValue) if offsets else ()
    return {n: str(abi.python_value(v)) for n, v in enumerate(pool) if v.type == abi.DTYPE}


def _items(vector: int, item: Any) -> Any:
    size = _bytes_in(vector) // ctypes.sizeof(item)
    return (item * size).from_address(abi.word_at(vector).value) if size else ()


def _bytes_in(vector: int) -> int:
    return abi.word_at(vector + abi.WORD).value - abi.word_at(vector).value


@functools.cache
def _offsets() -> _Offsets | None:
    return attempt(_find_offsets, None) if self_check().header_size else None


def _find_offsets() -> _Offsets | None:
    """Look for the fields in a VM with seven constants and three devices."""
    builder = relax.ExecBuilder()
    constants = [tvm.runtime.tensor(np.ones(size, "float32")) for size in range(1, 8)]
    with builder.function("main", num_inputs=1):
        builder.emit_call("vm.builtin.make_tuple", args=constants)
        builder.emit_ret(builder.r(0))
    executable = builder.get().mod
    expected = VmSetup((1, 0, 1, 1, 0, 2, 1, 0, 2), tuple(map(span_of, constants)))
    module = expected.new_vm(executable)
    pool_bytes = len(constants) * ctypes.sizeof(abi.AnyValue)

    def vector_at(obj: Any, *sizes: int) -> int:
        """The offset of the first vectors on end that have these sizes."""
        return next(
            at
            for at in range(abi.HEADER_BYTES, LARGEST_VM_BYTES, abi.WORD)
            if all(_bytes_in(abi.handle(obj) + at + n * _VECTOR) == s for n, s in enumerate(sizes))
        )

    offsets = _Offsets(
        vector_at(module, pool_bytes) - abi.WORD,
        vector_at(module, 3 * abi.WORD, 3 * ctypes.sizeof(_DEVICE)),
        vector_at(executable, pool_bytes),
    )
    if abi.word_at(abi.handle(module) + offsets.executable).value != abi.handle(executable):
        return None
    functions = abi.handle(module) + offsets.executable + abi.WORD + _VECTOR
    if _bytes_in(functions) != 2 * ctypes.sizeof(abi.AnyValue):  # `main`, and what it calls
        return None
    pool = _items(abi.handle(executable) + offsets.constants, abi.AnyValue)
    in_executable = [value.value for value in pool] == list(map(abi.handle, constants))
    return offsets if in_executable and _origin(module, offsets)[1] == expected else None


@functools.cache
def _function_table() -> _FunctionTable | None:
    return attempt(_find_function_table, None)


def _find_function_table() -> _FunctionTable | None:
    """Look before the constants for three functions, the last at instructions 3 to 8."""
    offsets, builder = _offsets(), relax.ExecBuilder()
    for name, calls in ("first", 2), ("last", 4):
        with builder.function(name, num_inputs=1):
            for _ in range(calls):
                builder.emit_call("vm.builtin.null_value", args=[])
            builder.emit_ret(builder.r(0))
    executable = builder.get().mod
    for offset in (
        range(offsets.constants - _VECTOR, abi.HEADER_BYTES, -abi.WORD) if offsets else ()
    ):
        words, rest = divmod(_bytes_in(abi.handle(executable) + offset), 3 * 8)
        if 0 < words <= 32 and not rest:
            last = _items(abi.handle(executable) + offset, ctypes.c_int64 * words)[2]
            if (3, 8) in (pairs := list(itertools.pairwise(last))):
                return _FunctionTable(offset, words, pairs.index((3, 8)))
    return None
