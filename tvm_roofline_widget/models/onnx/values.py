"""Turns ONNX's tensors into Relax constants, and Relax types into ONNX's."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import relax

from ..builder.builder import constant, dtype_of, shape_of
from ..builder.refusals import UnsupportedError
from ..builder.sizes import is_symbolic, key_of
from .node import plain_value
from .weightless import Blanks
from .weights import is_external, numpy_dtype

_DTYPES = {
    *("bfloat16", "bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"),
}


def dtype_name(element_type: int) -> str:
    """TVM's name for one of ONNX's types."""
    from onnx import TensorProto

    if (name := str(numpy_dtype(element_type).name)) not in _DTYPES:
        given = TensorProto.DataType.Name(element_type).lower()
        raise UnsupportedError(f"the type {given} is not supported")
    return name


def constant_of(tensor: Any, blanks: Blanks | None) -> Any:
    """The constant for a TensorProto or a SparseTensorProto."""
    from onnx.numpy_helper import to_array

    if hasattr(tensor, "indices"):
        return constant(densified(tensor))
    dtype_name(tensor.data_type)
    if blanks and is_external(tensor):
        return relax.const(blanks.for_tensor(tensor))
    try:
        # Reading external data would write it into the user's own TensorProto.
        return constant(to_array(copy.copy(tensor) if is_external(tensor) else tensor))
    except Exception as error:
        advice = "Give the model's path, or load its external data"
        raise UnsupportedError(
            f"its data is in another file. {advice}" if is_external(tensor) else "it is damaged"
        ) from error


def densified(sparse: Any) -> NDArray[Any]:
    """The elements of a SparseTensorProto."""
    from onnx.numpy_helper import to_array

    dense = np.zeros(sparse.dims, dtype_name(sparse.values.data_type))
    places = to_array(sparse.indices)
    flat = places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape)
    dense.flat[flat] = to_array(sparse.values)
    return dense


def constant_of_node(proto: Any, blanks: Blanks | None) -> Any:
    (given,) = proto.attribute
    if given.name in ("value", "sparse_value"):
        return constant_of(given.t if given.name == "value" else given.sparse_tensor, blanks)
    if "string" in given.name:
        raise UnsupportedError("the type string is not supported")
    return constant(plain_value(given), "float32" if "float" in given.name else "int64")


def type_of(value: Any, symbols: dict[str, Any] | None = None) -> Any:
    """The TypeProto of a value. `symbols` gathers the sizes that the names in it stand for."""
    from onnx import TypeProto, helper

    if value is None:
        return TypeProto()
    if isinstance(value, relax.Tuple):
        return helper.make_sequence_type_proto(type_of(next(iter(value.fields), None)))
    shape = shape_of(value)
    dims = [f"size{key_of(size)}" if is_symbolic(size) else size for size in shape]
    if symbols is not None:
        symbols.update(zip(map(str, dims), shape, strict=True))
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype_of(value)))
    return helper.make_tensor_type_proto(element_type, dims)
