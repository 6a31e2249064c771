"""Converters for the operators that ONNX Runtime's quantisers write."""

from typing import Any

from tvm import tirx

from ...builder.refusals import UnsupportedError
from ...builder.sizes import all_hold
from ..graph import Graph
from ..node import Converter, OnnxNode, Operator
from .common import cast, like, one_of, only_inputs, plus, reshape, transpose
from .products import scaled, swapped
from .quantization import QUANTIZATION, qlinear_conv, requantized
from .runtime_attention import projected_attention
from .runtime_fusions import embed_layer_norm


def _integer_product(
    graph: Graph, a: Any, b: Any, a_scale: Any, b_scale: Any, a_zero: Any, b_zero: Any, bias: Any
) -> Any:
    sums = cast(graph, graph.op("MatMulInteger", a, b, a_zero, b_zero), "float32")
    scale = graph.op("Mul", cast(graph, a_scale, "float32"), cast(graph, b_scale, "float32"))
    return plus(graph, cast(graph, graph.op("Mul", sums, scale), graph.dtype(b_scale)), bias)


def _matmul_integer_to_float(graph: Graph, node: OnnxNode) -> Any:
    return _integer_product(graph, *only_inputs(node, 7))


def _dynamic_quantize_matmul(graph: Graph, node: OnnxNode) -> Any:
    x, b, b_scale, b_zero, bias = only_inputs(node, 5)
    a, a_scale, a_zero = graph.op("DynamicQuantizeLinear", x, outputs=3)
    return _integer_product(graph, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _quantized_attention(graph: Graph, node: OnnxNode) -> Any:
    a, b, bias, a_scale, b_scale, mask, a_zero, b_zero, past = only_inputs(node, 9)
    return projected_attention(
        graph,
        node,
        _integer_product(graph, a, b, a_scale, b_scale, a_zero, b_zero, bias),
        mask,
        past,
    )


def _quantized_embed_layer_norm(graph: Graph, node: OnnxNode) -> Any:
    given = only_inputs(node, 18)

    def restored(n: int, ids: Any = None) -> Any:
        rows = given[2 + n] if ids is None else graph.op("Gather", given[2 + n], ids)
        return graph.op("DequantizeLinear", rows, given[8 + n], given[13 + n])

    return embed_layer_norm(graph, node, restored, restored(3), restored(4), given[7])


def _quantized_gemm(graph: Graph, node: OnnxNode) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = only_inputs(node, 9)
    a, b = (
        swapped(graph, x) if node.attrs.get(f"trans{name}") else x
        for x, name in ((a, "A"), (b, "B"))
    )
    sums = plus(graph, graph.op("MatMulInteger", a, b, a_zero, b_zero), bias)
    a_scale = scaled(graph, a_scale, node.attrs.get("alpha", 1))
    if scale is None:
        return graph.op("Mul", cast(graph, sums, "float32"), graph.op("Mul", a_scale, b_scale))
    return requantized(graph, sums, a_scale, b_scale, scale, zero)


def _channels_first(convert: Converter) -> Converter:
    """A converter that also takes images with their channels last."""

    def transposed(graph: Graph, node: OnnxNode) -> Any:
        if not node.attrs.get("channels_last", node.op_type.startswith("Nhwc")):
            return convert(graph, node)
        last = len(graph.shape(node.inputs[0])) - 1
        node.inputs[0] = transpose(graph, node.inputs[0], 0, last, *range(1, last))
        return transpose(graph, convert(graph, node), 0, *range(2, last + 1), 1)

    return transposed


def _settings(node: OnnxNode) -> dict[str, Any]:
    return {
        name: node.attrs[name]
        for name in list(node.attrs)
        if name not in ("channels_last", "opset")
    }


def _through_floats(graph: Graph, node: OnnxNode) -> Any:
    """QLinearAdd and its kin: a standard operator between DequantizeLinear and QuantizeLinear."""
    name, given, attrs = node.op_type.removeprefix("QLinear"), list(node.inputs), _settings(node)
    others = [given.pop(0)] if name == "Where" else []
    if name == "Concat":
        given = [*given[2:], *given[:2]]
    given += [None] * ((2 - len(given)) % 3)
    *triples, scale, zero = given
    floats = [
        graph.op("DequantizeLinear", *triples[at : at + 3]) for at in range(0, len(triples), 3)
    ]
    dims = graph.shape(floats[0])
    if flattens := name == "Softmax" and node.attrs["opset"] < 13:
        floats, attrs = [graph.op("Flatten", floats[0], axis=attrs.get("axis", -1))], {}
    result = graph.op(name, *others, *floats, **attrs)
    zero = graph.const(0, graph.dtype(triples[0])) if zero is None else zero
    return graph.op(
        "QuantizeLinear", reshape(graph, result, *dims) if flattens else result, scale, zero
    )


def _unpacked(table: Any, row: Any, column: Any, bits: int) -> Any:
    """Inside a kernel, a field of a row of bytes that are filled from their low bits."""
    byte = table(row, column // (8 // bits)).astype("int32")
    return (byte >> (column % (8 // bits) * bits).astype("int32")) & ((1 << bits) - 1)


def _restored_blocks(
    graph: Graph, node: OnnxNode, packed: Any, scales: Any, zeros: Any, width: int, rows: Any = None
) -> Any:
    """The rows of `width` weights that `rows` picks; without it, all of them, as columns."""
    bits, block = one_of(node, "bits", (2, 4, 8), 4), node.attrs.get("block_size", 128)
    count, blocks, dtype = graph.shape(packed)[0], -(-width // block), graph.dtype(scales)
    packed, scales = reshape(graph, packed, count, -1), reshape(graph, scales, count, blocks)
    zeros = zeros if zeros is None else reshape(graph, zeros, count, -1)
    is_packed = zeros is not None and graph.dtype(zeros) == "uint8"
    holds = zeros is None or graph.shape(zeros)[1] * (8 // bits if is_packed else 1) >= blocks
    graph.require(
        all_hold(graph.shape(packed)[1] * 8 >= width * bits, holds),
        "its weights do not fit its attributes",
    )

    def element(at: list[Any], weights: Any, factors: Any, points: Any, chosen: Any) -> Any:
        column, row = at if chosen is None else (at[-1], chosen(*at[:-1]).astype("int64"))
        inside = tirx.all(row >= -count, row < count)
        row = row if chosen is None else row % count
        if points is None:
            zero = tirx.const(1 << bits - 1, "int32")
        else:
            zero = (
                _unpacked(points, row, column // block, bits)
                if is_packed
                else points(row, column // block)
            )
        value = (
            _unpacked(weights, row, column, bits).astype(dtype) - zero.astype(dtype)
        ) * factors(row, column // block)
        return value if chosen is None else tirx.Select(inside, value, like(0, value))

    shape = [width, count] if rows is None else [*graph.shape(rows), width]
    return graph.compute("dequantize", shape, element, packed, scales, zeros, rows)


def _matmul_n_bits(graph: Graph, node: OnnxNode) -> Any:
    """The weights stay packed in the module. Floats meet any `accuracy_level`."""
    x, packed, scales, zeros, groups, bias = only_inputs(node, 6)
    one_of(node, "weight_prepacked", [0], 0)
    if groups is not None:
        raise UnsupportedError("its input 'g_idx' is not supported")
    packed = reshape(graph, packed, node.attrs["N"], -1)
    return plus(
        graph,
        graph.op(
            "MatMul", x, _restored_blocks(graph, node, packed, scales, zeros, node.attrs["K"])
        ),
        bias,
    )


def _gather_block_quantized(graph: Graph, node: OnnxNode) -> Any:
    packed, indices, scales, zeros = only_inputs(node, 4)
    one_of(node, "gather_axis", [0], 0)
    one_of(node, "quantize_axis", (1, -1), 1)
    if graph.dtype(packed) != "uint8" or len(dims := graph.shape(packed)) != 2:
        raise UnsupportedError("its table must be a matrix of the type uint8")
    return _restored_blocks(
        graph, node, packed, scales, zeros, dims[1] * 8 // node.attrs.get("bits", 4), indices
    )


RUNTIME_QUANTIZATION = {
    **{
        f"QLinear{name}": Operator(_channels_first(_through_floats))
        for name in (
            *("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul"),
            *("Sigmoid", "Softmax", "Where"),
        )
    },
    "DequantizeLinear": QUANTIZATION["DequantizeLinear"],
    "DynamicQuantizeMatMul": Operator(_dynamic_quantize_matmul),
    "GatherBlockQuantized": Operator(_gather_block_quantized),
    "MatMulInteger16": Operator(Graph.tvm),
    "MatMulIntegerToFloat": Operator(_matmul_integer_to_float),
    "MatMulNBits": Operator(_matmul_n_bits, ignores=("accuracy_level",)),
    "NhwcMaxPool": Operator(
        _channels_first(lambda graph, node: graph.op("MaxPool", *node.inputs, **_settings(node)))
    ),
    "QAttention": Operator(_quantized_attention),
    "QEmbedLayerNormalization": Operator(_quantized_embed_layer_norm),
    "QGemm": Operator(_quantized_gemm),
    "QLinearConv": Operator(_channels_first(qlinear_conv), ignores=("kernel_shape",)),
    "QuantizeLinear": QUANTIZATION["QuantizeLinear"],
}
