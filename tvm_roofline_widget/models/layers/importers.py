"""Runs TVM's importers, and keeps the names that they drop."""

from collections.abc import Callable
from typing import Any

from ...tvm_glue import frontends
from ...tvm_glue.batch_norms import decompose_norms
from .origins import GivenNames, importing
from .tracing import TRACE_LAYERS, read_module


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
