"""Sends Python objects down a pipe. A tensor goes as it lies in memory, with no copy."""

import io
import pickle
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import tvm
import tvm_ffi

from ..core.work import TensorSpec
from ..models.inputs import Invocation, SyntheticInput, realise
from ..models.relax_specs import ShapeSpec
from ..tvm_glue.tensors import address_of, as_tensor, map_leaves, memory_at, on_cpu, spec_of
from .machine.device import Device


@dataclass(frozen=True, eq=False)
class _TensorBytes:
    """The bytes of a contiguous tensor on this CPU."""

    address: int
    spec: TensorSpec
    owner: object
    """What keeps them."""


def send(value: object, pipe: IO[bytes]) -> None:
    """Write the pickle, and then the bytes of its tensors."""
    tensors: dict[tuple[int, TensorSpec], _TensorBytes] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> object:
            if isinstance(obj, tvm_ffi.Tensor):
                obj = _TensorBytes(address_of(obj), spec_of(obj), obj)
            if not isinstance(obj, _TensorBytes):
                return None
            tensors.setdefault((obj.address, obj.spec), obj)
            return obj.address, obj.spec

        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, Invocation):
                return Invocation, (obj.entry, map_leaves(_portable, obj.inputs))
            if isinstance(obj, Device):
                return Device.of, (obj.target, None, obj.index)
            return NotImplemented

    Pickler(pipe).dump(value)
    for tensor in tensors.values():
        pipe.write(memory_at(tensor.address, tensor.spec))
    pipe.flush()


def receive(pipe: io.BufferedIOBase) -> Any:
    """Read what `send` wrote. Its tensors become TVM's."""
    tensors: dict[tuple[int, TensorSpec], Any] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            if key not in tensors:
                tensors[key] = tvm.runtime.empty(key[1].shape, key[1].dtype)
            return tensors[key]

    value = Unpickler(pipe).load()
    for (_, spec), tensor in tensors.items():
        pipe.readinto(memory_at(address_of(tensor), spec))
    return value


def _portable(value: Any) -> Any:
    """An input in a form that can be sent. It is copied only if TVM cannot take its bytes."""
    if isinstance(value, tvm_ffi.Shape):
        return SyntheticInput(ShapeSpec(tuple(value)), 0)
    if isinstance(value, SyntheticInput):
        return value
    if not isinstance(value, np.ndarray):
        tensor = as_tensor(value)
        if tensor is not None and tensor.is_contiguous() and on_cpu(tensor):
            return tensor
    elif value.flags.c_contiguous and value.dtype.isbuiltin == 1:
        return _TensorBytes(value.ctypes.data, TensorSpec(str(value.dtype), value.shape), value)
    return realise(value, tvm.cpu())
