"""Compiles a subject as `tvm.compile` would, in two steps, since an estimate needs only one."""

from __future__ import annotations

import contextlib
from typing import Any

import tvm
from tvm import relax

from ..base.errors import RooflineError, tvm_errors
from ..tvm_glue.quick_script import quick_tvmscript
from .subject import Subject

CANNOT_COMPILE = "TVM cannot compile the module"


def lower_relax(subject: Subject, target: Any, pipeline: Any) -> Any:
    """The module as the VM's code generator gets it."""
    module = subject.module
    if not subject.is_relax:
        if pipeline is not None:
            raise RooflineError("pipeline= is for Relax modules. For TIR, use tir_pipeline=.")
        return module
    with tvm_errors(CANNOT_COMPILE), quick_tvmscript(), target:
        if pipeline is not None:
            module = (relax.get_pipeline(pipeline) if isinstance(pipeline, str) else pipeline)(
                module
            )
            if _is_lowered(module):
                return module
        return _default_pipeline(target)(module)


def generate_code(lowered: Any, target: Any, tir_pipeline: str | None) -> Any:
    """The runtime module: a VM executable, or a library of kernels."""
    with tvm_errors(CANNOT_COMPILE):
        return tvm.compile(
            lowered, target, relax_pipeline=None, tir_pipeline=tir_pipeline or "default"
        ).jit()


def _is_lowered(module: Any) -> bool:
    """A pipeline such as "zero" only optimises, and leaves lowering to the default one."""
    return all(
        not func.is_pure or func.attrs.get("relax.force_pure")
        for func in module.functions.values()
        if isinstance(func, relax.Function)
    )


def _default_pipeline(target: Any) -> Any:
    """What `tvm.compile` chooses: only a GPU gets the pipeline of its target."""
    if "gpu" in target.keys:
        with contextlib.suppress(ValueError):
            return relax.get_default_pipeline(target)
    return relax.get_pipeline("default")
