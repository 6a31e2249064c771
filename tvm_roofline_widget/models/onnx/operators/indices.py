"""Converters for the operators that move elements: padding, scatters and selections."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_float
from ...builder import loops
from ...builder.bounds import check_indices
from ...builder.broadcasting import common_size
from ...builder.builder import elements
from ...builder.indexing import look_up
from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    is_symbolic,
    larger,
    product,
    same,
    select,
    shown,
    simplified,
    smaller,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from ..values import dtype_name
from .common import cast, fixed, like, one_of, pointwise, reshape, sizes_of

_COMBINE: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": tirx.max,
    "min": tirx.min,
}
_BEYOND_THE_EDGE: dict[str, Callable[[Any, Size], Any]] = {
    "edge": lambda index, length: smaller(larger(index, 0), length - 1),
    "wrap": lambda index, length: index % larger(length, 1),
    "reflect": lambda index, length: (
        length - 1 - tirx.abs(index % larger(2 * length - 2, 1) - (length - 1))
    ),
}


def _pad(graph: Graph, node: OnnxNode) -> Any:
    """A negative pad crops, before the other end is padded."""
    x, given, value, axes = node.padded(4)
    dims, dtype = graph.shape(x), graph.dtype(x)
    mode = one_of(node, "mode", ("constant", *_BEYOND_THE_EDGE))
    axes = range(len(dims)) if axes is None else graph.numbers(axes, "axes")
    axes = [graph.axis(axis, len(dims)) for axis in axes]
    pads = node.attrs.get("pads") if given is None else graph.sizes(given)
    if pads is None:  # Each is the difference of two sizes.
        parts = graph.sizes_from(
            lambda ps: [larger(sign * p, 0) for p in ps for sign in (1, -1)], given
        )
        pads = list(map(operator.sub, parts[::2], parts[1::2]))
    ends = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    changed = {axis: pair for axis, *pair in ends if not all(same(pad, 0) for pad in pair)}
    fill = np.array(node.attrs.get("value", 0), dtype)
    value = reshape(graph, fill if value is None or graph.shape(value) == [0] else value)
    if not changed:
        return x

    def kept(dim: Size, before: Size, after: Size) -> Size:
        return dim + smaller(before, 0) + smaller(after, 0)

    def element(at: list[Any], source: Any, filler: Any, pairs: list[list[Size]]) -> Any:
        inside = []
        for axis, (before, after) in zip(changed, pairs, strict=True):
            if mode == "constant":
                at[axis] -= before
                inside += [at[axis] >= 0, at[axis] < source.shape[axis]]
            else:
                length = kept(source.shape[axis], before, after)
                at[axis] = _BEYOND_THE_EDGE[mode](at[axis] - larger(before, 0), length) - smaller(
                    before, 0
                )
        return (
            tirx.if_then_else(as_expr(all_hold(*inside)), source(*at), filler())
            if inside
            else source(*at)
        )

    for axis, pair in changed.items():
        graph.require(
            mode == "constant" or kept(dims[axis], *pair) > 0, "it has no entries to repeat"
        )
    shape = [simplified(dim + sum(changed.get(axis, ()))) for axis, dim in enumerate(dims)]
    return graph.compute("pad", shape, element, x, value, list(changed.values()))


def _scattered(graph: Graph, node: OnnxNode, place: Any, ordered: Sequence[int]) -> Any:
    combine = _COMBINE[one_of(node, "reduction", _COMBINE, "none")]
    if any(same(dim, 0) for dim in graph.shape(node.inputs[2])):
        return node.inputs[0]
    data, indices, updates = node.inputs
    return loops.scatter(graph, data, indices, updates, place, ordered, combine)


def _scatter_elements(graph: Graph, node: OnnxNode) -> Any:
    dims, shape, sizes = map(graph.shape, node.inputs)
    axis = graph.axis(node.attrs["axis"], len(dims))
    check_indices(graph, node.inputs[1], dims[axis])
    for at, (dim, size, other) in enumerate(zip(dims, shape, sizes, strict=True)):
        size = common_size(graph, size, other)
        graph.require(
            at == axis or size <= dim,
            f"it has {shown(size)} updates along an axis of the size {shown(dim)}",
        )
    return _scattered(
        graph, node, lambda at, given: [*at[:axis], [given(*at)], *at[axis + 1 :]], [axis]
    )


def _scatter_nd(graph: Graph, node: OnnxNode) -> Any:
    dims, (*outer, count), sizes = map(graph.shape, node.inputs)
    count, rank = fixed(count, "the last size of its indices"), len(outer)
    check_indices(graph, node.inputs[1], *dims[:count])
    for size, other in zip([*outer, *dims[count:]], sizes, strict=True):
        common_size(graph, size, other)

    def place(at: list[Any], given: Any) -> list[Any]:
        return [*([given(*at[:rank], n)] for n in range(count)), *at[rank:]]

    return _scattered(graph, node, place, range(rank))


def _tensor_scatter(graph: Graph, node: OnnxNode) -> Any:
    cache, update, starts = node.padded(3)
    dims, sizes = graph.shape(cache), graph.shape(update)
    axis, wraps = (
        graph.axis(node.attrs["axis"], len(dims)),
        one_of(node, "mode", ("linear", "circular")) == "circular",
    )
    for at, (dim, size) in enumerate(zip(dims, sizes, strict=True)):
        graph.require(
            size <= dim if at == axis else equal(size, dim), "its update does not fit its cache"
        )
    first = graph.op("Expand", 0 if starts is None else starts, dims[:1])
    places = graph.op(
        "Add", reshape(graph, first, dims[0], 1), graph.op("Range", 0, sizes[axis], 1)
    )
    places = graph.op("Mod", places, dims[axis]) if wraps else places
    check_indices(graph, places, dims[axis], from_end=False)
    return loops.scatter(
        graph,
        cache,
        places,
        update,
        lambda at, given: [*at[:axis], [given(at[0], at[axis])], *at[axis + 1 :]],
        [axis],
    )


def _non_zero(graph: Graph, node: OnnxNode) -> Any:
    """TVM's operator calls back into Python."""
    (x,) = node.inputs
    if graph.dtype(x) != "bool":
        x = pointwise(graph, "not_equal", lambda a: tirx.Not(equal(a, like(0, a))), x)
    return loops.nonzero(graph, x if graph.shape(x) else reshape(graph, x, 1))


def _where_true(graph: Graph, flags: Any) -> Any:
    return graph.op("Squeeze", graph.op("NonZero", flags), [0])


def _compress(graph: Graph, node: OnnxNode) -> Any:
    (x, flags), axis = node.inputs, node.attrs.get("axis")
    x = reshape(graph, x, -1) if axis is None else x
    flags = graph.op("Slice", flags, [0], [graph.shape(x)[axis or 0]])
    return graph.op("Gather", x, _where_true(graph, flags), axis=axis or 0)


def _unique(graph: Graph, node: OnnxNode) -> Any:
    """After a stable sort, each run of equal elements starts with their first occurrence."""
    if node.attrs.get("axis") is not None and len(graph.shape(node.inputs[0])) > 1:
        raise UnsupportedError("its attribute axis is supported only for a vector")
    x = reshape(graph, node.inputs[0], product(graph.shape(node.inputs[0])))
    (count,), dtype = graph.shape(x), graph.dtype(x)

    def sorting(keys: Any) -> Any:
        return graph.emit(relax.op.argsort(keys, dtype="int64"))

    def starts_a_run(at: list[Any], values: Any) -> Any:
        return any_holds(
            equal(at[0], 0), tirx.Not(equal(values(*at), values(larger(at[0] - 1, 0))))
        )

    order = sorting(cast(graph, x, "float64" if is_float(dtype) else "int64"))
    flags = graph.compute("not_equal", [count], starts_a_run, graph.op("Gather", x, order))
    starts = _where_true(graph, flags)
    ends = graph.compute(
        "run_ends",
        graph.shape(starts),
        lambda at, s, n: tirx.if_then_else(at[0] + 1 < s.shape[0], s(at[0] + 1), as_expr(n)),
        starts,
        count,
    )
    firsts, counts = graph.op("Gather", order, starts), graph.op("Sub", ends, starts)
    runs = graph.op("Sub", graph.op("CumSum", cast(graph, flags, "int64"), 0), 1)
    inverse = graph.op("ScatterElements", runs, order, runs)
    if not node.attrs["sorted"]:
        by_place = sorting(firsts)
        firsts, counts = (graph.op("Gather", each, by_place) for each in (firsts, counts))
        inverse = graph.op("Gather", sorting(by_place), inverse)
    return [graph.op("Gather", x, firsts), firsts, inverse, counts]


def _one_hot(graph: Graph, node: OnnxNode) -> Any:
    indices, depth, values = node.inputs
    (depth,) = sizes_of(graph, depth)
    dims, depth = graph.shape(indices), depth if is_symbolic(depth) else int(depth)
    axis = graph.axis(node.attrs["axis"], len(dims) + 1)

    def element(at: list[Any], given: Any, pair: Any, size: Size) -> Any:
        index = given(*at[:axis], *at[axis + 1 :]).astype("int64")
        return select(
            any_holds(equal(index, at[axis]), equal(index + size, at[axis])), pair(1), pair(0)
        )

    return graph.compute(
        "one_hot", [*dims[:axis], depth, *dims[axis:]], element, indices, values, depth
    )


def _eye_like(graph: Graph, node: OnnxNode) -> Any:
    (x,), k, to = node.inputs, node.attrs["k"], node.attrs.get("dtype")
    dtype = dtype_name(to) if to else graph.dtype(x)
    return graph.compute("eye", graph.shape(x), lambda at: equal(at[0] + k, at[1]).astype(dtype))


def _trilu(graph: Graph, node: OnnxNode) -> Any:
    x, k = node.padded(2)
    if k is None or ((known := graph.sizes(k)) and not is_symbolic(known[0])):
        return graph.tvm(node, [x] if k is None else [x, k])
    compare = operator.ge if node.attrs["upper"] else operator.le

    def element(at: list[Any], source: Any, diagonal: Any) -> Any:
        return select(
            compare(at[-1] - at[-2], *elements(diagonal)), source(*at), like(0, source(*at))
        )

    return graph.compute("trilu", graph.shape(x), element, x, k)


def _reverse_sequence(graph: Graph, node: OnnxNode) -> Any:
    (x, lengths), batch, time = node.inputs, node.attrs["batch_axis"], node.attrs["time_axis"]
    common_size(graph, graph.shape(x)[batch], *graph.shape(lengths))

    def place(at: list[Any], given: Any) -> list[Any]:
        length = given(at[batch])
        return [
            *at[:time],
            [select(at[time] < length, length - 1 - at[time], at[time])],
            *at[time + 1 :],
        ]

    return look_up(graph, "reverse_sequence", graph.shape(x), place, x, lengths)


INDICES = {
    "Compress": Operator(_compress),
    "EyeLike": Operator(_eye_like),
    "NonZero": Operator(_non_zero),
    "OneHot": Operator(_one_hot, sizes=(1,)),
    "Pad": Operator(_pad, sizes=(1, 3)),
    "ReverseSequence": Operator(_reverse_sequence),
    "Scatter": Operator(_scatter_elements),
    "ScatterElements": Operator(_scatter_elements),
    "ScatterND": Operator(_scatter_nd),
    "TensorScatter": Operator(_tensor_scatter),
    "Trilu": Operator(_trilu, releases=("0.26",)),
    "Unique": Operator(_unique),
}
