"""Converters for the random operators. A node's noise is a hash of each element's index."""

import math
import zlib
from typing import Any

import numpy as np
from tvm import tirx

from ...builder.sizes import Size, as_expr
from ..graph import Graph
from ..node import OnnxNode, Operator
from ..values import dtype_name
from .common import cast, like, pointwise


def _mixed(bits: Any, key: int) -> Any:
    """Half of a round of the hash: a multiplication spreads bits up, and a shift down."""
    product = (bits ^ like(key, bits)) * like(0x2C1B3C6D, bits)
    return product ^ (product >> like(15, bits))


def _uniform(graph: Graph, shape: list[Size], seed: str) -> Any:
    """Numbers strictly between 0 and 1."""
    keys = [int(key) for key in np.random.SeedSequence(zlib.crc32(seed.encode())).generate_state(4)]

    def counted(at: list[Any], dims: list[Size]) -> Any:
        index = as_expr(0)
        for coordinate, dim in zip(at, dims, strict=True):
            index = index * dim + coordinate
        return _mixed(_mixed(index.astype("uint32"), keys[0]), keys[1])

    def fraction(bits: Any) -> Any:
        top = _mixed(_mixed(bits, keys[2]), keys[3]) >> like(9, bits)
        return (top.astype("float32") + 0.5) * 2.0**-23

    return pointwise(
        graph, "random_uniform", fraction, graph.compute("random_bits", shape, counted, shape)
    )


def _random(graph: Graph, node: OnnxNode) -> Any:
    attrs, model = node.attrs, node.input(0)
    shape = attrs["shape"] if model is None else graph.shape(model)
    dtype = dtype_name(attrs["dtype"]) if "dtype" in attrs else graph.dtype(model)
    seed = str(attrs.get("seed", (graph.place, node.proto.output[0])))
    first = _uniform(graph, shape, seed)
    if "Uniform" in node.op_type:
        low, high = attrs["low"], attrs["high"]
        return cast(
            graph,
            pointwise(graph, "random_uniform", lambda u: low + u * (high - low), first),
            dtype,
        )
    mean, scale = attrs["mean"], attrs["scale"]

    def box_muller(u: Any, v: Any) -> Any:
        return mean + scale * tirx.sqrt(-2.0 * tirx.log(u)) * tirx.cos(math.tau * v)

    return cast(
        graph,
        pointwise(
            graph, "random_normal", box_muller, first, _uniform(graph, shape, f"{seed}, angle")
        ),
        dtype,
    )


NOISE = dict.fromkeys(
    ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), Operator(_random)
)
