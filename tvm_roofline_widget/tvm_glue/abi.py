"""What we assume of the ffi's C ABI. `self_check` tests each assumption before it is used."""

import ctypes
from collections.abc import Callable
from typing import Any

import tvm_ffi

# TVMFFITypeIndex. hook/hook.ll has the same numbers.
INT, BOOL, FLOAT, RAW_STRING, FUNCTION, TENSOR = 1, 2, 3, 8, 68, 70

HEADER_BYTES = 24
"""An object starts with its reference counts. A tensor's DLTensor and a function's entry point
follow the header."""

PYTHON_DATA_OFFSET = object.__basicsize__
"""Where the Python object of a ctypes structure keeps the address of its data."""


class AnyValue(ctypes.Structure):
    """TVMFFIAny: one argument or result of a packed call."""

    _fields_ = (("type", ctypes.c_int32), ("_", ctypes.c_int32), ("value", ctypes.c_int64))


_VALUES = ctypes.POINTER(AnyValue)
_SAFE_CALL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _VALUES, ctypes.c_int32, _VALUES)


def handle(obj: Any) -> int:
    """The address of a TVM object: its identity, for as long as it lives."""
    return int(obj.__chandle__())


def word_at(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def strong_count(obj: Any) -> ctypes.c_uint32:
    """A live view of the object's reference count."""
    return ctypes.c_uint32.from_address(handle(obj))


def c_function(body: Callable[[int, Any, int, Any], object]) -> tuple[Any, Any]:
    """A packed function that passes `body` its raw (self, arguments, count, result), and the
    ctypes callback behind it, whose `id` is that self."""

    def succeed(*raw: Any) -> int:
        body(*raw)
        return 0

    callback = _SAFE_CALL(succeed)
    address = ctypes.cast(callback, ctypes.c_void_p).value
    return tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=callback), callback


def function_at(address: int) -> Any:
    """Wrap a live function, by returning a new reference to it from a packed call."""

    def give(_self: int, _arguments: Any, _count: int, result: Any) -> None:
        tvm_ffi.LIB.TVMFFIObjectIncRef(ctypes.c_void_p(address))
        result[0] = AnyValue(FUNCTION, 0, address)

    return c_function(give)[0]()
