"""Turns what a converter gave into a node's values, and notes what is known of them."""

import re
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...core.words import listed
from ...core.work import is_float
from ...tvm_glue.relax_reader import called, rank
from ..builder.builder import is_tensor
from ..builder.refusals import UnsupportedError
from ..builder.sizes import is_symbolic, same, shown, size_array
from .graph import Graph
from .node import OnnxNode
from .protos import subgraphs

_MAY_GIVE_A_SEQUENCE = re.compile("Identity|Optional|OptionalGetElement|Sequence.*|SplitToSequence")
_HAS_A_WINDOW = re.compile(".*Conv.*|.*Pool|Pad")
_KEEPS_ITS_ELEMENTS = re.compile("Cast|Expand|Flatten|Reshape|Squeeze|Tile|Transpose|Unsqueeze")


def results_of(graph: Graph, node: OnnxNode, made: Any) -> list[Any]:
    """A value for each output that is used, and None for the others."""
    parts = _parts(graph, made := _typed(graph, made))
    if parts is None or (_MAY_GIVE_A_SEQUENCE.fullmatch(node.op_type) and type(made) is not list):
        parts = [made]
    if len(parts) == 1 and not _MAY_GIVE_A_SEQUENCE.fullmatch(node.op_type):
        parts = [_unbound(graph, node, parts[0])]
    pairs = list(zip([*parts, *[None] * len(node.used)], node.used, strict=False))
    if lacking := [at + 1 for at, (part, used) in enumerate(pairs) if used and part is None]:
        raise UnsupportedError(f"its output number {listed(lacking)} is not supported")
    results = [_value(graph, part) if used else None for part, used in pairs]
    if is_tensor(results[0]) and rank(results[0]) >= 0:
        if _HAS_A_WINDOW.fullmatch(node.op_type):
            _require_sizes(graph, results[0], least=int("Conv" in node.op_type))
        elif not node.domain and graph.dtype(results[0]) in ("int32", "int64"):
            _follow_extremes(graph, node, results[0])
    return results


def _unbound(graph: Graph, node: OnnxNode, made: Any) -> Any:
    """The operator's call that a converter has bound, if it may wait. The binding is then dead."""
    if not isinstance(made, relax.DataflowVar) or any(
        map(made.same_as, filter(is_tensor, node.inputs))
    ):
        return made
    call = graph.blocks.lookup_binding(made)
    is_operator = isinstance(called(call), tvm.ir.Op) and not subgraphs(node.proto)
    return call if is_operator and _may_wait(graph, call) else made


def _typed(graph: Graph, made: Any) -> Any:
    is_call = isinstance(made, tvm.ir.Call | relax.TupleGetItem)
    return graph.blocks.normalize(made) if is_call else made


def _parts(graph: Graph, made: Any) -> list[Any] | None:
    if isinstance(made, list | tuple | relax.Tuple):
        return list(getattr(made, "fields", made))
    if not isinstance(ty := getattr(made, "ty", None), relax.TupleType):
        return None
    whole = graph.emit(made)
    return [graph.emit(relax.TupleGetItem(whole, at)) for at in range(len(ty.fields))]


def _value(graph: Graph, made: Any) -> Any:
    if isinstance(made, relax.ShapeExpr):
        return graph.of_content(size_array(made.values), "int64")
    if not isinstance(made, relax.Expr):
        return made  # an empty Optional
    if (parts := _parts(graph, made := _typed(graph, made))) is not None:
        items = [graph.tensor(_value(graph, part)) for part in parts]
        return graph.blocks.normalize(relax.Tuple(items))
    if not _may_wait(graph, made):
        made = graph.emit(made)
    if rank(made) < 0:
        return made
    is_empty = not any(map(is_symbolic, shape := graph.shape(made))) and 0 in shape
    return graph.const(np.empty(shape, graph.dtype(made))) if is_empty else made


def _may_wait(graph: Graph, made: Any) -> bool:
    """Whether a call can be bound at its first use, which gives the order of TVM's own importer.

    A script of `optimize` then also fits that importer's module of a plain model.
    """
    is_plain = is_tensor(made) and isinstance(made.ty.shape, relax.ShapeExpr)
    return is_plain and is_float(graph.dtype(made)) and graph.blocks.current_block_is_dataflow()


def _require_sizes(graph: Graph, result: Any, least: int) -> None:
    """A window may be larger than its input, which TVM does not check."""
    for axis, size in enumerate(graph.shape(result)):
        if not isinstance(size, tvm.ir.Var):
            message = f"its input is too small: its result has the size {shown(size)}"
            graph.require(size >= (least if axis > 1 else 0), message)


def _follow_extremes(graph: Graph, node: OnnxNode, result: Any) -> None:
    """Follow the least and greatest element of a range, up to the lookup that it must fit."""
    keeps = _KEEPS_ITS_ELEMENTS.fullmatch(name := node.op_type)
    if not (keeps or name in ("Add", "Sub")) or not (first := graph.extremes(node.inputs[0])):
        return
    if keeps:
        graph.set_extremes(result, *first)
    elif (second := graph.extremes(node.inputs[1])) and (same(*first) or same(*second)):
        least, greatest = second if name == "Add" else (-second[1], -second[0])
        graph.set_extremes(result, first[0] + least, first[1] + greatest)
