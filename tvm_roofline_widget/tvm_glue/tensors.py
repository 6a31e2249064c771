"""Describes and copies the arguments of a call."""

import ctypes
import functools
import math
import numbers
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import tvm
import tvm_ffi

from ..core.work import Argument, TensorSpec

CPU = 1  # kDLCPU
_SEQUENCES = (list, tuple, tvm_ffi.Array)


@functools.cache
def dtype_name(code: int) -> str:
    """The name of a DLDataType, given as its four bytes."""
    return str(tvm_ffi.dtype.from_dlpack_data_type((code & 0xFF, code >> 8 & 0xFF, code >> 16)))


def dtype_code(dtype: Any) -> int:
    return int(dtype.type_code | dtype.bits << 8 | dtype.lanes << 16)


def as_tensor(value: Any) -> Any:
    """A TVM view of any DLPack tensor; None for other values."""
    if isinstance(value, tvm_ffi.Tensor):
        return value
    if not hasattr(value, "__dlpack__"):
        return None
    try:
        return tvm_ffi.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None  # The call itself will say what is wrong with it.


def address_of(tensor: Any) -> int:
    return int(tensor.data_ptr() or 0)


def spec_of(tensor: Any) -> TensorSpec:
    return TensorSpec(str(tensor.dtype), tuple(tensor.shape))


def spec_bytes(spec: TensorSpec) -> int:
    return (math.prod(spec.shape) * _element_bits(spec.dtype) + 7) // 8


def size_of(tensor: Any) -> int:
    return spec_bytes(spec_of(tensor))


def memory_at(address: int, spec: TensorSpec) -> memoryview:
    """The bytes of a contiguous tensor on this CPU, not copied."""
    return memoryview((ctypes.c_char * spec_bytes(spec)).from_address(address))


def contents_of(tensor: Any) -> bytes | None:
    """The bytes of a small, compact tensor of integers on this CPU; None for any other."""
    spec = spec_of(tensor)
    readable = spec.is_table and on_cpu(tensor) and tensor.is_contiguous()
    return bytes(memory_at(address_of(tensor), spec)) if readable else None


def span_of(tensor: Any) -> range:
    """The addresses of a contiguous tensor."""
    return range(address_of(tensor), address_of(tensor) + size_of(tensor))


@functools.cache
def _element_bits(dtype: str) -> int:
    parsed = tvm_ffi.dtype(dtype)
    return int(parsed.bits * parsed.lanes)


def on_cpu(tensor: Any) -> bool:
    return bool(tensor.__dlpack_device__()[0] == CPU)


def describe(value: Any) -> Argument:
    if (tensor := as_tensor(value)) is not None:
        return spec_of(tensor)
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else None


def signature(value: Any) -> Hashable:
    """What tells one run of an entry from another: shapes and integers, at any depth."""
    if isinstance(value, _SEQUENCES):
        return tuple(map(signature, value))
    described = describe(value)
    return None if isinstance(described, float) else described


def _is_sequence(value: Any) -> bool:
    return isinstance(value, _SEQUENCES) and not isinstance(value, tvm_ffi.Shape)


def leaves(value: Any) -> Iterator[Any]:
    """What is no sequence in a value, at any depth. A Shape is a leaf."""
    if _is_sequence(value):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """The value with `function` applied to its `leaves`, in order. Sequences become tuples."""
    if _is_sequence(value):
        return tuple(map_leaves(function, item) for item in value)
    return function(value)


def tensors_in(value: Any) -> Iterator[Any]:
    return (tensor for tensor in map(as_tensor, leaves(value)) if tensor is not None)


def identity(tensor: Any) -> Hashable:
    return address_of(tensor), tuple(tensor.shape), str(tensor.dtype)


def copy_of(tensor: Any) -> Any:
    return tensor.copyto(tvm.runtime.empty(tensor.shape, tensor.dtype, tensor.device))


def view_as(tensor: Any, spec: TensorSpec, offset: int = 0) -> Any:
    return tensor._create_view(tvm_ffi.Shape(spec.shape), spec.dtype, offset)
