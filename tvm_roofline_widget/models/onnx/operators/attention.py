"""Converters for ONNX's Attention and RotaryEmbedding, and the attention that all kinds share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ...builder.broadcasting import common_size
from ...builder.sizes import (
    Size,
    all_hold,
    equal,
    quotient,
    select,
    simplified,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import (
    HALVES,
    cast,
    fixed,
    one_of,
    plus,
    reshape,
    transpose,
)
from .reductions import reduce


def split_heads(graph: Graph, x: Any, heads: int) -> Any:
    """(batch, length, heads * size) as (batch, heads, length, size). Four axes stay as they are."""
    if len(dims := graph.shape(x)) == 4:
        return x
    return transpose(
        graph, reshape(graph, x, *dims[:2], heads, quotient(dims[2:], [heads])), 0, 2, 1, 3
    )


def join_heads(graph: Graph, x: Any) -> Any:
    batch, heads, length, size = graph.shape(x)
    return reshape(graph, transpose(graph, x, 0, 2, 1, 3), batch, length, heads * size)


def after_past(graph: Graph, past: Any, new: Any) -> Any:
    return new if past is None else graph.op("Concat", past, new, axis=2)


def bias_by_place(
    graph: Graph,
    shape: Sequence[Size],
    dtype: str,
    sees: Callable[..., Any],
    *operands: Any,
    hidden: float = -np.inf,
) -> Any:
    """A bias of 0 where `sees(batch, query, key, *operands)`. `shape` has those three sizes."""

    def element(at: list[Any], *inner: Any) -> Any:
        return select(
            sees(at[0], at[2], at[3], *inner), tirx.const(0, dtype), tirx.const(hidden, dtype)
        )

    return graph.compute("attention_mask", [shape[0], 1, *shape[1:]], element, *operands)


def attend(
    graph: Graph,
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    scale: float | None,
    softcap: float = 0,
    sinks: Any = None,
) -> tuple[Any, list[Any]]:
    """Attention by two products and a softmax, on tensors of (batch, heads, length, size).

    Also returns the scores at four stages: scaled, capped, biased, and after the softmax.
    `sinks` has a score for each head that takes part in the softmax alone.
    """
    (batch, heads, length, size), (_, groups, total, _) = graph.shape(q), graph.shape(k)
    dtype, rows = graph.dtype(q), simplified(quotient([heads], [groups]) * length)
    if not scale:
        scale = fixed(size, "the size of its heads") ** -0.5
    # The heads that share keys are more rows of one product, so no key is copied.
    grouped, k = (batch, groups, rows, size), transpose(graph, k, 0, 1, 3, 2)
    if dtype in HALVES:  # The softmax would magnify any rounding of the queries or the scores.
        graph.require(size > 0, "its heads are empty")
        scores = relax.op.matmul(reshape(graph, q, *grouped), k, out_dtype="float32")
        scores = graph.op("Mul", scores, float(scale))
    else:
        scores = graph.op("MatMul", reshape(graph, graph.op("Mul", q, float(scale)), *grouped), k)
    stages = [scores := reshape(graph, scores, batch, heads, length, total)]
    if softcap > 0:
        scores = graph.op("Mul", graph.op("Tanh", graph.op("Div", scores, softcap)), softcap)
    stages += [scores, scores := plus(graph, scores, cast(graph, bias, graph.dtype(scores)))]
    if sinks is not None:
        column = graph.op(
            "Expand",
            reshape(graph, cast(graph, sinks, graph.dtype(scores)), heads, 1, 1),
            [batch, heads, length, 1],
        )
        scores = graph.op("Concat", scores, column, axis=3)
    weights = graph.op("Slice", graph.op("Softmax", scores, axis=-1), [0], [total], [3])
    weights = cast(graph, weights, graph.dtype(v))
    result = graph.op("MatMul", reshape(graph, weights, batch, groups, rows, total), v)
    return reshape(graph, result, batch, heads, length, graph.shape(v)[3]), [*stages, weights]


def _mask_as_bias(graph: Graph, mask: Any, total: Size, dtype: str) -> Any:
    """Keys beyond the mask's last size are hidden."""
    if graph.dtype(mask) == "bool":
        mask = graph.op("Where", mask, np.zeros((), dtype), np.array(-np.inf, dtype))
    mask, missing = cast(graph, mask, dtype), simplified(total - graph.shape(mask)[-1])
    graph.require(missing >= 0, "its mask is longer than its keys")
    return graph.op("Pad", mask, [0, missing], np.array(-np.inf, dtype), [-1])


def _attention(graph: Graph, node: OnnxNode) -> Any:
    q, k, v, mask, past_k, past_v, lengths = node.padded(7)
    attrs, is_flat = node.attrs, len(graph.shape(q)) == 3
    q = split_heads(graph, q, attrs.get("q_num_heads"))
    k, v = (split_heads(graph, x, attrs.get("kv_num_heads")) for x in (k, v))
    k, v = after_past(graph, past_k, k), after_past(graph, past_v, v)
    (batch, _, length, _), total, dtype = graph.shape(q), graph.shape(k)[2], graph.dtype(q)
    left, right = attrs.get("left_window_size", -1), attrs.get("right_window_size", -1)
    right = 0 if attrs["is_causal"] else right

    def sees(row: Any, query: Any, key: Any, past: Size, count: Size, valid: Any) -> Any:
        place = query + (past if valid is None else valid(row) - count)
        return all_hold(
            left < 0 or key >= place - left,
            right < 0 or key <= place + right,
            valid is None or key < valid(row),
        )

    bias = None if mask is None else _mask_as_bias(graph, mask, total, dtype)
    if lengths is not None or max(left, right) >= 0:
        rows = 1 if lengths is None else common_size(graph, batch, *graph.shape(lengths))
        past = 0 if past_k is None else graph.shape(past_k)[2]
        bias = plus(
            graph,
            bias,
            bias_by_place(graph, [rows, length, total], dtype, sees, past, length, lengths),
        )
    result, stages = attend(graph, q, k, v, bias, attrs.get("scale"), attrs["softcap"])
    if mask is not None or lengths is not None or left >= 0:  # A query that sees no key gives 0.
        seen = graph.op("Greater", bias, np.array(-np.inf, dtype))
        alive = reduce(graph, "Max", seen, [len(graph.shape(bias)) - 1])
        result, stages[3] = (
            graph.op("Where", alive, x, np.zeros((), graph.dtype(x))) for x in (result, stages[3])
        )
    result = cast(graph, join_heads(graph, result) if is_flat else result, dtype)
    return [
        result,
        k,
        v,
        cast(graph, stages[one_of(node, "qk_matmul_output_mode", range(4))], dtype),
    ]


def _rotary_embedding(graph: Graph, node: OnnxNode) -> Any:
    x, cos, sin, positions = node.padded(4)
    dims, interleaved = graph.shape(x), node.attrs["interleaved"]
    heads = node.attrs.get("num_heads")
    y = x if len(dims) == 4 else reshape(graph, x, *dims[:2], heads, quotient(dims[2:], [heads]))
    time, size = 2 if len(dims) == 4 else 1, fixed(graph.shape(y)[3], "the size of its heads")
    half = (node.attrs["rotary_embedding_dim"] or size) // 2
    graph.require(
        all_hold(half <= graph.shape(cos)[-1], 2 * half <= size), "its tables do not fit its heads"
    )
    tables = [
        table if positions is None else graph.op("Gather", table, positions) for table in (cos, sin)
    ]
    tables = [graph.op("Expand", table, [dims[0], dims[time], 1]) for table in tables]
    for table in tables:
        common_size(graph, graph.shape(table)[1], dims[time])

    def element(at: list[Any], source: Any, *both: Any) -> Any:
        n = at[3]
        pair, is_second = (n // 2, n % 2) if interleaved else (n % half, n // half)
        c, s = (table(at[0], at[time], pair) for table in both)
        other = source(*at[:3], n + (1 - 2 * is_second) * (1 if interleaved else half))
        turned = c * source(*at) + select(equal(is_second, 0), -s, s) * other
        return turned if 2 * half == size else tirx.if_then_else(n < 2 * half, turned, source(*at))

    return reshape(
        graph, graph.compute("rotary_embedding", graph.shape(y), element, y, *tables), *dims
    )


ATTENTION = {
    "Attention": Operator(_attention, ignores=("softmax_precision",)),
    "RotaryEmbedding": Operator(_rotary_embedding),
}
