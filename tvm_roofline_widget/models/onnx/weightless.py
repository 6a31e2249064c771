"""Stands in for an ONNX model's external weights, which an estimate does not need."""

import itertools
import math
import mmap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...core.work import TensorSpec, is_float
from ...tvm_glue.placeholders import LARGE_BYTES, make_placeholder, mark_placeholder, transposition
from ...tvm_glue.relax_reader import CONSTANT, tensor_of
from ...tvm_glue.tensors import address_of, size_of, spec_bytes, spec_of, view_as
from .weights import is_external, numpy_dtype

_serials = itertools.count()


class Blanks:
    """The tensors of one import that take no memory: external weights, and what is made of them."""

    def __init__(self) -> None:
        self._addresses: set[int] = set()
        self._by_place: dict[Hashable, Any] = {}

    def for_tensor(self, tensor: Any) -> Any:
        """The blank for a TensorProto; None unless its data is external."""
        if not is_external(tensor):
            return None
        spec = TensorSpec(numpy_dtype(tensor.data_type).name, tuple(tensor.dims))
        place = {entry.key: entry.value for entry in tensor.external_data}
        # Tied weights may be the same bytes of a file. With no offset, as in a stub, we can't tell.
        key = (spec, place.get("location"), place["offset"]) if "offset" in place else object()
        if key not in self._by_place:
            self._by_place[key] = self._new(spec, spec.dtype == "int32" and len(spec.shape) > 1)
        return self._by_place[key]

    def convert(self, op: str, inputs: Sequence[Any], attrs: Any, own: Callable[[], Any]) -> Any:
        """Convert a node as the importer's `own` does, but fold a large blank into a placeholder.

        The importer's copies of weights would fill the memory.
        """
        if op == "Constant" and "value" in attrs and is_external(attrs["value"]):
            return relax.const(self.for_tensor(attrs["value"]))
        moves = op in ("Transpose", "Cast") and type(inputs[0]) is CONSTANT
        if moves and (moved := self._moved(op, tensor_of(inputs[0]), attrs)) is not None:
            return relax.const(moved)
        result = own()
        if type(result) is not CONSTANT or size_of(tensor := tensor_of(result)) < LARGE_BYTES:
            return result
        blanks, sources = self._addresses, [tensor_of(x) for x in inputs if type(x) is CONSTANT]
        if address_of(tensor) in blanks or blanks.isdisjoint(map(address_of, sources)):
            return result
        spec = spec_of(tensor)
        blank = self._new(spec, spec.dtype == "int32" and np.from_dlpack(tensor).max() > 255)
        settings = sorted((key, value) for key, value in attrs.items() if key != "tvm_custom")
        others = [str(value) for value in inputs if type(value) is not CONSTANT]
        make_placeholder(blank, ((op, settings, others), 0), sources)
        return relax.const(blank)

    def _moved(self, op: str, tensor: Any, attrs: Any) -> Any:
        """What the importer would make of a large blank that it transposes, or casts to a float.

        Most weights can go that way, and even copies that are dropped at once grow the heap.
        """
        given = spec_of(tensor)
        operation: Hashable = op
        if op == "Cast":
            spec = TensorSpec(numpy_dtype(attrs["to"]).name, given.shape)
        else:
            axes = attrs.get("perm", range(len(given.shape))[::-1])
            spec = TensorSpec(given.dtype, tuple(given.shape[axis] for axis in axes))
            operation = transposition(axes)
        if address_of(tensor) not in self._addresses or not is_float(spec.dtype):
            return None
        if spec == given and op == "Cast":
            return tensor
        if spec_bytes(spec) < LARGE_BYTES:
            return None
        make_placeholder(blank := self._new(spec, wide=False), (operation, 0), [tensor])
        return blank

    def _new(self, spec: TensorSpec, wide: bool) -> Any:
        """Zeros in untouched pages, but for a serial number: passes merge equal constants.

        A `wide` one holds a large integer too, lest we advise that its values fit in 8 bits.
        """
        count, dtype = math.prod(spec.shape), np.dtype(spec.dtype)
        pages = mmap.mmap(-1, max(count * dtype.itemsize, 1), access=mmap.ACCESS_COPY)
        values = np.frombuffer(pages, dtype, count)
        # No digit of a number is 0, lest a product of two blanks lose theirs.
        base, least = ("b", 0) if spec.dtype == "bool" else ("o", 1)
        digits = [int(digit) + least for digit in reversed(format(next(_serials), base))][:count]
        values[: len(digits)] = digits
        if wide:
            values[-1:] = 1 << 16
        blank = view_as(tvm.runtime.from_dlpack(np.frombuffer(pages, np.uint8)), spec)
        if size_of(blank) >= LARGE_BYTES:
            mark_placeholder(blank)
        self._addresses.add(address_of(blank))
        return blank
