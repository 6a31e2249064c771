"""Runs an import, and keeps the names that it gives to layers and weights."""

from collections.abc import Callable
from typing import Any

from ...tvm_glue.batch_norms import decompose_norms
from .origins import GivenNames, importing
from .tracing import TRACE_LAYERS, read_module


def traced_import(names: GivenNames, convert: Callable[[], Any]) -> Any:
    with TRACE_LAYERS.held():
        with importing(names):
            module = convert()
        read_module(module, names)
        return decompose_norms(module)
