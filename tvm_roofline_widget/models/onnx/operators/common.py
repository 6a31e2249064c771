"""What the converters share."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ....core.words import listed
from ....core.work import is_float
from ...builder.broadcasting import broadcast_shape, broadcastable, common_size, with_shape
from ...builder.refusals import UnsupportedError
from ...builder.sizes import Size, as_expr, as_size, is_symbolic, same
from ..graph import Graph
from ..node import Converter, OnnxNode

RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""
HALVES = ("float16", "bfloat16")


def cast(graph: Graph, tensor: Any, dtype: str) -> Any:
    """Change a tensor's type. Unlike a `Cast`, this leaves a constant as small as it is."""
    if tensor is None or graph.dtype(tensor) == dtype:
        return tensor
    return graph.emit(relax.op.astype(tensor, dtype))


def like(value: float, other: Any) -> Any:
    """Inside a kernel, a number of another expression's type."""
    return tirx.const(value, str(other.ty))


def pointwise(graph: Graph, name: str, function: Callable[..., Any], *tensors: Any) -> Any:
    """Emit one kernel that applies a function of scalars to tensors that broadcast together."""
    tensors = tuple(broadcastable(graph, *tensors))

    def element(at: list[Any], *operands: Any) -> Any:
        return function(*(broadcast_element(operand, at) for operand in operands))

    return graph.compute(
        name, broadcast_shape(graph, *map(graph.shape, tensors)), element, *tensors
    )


def broadcast_element(tensor: Any, at: Sequence[Any]) -> Any:
    places = zip(at[len(at) - len(tensor.shape) :], tensor.shape, strict=True)
    return tensor(*(0 if same(as_size(dim), 1) else index for index, dim in places))


def loops_over(*extents: Size) -> list[Any]:
    """Inside a kernel, the axes of a reduction."""
    return [te.reduce_axis((as_expr(0), as_expr(n)), f"k{at}") for at, n in enumerate(extents)]


def reshape(graph: Graph, tensor: Any, *shape: Size) -> Any:
    return graph.op("Reshape", tensor, list(shape) or np.zeros(0, "int64"), allowzero=1)


def transpose(graph: Graph, tensor: Any, *order: int) -> Any:
    return graph.op("Transpose", tensor, perm=order) if list(order) != sorted(order) else tensor


def with_channels(graph: Graph, x: Any, channels: Size) -> Any:
    """An image whose channels are checked to be as many as its weights have."""
    batch, given, *dims = graph.shape(x)
    return with_shape(graph, x, [batch, common_size(graph, channels, given), *dims])


def plus(graph: Graph, *terms: Any) -> Any:
    """The sum of the terms that are not None; None if all are."""
    given = [term for term in terms if term is not None]
    return functools.reduce(functools.partial(graph.op, "Add"), given) if given else None


def in_float32(convert: Converter, first: int = 99) -> Converter:
    """A converter whose `first` inputs are widened from 16-bit floats, and its results rounded."""

    def widened(graph: Graph, node: OnnxNode) -> Any:
        dtype = graph.dtype(node.inputs[0])
        for at, x in enumerate(node.inputs[:first]):
            if x is not None and graph.dtype(x) in HALVES:
                node.inputs[at] = cast(graph, x, "float32")
        made = convert(graph, node)
        if dtype not in HALVES:
            return made
        results = [x if x is None else graph.emit(x) for x in _as_list(made)]
        return [
            x if x is None or not is_float(graph.dtype(x)) else cast(graph, x, dtype)
            for x in results
        ]

    return widened


def _as_list(made: Any) -> list[Any]:
    return made if isinstance(made, list) else [made]


def one_of(node: OnnxNode, name: str, supported: Collection[Any], default: Any = None) -> Any:
    """An attribute's value, which is refused unless it is among those."""
    if (value := node.attrs.get(name, default)) not in supported:
        raise UnsupportedError(f"its attribute {name}={value!r} is not supported")
    return value


def only_inputs(node: OnnxNode, count: int, names: Sequence[str] = ()) -> list[Any]:
    """The first `count` inputs. Any later one is refused, by its name among `names`."""
    later = [at for at, x in enumerate(node.inputs[count:]) if x is not None]
    if titles := [repr(names[at]) if names[at:] else f"number {count + at + 1}" for at in later]:
        raise UnsupportedError(f"its input {listed(titles, 9)} is not supported")
    return node.padded(count)


def sizes_of(graph: Graph, given: Any) -> list[Size]:
    """The elements of an input that holds sizes. Those that a run computes get new symbols."""
    return graph.sizes(given) or graph.sizes_from(list, given)


def fixed(size: Size, what: str) -> int:
    """A size that must be a number."""
    if is_symbolic(size):
        raise UnsupportedError(f"{what} must be fixed")
    return int(size)


def refused(reason: str) -> Converter:
    def refuse(graph: Graph, node: OnnxNode) -> Any:
        raise UnsupportedError(reason)

    return refuse
