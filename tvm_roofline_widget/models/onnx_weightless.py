"""Imports an ONNX model without its external weights, which an estimate does not need."""

import contextlib
import functools
import itertools
import math
import mmap
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ..core.work import TensorSpec, is_float
from ..tvm_glue.patches import Patches
from ..tvm_glue.placeholders import make_placeholder, mark_placeholder, transposition
from ..tvm_glue.relax_patches import LARGE_BYTES
from ..tvm_glue.relax_reader import CONSTANT, tensor_of
from ..tvm_glue.tensors import address_of, size_of, spec_bytes, spec_of, view_as
from .onnx_weights import external_tensors, graphs_in, is_external

_ALL_SET_A_SHAPE = {"ConstantOfShape", "If", "Range"}
_LATER_ONES_SET_A_SHAPE = {
    *("AffineGrid", "CumSum", "Expand", "NonMaxSuppression", "OneHot", "Pad", "Reshape", "Resize"),
    *("Slice", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"),
    "Upsample",
}
"""Operators whose inputs after the first give sizes, axes or positions. So do `Reduce…`."""
_READ_NO_VALUES = ("Shape", "Size")

_thread = threading.local()
_serials = itertools.count()


def deciding_tensors(model: Any) -> list[tuple[str, Any]]:
    """The external tensors whose values decide the kernels: they set a shape, or are scalars.

    TVM writes a scalar into the kernel, and simplifies with it.
    """
    nodes = [node for graph in graphs_in(model.graph) for node in graph.node]
    nodes = [node for node in nodes if node.op_type not in _READ_NO_VALUES]
    varying = {value.name for value in model.graph.input}
    varying -= {tensor.name for tensor in model.graph.initializer}
    for node in nodes:
        if not varying.isdisjoint(node.input):
            varying.update(node.output)
    deciding: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in _ALL_SET_A_SHAPE or not deciding.isdisjoint(node.output):
            deciding.update(set(node.input) - varying)
        elif node.op_type in _LATER_ONES_SET_A_SHAPE or node.op_type.startswith("Reduce"):
            deciding.update(set(node.input[1:]) - varying)
        deciding.discard("")  # an input that is left out
    tensors = external_tensors(model)
    return [(name, t) for name, t in tensors if name in deciding or math.prod(t.dims) == 1]


@contextlib.contextmanager
def blank_weights() -> Iterator[None]:
    """Meanwhile, this thread's importer takes a blank for each tensor that is still external."""
    _thread.blanks, _thread.by_place = set(), {}
    try:
        with _patches().held():
            yield
    finally:
        del _thread.blanks, _thread.by_place


@functools.cache
def _patches() -> Patches:
    from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

    def wrap_parse(original: Callable[..., Any]) -> Callable[..., Any]:
        def parse(importer: Any, tensor: Any) -> Any:
            wanted = hasattr(_thread, "blanks") and is_external(tensor)
            return _blank_for(tensor) if wanted else original(importer, tensor)

        return parse

    def wrap_convert(original: Callable[..., Any]) -> Callable[..., Any]:
        def convert(importer: Any, op_name: str, inputs: Any, attrs: Any, *rest: Any) -> Any:
            if not hasattr(_thread, "blanks"):
                return original(importer, op_name, inputs, attrs, *rest)
            if op_name == "Constant" and "value" in attrs and is_external(attrs["value"]):
                return relax.const(_blank_for(attrs["value"]))
            if (folded := _folded_unread(op_name, list(inputs), attrs)) is not None:
                return relax.const(folded)
            result = original(importer, op_name, inputs, attrs, *rest)
            return _folded(result, op_name, list(inputs), attrs)

        return convert

    return Patches(
        (ONNXGraphImporter, "_parse_array", wrap_parse),
        (ONNXGraphImporter, "_convert_operator", wrap_convert),
    )


def _folded_unread(op_name: str, inputs: list[Any], attrs: Any) -> Any:
    """What the importer would make of a large weight that it transposes, or casts to a float.

    Most weights of a model can go that way, and even copies that are dropped at once grow the heap.
    """
    from onnx.helper import tensor_dtype_to_np_dtype

    if op_name not in ("Transpose", "Cast") or type(inputs[0]) is not CONSTANT:
        return None
    tensor = tensor_of(inputs[0])
    dtype, shape = str(tensor.dtype), tuple(tensor.shape)
    operation: Hashable = op_name
    if op_name == "Cast":
        dtype = tensor_dtype_to_np_dtype(attrs["to"]).name
    else:
        axes = attrs.get("perm", range(len(shape))[::-1])
        shape, operation = tuple(shape[axis] for axis in axes), transposition(axes)
    spec = TensorSpec(dtype, shape)
    if address_of(tensor) not in _thread.blanks or not is_float(dtype):
        return None
    if spec == spec_of(tensor) and op_name == "Cast":
        return tensor
    if spec_bytes(spec) < LARGE_BYTES:
        return None
    return _placeholder(spec, operation, [tensor], wide=False)


def _folded(result: Any, op_name: str, inputs: list[Any], attrs: Any) -> Any:
    """The importer folds other operators on weights too. Its copies would fill the memory."""
    if type(result) is not CONSTANT or size_of(tensor := tensor_of(result)) < LARGE_BYTES:
        return result
    sources = [tensor_of(value) for value in inputs if type(value) is CONSTANT]
    if address_of(tensor) in _thread.blanks or _thread.blanks.isdisjoint(map(address_of, sources)):
        return result
    spec = spec_of(tensor)
    wide = spec.dtype == "int32" and np.from_dlpack(tensor).max() > 255
    settings = sorted((key, value) for key, value in attrs.items() if key != "tvm_custom")
    others = [str(value) for value in inputs if type(value) is not CONSTANT]
    return relax.const(_placeholder(spec, (op_name, settings, others), sources, wide=bool(wide)))


def _placeholder(spec: TensorSpec, operation: object, inputs: list[Any], *, wide: bool) -> Any:
    blank = _blank(spec, wide=wide)
    make_placeholder(blank, (operation, 0), inputs)
    return blank


def _blank_for(tensor: Any) -> Any:
    from onnx.helper import tensor_dtype_to_np_dtype

    spec = TensorSpec(tensor_dtype_to_np_dtype(tensor.data_type).name, tuple(tensor.dims))
    place = {entry.key: entry.value for entry in tensor.external_data}
    # Tied weights may be the same bytes of a file. With no offset, as in a stub, we cannot tell.
    key = (spec, place.get("location"), place["offset"]) if "offset" in place else object()
    if key not in _thread.by_place:
        _thread.by_place[key] = _blank(spec, wide=spec.dtype == "int32" and len(spec.shape) > 1)
    return _thread.by_place[key]


def _blank(spec: TensorSpec, *, wide: bool) -> Any:
    """Zeros that take no memory, but for a serial number: passes merge constants that are equal.

    A `wide` one holds a large integer too, lest we advise that its values would fit in 8 bits.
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
    _thread.blanks.add(address_of(blank))
    return blank
