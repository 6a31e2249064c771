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
from .node import OnnxNode
from .weights import numpy_dtype

_serials = itertools.count()


class Blanks:
    """The tensors of one import that take no memory: external weights, and what is made of them."""

    def __init__(self) -> None:
        self._addresses: set[int] = set()
        self._by_place: dict[Hashable, Any] = {}
        self._small: list[Any] = []
        """Small tensors that were made of blanks. They are held, so that their addresses stay."""

    def for_tensor(self, tensor: Any) -> Any:
        """The blank for a TensorProto whose data is external."""
        spec = TensorSpec(numpy_dtype(tensor.data_type).name, tuple(tensor.dims))
        place = {entry.key: entry.value for entry in tensor.external_data}
        # Tied weights may be the same bytes of a file. With no offset, as in a stub, we can't tell.
        key = (spec, place.get("location"), place["offset"]) if "offset" in place else object()
        if key not in self._by_place:
            self._by_place[key] = self.new(spec, spec.dtype == "int32" and len(spec.shape) > 1)
        return self._by_place[key]

    def convert(self, node: OnnxNode, own: Callable[[], list[Any]]) -> list[Any]:
        """Convert a node as `own` does, but fold a large blank into a placeholder.

        The copies of weights would fill the memory.
        """
        op, inputs = node.op_type, node.inputs
        sources = [tensor_of(x) for x in inputs if type(x) is CONSTANT]
        if self._addresses.isdisjoint(map(address_of, sources)):
            return own()
        if op.startswith("Gather") and self.is_blank(inputs[1]):  # Its numbers are no indices.
            inputs[1] = relax.const(np.zeros(spec_of(tensor_of(inputs[1])).shape, "int64"), "int64")
        moves = op in ("Transpose", "Cast") and not node.domain
        if moves and (moved := self._moved(op, sources[0], node.attrs)) is not None:
            return [relax.const(moved)]
        others = [str(value) for value in inputs if type(value) is not CONSTANT]
        operation = op, sorted(node.attrs.items()), others
        return [self._stand_in(x, (operation, at), sources) for at, x in enumerate(own())]

    def is_blank(self, value: Any) -> bool:
        """Whether it is a constant whose elements mean nothing."""
        return type(value) is CONSTANT and address_of(tensor_of(value)) in self._addresses

    def _stand_in(self, result: Any, operation: object, sources: Sequence[Any]) -> Any:
        if type(result) is not CONSTANT or self.is_blank(result):
            return result
        if size_of(tensor := tensor_of(result)) < LARGE_BYTES:
            self._small.append(tensor)
            self._addresses.add(address_of(tensor))
            return result
        spec = spec_of(tensor)
        blank = self.new(spec, spec.dtype == "int32" and np.from_dlpack(tensor).max() > 255)
        make_placeholder(blank, operation, sources)
        return relax.const(blank)

    def _moved(self, op: str, tensor: Any, attrs: Any) -> Any:
        """What folding would make of a large blank that it transposes, or casts to a float.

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
        if not is_float(spec.dtype):
            return None
        if spec == given and op == "Cast":
            return tensor
        if spec_bytes(spec) < LARGE_BYTES:
            return None
        make_placeholder(blank := self.new(spec), (operation, 0), [tensor])
        return blank

    def new(self, spec: TensorSpec, wide: bool = False) -> Any:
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
