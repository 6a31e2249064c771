"""Converters for the operators on quantised tensors. Each rounds half to even, then saturates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_integer
from ...builder.refusals import UnsupportedError
from ...builder.sizes import equal, product, same, select
from ..graph import Graph
from ..node import OnnxNode, Operator
from ..values import dtype_name
from .common import cast, pointwise, reshape
from .windows import convolve

_BYTES = ("int8", "uint8")


def _along(graph: Graph, parameter: Any, rank: int, axis: int) -> Any:
    """A scale or a zero point for the whole tensor or for each entry of an axis, to broadcast."""
    if same(product(dims := graph.shape(parameter)), 1):
        return reshape(graph, parameter)
    return (
        parameter
        if dims[1:]
        else reshape(graph, parameter, *dims, *[1] * (rank - 1 - graph.axis(axis, rank)))
    )


def _with_parameters(
    graph: Graph, node: OnnxNode, name: str, function: Callable[..., Any], *given: Any
) -> Any:
    """`function(element, scale, zero point)`, with the parameters of each element's block."""
    x, *parameters = given
    dims, axis, block = graph.shape(x), node.attrs.get("axis", 1), node.attrs.get("block_size")
    if not block:
        return pointwise(
            graph, name, function, x, *(_along(graph, p, len(dims), axis) for p in parameters)
        )
    axis = graph.axis(axis, len(dims))
    shape = [(dim + block - 1) // block if at == axis else dim for at, dim in enumerate(dims)]
    for parameter in parameters:
        for size, needed in zip(graph.shape(parameter) or shape, shape, strict=True):
            graph.require(equal(size, needed), "its scales do not fit its blocks")

    def element(at: list[Any], source: Any, *tables: Any) -> Any:
        place = [*at[:axis], at[axis] // block, *at[axis + 1 :]]
        return function(source(*at), *(table(*place[: len(table.shape)]) for table in tables))

    return graph.compute(name, dims, element, *given)


def _saturated(value: Any, zero: Any) -> Any:
    dtype = str(zero.ty)
    limits, shifted = np.iinfo(dtype), tirx.round(value) + zero.astype("float32")
    return tirx.min(tirx.max(shifted, float(limits.min)), float(limits.max)).astype(dtype)


def _zero_point(graph: Graph, given: Any, dtype: str) -> Any:
    if not is_integer(dtype := dtype if given is None else graph.dtype(given)):
        raise UnsupportedError(f"the type {dtype} is not supported")
    return graph.const(0, dtype) if given is None else given


def _is_plain(graph: Graph, node: OnnxNode, floats: list[str], scale: Any, zero: Any) -> bool:
    """Whether Relax's own operator computes it."""
    simple = set(floats) == {"float32"} and graph.dtype(zero) in _BYTES
    return simple and not node.attrs.get("block_size") and len(graph.shape(scale)) <= 1


def _axis_of(graph: Graph, node: OnnxNode) -> int:
    (x, scale, *_), axis = node.inputs, node.attrs.get("axis", 1)
    return 0 if same(product(graph.shape(scale)), 1) else graph.axis(axis, len(graph.shape(x)))


def _quantize(graph: Graph, node: OnnxNode) -> Any:
    x, scale, zero = node.padded(3)
    to, precision = node.attrs.get("output_dtype"), node.attrs.get("precision")
    zero = _zero_point(graph, zero, dtype_name(to) if to else "uint8")
    floats = dtype_name(precision) if precision else graph.dtype(scale)
    if graph.shape(x) and _is_plain(
        graph, node, [graph.dtype(x), graph.dtype(scale), floats], scale, zero
    ):
        return relax.op.quantize(x, scale, zero, _axis_of(graph, node), graph.dtype(zero))

    def quantized(a: Any, s: Any, z: Any) -> Any:
        return _saturated((a.astype(floats) / s.astype(floats)).astype("float32"), z)

    return _with_parameters(graph, node, "quantize", quantized, x, scale, zero)


def _dequantize(graph: Graph, node: OnnxNode) -> Any:
    x, scale, zero = node.padded(3)
    zero, to = _zero_point(graph, zero, graph.dtype(x)), node.attrs.get("output_dtype")
    dtype = dtype_name(to) if to else graph.dtype(scale)
    if graph.shape(x) and _is_plain(graph, node, [dtype, graph.dtype(scale)], scale, zero):
        return relax.op.dequantize(x, scale, zero, _axis_of(graph, node), dtype)

    def restored(a: Any, s: Any, z: Any) -> Any:
        return (
            (a.astype("int32") - z.astype("int32")).astype("float32") * s.astype("float32")
        ).astype(dtype)

    return _with_parameters(graph, node, "dequantize", restored, x, scale, zero)


def _dynamic_quantize(graph: Graph, node: OnnxNode) -> Any:
    """A tensor of zeros has the scale 1, where TVM divides by 0."""
    (x,) = node.inputs
    least, most = (graph.emit(function(x)) for function in (relax.op.min, relax.op.max))

    def step(low: Any, high: Any) -> Any:
        span = tirx.max(high, 0.0) - tirx.min(low, 0.0)
        return select(equal(span, 0.0), 1.0, span / 255.0)

    scale = pointwise(graph, "quantize_scale", step, least, most)
    zero = pointwise(
        graph,
        "quantize_zero_point",
        lambda low, s: _saturated(-low / s, tirx.const(0, "uint8")),
        least,
        scale,
    )
    return [graph.op("QuantizeLinear", x, scale, zero), scale, zero]


def _centred(graph: Graph, x: Any, zero: Any, axis: int) -> Any:
    """The integers less their zero point, as int32."""
    wide = cast(graph, x, "int32")
    if zero is None:
        return wide
    return graph.op(
        "Sub", wide, _along(graph, cast(graph, zero, "int32"), len(graph.shape(x)), axis)
    )


def _conv_integer(graph: Graph, node: OnnxNode) -> Any:
    x, weight, x_zero, weight_zero = node.padded(4)
    return convolve(
        graph, node, _centred(graph, x, x_zero, 1), _centred(graph, weight, weight_zero, 0), None
    )


def requantized(graph: Graph, sums: Any, first: Any, second: Any, scale: Any, zero: Any) -> Any:
    """Sums of products of integers with the scales `first` and `second`, in another scale."""

    def element(total: Any, *rest: Any) -> Any:
        a, b, y = (each.astype("float32") for each in rest[:3])
        return _saturated(total.astype("float32") * (a * b / y), rest[3])

    return pointwise(
        graph, "requantize", element, sums, first, second, scale, _zero_point(graph, zero, "uint8")
    )


def _qlinear_matmul(graph: Graph, node: OnnxNode) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = node.inputs
    sums = graph.op("MatMulInteger", a, b, *(_zero_point(graph, z, "") for z in (a_zero, b_zero)))
    rows = [_along(graph, each, len(graph.shape(sums)), -2) for each in (a_scale, scale, zero)]
    return requantized(graph, sums, rows[0], b_scale, *rows[1:])


def qlinear_conv(graph: Graph, node: OnnxNode) -> Any:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, bias = node.padded(9)
    sums = convolve(
        graph, node, _centred(graph, x, x_zero, 1), _centred(graph, weight, weight_zero, 0), bias
    )
    return requantized(
        graph, sums, x_scale, _along(graph, weight_scale, len(graph.shape(x)), 1), scale, zero
    )


QUANTIZATION = {
    "ConvInteger": Operator(_conv_integer, ignores=("kernel_shape",)),
    "DequantizeLinear": Operator(_dequantize),
    "DynamicQuantizeLinear": Operator(_dynamic_quantize),
    "QLinearConv": Operator(qlinear_conv, ignores=("kernel_shape",)),
    "QLinearMatMul": Operator(_qlinear_matmul),
    "QuantizeLinear": Operator(_quantize, ignores=("saturate",)),
}
