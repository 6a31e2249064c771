"""Lets TVM 0.26 and 0.27 serialise IR with apache-tvm-ffi 0.1.15 and later.

TVM gives the ffi two bare C++ pointers, to hash and to compare a `PrimType`. From 0.1.15 on the ffi
expects such functions to return another type, so it crashes on the first type that it looks up:
in `save_json`, pickling, `tensorize` and MetaSchedule. Every release also takes packed functions
in their place. A script that tensorizes holds this file, so it imports nothing of ours.
"""

import ctypes
from collections.abc import Callable

import tvm
import tvm_ffi

_POINTER = 4
_FUNCTION = 68
_MENDED_FROM = (0, 1, 15)


class _Slot(ctypes.Structure):
    """TVMFFIAny."""

    _fields_ = (("type", ctypes.c_int32), ("padding", ctypes.c_int32), ("value", ctypes.c_size_t))


class _AttributeColumn(ctypes.Structure):
    """TVMFFITypeAttrColumn: one attribute of all types."""

    _fields_ = (
        ("slots", ctypes.POINTER(_Slot)),
        ("size", ctypes.c_int32),
        ("first", ctypes.c_int32),
    )


class _ByteArray(ctypes.Structure):
    """TVMFFIByteArray."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


def mend_type_hash() -> None:
    """Replace both pointers for good. It does nothing with an earlier ffi, or a second time."""
    if tvm_ffi.__version_tuple__[:3] >= _MENDED_FROM:
        _replace_pointer(b"__any_hash__", lambda one: tvm_ffi.structural_hash(one) >> 1)
        _replace_pointer(b"__any_equal__", lambda one, other: tvm_ffi.structural_equal(one, other))


def _replace_pointer(attribute: bytes, body: Callable[..., int]) -> None:
    find = tvm_ffi.LIB["TVMFFIGetTypeAttrColumn"]
    find.restype = ctypes.POINTER(_AttributeColumn)
    found = find(ctypes.byref(_ByteArray(attribute, len(attribute))))
    if not found:
        return
    column = found.contents
    index = tvm.ir.PrimType.__tvm_ffi_type_info__.type_index - column.first
    if 0 <= index < column.size and column.slots[index].type == _POINTER:
        function = tvm_ffi.convert(body)
        tvm_ffi.LIB.TVMFFIObjectIncRef(ctypes.c_void_p(function.__chandle__()))
        column.slots[index] = _Slot(_FUNCTION, 0, function.__chandle__())
