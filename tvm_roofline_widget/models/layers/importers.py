"""Runs TVM's importers, and keeps the names that they drop."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...tvm_glue import frontends
from ...tvm_glue.batch_norms import decompose_norms
from ...tvm_glue.relax_reader import CONSTANT, rank
from ..onnx.weightless import Blanks
from .names import layer_of_weight
from .origins import GivenNames, importing, origin_of
from .tracing import TRACE_LAYERS, best_effort, read_module

_NO_NAME = re.compile(r"(n\d+)?")
"""None, or the counter that ONNX's own tools put in."""


def from_onnx(model: Any, shapes: dict[str, list[Any]], blanks: Blanks | None) -> Any:
    """Import a ModelProto, with `blanks` for the weights that are still external."""
    names, nodes = GivenNames(), _converted_nodes(model.graph)
    fixed = {tensor.name for tensor in model.graph.initializer}

    def convert(operator: str, inputs: Sequence[Any], attrs: Any, own: Callable[[], Any]) -> Any:
        result = blanks.convert(operator, inputs, attrs, own) if blanks else own()
        with best_effort:
            if (node := next(nodes)).op_type == operator:
                _name_onnx_node(names, node, inputs, result, fixed)
        return result

    read = blanks.for_tensor if blanks else lambda _: None
    return traced_import(names, lambda: frontends.from_onnx(model, shapes, convert, read))


def from_torch(program: Any) -> Any:
    names = GivenNames()

    def name_node(value: Any, node: Any) -> None:
        modules = list(node.meta.get("nn_module_stack", {}).values())
        names.add(value, modules[-1][0] if modules else "", node.name)

    return traced_import(names, lambda: frontends.from_torch(program, names.add_weight, name_node))


def traced_import(names: GivenNames, convert: Callable[[], Any]) -> Any:
    with TRACE_LAYERS.held():
        with importing(names):
            module = convert()
        read_module(module, names)
        return decompose_norms(module)


def _converted_nodes(graph: Any) -> Iterator[Any]:
    """The nodes in the importer's order. It does not tell a converter their outputs."""
    for node in graph.node:
        if node.op_type == "If":
            arms = {attribute.name: attribute.g for attribute in node.attribute}
            yield from _converted_nodes(arms["then_branch"])
            yield from _converted_nodes(arms["else_branch"])
        else:
            yield node


def _name_onnx_node(
    names: GivenNames, node: Any, inputs: Sequence[Any], result: Any, fixed: set[str]
) -> None:
    """Name what a node has become. `fixed` gathers the values that no input changes."""
    weights = []
    for name, value in zip(node.input, inputs, strict=False):
        names.add(value, "", name)
        if name in fixed and rank(value) > 0 and "float" in str(value.ty.dtype):
            origin = origin_of(value)
            weights.append((origin and origin.name) or name)
    layer, output = node.name, node.output[0]
    if makes_weight := fixed.issuperset(filter(None, node.input)):
        fixed.update(node.output)
    if _NO_NAME.fullmatch(layer):
        layer = weights[0] if weights else output
        if weights or makes_weight:
            layer = layer_of_weight(layer) or layer
    # The importer folds some nodes itself, such as the transpose of a weight.
    names.add(result, layer, weights[0] if weights and type(result) is CONSTANT else output)
