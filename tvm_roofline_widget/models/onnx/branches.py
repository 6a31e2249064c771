"""Converts ONNX's `If`, on a constant, on sizes or on data."""

from typing import Any

from tvm import relax, tirx

from ...tvm_glue.relax_reader import rank
from ...tvm_glue.relax_writer import build_branch
from ..builder.ordering import checks_first
from ..builder.refusals import UnsupportedError
from ..builder.sizes import is_symbolic, same
from .graph import Graph
from .node import OnnxNode


def convert_if(graph: Graph, node: OnnxNode) -> list[Any]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    (condition,) = graph.sizes(node.inputs[0]) or [None]
    if condition is not None and (taken := graph.decided(condition)) is not None:
        return graph.subgraph(branches[0 if taken else 1])
    if graph.blocks.current_block_is_dataflow():
        raise UnsupportedError("its condition is known only at run time")
    facts = (True, True) if condition is None else (condition, tirx.Not(condition))
    arms = []
    for branch, fact in zip(branches, facts, strict=True):
        with graph.branch(fact):
            arms.append(build_branch(graph.blocks, lambda b=branch: _results(graph, b)))  # type: ignore[misc]
    test = relax.prim_value(condition) if is_symbolic(condition) else node.inputs[0]
    both = graph.blocks.emit(relax.If(test, *map(checks_first, arms)))
    types = zip(*(arm.body.ty.fields for arm in arms), strict=True)
    return [
        _joined(graph, graph.blocks.emit(relax.TupleGetItem(both, at)), *pair)
        for at, pair in enumerate(types)
    ]


def _results(graph: Graph, branch: Any) -> Any:
    return relax.Tuple(list(map(graph.returned, graph.subgraph(branch))))


def _joined(graph: Graph, result: Any, first: Any, second: Any) -> Any:
    """The result, with the sizes that both arms agree on, and new symbols for the others."""
    if not isinstance(first, relax.TensorType):
        raise UnsupportedError("a branch that is chosen at run time may return only tensors")
    if rank(result) < 0 or isinstance(result.ty.shape, relax.ShapeExpr):
        return result
    dims = [
        a if same(a, b) else graph.symbols(1)[0]
        for a, b in zip(first.shape.values, second.shape.values, strict=True)
    ]
    return graph.blocks.match_cast(result, relax.TensorType(dims, first.dtype))
