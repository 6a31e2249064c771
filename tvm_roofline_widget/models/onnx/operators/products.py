"""Converters for the operators that become matrix products."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from tvm import relax, tirx

from ....core.work import is_float
from ...builder.broadcasting import broadcast_shape, broadcastable, common_size, expand
from ...builder.sizes import Size, as_expr, equal, is_symbolic, larger, product, select
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import cast, in_float32, reshape, sizes_of, transpose
from .reductions import reduce


def _matmul(graph: Graph, node: OnnxNode) -> Any:
    """TVM's kernel writes nothing if a symbolic size that it sums over is 0."""
    if is_symbolic(inner := graph.shape(node.inputs[0])[-1]):
        graph.require(inner > 0, "it multiplies matrices whose common size is 0")
    return relax.op.matmul(*node.inputs)


def swapped(graph: Graph, x: Any) -> Any:
    """A tensor with its last two axes swapped, if it has two."""
    if (rank := len(graph.shape(x))) < 2:
        return x
    return graph.emit(relax.op.permute_dims(x, [*range(rank - 2), rank - 1, rank - 2]))


def scaled(graph: Graph, x: Any, factor: float) -> Any:
    if factor == 1:
        return x
    dtype = graph.dtype(x)
    wide = x if is_float(dtype) else cast(graph, x, "float64")
    return cast(graph, graph.op("Mul", wide, float(factor)), dtype)


def gemm(graph: Graph, node: OnnxNode) -> Any:
    a, b, c = node.padded(3)
    a = swapped(graph, a) if node.attrs.get("transA") else a
    b = swapped(graph, b) if node.attrs.get("transB") else b
    result = scaled(graph, graph.op("MatMul", a, b), node.attrs.get("alpha", 1))
    beta = node.attrs.get("beta", 1)
    if c is None or not beta:
        return result
    return relax.op.add(*broadcastable(graph, result, scaled(graph, c, beta)))


_EinsumOperand = tuple[Any, list[str]]
"""An operand of an Einsum, and the label of each of its axes."""


def _labels(term: str, dots: int) -> list[str]:
    """An ellipsis stands for the labels ..., "1", "0", so that it broadcasts from the right."""
    before, ellipsis, after = term.partition("...")
    return [*before, *(map(str, reversed(range(dots))) if ellipsis else ()), *after]


def _einsum(graph: Graph, node: OnnxNode) -> Any:
    """Multiply the operands in pairs, from the left."""
    left, arrow, right = node.attrs["equation"].replace(" ", "").partition("->")
    pairs = list(zip(node.inputs, left.split(","), strict=True))
    dots = [len(graph.shape(x)) - len(text.replace("...", "")) for x, text in pairs]
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    wanted = _labels(right, max(dots))
    terms = [
        _diagonal(graph, x, _labels(text, n)) for (x, text), n in zip(pairs, dots, strict=True)
    ]
    result, *rest = terms
    while rest:
        other = rest.pop(0)
        result = _contracted(graph, result, other, [*wanted, *(n for _, ns in rest for n in ns)])
    return _arranged(graph, _summed(graph, result, wanted), wanted)


def _diagonal(graph: Graph, x: Any, labels: list[str]) -> _EinsumOperand:
    sizes: dict[str, Size] = {}
    for label, dim in zip(labels, graph.shape(x), strict=True):
        sizes[label] = common_size(graph, sizes.get(label, dim), dim)
    if len(kept := list(sizes)) < len(labels):
        x = graph.compute(
            "diagonal",
            list(sizes.values()),
            lambda at, source: source(*(at[kept.index(n)] for n in labels)),
            x,
        )
    return x, kept


def _summed(graph: Graph, term: _EinsumOperand, needed: Sequence[str]) -> _EinsumOperand:
    x, labels = term
    axes = [at for at, label in enumerate(labels) if label not in needed]
    return reduce(graph, "Sum", x, axes, keeps=False), [n for n in labels if n in needed]


def _arranged(graph: Graph, term: _EinsumOperand, labels: Sequence[str]) -> Any:
    return transpose(graph, term[0], *map(term[1].index, labels))


def _contracted(
    graph: Graph, a: _EinsumOperand, b: _EinsumOperand, later: Sequence[str]
) -> _EinsumOperand:
    a, b = _summed(graph, a, [*later, *b[1]]), _summed(graph, b, [*later, *a[1]])
    batch = [n for n in a[1] if n in b[1] and n in later]
    inner = [n for n in a[1] if n in b[1] and n not in later]
    rows, columns = [n for n in a[1] if n not in b[1]], [n for n in b[1] if n not in a[1]]
    left, right = (dict(zip(labels, graph.shape(x), strict=True)) for x, labels in (a, b))
    depth = broadcast_shape(graph, [left[n] for n in inner], [right[n] for n in inner])
    outer, height, width = len(batch), [left[n] for n in rows], [right[n] for n in columns]

    def matrix(
        term: _EinsumOperand, order: list[str], first: list[Size], second: list[Size]
    ) -> Any:
        x = _arranged(graph, term, [*batch, *order])
        lead = graph.shape(x)[:outer]
        x = expand(graph, x, [*lead, *first, *second])
        return reshape(graph, x, *lead, product(first), product(second))

    result = graph.op(
        "MatMul", matrix(a, rows + inner, height, depth), matrix(b, inner + columns, depth, width)
    )
    return reshape(
        graph, result, *graph.shape(result)[:outer], *height, *width
    ), batch + rows + columns


def _fourier(graph: Graph, x: Any, length: Size, inverse: bool, onesided: bool) -> Any:
    """The transform along the last axis but one, as a product with a table of its factors."""
    *lead, given, parts = graph.shape(x)
    dtype, to_real = graph.dtype(x), inverse and onesided
    bins = length // 2 + 1 if onesided and not inverse else length

    def factor(at: list[Any], n: Size) -> Any:
        source, part, target, result_part = at
        count = as_expr(larger(n, 1))
        turn = (source * target % count).astype(dtype) / count.astype(dtype)
        quarters = (part - result_part).astype(dtype) * tirx.const(0.25, dtype)
        value = tirx.cos(((turn if inverse else -turn) + quarters) * tirx.const(math.tau, dtype))
        weight = select(source < (n // 2 + 1 if to_real else n), 1, 0)
        if to_real:  # Each bin stands for its mirror image too.
            weight *= select(equal(2 * source % count, 0), 1, 2)
        value *= as_expr(weight).astype(dtype)
        return value / count.astype(dtype) if inverse else value

    shape = [bins, 1 if to_real else 2]
    table = graph.compute("fourier_factors", [given, parts, *shape], factor, length)
    flat = reshape(graph, table, given * parts, product(shape))
    return reshape(
        graph, graph.op("MatMul", reshape(graph, x, *lead, given * parts), flat), *lead, *shape
    )


def _dft(graph: Graph, node: OnnxNode) -> Any:
    x, length, axis = node.padded(3)
    dims, inverse, onesided = graph.shape(x), node.attrs["inverse"], node.attrs["onesided"]
    axis = node.attrs.get("axis", -2) if axis is None else graph.numbers(axis, "axis")[0]
    axis, last = graph.axis(axis, len(dims)), len(dims) - 2
    whole = 2 * (dims[axis] - 1) if inverse and onesided else dims[axis]
    order = [last if at == axis else axis if at == last else at for at in range(len(dims))]
    length = whole if length is None else sizes_of(graph, length)[0]
    return transpose(
        graph, _fourier(graph, transpose(graph, x, *order), length, inverse, onesided), *order
    )


def _stft(graph: Graph, node: OnnxNode) -> Any:
    x, step, window, length = node.padded(4)
    batch, total, parts = [*graph.shape(x), 1][:3]
    whole = total if window is None else graph.shape(window)[0]
    length = whole if length is None else sizes_of(graph, length)[0]
    step = larger(sizes_of(graph, step)[0], 1)
    graph.require(length <= total, "its signal is shorter than a frame")
    frames = graph.compute(
        "frames",
        [batch, (total - length) // step + 1, length, parts],
        lambda at, signal, hop: signal(at[0], at[1] * hop + at[2], at[3]),
        reshape(graph, x, batch, total, parts),
        step,
    )
    if window is not None:
        frames = graph.op("Mul", frames, reshape(graph, window, length, 1))
    return _fourier(graph, frames, length, False, node.attrs["onesided"])


PRODUCTS = {
    "DFT": Operator(in_float32(_dft), sizes=(1, 2)),
    "Einsum": Operator(_einsum),
    "Gemm": Operator(gemm, ignores=("broadcast",)),
    "MatMul": Operator(_matmul),
    "STFT": Operator(in_float32(_stft), sizes=(1, 3)),
}
