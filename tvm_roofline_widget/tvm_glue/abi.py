"""What we assume of the ffi's C ABI. `self_check` tests each assumption before it is used."""

import ctypes
import itertools
from collections.abc import Callable
from typing import Any

import tvm_ffi

# TVMFFITypeIndex. The LLVM IR in hook/ has the same numbers.
INT, BOOL, FLOAT, DTYPE, RAW_STRING, SMALL_STRING = 1, 2, 3, 5, 8, 11
FIRST_OBJECT, STRING, FUNCTION, SHAPE, TENSOR, ARRAY = 64, 65, 68, 69, 70, 71
FIRST_DYNAMIC = 128
"""The ffi's own types, and so its containers, have lower numbers."""

HEADER_BYTES = 24
"""An object starts with its reference counts, its type index and its deleter. A tensor's DLTensor
and a function's two entry points follow the header."""
WORD = ctypes.sizeof(ctypes.c_size_t)

PYTHON_DATA_OFFSET = object.__basicsize__
"""Where the Python object of a ctypes structure keeps the address of its data."""


class OwnFunction(tvm_ffi.Function):  # type: ignore[misc]
    """A handle of ours, which a recording leaves alone. It takes a plain one for the user's."""


class AnyValue(ctypes.Structure):
    """TVMFFIAny: one argument or result of a packed call."""

    _fields_ = (("type", ctypes.c_int32), ("length", ctypes.c_int32), ("value", ctypes.c_int64))


_VALUES = ctypes.POINTER(AnyValue)
_SAFE_CALL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _VALUES, ctypes.c_int32, _VALUES)
_COUNT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
inc_ref, dec_ref = (_COUNT((f"TVMFFIObject{way}Ref", tvm_ffi.LIB)) for way in ("Inc", "Dec"))


def handle(obj: Any) -> int:
    """The address of a TVM object: its identity, for as long as it lives."""
    return int(obj.__chandle__())


def twin(obj: Any) -> Any:
    """Another Python wrapper of the same object, with a reference of its own."""
    return tvm_ffi.Array([obj])[0]


def int32_at(address: int) -> int:
    return ctypes.c_int32.from_address(address).value


def type_index(address: int) -> int:
    return int32_at(address + 8)


def word_at(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def is_last_reference(obj: Any) -> bool:
    """Whether only this wrapper holds its object."""
    return ctypes.c_uint32.from_address(handle(obj)).value <= 1


def counts_are_readable() -> bool:
    """Whether an object starts with its reference count."""
    box = tvm_ffi.Array([0])
    alone, _holder = int32_at(handle(box)), tvm_ffi.Array([box, box])
    return (alone, int32_at(handle(box))) == (1, 3)


def c_function(body: Callable[[int, Any, int, Any], object]) -> tuple[Any, Any]:
    """A packed function that passes `body` its raw (self, arguments, count, result), and the
    ctypes callback behind it, whose `id` is that self."""

    def succeed(*raw: Any) -> int:
        body(*raw)
        return 0

    callback = _SAFE_CALL(succeed)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    return tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=callback), callback


def _copy_value(_self: int, arguments: Any, _count: int, result: Any) -> None:
    value = result[0] = AnyValue.from_address(arguments[0].value)
    if value.type >= FIRST_OBJECT:
        inc_ref(value.value)


_value_at = c_function(_copy_value)[0]


def python_value(value: AnyValue) -> Any:
    """Convert a live value, by returning a new reference to it from a packed call."""
    return _value_at(ctypes.addressof(value))


def exchange(value: AnyValue, new: Any) -> Any:
    """Make a value that holds an object hold another of the same type, and return the old one."""
    old = python_value(value)
    inc_ref(handle(new))
    value.value = handle(new)
    dec_ref(handle(old))
    return old


def object_at(address: int) -> Any:
    """Wrap a live object."""
    return python_value(AnyValue(type_index(address), 0, address))


def own_function(fetch: Any, *arguments: Any) -> OwnFunction:
    """The function that the packed function `fetch` returns.

    No Python code runs between the two steps, so no other thread finds it in a plain handle.
    """
    own = OwnFunction.__new__(OwnFunction)
    next(map(own.__move_handle_from__, itertools.starmap(fetch, [arguments])))
    return own


def function_at(address: int) -> OwnFunction:
    """Wrap a live function."""
    value = AnyValue(FUNCTION, 0, address)
    return own_function(_value_at, ctypes.addressof(value))


def offset_of(wanted: int, obj: Any, size: int, field: Any = ctypes.c_size_t) -> int:
    """Where an object holds a known value within its first `size` bytes; 0 if nowhere."""
    offsets = range(HEADER_BYTES, size, ctypes.sizeof(field))
    return next((at for at in offsets if field.from_address(handle(obj) + at).value == wanted), 0)
