"""Converters for the operators that slide a window: convolutions and pooling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, te, tirx

from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    as_expr,
    is_symbolic,
    larger,
    product,
    same,
    select,
    simplified,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import fixed, in_float32, loops_over, one_of, reshape, sizes_of, with_channels

_AUTO_PADS = ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass
class SlidingWindow:
    """A window's size and movement along each spatial axis, and the padding around the input."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[Size]
    after: list[Size]

    @classmethod
    def of(cls, node: OnnxNode, kernel: Sequence[Size]) -> "SlidingWindow":
        rank = len(kernel)
        sizes = [fixed(size, "the size of its kernel") for size in kernel]
        steps = (list(node.attrs.get(name) or [1] * rank) for name in ("strides", "dilations"))
        pads = list(node.attrs.get("pads") or [0] * 2 * rank)
        return cls(sizes, next(steps), next(steps), pads[:rank], pads[rank:])

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def share(self, totals: Sequence[Size], upper: bool) -> None:
        """Split the padding of each axis between its ends. `upper` puts an odd one last."""
        halves = [simplified(total // 2) for total in totals]
        rests = [simplified(total - half) for total, half in zip(totals, halves, strict=True)]
        self.before, self.after = (halves, rests) if upper else (rests, halves)


def _padded_window(node: OnnxNode, dims: Sequence[Size], kernel: Sequence[Size]) -> SlidingWindow:
    window, mode = SlidingWindow.of(node, kernel), one_of(node, "auto_pad", _AUTO_PADS, "")
    if mode.startswith("SAME"):
        axes = zip(dims, window.spans, window.strides, strict=True)
        window.share(
            [larger(span - 1 - (n - 1) % step, 0) for n, span, step in axes], mode == "SAME_UPPER"
        )
    elif mode == "VALID":
        window.share([0] * len(dims), True)
    return window


def _pad(graph: Graph, x: Any, before: Sequence[Size], after: Sequence[Size]) -> Any:
    return graph.op("Pad", x, [0, 0, *before, 0, 0, *after])


def _by_rank(pattern: str, rank: int) -> Any:
    if rank not in (1, 2, 3):
        raise UnsupportedError(f"{rank} spatial dimensions are not supported")
    return getattr(relax.op.nn, pattern.format(rank))


def _biased(graph: Graph, result: Any, bias: Any) -> Any:
    result = graph.blocks.normalize(result)
    if bias is None:
        return result
    shape = [1, -1, *[1] * (len(graph.shape(result)) - 2)]
    return relax.op.add(result, relax.op.reshape(bias, shape))


def convolve(graph: Graph, node: OnnxNode, x: Any, weight: Any, bias: Any) -> Any:
    """Convolve with a node's attributes."""
    (_, depth, *kernel), groups = graph.shape(weight), node.attrs.get("group", 1)
    window = _padded_window(node, graph.shape(x)[2:], kernel)
    x, pads = with_channels(graph, x, depth * groups), window.before + window.after
    if any(is_symbolic(pad) or pad < 0 for pad in pads):
        x, pads = _pad(graph, x, window.before, window.after), [0] * len(pads)
    function = _by_rank("conv{}d", len(kernel))
    return graph.blocks.normalize(
        _biased(graph, function(x, weight, window.strides, pads, window.dilations, groups), bias)
    )


def _conv(graph: Graph, node: OnnxNode) -> Any:
    return convolve(graph, node, *node.padded(3))


def _conv_transpose(graph: Graph, node: OnnxNode) -> Any:
    x, weight, bias = node.padded(3)
    (channels, _, *kernel), dims = graph.shape(weight), graph.shape(x)[2:]
    window, rank = SlidingWindow.of(node, kernel), len(kernel)
    extra, mode = (
        node.attrs.get("output_padding") or [0] * rank,
        one_of(node, "auto_pad", _AUTO_PADS),
    )
    axes = list(zip(dims, window.strides, window.spans, extra, strict=True))
    if wanted := node.attrs.get("output_shape"):
        totals = [
            (n - 1) * step + span + more - size
            for (n, step, span, more), size in zip(axes, wanted[-rank:], strict=True)
        ]
        window.share([larger(total, 0) for total in totals], mode == "SAME_UPPER")
        window.after = [
            simplified(total - first) for total, first in zip(totals, window.before, strict=True)
        ]
    elif mode.startswith("SAME"):
        window.share(
            [max(span + more - step, 0) for _, step, span, more in axes], mode == "SAME_UPPER"
        )
    elif mode == "VALID":
        window.share([0] * rank, True)
    pads, function = window.before + window.after, _by_rank("conv{}d_transpose", rank)
    settings = {
        "strides": window.strides,
        "dilation": window.dilations,
        "groups": node.attrs["group"],
    }
    x = with_channels(graph, x, channels)
    fits = all(
        not is_symbolic(pad) and 0 <= pad < span
        for pad, span in zip(pads, window.spans * 2, strict=True)
    )
    if fits and all(more < step for _, step, _, more in axes):
        return _biased(
            graph, function(x, weight, padding=pads, output_padding=extra, **settings), bias
        )
    after = [more - pad for more, pad in zip(extra, window.after, strict=True)]
    whole = graph.emit(function(x, weight, **settings))
    return _biased(graph, _pad(graph, whole, [-pad for pad in window.before], after), bias)


def _pooled_sizes(node: OnnxNode, dims: Sequence[Size], window: SlidingWindow) -> list[Size]:
    sizes, rounds_up = [], node.attrs.get("ceil_mode")
    for n, span, step, before, after in zip(
        dims, window.spans, window.strides, window.before, window.after, strict=True
    ):
        last = (n + before + after - span + (step - 1 if rounds_up else 0)) // step
        if rounds_up:  # No window starts in the padding.
            last = select(last * step >= n + before, last - 1, last)
        sizes.append(simplified(last + 1))
    return sizes


def _over_windows(
    graph: Graph,
    name: str,
    shape: Sequence[Size],
    window: SlidingWindow,
    reducer: Any,
    term: Callable[..., Any],
    *operands: Any,
) -> Any:
    """Reduce `term(index, place, *operands)` over the places in each window, padding included."""

    def element(at: list[Any], before: list[Size], *inner: Any) -> Any:
        taps = loops_over(*window.kernel)
        axes = zip(
            at[len(at) - len(taps) :], taps, window.strides, window.dilations, before, strict=True
        )
        place = [index * step + tap * gap - first for index, tap, step, gap, first in axes]
        return reducer(term(at, place, *inner), taps)

    return graph.compute(name, shape, element, window.before, *operands)


def _inside(place: Sequence[Any], ends: Sequence[Size]) -> Any:
    return as_expr(
        all_hold(*(all_hold(i >= 0, i < end) for i, end in zip(place, ends, strict=True)))
    )


def _read(outside: Any) -> Callable[..., Any]:
    return lambda at, place, x: tirx.if_then_else(
        _inside(place, x.shape[2:]), x(*at[:2], *place), outside
    )


def _pool(graph: Graph, node: OnnxNode) -> Any:
    (x,), is_max = node.inputs, node.op_type == "MaxPool"
    (batch, channels, *dims), dtype = graph.shape(x), graph.dtype(x)
    window = _padded_window(node, dims, node.attrs["kernel_shape"])
    sizes, counts_pads = (
        _pooled_sizes(node, dims, window),
        bool(node.attrs.get("count_include_pad")),
    )
    shape, zero = [batch, channels, *sizes], tirx.const(0, dtype)
    if node.op_type == "LpPool":
        order = float(node.attrs["p"])
        powers = graph.op("Pow", graph.op("Abs", x), order)
        return graph.op(
            "Pow",
            _over_windows(graph, "pool_sum", shape, window, te.sum, _read(zero), powers),
            1 / order,
        )
    ends = window.after
    if node.attrs.get("ceil_mode"):  # The last window may reach past the padding.
        axes = zip(sizes, window.strides, window.spans, dims, window.before, ends, strict=True)
        ends = [
            simplified(larger((size - 1) * step + span - n - first, end))
            for size, step, span, n, first, end in axes
        ]
    is_dense, overhangs = set(window.dilations) == {1}, not all(map(same, ends, window.after))
    if counts_pads and overhangs and not is_dense:
        raise UnsupportedError(
            "ONNX and ONNX Runtime disagree on count_include_pad with both ceil_mode and dilations"
        )
    averages_well = is_dense and not (counts_pads and overhangs)
    pads = [*window.before, *ends]
    if len(dims) <= 3 and not any(map(is_symbolic, pads)) and (is_max or averages_well):
        function = _by_rank("max_pool{}d" if is_max else "avg_pool{}d", len(dims))
        result = graph.emit(
            function(x, window.kernel, window.strides, pads, window.dilations, False, counts_pads)
        )
    elif is_max:
        result = _over_windows(
            graph, "pool_max", shape, window, te.max, _read(tirx.min_value(dtype)), x
        )
    else:
        total = _over_windows(graph, "pool_sum", shape, window, te.sum, _read(zero), x)
        limits = [
            n + (end if counts_pads else 0) for n, end in zip(dims, window.after, strict=True)
        ]

        def counted(_: Any, place: list[Any], limits: list[Size]) -> Any:
            return _inside([larger(i, 0) for i in place] if counts_pads else place, limits).astype(
                dtype
            )

        result = graph.op(
            "Div", total, _over_windows(graph, "pool_count", sizes, window, te.sum, counted, limits)
        )
    return [result, _places(graph, node, window, result) if any(node.used[1:]) else None]


def _places(graph: Graph, node: OnnxNode, window: SlidingWindow, largest: Any) -> Any:
    """Where in the flat input each window's first maximum is."""

    def flat(at: list[Any], place: list[Any], x: Any, found: Any) -> Any:
        index, none = at[0] * x.shape[1] + at[1], tirx.max_value("int64")
        for coordinate, dim in zip(place, x.shape[2:], strict=True):
            index = index * dim + coordinate
        is_largest = x(*at[:2], *place) >= found(*at)
        return tirx.if_then_else(_inside(place, x.shape[2:]), select(is_largest, index, none), none)

    (x,), shape = node.inputs, graph.shape(largest)
    places = _over_windows(graph, "pool_argmax", shape, window, te.min, flat, x, largest)
    if not node.attrs["storage_order"]:
        return places

    def by_columns(at: list[Any], found: Any, dims: list[Size]) -> Any:
        rest, index = found(*at), as_expr(0)
        for dim in reversed(dims):
            rest, index = rest // dim, index * dim + rest % dim
        return rest * product(dims) + index

    return graph.compute("column_major", shape, by_columns, places, graph.shape(x)[2:])


def _max_unpool(graph: Graph, node: OnnxNode) -> Any:
    x, indices, given = node.padded(3)
    window, (batch, channels, *dims) = (
        SlidingWindow.of(node, node.attrs["kernel_shape"]),
        graph.shape(x),
    )
    axes = zip(dims, window.strides, window.kernel, window.before, window.after, strict=True)
    shape = [
        batch,
        channels,
        *((n - 1) * step + k - first - last for n, step, k, first, last in axes),
    ]
    if given is not None:
        shape = sizes_of(graph, given)
    zeros = graph.emit(relax.op.zeros(relax.ShapeExpr([product(shape)]), graph.dtype(x)))
    flat = (reshape(graph, each, -1) for each in (indices, x))
    return reshape(graph, graph.op("ScatterElements", zeros, *flat), *shape)


def _global_pool(graph: Graph, node: OnnxNode) -> Any:
    (x,) = node.inputs
    return graph.op("ReduceMax", x, list(range(2, len(graph.shape(x)))), noop_with_empty_axes=1)


WINDOWS = {
    "AveragePool": Operator(in_float32(_pool)),
    "Conv": Operator(_conv, ignores=("kernel_shape",)),
    "ConvTranspose": Operator(_conv_transpose, ignores=("kernel_shape",)),
    "GlobalMaxPool": Operator(_global_pool),
    "LpPool": Operator(in_float32(_pool)),
    "MaxPool": Operator(_pool, ignores=("storage_order",)),
    "MaxUnpool": Operator(_max_unpool, sizes=(2,)),
}
