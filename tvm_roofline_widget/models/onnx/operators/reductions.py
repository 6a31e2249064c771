"""Converters for the operators that reduce, scan or sort along axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_float
from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    is_symbolic,
    product,
    same,
    select,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import cast, in_float32, like, pointwise, reshape, sizes_of

_REDUCERS = {
    "Sum": relax.op.sum,
    "Mean": relax.op.mean,
    "Prod": relax.op.prod,
    "Max": relax.op.max,
    "Min": relax.op.min,
}


def _of_nothing(kind: str, dtype: str) -> Any:
    if kind in ("Max", "Min"):
        limits = (
            (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return limits[kind == "Min"]
    return np.nan if kind == "Mean" and is_float(dtype) else int(kind == "Prod")


def reduce(graph: Graph, kind: str, x: Any, axes: Sequence[int], keeps: bool = True) -> Any:
    """Reduce along axes, which count from the start.

    TVM's kernel writes nothing for an empty axis, and starts a maximum at the least finite float.
    """
    dims, dtype = graph.shape(x), graph.dtype(x)
    if not axes:
        return x
    if dtype == "bool":
        return graph.op(
            "Greater", reduce(graph, kind, cast(graph, x, "uint8"), axes, keeps), np.uint8(0)
        )
    count, empty = product(dims[axis] for axis in axes), _of_nothing(kind, dtype)
    shape = [1 if at in axes else dim for at, dim in enumerate(dims) if keeps or at not in axes]
    if same(count, 0):
        return graph.op("Expand", np.array(empty, dtype), shape or np.zeros(0, "int64"))
    if kind == "Mean" and not is_float(dtype):
        graph.require(count > 0, "it takes the mean of no integers")
    result = graph.emit(_REDUCERS[kind](x, list(axes), keeps))
    is_extreme = kind in ("Max", "Min") and is_float(dtype)
    if graph.decided(count > 0) and not is_extreme:
        return result

    def mended(at: list[Any], found: Any, source: Any, total: Size) -> Any:
        value, infinite = found(*at), tirx.const(empty, dtype)
        if is_extreme:
            rest = iter(at)
            first = source(
                *(0 if n in axes and not keeps else next(rest) for n in range(len(dims)))
            )
            start = tirx.min_value(dtype) if kind == "Max" else tirx.max_value(dtype)
            value = select(all_hold(equal(value, start), equal(first, infinite)), infinite, value)
        return tirx.if_then_else(as_expr(total > 0), value, infinite)

    return graph.compute("where", shape, mended, result, x, count)


def _axes(graph: Graph, node: OnnxNode) -> list[int]:
    given, rank = node.input(1), len(graph.shape(node.inputs[0]))
    axes = node.attrs.get("axes") if given is None else graph.numbers(given, "axes")
    if node.attrs.get("noop_with_empty_axes") and not axes:
        return []
    return sorted({graph.axis(axis, rank) for axis in axes or range(rank)})


def _reduce(graph: Graph, node: OnnxNode) -> Any:
    x, kind, axes = node.inputs[0], node.op_type.removeprefix("Reduce"), _axes(graph, node)
    keeps, dtype = bool(node.attrs["keepdims"]), graph.dtype(x)
    if kind in _REDUCERS:
        return reduce(graph, kind, x, axes, keeps)
    if kind in ("L2", "LogSum", "LogSumExp") and not is_float(dtype):
        x = cast(graph, x, "float64")
    shift = None
    if kind == "LogSumExp":
        shift = pointwise(graph, "where", _finite, reduce(graph, "Max", x, axes))
        x = graph.op("Exp", graph.op("Sub", x, shift))
    elif kind != "LogSum":
        x = graph.op("Abs", x) if kind == "L1" else graph.op("Mul", x, x)
    total = reduce(graph, "Sum", x, axes, keeps)
    if kind not in ("L1", "SumSquare"):
        total = graph.op("Sqrt" if kind == "L2" else "Log", total)
    if shift is not None:
        total = graph.op("Add", total, reshape(graph, shift, *graph.shape(total)))
    return cast(graph, total, dtype)


def _finite(x: Any) -> Any:
    return select(tirx.abs(x) < like(np.inf, x), x, like(0, x))


def _require_entries(graph: Graph, x: Any, axis: int) -> Size:
    """The length of an axis, along which TVM's kernel is wrong if it is empty."""
    dims = graph.shape(x)
    others = product(dim for at, dim in enumerate(dims) if at != axis)
    if not graph.decided(dims[axis] > 0):
        graph.require(any_holds(dims[axis] > 0, equal(others, 0)), "its axis has no entries")
    return dims[axis]


def _arg_extreme(graph: Graph, node: OnnxNode) -> Any:
    """TVM gives -1 where no element beats the start of its search, such as in a row of -inf."""
    (x,) = node.inputs
    axis, last = (
        graph.axis(node.attrs["axis"], len(graph.shape(x))),
        node.attrs.get("select_last_index"),
    )
    length = _require_entries(graph, x, axis)
    search = relax.op.argmax if node.op_type == "ArgMax" else relax.op.argmin
    found = search(relax.op.flip(x, axis) if last else x, axis, bool(node.attrs["keepdims"]))
    found = graph.op("Max", graph.emit(found), 0)
    return graph.op("Sub", length - 1, found) if last else found


def _hardmax(graph: Graph, node: OnnxNode) -> Any:
    (x,), dims = node.inputs, graph.shape(node.inputs[0])
    axis = graph.axis(node.attrs["axis"], len(dims))
    if node.opset < 13:
        x, axis = graph.op("Flatten", x, axis=axis), 1
    best, values = graph.op("ArgMax", x, axis=axis, keepdims=0), np.array([0, 1], graph.dtype(x))
    return reshape(graph, graph.op("OneHot", best, graph.shape(x)[axis], values, axis=axis), *dims)


def _cumulative(graph: Graph, node: OnnxNode) -> Any:
    x, reverse, exclusive = node.inputs[0], node.attrs["reverse"], bool(node.attrs["exclusive"])
    axis = graph.axis(graph.numbers(node.inputs[1], "axis")[0], len(graph.shape(x)))
    if any(same(dim, 0) for dim in graph.shape(x)):
        return x
    _require_entries(graph, x, axis)
    scan = relax.op.cumsum if node.op_type == "CumSum" else relax.op.cumprod
    result = scan(relax.op.flip(x, axis) if reverse else x, axis, exclusive=exclusive)
    return relax.op.flip(result, axis) if reverse else result


def _top_k(graph: Graph, node: OnnxNode) -> Any:
    x, given = node.padded(2)
    axis = graph.axis(node.attrs["axis"], len(dims := graph.shape(x)))
    (k,) = [node.attrs["k"]] if given is None else sizes_of(graph, given)
    graph.require(k <= dims[axis], "its k is larger than its axis")
    largest, dtype = bool(node.attrs.get("largest", 1)), graph.dtype(x)
    if dtype == "uint64":
        raise UnsupportedError("the type uint64 is not supported")
    keys = x if is_float(dtype) or dtype == "int32" else cast(graph, x, "int64")
    if not is_symbolic(k) and k and keys is x:
        both = graph.emit(relax.op.topk(x, k, axis, "both", largest, "int64"))
        return [both[0], both[1]]
    order = graph.emit(relax.op.argsort(keys, axis, largest, "int64"))
    order = graph.op("Slice", order, [0], [k], [axis])
    return [graph.op("GatherElements", x, order, axis=axis), order]


REDUCTIONS = {
    **{
        f"Reduce{kind}": Operator(
            _reduce if kind in ("Sum", "Mean", "Prod") else in_float32(_reduce), sizes=(1,)
        )
        for kind in (*_REDUCERS, "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
    },
    **dict.fromkeys(("ArgMax", "ArgMin"), Operator(in_float32(_arg_extreme))),
    **dict.fromkeys(("CumSum", "CumProd"), Operator(_cumulative)),
    "Hardmax": Operator(_hardmax),
    "TopK": Operator(in_float32(_top_k), ignores=("sorted",), sizes=(1,)),
}
