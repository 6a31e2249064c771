"""Converters for the operators into which ONNX Runtime's optimisers fuse standard ones."""

from typing import Any

from ..graph import Graph
from ..node import Converter, OnnxNode, Operator
from .common import cast, one_of, only_inputs, plus, transpose
from .products import gemm, scaled, swapped
from .windows import convolve

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that may follow a product, with their parameters in order."""
_EPSILON = 1e-12


def _fused_matmul(graph: Graph, node: OnnxNode) -> Any:
    operands = []
    for x, name in zip(node.inputs, "AB", strict=True):
        if node.attrs.get(f"transBatch{name}"):
            rank = len(graph.shape(x))
            x = transpose(graph, x, *range(1, rank - 1), 0, rank - 1)
        operands.append(swapped(graph, x) if node.attrs.get(f"trans{name}") else x)
    return scaled(graph, graph.op("MatMul", *operands), node.attrs.get("alpha", 1))


def _activated(graph: Graph, node: OnnxNode, x: Any) -> Any:
    if not (name := one_of(node, "activation", ("", *_PARAMETERS), "")):
        return x
    given = dict(zip(_PARAMETERS[name], node.attrs.get("activation_params", ()), strict=False))
    given = given or {each: node.attrs.get(f"activation_{each}") for each in _PARAMETERS[name]}
    return graph.op("Clip", x, *given.values()) if name == "Clip" else graph.op(name, x, **given)


def _fused_gemm(graph: Graph, node: OnnxNode) -> Any:
    return _activated(graph, node, gemm(graph, node))


def _fused_conv(graph: Graph, node: OnnxNode) -> Any:
    x, weight, bias, residual = only_inputs(node, 4)
    return _activated(graph, node, plus(graph, convolve(graph, node, x, weight, bias), residual))


def _gelu(approximate: str) -> Converter:
    return lambda graph, node: graph.op("Gelu", plus(graph, *node.inputs), approximate=approximate)


def _quick_gelu(graph: Graph, node: OnnxNode) -> Any:
    (x,) = node.inputs
    return graph.op("Mul", x, graph.op("Sigmoid", scaled(graph, x, node.attrs.get("alpha", 1.702))))


def _skip_layer_norm(graph: Graph, node: OnnxNode) -> Any:
    if node.op_type == "SkipLayerNormalization":
        name, (x, skip, scale, shift, bias) = "LayerNormalization", only_inputs(node, 5)
    else:
        name, shift, (x, skip, scale, bias) = "RMSNormalization", None, only_inputs(node, 4)
    total = plus(graph, x, bias, skip)
    return [
        graph.op(name, total, scale, shift, epsilon=node.attrs.get("epsilon", _EPSILON)),
        None,
        None,
        total,
    ]


def embed_layer_norm(
    graph: Graph,
    node: OnnxNode,
    lookup: Any,
    scale: Any,
    shift: Any,
    mask: Any,
    positions: Any = None,
) -> list[Any]:
    """`lookup(n, ids)` gives rows of the table of words (0), positions (1) or segments (2)."""
    ids, segments = node.padded(2)
    batch, length = graph.shape(ids)
    if positions is None:
        positions = graph.op("Range", 0, length, 1)
    total = plus(
        graph, *(lookup(n, x) for n, x in enumerate((ids, positions, segments)) if x is not None)
    )
    result = graph.op(
        "LayerNormalization", total, scale, shift, epsilon=node.attrs.get("epsilon", _EPSILON)
    )
    if mask is None:
        return [result, graph.op("Expand", graph.const(0, "int32"), [batch]), total]
    words = cast(graph, graph.op("Equal", mask, graph.const(1, graph.dtype(mask))), "int32")
    return [result, graph.op("ReduceSum", words, [1], keepdims=0), total]


def _embed_layer_norm(graph: Graph, node: OnnxNode) -> Any:
    given = only_inputs(node, 9)
    return embed_layer_norm(
        graph, node, lambda n, ids: graph.op("Gather", given[2 + n], ids), *given[5:]
    )


FUSIONS = {
    "BiasGelu": Operator(_gelu("none")),
    "EmbedLayerNormalization": Operator(_embed_layer_norm, ignores=("mask_index_type",)),
    "FastGelu": Operator(_gelu("tanh")),
    "FusedConv": Operator(_fused_conv, ignores=("kernel_shape",)),
    "FusedGemm": Operator(_fused_gemm),
    "FusedMatMul": Operator(_fused_matmul),
    "Gelu": Operator(_gelu("none")),
    "QuickGelu": Operator(_quick_gelu),
    "SkipLayerNormalization": Operator(_skip_layer_norm),
    "SkipSimplifiedLayerNormalization": Operator(_skip_layer_norm),
    "TransposeMatMul": Operator(_fused_matmul),
}
