"""Builds the parts of Relax code that TVM's releases have no common, public way to build."""

import importlib
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

Analyzer = importlib.import_module("tvm.sym" if hasattr(tvm, "sym") else "tvm.arith").Analyzer


def build_branch(blocks: Any, emit: Callable[[], Any]) -> Any:
    """An arm of an `If`: what `emit` adds to a BlockBuilder, and the result that it returns."""
    blocks._begin_binding_block()
    try:
        result = blocks.emit(emit())
    finally:
        block = blocks._end_block()
    return relax.SeqExpr([block], result)
