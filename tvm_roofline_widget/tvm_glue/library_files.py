"""Hands a compiled library to another process, with no C compiler where possible."""

from pathlib import Path
from typing import Any

import tvm

from .runtime_modules import EXECUTABLE_KIND, import_tree

_KERNELS, _EXECUTABLE, _LIBRARY = "kernels.ll", "model.vmexec", "library.so"


def write_library(compiled: Any, folder: Path) -> None:
    """As LLVM IR and bytecode if that is all it holds, and else as a shared library."""
    parts = list(import_tree(compiled))
    if [part.kind for part in parts] in (["llvm"], [EXECUTABLE_KIND], [EXECUTABLE_KIND, "llvm"]):
        for part in parts:
            part.write_to_file(str(folder / (_KERNELS if part.kind == "llvm" else _EXECUTABLE)))
    else:
        compiled.export_library(str(folder / _LIBRARY))


def load_library(folder: Path) -> Any:
    files = (folder / name for name in (_LIBRARY, _KERNELS))
    kernels = next((tvm.runtime.load_module(str(file)) for file in files if file.exists()), None)
    if not (folder / _EXECUTABLE).exists():
        return kernels
    executable = tvm.get_global_func("relax.ExecutableLoadFromFile")(str(folder / _EXECUTABLE))
    if kernels is not None:
        executable.import_module(kernels)
    return executable
