"""Runs TVM's importers, and keeps the names that they drop."""

import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...tvm_glue.batch_norms import decompose_norms
from ...tvm_glue.patches import Patches
from ...tvm_glue.relax_reader import CONSTANT, rank
from .names import owner
from .origins import origin_of
from .reading import TOP_LEVEL, GivenNames, given_names, importing
from .tracing import TRACE_LAYERS, best_effort, read_module

_NO_NAME = re.compile(r"(n\d+)?")
"""None, or the counter that ONNX's own tools put in."""

_onnx = threading.local()


def from_onnx(model: Any, shapes: dict[str, list[Any]]) -> Any:
    from tvm.relax.frontend import onnx

    _onnx.nodes = _converted_nodes(model.graph)
    _onnx.fixed = {tensor.name for tensor in model.graph.initializer}
    try:
        return _import(_onnx_patch(), lambda: onnx.from_onnx(model, shape_dict=shapes))
    finally:
        vars(_onnx).clear()


def from_torch(program: Any) -> Any:
    from tvm.relax.frontend import torch

    return _import(_torch_patch(), lambda: torch.from_exported_program(program))


def _import(patch: Patches, convert: Callable[[], Any]) -> Any:
    with TRACE_LAYERS.held():
        with patch.held(), importing():
            module = convert()
            read_module(module)
        return decompose_norms(module)


@functools.cache
def _onnx_patch() -> Patches:
    from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def convert(importer: Any, op_name: str, inputs: Any, *rest: Any) -> Any:
            result = original(importer, op_name, inputs, *rest)
            if names := given_names():
                with best_effort:
                    if (node := next(_onnx.nodes)).op_type == op_name:
                        _name_onnx_node(names, node, list(inputs), result)
            return result

        return convert

    return Patches((ONNXGraphImporter, "_convert_operator", wrap))


def _converted_nodes(graph: Any) -> Iterator[Any]:
    """In the importer's order. It tells a converter the node's name, and not its outputs."""
    for node in graph.node:
        if node.op_type == "If":
            arms = {attribute.name: attribute.g for attribute in node.attribute}
            yield from _converted_nodes(arms["then_branch"])
            yield from _converted_nodes(arms["else_branch"])
        else:
            yield node


def _name_onnx_node(names: GivenNames, node: Any, inputs: list[Any], result: Any) -> None:
    weights = []
    for name, value in zip(node.input, inputs, strict=False):
        names.add(value, TOP_LEVEL, name)
        if name in _onnx.fixed and rank(value) > 0 and "float" in str(value.ty.dtype):
            origin = origin_of(value)
            weights.append((origin and origin.name) or name)
    layer, output = node.name, node.output[0]
    if makes_weight := _onnx.fixed.issuperset(filter(None, node.input)):
        _onnx.fixed.update(node.output)
    if _NO_NAME.fullmatch(layer):
        layer = weights[0] if weights else output
        if weights or makes_weight:
            layer = owner(layer) or layer
    # The importer folds some nodes itself, such as the transpose of a weight.
    names.add(result, layer, weights[0] if weights and type(result) is CONSTANT else output)


@functools.cache
def _torch_patch() -> Patches:
    from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

    def wrap_inputs(original: Callable[..., Any]) -> Callable[..., Any]:
        def create_input_vars(importer: Any, program: Any) -> Any:
            created = original(importer, program)
            if names := given_names():
                with best_effort:
                    for spec in program.graph_signature.input_specs:
                        names.add_weight(created[0].get(spec.arg.name), spec.target)
            return created

        return create_input_vars

    def wrap_graph(original: Callable[..., Any]) -> Callable[..., Any]:
        def translate(importer: Any, *args: Any, **kwargs: Any) -> Any:
            outputs = original(importer, *args, **kwargs)
            if names := given_names():
                with best_effort:
                    for node, value in importer.env.items():
                        modules = list(node.meta.get("nn_module_stack", {}).values())
                        names.add(value, modules[-1][0] if modules else TOP_LEVEL, node.name)
            return outputs

        return translate

    return Patches(
        (ExportedProgramImporter, "create_input_vars", wrap_inputs),
        (ExportedProgramImporter, "_translate_fx_graph", wrap_graph),
    )
