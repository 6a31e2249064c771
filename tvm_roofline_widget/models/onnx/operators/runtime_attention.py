"""Converters for ONNX Runtime's kinds of attention. Each only prepares inputs for `attend`."""

from typing import Any

import numpy as np
from tvm import tirx

from ...builder.broadcasting import common_size
from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    larger,
    select,
    simplified,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .attention import after_past, attend, bias_by_place, join_heads, split_heads
from .common import cast, fixed, one_of, only_inputs, plus, reshape, sizes_of


def _padding_bias(graph: Graph, node: OnnxNode, mask: Any, shape: list[Size]) -> Any:
    """A mask holds 0 for each hidden key, or else each row's end, and then perhaps its start."""
    hidden, dtype = node.attrs.get("mask_filter_value", -10000.0), "float32"
    if mask is None:
        return None
    (batch, _, total), dims = shape, graph.shape(mask)
    if len(dims) > 3:
        raise UnsupportedError("a mask of four dimensions is not supported")
    if len(dims) > 1:
        bias = graph.op(
            "Where", graph.op("Greater", mask, graph.const(0, graph.dtype(mask))), 0.0, hidden
        )
        return graph.op("Unsqueeze", bias, [1, 2] if len(dims) == 2 else [1])
    message = "its mask must have one or two entries for each row of the batch"
    graph.require(any_holds(equal(dims[0], batch), equal(dims[0], 2 * batch)), message)

    def sees(row: Any, _: Any, key: Any, bounds: Any, rows: Size) -> Any:
        start = tirx.if_then_else(
            as_expr(bounds.shape[0] > rows), bounds(rows + row).astype("int64"), as_expr(0)
        )
        return all_hold(key >= start, key < bounds(row).astype("int64"))

    return bias_by_place(graph, [batch, 1, total], dtype, sees, mask, batch, hidden=hidden)


def _multi_head(
    graph: Graph, node: OnnxNode, qkv: list[Any], pasts: list[Any], mask: Any, bias: Any
) -> list[Any]:
    """The result, and the keys and values with their past."""
    one_of(node, "past_present_share_buffer", [0], 0)
    one_of(node, "do_rotary", [0], 0)
    q, k, v = (split_heads(graph, x, node.attrs["num_heads"]) for x in qkv)
    k, v = (after_past(graph, past, x) for past, x in zip(pasts, (k, v), strict=True))
    (batch, _, length, _), total = graph.shape(q), graph.shape(k)[2]
    biases = [
        cast(graph, bias, "float32"),
        _padding_bias(graph, node, mask, [batch, length, total]),
    ]
    if node.attrs.get("unidirectional"):
        past = 0 if pasts[0] is None else graph.shape(pasts[0])[2]
        fits = any_holds(equal(past + length, total), equal(length, 1))
        graph.require(fits, "it is unidirectional, so it needs as many new keys as queries")

        def sees(_: Any, query: Any, key: Any, before: Size, count: Size) -> Any:
            return any_holds(key <= before + query, equal(count, 1))

        biases.append(bias_by_place(graph, [1, length, total], "float32", sees, past, length))
    result, _ = attend(graph, q, k, v, plus(graph, *biases), node.attrs.get("scale"))
    return [join_heads(graph, result), k, v]


def projected_attention(
    graph: Graph, node: OnnxNode, projected: Any, mask: Any, past: Any, bias: Any = None
) -> list[Any]:
    """Attention on queries, keys and values that lie side by side. So do their past and present."""
    sizes = node.attrs.get("qkv_hidden_sizes") or [graph.shape(projected)[2] // 3] * 3
    qkv = graph.op("Split", projected, sizes, axis=2, outputs=3)
    pasts = [None if past is None else graph.op("Gather", past, n) for n in (0, 1)]
    result, *presents = _multi_head(graph, node, qkv, pasts, mask, bias)
    if not any(node.used[1:]):
        return [result]
    return [result, graph.op("Concat", *(graph.op("Unsqueeze", x, [0]) for x in presents), axis=0)]


def _attention(graph: Graph, node: OnnxNode) -> Any:
    x, weight, shift, mask, past, bias = only_inputs(node, 6, ["past_sequence_length"])
    return projected_attention(
        graph, node, plus(graph, graph.op("MatMul", x, weight), shift), mask, past, bias
    )


def _multi_head_attention(graph: Graph, node: OnnxNode) -> Any:
    *qkv, shift, mask, bias, past_k, past_v = only_inputs(
        node, 8, ["past_sequence_length", "cache_indirection"]
    )
    if any(x is None for x in qkv):
        raise UnsupportedError("packed queries, keys and values are not supported")
    if shift is not None:
        hidden = graph.shape(qkv[0])[2]
        shifts = graph.op(
            "Split", shift, [hidden, hidden, graph.shape(shift)[0] - 2 * hidden], outputs=3
        )
        # Keys and values that are already split into heads have had their bias.
        qkv = [
            x if len(graph.shape(x)) == 4 else graph.op("Add", x, s)
            for x, s in zip(qkv, shifts, strict=True)
        ]
    return _multi_head(graph, node, qkv, [past_k, past_v], mask, bias)


def _rotated(
    graph: Graph,
    x: Any,
    cos: Any,
    sin: Any,
    positions: Any,
    interleaved: int,
    heads: int = 0,
    width: int = 0,
) -> Any:
    width = width or 2 * fixed(graph.shape(cos)[1], "the width of its tables")
    return graph.op(
        "RotaryEmbedding",
        x,
        cos,
        sin,
        positions,
        interleaved=interleaved,
        num_heads=heads,
        rotary_embedding_dim=width,
    )


def _rotary_embedding(graph: Graph, node: OnnxNode) -> Any:
    x, positions, cos, sin = only_inputs(node, 4)
    one_of(node, "is_packed_batching", [0], 0)
    one_of(node, "scale", [1], 1)
    dims, width = graph.shape(x), node.attrs.get("rotary_embedding_dim", 0)
    heads = node.attrs.get("num_heads") or dims[-1] // (2 * graph.shape(cos)[1])
    if len(graph.shape(positions)) < 2:  # The first token's position.
        positions = graph.op("Add", graph.op("Range", 0, dims[-2], 1), positions)
    return _rotated(graph, x, cos, sin, positions, node.attrs.get("interleaved", 0), heads, width)


def _in_cache(graph: Graph, past: Any, new: Any, starts: Any, capacity: Size) -> Any:
    """Each row's past up to its start, then its new entries, then zeros."""
    batch, heads, _, size = graph.shape(new)
    for axis in () if past is None else (0, 1, 3):
        common_size(graph, graph.shape(past)[axis], graph.shape(new)[axis])

    def element(at: list[Any], old: Any, added: Any, first: Any) -> Any:
        place, value = at[2] - first(at[0], 0), tirx.const(0, graph.dtype(new))
        if old is not None:
            value = tirx.if_then_else(tirx.all(place < 0, at[2] < old.shape[2]), old(*at), value)
        return tirx.if_then_else(
            tirx.all(place >= 0, place < added.shape[2]), added(*at[:2], place, at[3]), value
        )

    return graph.compute(
        "append_to_cache", [batch, heads, capacity, size], element, past, new, starts
    )


def _group_query_attention(graph: Graph, node: OnnxNode) -> Any:
    later = ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"]
    q, k, v, past_k, past_v, lasts, given, cos, sin, positions, bias, sinks = only_inputs(
        node, 12, later
    )
    attrs, heads, groups = node.attrs, node.attrs["num_heads"], node.attrs["kv_num_heads"]
    for name, plain in {
        "causal": 1,
        "sliding_window_cache": 0,
        "qk_output": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
    }.items():
        one_of(node, name, [plain], plain)
    batch, length, width = graph.shape(q)
    if k is None:
        size = width // (heads + 2 * groups)
        q, k, v = graph.op(
            "Split", q, [heads * size, groups * size, groups * size], axis=2, outputs=3
        )
    common_size(graph, graph.shape(k)[1], length)
    q, k, v = (
        split_heads(graph, q, heads),
        split_heads(graph, k, groups),
        split_heads(graph, v, groups),
    )
    (total,) = sizes_of(graph, given)
    ends = graph.op("Add", cast(graph, reshape(graph, lasts, batch, 1), "int64"), 1)

    def start(at: list[Any], end: Any, whole: Size, count: Size) -> Any:
        """A prompt starts at 0, even in a row that is shorter than the others."""
        return select(equal(whole, count), as_expr(0), end(*at) - count)

    starts = graph.compute("past_lengths", [batch, 1], start, ends, total, length)
    interleaved = attrs.get("rotary_interleaved", 0)
    if attrs.get("do_rotary"):
        offsets = graph.op("Range", 0, length, 1)
        if positions is None:
            positions = graph.op("Add", starts, offsets)
        else:  # A prompt counts on from the very first position.
            first = graph.op("Slice", positions, [0, 0], [1, 1])
            is_prompt = graph.op("Equal", total, length)
            positions = graph.op("Where", is_prompt, graph.op("Add", first, offsets), positions)
        q, k = (_rotated(graph, x, cos, sin, positions, interleaved) for x in (q, k))
    capacity = total if past_k is None else simplified(larger(total, graph.shape(past_k)[2]))
    k, v = (
        _in_cache(graph, past_k, k, starts, capacity),
        _in_cache(graph, past_v, v, starts, capacity),
    )
    window = attrs.get("local_window_size", -1)

    def sees(row: Any, query: Any, key: Any, first: Any, end: Any) -> Any:
        place = tirx.min(first(row, 0) + query, end(row, 0) - 1)
        return all_hold(key <= place, window < 0 or key > place - window)

    if bias is not None:
        bias = graph.op(
            "Pad", cast(graph, bias, "float32"), [0, capacity - graph.shape(bias)[3]], None, [3]
        )
    bias = plus(
        graph, bias, bias_by_place(graph, [batch, length, capacity], "float32", sees, starts, ends)
    )
    if attrs.get("smooth_softmax") == 1 and sinks is None:
        sinks = graph.const(np.zeros(heads, "float32"))
    result, _ = attend(graph, q, k, v, bias, attrs.get("scale"), attrs.get("softcap", 0), sinks)
    return [join_heads(graph, result), k, v]


RUNTIME_ATTENTION = {
    "Attention": Operator(_attention),
    "GroupQueryAttention": Operator(
        _group_query_attention, ignores=("qk_norm_epsilon",), sizes=(6,)
    ),
    "MultiHeadAttention": Operator(_multi_head_attention),
    "RotaryEmbedding": Operator(_rotary_embedding),
}
