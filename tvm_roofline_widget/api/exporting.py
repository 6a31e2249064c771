"""`export`."""

import os
from typing import Any

import tvm

from ..core.errors import RooflineError
from ..core.writing import StrPath, require_folder
from ..measure.machine.targets import resolve_target
from ..models.loading import as_workload, is_workload_source
from ..models.tir_file import LIBRARY_SUFFIXES, is_library_path, tir_path
from ..profiler.libraries import export_compiled, export_workload


def export(
    executable: Any, file: StrPath, *, target: Any = None, pipeline: Any = None, **options: Any
) -> None:
    """Write a shared library, and beside it a file with its TIR and layers, but no weights.

    Args:
        executable: What `tvm.compile` returned inside `record()` or after `%load_ext`; or a
            module, a schedule or a model as for `profile`, which is compiled first.
        file: Such as "model.so". The TIR goes to "model.so.tir.json".
        target: To compile for. By default, this CPU with all its features.
        pipeline: A Relax pipeline or its name. By default, that of `tvm.compile`.
        options: For TVM's `export_library`, such as `fcompile` or `cc`.
    """
    if not is_library_path(file):
        shown = os.fspath(file) if isinstance(file, os.PathLike) else file
        raise RooflineError(
            f"{shown!r} is not the name of a shared library. End it in "
            f"{' or '.join(LIBRARY_SUFFIXES)}."
        )
    require_folder(file)
    require_folder(tir_path(file))
    compiled = executable.mod if isinstance(executable, tvm.runtime.Executable) else executable
    if is_workload_source(executable):
        export_workload(as_workload(executable), file, resolve_target(target), pipeline, options)
    elif not isinstance(compiled, tvm.runtime.Module):
        raise RooflineError(
            f"A {type(executable).__name__} cannot be exported: give what `tvm.compile` returned, "
            "or an IRModule, a PrimFunc, a Schedule, an ONNX model or a torch ExportedProgram."
        )
    elif target is not None or pipeline is not None:
        raise RooflineError("target= and pipeline= are for a module. This is already compiled.")
    else:
        export_compiled(compiled, file, options)
