"""Converters for the operators that take or give sizes. TVM's handle few symbolic ones."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

from ...core.work import is_float
from ...tvm_glue.abi import handle
from ..builder import broadcasting, indexing
from ..builder.bounds import check_indices
from ..builder.refusals import UnsupportedError
from ..builder.sizes import (
    Size,
    equal,
    is_symbolic,
    larger,
    product,
    quotient,
    same,
    select,
    shown,
    simplified,
    size_array,
    smaller,
)
from .branches import convert_if
from .folding import SMALL
from .graph import Graph
from .node import OnnxNode, Operator


def _operand(graph: Graph, node: OnnxNode, at: int, attribute: str = "") -> Any:
    """A list of sizes if the input is known, else its tensor. Old opsets have an attribute."""
    if (value := node.input(at)) is None:
        return node.attrs.get(attribute)
    known = graph.sizes(value)
    return value if known is None else known


def _axes(graph: Graph, node: OnnxNode, at: int) -> Any:
    given = node.input(at)
    return node.attrs.get("axes") if given is None else graph.numbers(given, "axes")


def _sizes_from(
    graph: Graph, formula: Callable[..., Sequence[Size]], given: Any, *rest: Any
) -> list[Size]:
    """As `Builder.sizes_from`, which here keeps what is known of a vector's elements."""
    if isinstance(given, list) or handle(given) not in graph.joined:
        return graph.sizes_from(formula, given, *rest)
    parts = graph.joined[handle(given)][1]
    pieces = [n for x in parts for n in graph.sizes(x) or [None] * graph.shape(x)[0]]

    def merged(read: list[Size], known: list[Size], *others: Any) -> Sequence[Size]:
        return formula([r if k is None else k for r, k in zip(read, known, strict=True)], *others)

    return graph.sizes_from(merged, given, pieces, *rest)


def _shape(graph: Graph, node: OnnxNode) -> Any:
    dims = graph.shape(node.inputs[0])[node.attrs.get("start", 0) : node.attrs.get("end")]
    return graph.of_content(size_array(dims), "int64")


def _size(graph: Graph, node: OnnxNode) -> Any:
    return graph.of_content(size_array([product(graph.shape(node.inputs[0]))], ()), "int64")


def _reshaped(graph: Graph, data: Any, shape: Sequence[Size]) -> Any:
    dims = graph.shape(data)
    if not same(before := product(dims), after := product(shape)):
        message = f"the shape ({shown(*dims)}) cannot be reshaped to ({shown(*shape)})"
        graph.require(equal(before, after), message)
    if any(same(size, 0) for size in (*dims, *shape)):
        return relax.op.zeros(relax.ShapeExpr(shape), graph.dtype(data))
    return relax.op.reshape(data, relax.ShapeExpr(shape))


def _reshape(graph: Graph, node: OnnxNode) -> Any:
    data, target = node.inputs[0], _operand(graph, node, 1, "shape")
    copies_zero, is_known = not node.attrs.get("allowzero"), isinstance(target, list)

    def resolved(sizes: list[Size], dims: list[Size]) -> list[Size]:
        def holds(size: Size, number: int) -> Any:
            return same(size, number) if is_known else simplified(equal(size, number))

        if copies_zero:
            sizes = [
                *map(lambda n, dim: select(holds(n, 0), dim, n), sizes, dims),
                *sizes[len(dims) :],
            ]
        if all(holds(size, -1) is False for size in sizes):
            return sizes
        rest = quotient(dims, [select(holds(size, -1), 1, size) for size in sizes])
        return [select(holds(size, -1), rest, size) for size in sizes]

    if is_known and sum(same(size, -1) for size in target) > 1:
        raise UnsupportedError("its shape has -1 more than once")
    dims = graph.shape(data)
    shape = resolved(target, dims) if is_known else _sizes_from(graph, resolved, target, dims)
    return _reshaped(graph, data, shape)


def _flatten(graph: Graph, node: OnnxNode) -> Any:
    dims, axis = graph.shape(node.inputs[0]), node.attrs["axis"]
    axis = axis if axis == len(dims) else graph.axis(axis, len(dims))
    return _reshaped(graph, node.inputs[0], [product(dims[:axis]), product(dims[axis:])])


def _squeeze(graph: Graph, node: OnnxNode) -> Any:
    data, axes = node.inputs[0], _axes(graph, node, 1)
    dims = graph.shape(data)
    if not axes:
        axes = [at for at, dim in enumerate(dims) if same(dim, 1)]
        for dim in filter(is_symbolic, dims):
            message = f"it drops every axis of the size 1, so fix {shown(dim)} with shapes= to be 1"
            graph.require(select(equal(dim, 1), False, True), message)
    axes = sorted({graph.axis(axis, len(dims)) for axis in axes})
    for axis in axes:
        message = f"it drops an axis of the size {shown(dims[axis])}, which must be 1"
        graph.require(equal(dims[axis], 1), message)
    shape = [1 if at in axes else dim for at, dim in enumerate(dims)]
    return relax.op.squeeze(broadcasting.with_shape(graph, data, shape), axes) if axes else data


def _unsqueeze(graph: Graph, node: OnnxNode) -> Any:
    data, axes = node.inputs[0], _axes(graph, node, 1)
    rank = len(graph.shape(data)) + len(axes)
    places = sorted(graph.axis(axis, rank) for axis in axes)
    return functools.reduce(relax.op.expand_dims, places, data)


def _target(graph: Graph, node: OnnxNode, at: int) -> list[Size]:
    """An input that holds sizes."""
    if isinstance(given := _operand(graph, node, at), list):
        return given
    if handle(given) in graph.joined or is_symbolic(graph.shape(given)[0]):
        return _sizes_from(graph, list, given)
    return graph.read_sizes(given)  # With no kernel between, an estimate can read a real input.


def _expand(graph: Graph, node: OnnxNode) -> Any:
    return broadcasting.expand(graph, node.inputs[0], _target(graph, node, 1))


def _constant_of_shape(graph: Graph, node: OnnxNode) -> Any:
    shape, value = _target(graph, node, 0), node.attrs.get("value", np.float32(0)).reshape(())
    is_fixed = not any(map(is_symbolic, shape))
    may_be_sizes = is_fixed and not is_float(value.dtype.name) and 0 <= product(shape) <= SMALL
    if may_be_sizes or (is_fixed and len(shape) < 2):
        return graph.const(np.full(shape, value))
    filled = relax.op.broadcast_to(graph.const(value.ravel()), relax.ShapeExpr(shape))
    if value.dtype.kind != "i":
        return filled
    return graph.set_extremes(graph.emit(filled), int(value), int(value))


def _tile(graph: Graph, node: OnnxNode) -> Any:
    data, repeats = node.inputs[0], _target(graph, node, 1)
    dims = graph.shape(data)
    shape = [simplified(dim * count) for dim, count in zip(dims, repeats, strict=True)]
    if all(same(count, 1) for count in repeats):
        return data
    if not any(map(is_symbolic, repeats)) and all(repeats):
        # With AVX-512, LLVM can compile the remainders in TVM's kernel to wrong code.
        spaced = graph.emit(relax.op.expand_dims(data, list(range(0, 2 * len(dims), 2))))
        pairs = [size for pair in zip(repeats, dims, strict=True) for size in pair]
        return _reshaped(graph, broadcasting.expand(graph, spaced, pairs), shape)

    def element(index: list[Any], source: Any) -> Any:
        places = zip(index, source.shape, repeats, strict=True)
        return source(*(at if same(count, 1) else at % dim for at, dim, count in places))

    return graph.compute("tile", shape, element, data)


def _range(graph: Graph, node: OnnxNode) -> Any:
    bounds = [_operand(graph, node, at) for at in range(3)]
    scalars = [bound[0] if isinstance(bound, list) else bound for bound in bounds]
    if any(map(is_symbolic, scalars)):
        scalars = [int(x) if isinstance(x, float) and x.is_integer() else x for x in scalars]
    start, end, step = scalars
    return indexing.arange(graph, start, end, step, graph.dtype(node.inputs[0]))


def _slice(graph: Graph, node: OnnxNode) -> Any:
    data, axes = node.inputs[0], _axes(graph, node, 3)
    starts, ends = _operand(graph, node, 1, "starts"), _operand(graph, node, 2, "ends")
    count = len(starts) if isinstance(starts, list) else graph.shape(starts)[0]
    axes = [graph.axis(axis, len(graph.shape(data))) for axis in axes or range(count)]
    steps = [1] * count if node.input(4) is None else _operand(graph, node, 4)
    return indexing.strided_slice(graph, data, axes, starts, ends, steps)


def _split(graph: Graph, node: OnnxNode) -> Any:
    data, count = node.inputs[0], node.attrs.get("num_outputs", len(node.used))
    axis = graph.axis(node.attrs["axis"], len(dims := graph.shape(data)))
    total, sizes = dims[axis], node.attrs.get("split")
    if node.input(1) is not None:
        sizes = _target(graph, node, 1)
    elif not sizes:
        part = simplified((total + count - 1) // count)
        ends = [simplified(smaller(part * n, total)) for n in range(count + 1)]
        sizes = [simplified(end - start) for start, end in itertools.pairwise(ends)]
    ends = list(map(simplified, itertools.accumulate(sizes)))
    message = f"parts of the sizes ({shown(*sizes)}) do not add up to {shown(total)}"
    graph.require(equal(ends[-1], total), message)
    if len(sizes) > 1 and not any(map(is_symbolic, (total, *sizes))) and all(sizes):
        return relax.op.split(data, ends[:-1], axis)

    def part_of(start: Size, size: Size) -> Any:
        def element(at: list[Any], source: Any, first: Size) -> Any:
            return source(*at[:axis], at[axis] + first, *at[axis + 1 :])

        shape = [
            *dims[:axis],
            larger(size, 0) if not is_symbolic(size) else size,
            *dims[axis + 1 :],
        ]
        return graph.compute("strided_slice", shape, element, data, start)

    return list(map(part_of, [0, *ends], sizes))


def _concat(graph: Graph, node: OnnxNode) -> Any:
    rank = max(len(graph.shape(value)) for value in node.inputs)
    axis = graph.axis(node.attrs.get("axis", 1), rank)
    result = broadcasting.concat(graph, node.inputs, axis)
    is_new = not any(map(result.same_as, node.inputs))
    if is_new and axis == rank - 1 and graph.dtype(result) == "int64":
        graph.joined[handle(result)] = result, node.inputs
    return result


def _gather(graph: Graph, node: OnnxNode) -> Any:
    data, indices = node.inputs
    axis = graph.axis(node.attrs["axis"], len(graph.shape(data)))
    return indexing.gather(graph, data, indices, axis)


def _gather_elements(graph: Graph, node: OnnxNode) -> Any:
    data, indices = node.inputs
    dims, shape = graph.shape(data), graph.shape(indices)
    axis = graph.axis(node.attrs["axis"], len(dims))
    check_indices(graph, indices, dims[axis])
    for at, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        message = f"it has {shown(size)} indices along an axis of the size {shown(dim)}"
        graph.require(at == axis or size <= dim, message)

    def place(at: list[Any], given: Any) -> list[Any]:
        return [*at[:axis], [given(*at)], *at[axis + 1 :]]

    return indexing.look_up(graph, "gather_elements", shape, place, data, indices)


def _gather_nd(graph: Graph, node: OnnxNode) -> Any:
    (data, indices), batch = node.inputs, node.attrs.get("batch_dims", 0)
    dims, (*outer, count) = graph.shape(data), graph.shape(indices)
    if is_symbolic(count):
        raise UnsupportedError("the last size of its indices must be a number")
    for dim, size in zip(dims[:batch], outer, strict=False):
        broadcasting.common_size(graph, dim, size)
    _, columns = graph.joined.get(handle(indices), (None, [indices]))
    if len(columns) == count and all(same(graph.shape(column)[-1], 1) for column in columns):
        for column, dim in zip(columns, dims[batch:], strict=False):
            check_indices(graph, column, dim)
    else:
        check_indices(graph, indices, *dims[batch : batch + count])

    def place(at: list[Any], given: Any) -> list[Any]:
        read = ([given(*at[: len(outer)], n)] for n in range(count))
        return [*at[:batch], *read, *at[len(outer) :]]

    shape = [*outer, *dims[batch + count :]]
    return indexing.look_up(graph, "gather_nd", shape, place, data, indices)


def _cast_like(graph: Graph, node: OnnxNode) -> Any:
    from onnx.helper import np_dtype_to_tensor_dtype

    to = np_dtype_to_tensor_dtype(np.dtype(graph.dtype(node.inputs[1])))
    return graph.op("Cast", node.inputs[0], to=to, saturate=node.attrs.get("saturate"))


SHAPE_OPERATORS = {
    ("", name): row
    for name, row in {
        "CastLike": Operator(_cast_like, sizes=(0, 1)),
        "Concat": Operator(_concat),
        "ConstantOfShape": Operator(_constant_of_shape, sizes=(0,)),
        "Expand": Operator(_expand, sizes=(1,)),
        "Flatten": Operator(_flatten),
        "Gather": Operator(_gather),
        "GatherElements": Operator(_gather_elements),
        "GatherND": Operator(_gather_nd),
        "Identity": Operator(lambda _, node: node.inputs, sizes=(0,)),
        "If": Operator(convert_if, sizes=(0,)),
        "Range": Operator(_range, sizes=(0, 1, 2), ignores=("stash_type",)),
        "Reshape": Operator(_reshape, sizes=(1,)),
        "Shape": Operator(_shape, sizes=(0,)),
        "Size": Operator(_size, sizes=(0,)),
        "Slice": Operator(_slice, sizes=(1, 2, 3, 4)),
        "Split": Operator(_split, sizes=(1,)),
        "Squeeze": Operator(_squeeze),
        "Tile": Operator(_tile, sizes=(1,)),
        "Unsqueeze": Operator(_unsqueeze),
    }.items()
}
