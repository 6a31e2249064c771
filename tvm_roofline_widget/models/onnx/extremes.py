"""Follows the least and greatest element of a range, up to the lookup that it must fit."""

from typing import Any

from ...tvm_glue.relax_reader import rank
from ..builder.sizes import same
from .graph import Graph
from .node import OnnxNode

_KEEP_THEIR_ELEMENTS = {
    "Cast",
    "Expand",
    "Flatten",
    "Reshape",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}


def follow_extremes(graph: Graph, node: OnnxNode, result: Any) -> None:
    """Note the extremes of a node's result, if those of its inputs give them."""
    name = node.op_type
    if node.domain or not (name in _KEEP_THEIR_ELEMENTS or name in ("Add", "Sub")):
        return
    if rank(result) < 0 or graph.dtype(result) not in ("int32", "int64"):
        return
    if (first := graph.extremes(node.inputs[0])) is None:
        return
    if name in _KEEP_THEIR_ELEMENTS:
        graph.set_extremes(result, *first)
    elif (second := graph.extremes(node.inputs[1])) and (same(*first) or same(*second)):
        least, greatest = second if name == "Add" else (-second[1], -second[0])
        graph.set_extremes(result, first[0] + least, first[1] + greatest)
