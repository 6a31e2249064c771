"""Works out a node during the import, if its inputs are constants or follow from sizes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..builder.builder import Builder
from ..builder.indexing import TO_THE_END
from .node import OnnxNode
from .size_arithmetic import Content, computed
from .weights import numpy_dtype

SMALL = 1024
"""The most elements of a tensor that is filled, or folded by any operator, during the import."""
_MOST_SIZES = 64


def fold(
    builder: Builder, node: OnnxNode, contents: Sequence[Any], dtypes: Sequence[str]
) -> list[tuple[Content, str]] | None:
    """The content and the type of each output; None if the node is left to its converter."""
    name, given = node.op_type, [content for content in contents if content is not None]
    if node.domain or not given or "broadcast" in dict.keys(node.attrs):
        return None
    symbolic = [at for at, x in enumerate(contents) if x is not None and x.dtype == object]
    largest = max(content.size for content in given)
    if symbolic and largest > _MOST_SIZES:
        return None
    if name in _MOVES and (name == "Concat" or symbolic in ([], [0])):
        results = _tried(_MOVES[name], node, *contents)
    elif symbolic:
        return computed(builder, node, given, dtypes)
    elif name in _ARITHMETIC:
        results = _tried(_ARITHMETIC[name], node, *contents)
    elif name in _BY_REFERENCE and largest <= SMALL:
        results = _tried(_by_reference, node, *contents)
    else:
        return None
    return [(result, dtypes[0]) for result in results] if results else None


def _tried(function: Callable[..., Any], *arguments: Any) -> list[Content] | None:
    """The function's results. If it fails, the converter will say what is wrong."""
    try:
        with np.errstate(all="ignore"):
            made = function(*arguments)
    except Exception:
        return None
    return None if made is None else [*map(np.asarray, made if type(made) is list else [made])]


def _by_reference(node: OnnxNode, *contents: Any) -> Any:
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    feeds = {name: x for name, x in zip(node.proto.input, contents, strict=True) if name}
    ends = ([helper.make_empty_tensor_value_info(n) for n in x] for x in (feeds, node.proto.output))
    graph = helper.make_graph([node.proto], "folded", *ends)
    return ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds)


def _integers(node: OnnxNode, given: Any, attribute: str) -> Any:
    """An input, or the attribute that stood in its place in old opsets."""
    return node.attrs.get(attribute) if given is None else given.ravel().tolist()


def _reshape(node: OnnxNode, data: Any, shape: Any = None) -> Any:
    sizes, copies_zero = _integers(node, shape, "shape"), not node.attrs.get("allowzero")
    return data.reshape(
        [data.shape[at] if copies_zero and not n else n for at, n in enumerate(sizes)]
    )


def _slice(node: OnnxNode, data: Any, *given: Any) -> Any:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = map(_integers, [node] * 4, [*given, *[None] * 4], names)
    index = [slice(None)] * data.ndim
    for at, axis in enumerate(axes or range(len(starts))):
        end = None if ends[at] >= TO_THE_END else ends[at]
        index[axis] = slice(max(starts[at], -data.shape[axis]), end, steps and steps[at])
    return data[(*index, ...)]


def _gather(node: OnnxNode, data: Any, indices: Any) -> Any:
    axis = node.attrs["axis"] % data.ndim
    shape = *data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]
    return np.take(data, indices.ravel(), axis).reshape(shape)


def _split(node: OnnxNode, data: Any, given: Any = None) -> Any:
    total, count = data.shape[node.attrs["axis"]], len(node.used)
    sizes = _integers(node, given, "split") or [total // count] * count
    return (
        np.split(data, np.cumsum(sizes)[:-1], node.attrs["axis"]) if sum(sizes) == total else None
    )


def _expand(_: OnnxNode, data: Any, target: Any) -> Any:
    shape = np.broadcast_shapes(data.shape, tuple(target))
    return np.broadcast_to(data, shape) if math.prod(shape) <= max(SMALL, data.size) else None


def _cast(node: OnnxNode, data: Any) -> Any:
    dtype = numpy_dtype(node.attrs["to"])
    is_plain = dtype.kind in "biuf" or dtype.name == "bfloat16"
    return data.astype(dtype) if is_plain and "float8" not in dtype.name else None


def _divide(_: OnnxNode, a: Any, b: Any) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - np.fmod(a, b)) // b if b.all() else None


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *contents: function(*contents)


_MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Expand": _expand,
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.attrs["axis"]]), -1),
    "Gather": _gather,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda node, x, axes=None: x.squeeze(
        (*(_integers(node, axes, "axes") or ()),) or None
    ),
    "Tile": lambda _, x, times: np.tile(x, times) if x.size * times.prod() <= SMALL else None,
    "Transpose": lambda node, x: x.transpose(node.attrs.get("perm")),
    "Unsqueeze": lambda node, x, axes=None: np.expand_dims(x, _integers(node, axes, "axes")),
}
"""These serve constants and symbolic sizes alike."""
_IN_NUMPY = {
    **{name: name.lower() for name in ("Abs", "Add", "Equal", "Greater", "Less", "Log", "Where")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"{name}OrEqual": f"{name.lower()}_equal" for name in ("Greater", "Less")},
    "Mul": "multiply",
    "Neg": "negative",
    "Sub": "subtract",
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "Div": _divide,
    "Max": lambda _, *xs: functools.reduce(np.maximum, xs),
    "Min": lambda _, *xs: functools.reduce(np.minimum, xs),
    "Pow": lambda _, a, b: np.power(a, b).astype(a.dtype),
    **{name: _plain(getattr(np, function)) for name, function in _IN_NUMPY.items()},
}
_BY_REFERENCE = {
    *("Ceil", "Clip", "Cos", "CumSum", "Exp", "Floor", "GatherND", "Mod", "NonZero", "Reciprocal"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Round", "ScatterND", "Sign"),
    *("Sin", "Sqrt", "Sum", "Trilu"),
}
"""Exporters compute sizes, pads and masks with these too."""
