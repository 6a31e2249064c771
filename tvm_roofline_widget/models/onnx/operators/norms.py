"""Converters for the normalisations. They give Relax's own operators wherever those are right."""

from typing import Any

import numpy as np
from tvm import relax

from ...builder.broadcasting import broadcastable
from ...builder.refusals import UnsupportedError
from ...builder.sizes import equal, product, select
from ..graph import Graph
from ..node import OnnxNode, Operator, function_body
from .common import cast, fixed, in_float32, like, one_of, plus, pointwise, reshape, with_channels
from .reductions import reduce


def _layer_norm(graph: Graph, node: OnnxNode) -> Any:
    """Also RMSNormalization. ONNX Runtime writes both into models of earlier opsets."""
    x, scale, bias = node.padded(3)
    dims, dtype = graph.shape(x), graph.dtype(x)
    axes = list(range(graph.axis(node.attrs.get("axis", -1), len(dims)), len(dims)))
    epsilon, centres = node.attrs.get("epsilon", 1e-5), node.op_type == "LayerNormalization"
    given = [each for each in (scale, bias) if each is not None]
    fits = all(len(graph.shape(w)) <= len(axes) and graph.dtype(w) == dtype for w in given)
    if fits and axes[0] and dtype != "float64" and not any(node.used[1:]):
        x, *given = broadcastable(graph, x, *given)
        if centres and bias is None:
            given.append(np.zeros((), dtype))
        inner = graph.shape(x)[axes[0] :]
        weights = (graph.op("Expand", each, inner) for each in given)
        norm = relax.op.nn.layer_norm if centres else relax.op.nn.rms_norm
        result = norm(*(cast(graph, each, "float32") for each in (x, *weights)), axes, epsilon)
        return cast(graph, graph.emit(result), dtype)
    x = cast(graph, x, wide := dtype if dtype == "float64" else "float32")
    mean = reduce(graph, "Mean", x, axes)
    x = graph.op("Sub", x, mean) if centres else x
    variance = reduce(graph, "Mean", graph.op("Mul", x, x), axes)
    inverse = graph.op("Reciprocal", graph.op("Sqrt", graph.op("Add", variance, epsilon)))
    result = graph.op("Mul", graph.op("Mul", x, inverse), cast(graph, scale, wide))
    result = cast(graph, plus(graph, result, cast(graph, bias, wide)), graph.dtype(scale))
    return [
        result,
        *(cast(graph, s, "float32") for s in ([mean, inverse] if centres else [inverse])),
    ]


def _batch_norm(graph: Graph, node: OnnxNode) -> Any:
    one_of(node, "spatial", [1], 1)
    if node.opset < 14 and (any(node.proto.output[1:]) or node.attrs.get("is_test") == 0):
        raise UnsupportedError("it is in training mode. Export the model for inference")
    x, *rest = node.inputs
    # ONNX's momentum weighs the old statistics, and TVM's the new ones.
    momentum = 1 - node.attrs["momentum"]
    x = with_channels(graph, x, *graph.shape(rest[0]))
    inputs = [x, *(cast(graph, each, graph.dtype(x)) for each in rest)]
    return list(graph.tvm(node, inputs, momentum=momentum).fields)


def _group_norm(graph: Graph, node: OnnxNode) -> Any:
    x, scale, bias = node.inputs
    x = with_channels(graph, x, *graph.shape(scale)) if node.opset >= 21 else x
    (batch, channels, *rest), groups = graph.shape(x), node.attrs["num_groups"]
    if node.opset < 21:  # A scale and a bias for each group.
        each = fixed(channels, "the number of its channels") // groups
        scale, bias = (graph.op("Gather", w, np.arange(channels) // each) for w in (scale, bias))
    dtype, epsilon = graph.dtype(x), node.attrs["epsilon"]
    # Relax's operator takes the variance as a difference of two means, which a large mean cancels.
    grouped = reshape(graph, x, batch, groups, channels // groups, *rest)
    plain = np.ones(groups, dtype), np.zeros(groups, dtype)
    x = reshape(
        graph, graph.op("InstanceNormalization", grouped, *plain, epsilon=epsilon), *graph.shape(x)
    )
    scale, bias = (reshape(graph, w, channels, *[1] * len(rest)) for w in (scale, bias))
    return graph.op("Add", graph.op("Mul", x, scale), bias)


def _instance_norm(graph: Graph, node: OnnxNode) -> Any:
    x, scale, bias = node.inputs
    return graph.tvm(node, [with_channels(graph, x, *graph.shape(scale)), scale, bias])


def _lp_normalization(graph: Graph, node: OnnxNode) -> Any:
    """Dividing by the largest element first keeps the squares from overflowing."""
    (x,), order = node.inputs, one_of(node, "p", (1, 2))
    axes = [graph.axis(node.attrs["axis"], len(graph.shape(x)))]

    def over(a: Any, b: Any) -> Any:
        return select(equal(b, like(0, b)), a, a / b)

    x = pointwise(graph, "divide", over, x, reduce(graph, "Max", graph.op("Abs", x), axes))
    return pointwise(graph, "divide", over, x, graph.op(f"ReduceL{order}", x, axes))


def _local_response(graph: Graph, node: OnnxNode) -> Any:
    (x,), size = node.inputs, node.attrs["size"]
    batch, channels, *rest = dims = graph.shape(x)
    squares = reshape(graph, graph.op("Mul", x, x), batch, 1, channels, product(rest))
    pads = [(size - 1) // 2, 0, size // 2, 0]
    mean = graph.op("AveragePool", squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    scaled = graph.op("Mul", reshape(graph, mean, *dims), node.attrs["alpha"])
    return graph.op(
        "Div", x, graph.op("Pow", graph.op("Add", scaled, node.attrs["bias"]), node.attrs["beta"])
    )


_LAYER_NORM = Operator(_layer_norm, ignores=("stash_type",))
NORMS = {
    "BatchNormalization": Operator(in_float32(_batch_norm), ignores=("consumed_inputs",)),
    "GroupNormalization": Operator(in_float32(_group_norm), ignores=("stash_type",)),
    "InstanceNormalization": Operator(in_float32(_instance_norm)),
    "LayerNormalization": _LAYER_NORM,
    "LpNormalization": Operator(in_float32(_lp_normalization)),
    "LRN": Operator(in_float32(_local_response)),
    "MeanVarianceNormalization": Operator(in_float32(function_body)),
    "RMSNormalization": _LAYER_NORM,
    "SimplifiedLayerNormalization": _LAYER_NORM,
}
