"""Converters for the operators that work on each element by itself."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_float
from ...builder.builder import unfoldable
from ...builder.refusals import UnsupportedError
from ...builder.sizes import all_hold, any_holds, equal, is_symbolic, same, select
from ..graph import Graph
from ..node import Converter, OnnxNode, Operator, function_body
from ..values import dtype_name
from .common import HALVES, cast, in_float32, like, one_of, pointwise, reshape


def _formula(function: Callable[..., Any]) -> Converter:
    def convert(graph: Graph, node: OnnxNode) -> Any:
        return pointwise(graph, node.op_type.lower(), function, *node.inputs)

    return in_float32(convert)


def _arithmetic(graph: Graph, node: OnnxNode) -> Any:
    """Before opset 7, an attribute says where the second operand's axes lie in the first's."""
    a, b = node.inputs
    if node.attrs.get("broadcast") and (axis := node.attrs.get("axis")) is not None:
        rank, dims = len(graph.shape(a)), graph.shape(b)
        b = reshape(graph, b, *dims, *[1] * (rank - graph.axis(axis, rank) - len(dims)))
    if node.op_type not in ("Mul", "Div") or not is_float(graph.dtype(a)):
        return graph.tvm(node, [a, b])
    result = graph.emit(graph.tvm(node, [unfoldable(a), unfoldable(b)]))
    return result if graph.shape(a) or graph.shape(b) else reshape(graph, result)


def _pow(graph: Graph, node: OnnxNode) -> Any:
    base, exponent = node.inputs
    dtype = graph.dtype(base)
    if is_float(dtype):
        if graph.dtype(exponent) != dtype:
            wide = "float32" if dtype in HALVES else dtype
            node.inputs = [cast(graph, base, wide), cast(graph, exponent, wide)]
        return cast(graph, graph.emit(_arithmetic(graph, node)), dtype)

    def power(a: Any, b: Any) -> Any:
        return tirx.power(a.astype("float64"), b.astype("float64")).astype(dtype)

    return pointwise(graph, "power", power, base, exponent)


def _mod(graph: Graph, node: OnnxNode) -> Any:
    truncates, dtype = node.attrs["fmod"], graph.dtype(node.inputs[0])

    def remainder(a: Any, b: Any) -> Any:
        zero = like(0, a)
        if not is_float(dtype):  # A divisor of 0 ends the process, and so can one of -1.
            trap = any_holds(equal(b, zero), not dtype.startswith("u") and equal(b, like(-1, b)))
            b = select(trap, like(1, b), b)
        rest = tirx.truncmod(a, b)
        if truncates or dtype.startswith("u"):
            return rest
        opposite = any_holds(all_hold(rest < zero, b > zero), all_hold(rest > zero, b < zero))
        return select(opposite, rest + b, rest)

    return pointwise(graph, "mod", remainder, *node.inputs)


def _bit_shift(graph: Graph, node: OnnxNode) -> Any:
    left = one_of(node, "direction", ("LEFT", "RIGHT")) == "LEFT"
    bits = np.iinfo(graph.dtype(node.inputs[0])).bits

    def shifted(a: Any, b: Any) -> Any:
        inside = all_hold(b >= like(0, b), b < like(bits, b))
        beyond = like(0, a) if left else a >> like(bits - 1, a) >> like(1, a)
        return select(inside, a << b if left else a >> b, beyond)

    return pointwise(graph, "bit_shift", shifted, *node.inputs)


def _extreme(graph: Graph, node: OnnxNode) -> Any:
    """TVM's `maximum` passes on a NaN only from its second operand."""
    function = relax.op.maximum if node.op_type == "Max" else relax.op.minimum

    def is_plain(x: Any) -> bool:
        content = graph.content(x)
        return not is_float(graph.dtype(x)) or (
            content is not None
            and content.size == 1
            and content.dtype != object
            and not np.isnan(content)
        )

    def of_two(a: Any, b: Any) -> Any:
        if is_plain(a) or is_plain(b):
            return graph.emit(function(a, b) if is_plain(a) else function(b, a))
        return graph.emit(relax.op.where(relax.op.isnan(a), a, function(a, b)))

    return functools.reduce(of_two, node.inputs)


def _equal(graph: Graph, node: OnnxNode) -> Any:
    """TVM cannot compile a comparison of booleans."""
    if graph.dtype(node.inputs[0]) == "bool":
        return graph.op("Not", graph.op("Xor", *node.inputs))
    return graph.tvm(node)


def _sum(graph: Graph, node: OnnxNode) -> Any:
    """TVM's converter needs fixed sizes."""
    sizes = (size for x in node.inputs for size in graph.shape(x))
    if (
        node.inputs[1:]
        and graph.dtype(node.inputs[0]) == "float32"
        and not any(map(is_symbolic, sizes))
    ):
        return graph.tvm(node)
    total = functools.reduce(functools.partial(graph.op, "Add"), node.inputs)
    return total if node.op_type == "Sum" else graph.op("Div", total, float(len(node.inputs)))


def _clip(graph: Graph, node: OnnxNode) -> Any:
    """The bounds come first, so that a NaN stays one and a bound of NaN does nothing."""
    x, *bounds = node.padded(3)
    if node.opset < 11:
        wide = graph.dtype(x)
        bounds = [
            graph.const(node.attrs[n], wide) if n in node.attrs else None for n in ("min", "max")
        ]
    for function, bound in zip((relax.op.maximum, relax.op.minimum), bounds, strict=True):
        x = x if bound is None else graph.emit(function(reshape(graph, bound), x))
    return x


def _is_inf(graph: Graph, node: OnnxNode) -> Any:
    signs = [
        sign for sign, name in ((1, "positive"), (-1, "negative")) if node.attrs[f"detect_{name}"]
    ]

    def found(x: Any) -> Any:
        return tirx.any(tirx.const(False), *(equal(x, like(sign * np.inf, x)) for sign in signs))

    return pointwise(graph, "isinf", found, *node.inputs)


def _cast(graph: Graph, node: OnnxNode) -> Any:
    (x,), to = node.inputs, node.attrs["to"]
    source, target = graph.dtype(x), dtype_name(to)
    if source == target:
        return x
    if "float8" in source + target:
        raise UnsupportedError("8-bit floats are not supported")
    if "bfloat16" in (source, target) and "float32" not in (source, target):
        x = cast(graph, x, "float32")
    return graph.tvm(node, [x])


def _bit_cast(graph: Graph, node: OnnxNode) -> Any:
    dtype = dtype_name(node.attrs["to"])
    if "bool" in (dtype, graph.dtype(node.inputs[0])):
        raise UnsupportedError("the type bool is not supported")
    return pointwise(graph, "reinterpret", functools.partial(tirx.reinterpret, dtype), *node.inputs)


def _prelu(graph: Graph, node: OnnxNode) -> Any:
    x, slope = node.inputs
    dims, sizes = graph.shape(x), graph.shape(slope)
    if node.opset < 7 and len(sizes) == 1:  # A slope for each channel.
        sizes += [1] * (len(dims) - 2)
    varying = [at - len(sizes) for at, size in enumerate(sizes) if not same(size, 1)]
    if len(varying) == 1 and same(dims[varying[0]], sizes[varying[0]]):
        return relax.op.nn.prelu(
            x, reshape(graph, slope, sizes[varying[0]]), varying[0] + len(dims)
        )
    return pointwise(graph, "prelu", lambda a, b: select(a < like(0, a), a * b, a), x, slope)


def _dropout(graph: Graph, node: OnnxNode) -> Any:
    x, ratio, training = node.padded(3)
    trains = training is not None and any(graph.numbers(training, "training_mode"))
    if (trains and (ratio is None or graph.sizes(ratio) != [0])) or node.attrs.get("is_test") == 0:
        raise UnsupportedError("it is in training mode. Export the model for inference")
    ones = np.ones(1, "bool" if node.opset >= 10 else graph.dtype(x))
    return [
        relax.TupleGetItem(graph.emit(graph.tvm(node, [x])), 0)
        if graph.dtype(x) == "float32"
        else x,
        graph.op("ConstantOfShape", graph.op("Shape", x), value=ones)
        if any(node.used[1:])
        else None,
    ]


def _sign(graph: Graph, node: OnnxNode) -> Any:
    (x,), signs = node.inputs, graph.tvm(node)
    return relax.op.where(relax.op.isnan(x), x, signs) if is_float(graph.dtype(x)) else signs


def _expm1(x: Any) -> Any:
    """Near 0, the rounding of `exp` cancels against that of `log`."""
    one, power = like(1, x), tirx.exp(x)
    near = select(equal(power, one), x, (power - one) * x / tirx.log(power))
    return select(tirx.abs(x) < one, near, power - one)


def _log1p(x: Any) -> Any:
    one = like(1, x)
    whole = tirx.max(like(-1, x), one + x)  # The simplifier cannot cancel the 1 through this.
    near = select(equal(whole, one), x, tirx.log(whole) * x / (whole - one))
    return select(tirx.abs(x) < like(0.5, x), near, tirx.log(whole))


ELEMENTWISE = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), Operator(_arithmetic)),
    **dict.fromkeys(
        ("Celu", "Elu", "HardSigmoid", "Selu", "Shrink", "ThresholdedRelu"), Operator(function_body)
    ),
    **dict.fromkeys(
        ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Mish", "Sinh"),
        Operator(in_float32(Graph.tvm)),
    ),
    **dict.fromkeys(("Max", "Min"), Operator(_extreme)),
    **dict.fromkeys(("Sum", "Mean"), Operator(_sum)),
    "BitCast": Operator(_bit_cast),
    "BitShift": Operator(_bit_shift),
    "Cast": Operator(_cast, ignores=("saturate", "round_mode")),
    "Clip": Operator(_clip),
    "Dropout": Operator(_dropout, ignores=("ratio", "seed")),
    "Equal": Operator(_equal),
    "Expm1": Operator(_formula(_expm1)),
    "IsInf": Operator(in_float32(_is_inf)),
    "Log1p": Operator(_formula(_log1p)),
    "Mod": Operator(in_float32(_mod)),
    "Pow": Operator(_pow),
    "PRelu": Operator(_prelu),
    "Sign": Operator(_sign),
}
