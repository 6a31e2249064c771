"""Compiles a workload's module, and keeps the TIR that it is made of."""

import contextlib
from typing import Any, NamedTuple

import tvm
from tvm import relax

from ..core.errors import RooflineError, tvm_errors
from ..models.layers.tracing import TRACE_LAYERS
from ..models.workload import CANNOT_COMPILE, Subject
from ..tvm_glue.patches import all_of
from ..tvm_glue.relax_patches import quick_tvmscript
from ..tvm_glue.runtime_modules import libraries_in
from ..tvm_glue.tir_pipelines import require_device_target, tir_pipeline_for, with_tirx_left_alone
from ..tvm_glue.unscheduled import SEE_SCHEDULING
from .capture.build import Build
from .machine.cuda_arch import compiling_for


def lower_relax(subject: Subject, target: Any, pipeline: Any) -> Any:
    """The module as the VM's code generator gets it."""
    module = subject.module
    require_device_target(module, target)
    if not subject.is_relax:
        if pipeline is not None:
            raise RooflineError("pipeline= is for Relax modules. For TIR, use tir_pipeline=.")
        return module
    module = with_tirx_left_alone(module)
    watched = all_of(SEE_SCHEDULING, TRACE_LAYERS).held()
    with tvm_errors(CANNOT_COMPILE), quick_tvmscript(), watched, target:
        if pipeline is not None:
            passes = relax.get_pipeline(pipeline) if isinstance(pipeline, str) else pipeline
            if _is_lowered(module := passes(module)):
                return module
        return _default_pipeline(target)(module)


def generate_code(lowered: Any, target: Any, tir_pipeline: str | None) -> Any:
    """The runtime module: a VM executable, or a library of kernels."""
    with tvm_errors(CANNOT_COMPILE), compiling_for(target):
        chosen = tir_pipeline or tir_pipeline_for(lowered)
        return tvm.compile(lowered, target, relax_pipeline=None, tir_pipeline=chosen).jit()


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


class CompiledSubject(NamedTuple):
    """A subject that is ready to run."""

    runtime_module: Any
    build: Build
    lowered: Any
    """The module that it was compiled from; None for a library's model."""

    @property
    def library(self) -> Any:
        """That of its kernels, if it has any."""
        return next(iter(libraries_in(self.runtime_module)), None)
