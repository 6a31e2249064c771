"""Refuses a target that lacks a kernel's instruction. LLVM would end the process."""

import contextlib
import functools
import importlib
from typing import Any

from tvm.target import codegen

from ..core.errors import RooflineError
from .patches import Patches
from .provenance import AT_UNLOAD

NEEDS = "tvm_roofline_widget.needs_feature"
"""An attribute of a PrimFunc, with LLVM's name for the feature."""

REFUSE_LACKING_TARGETS = Patches()


@REFUSE_LACKING_TARGETS.around(importlib.import_module("tvm.tirx.build"), "codegen_build")
def _generate(original: Any, module: Any, target: Any) -> Any:
    for feature in _needed_by(module):
        if target.kind.name != "llvm" or not codegen.target_has_features([feature], target):
            raise RooflineError(
                f"This module was optimized for a CPU with {feature}, which the target lacks. "
                "Compile it for the target that it was optimized for: by default, that is "
                '`tvm.target.Target.from_device("cpu")`.'
            )
    return original(module, target)


def guard_builds_of(module: Any) -> None:
    """If it needs a feature, check the user's own builds too, until `%unload_ext`."""
    if _needed_by(module):
        _hold()


@functools.cache
def _hold() -> None:
    hold = contextlib.ExitStack()
    hold.enter_context(REFUSE_LACKING_TARGETS.held())
    hold.callback(_hold.cache_clear)
    AT_UNLOAD.add(hold.close)


def _needed_by(module: Any) -> list[str]:
    return sorted({str(f.attrs[NEEDS]) for f in module.functions.values() if NEEDS in f.attrs})
