"""TVM's runtime modules: their kinds, imports and functions, and their files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from ..core.writing import require_room, scratch_folder
from .abi import own_function
from .tvm_log import without_tvm_log

VM_KIND = "relax.VirtualMachine"
EXECUTABLE_KIND = "relax.VMExecutable"
LIBRARY_KINDS = ("llvm", "library")

_KERNELS, _EXECUTABLE, _LIBRARY = "kernels.ll", "model.vmexec", "library.so"
_SPARE_BYTES = 1 << 16


def import_tree(module: Any) -> Iterator[Any]:
    """A runtime module and all that it imports."""
    yield module
    for imported in module.imports:
        yield from import_tree(imported)


def libraries_in(module: Any) -> list[Any]:
    """The parts of a module that hold runnable kernels."""
    return [part for part in import_tree(module) if part.kind in LIBRARY_KINDS]


def raw_function(module: Any, name: str) -> Any:
    """A function of a runtime module, past any wrapper of ours; None if there is none."""
    return tvm_ffi._ffi_api.ModuleGetFunction(module, name, False)


def private_function(module: Any, name: str) -> Any:
    """A function of a runtime module in a handle of our own, which no recording redirects."""
    return own_function(tvm_ffi._ffi_api.ModuleGetFunction, module, name, False)


def set_instrument(vm_module: Any, instrument: Any) -> None:
    raw_function(vm_module, "set_instrument")(instrument)


def scratch_executable(functions: Mapping[str, int], arguments: Sequence[Any] = ()) -> Any:
    """An executable whose functions each make so many calls, of an empty builtin.

    With `arguments`, a call makes a tuple of those. None stands for the input at its position.
    """
    builder = relax.ExecBuilder()
    callee = "vm.builtin.make_tuple" if arguments else "vm.builtin.null_value"
    passed = [builder.r(at) if value is None else value for at, value in enumerate(arguments)]
    for name, calls in functions.items():
        with builder.function(name, num_inputs=max(len(arguments), 1)):
            for _ in range(calls):
                builder.emit_call(callee, args=passed)
            builder.emit_ret(builder.r(0))
    return builder.get()


def scratch_vm(calls: int = 0, passed: int = 0) -> Any:
    """The module of a VM whose `main` calls an empty builtin, or makes tuples of its inputs."""
    executable = scratch_executable({"main": calls}, [None] * passed)
    return relax.VirtualMachine(executable, tvm.cpu()).module


def write_library(compiled: Any, folder: Path) -> None:
    """Write a module as LLVM IR and bytecode if that is all it holds, else as a library."""
    parts = list(import_tree(compiled))
    require_room_for(compiled, folder)
    if [part.kind for part in parts] in (["llvm"], [EXECUTABLE_KIND], [EXECUTABLE_KIND, "llvm"]):
        for part in parts:
            if part.kind == "llvm":
                part.write_to_file(str(folder / _KERNELS))
                continue
            with without_tvm_log():  # TVM logs "Scope Saving" for each allocation.
                part.write_to_file(str(folder / _EXECUTABLE))
        for file in list(folder.iterdir()):  # TVM does not notice if it cuts bytecode short.
            require_room(folder, file.stat().st_size + 1)
    else:
        export_library(compiled, folder / _LIBRARY)


def export_library(module: Any, file: Path, **options: Any) -> None:
    """TVM's own `export_library`, without the line that it logs for each allocation."""
    with without_tvm_log():
        module.export_library(str(file), **options)


def link_library(file: Path, folder: Path) -> None:
    """Stand in for `write_library`, for a module that was loaded from that file."""
    (folder / _LIBRARY).symlink_to(file)


def require_room_for(compiled: Any, folder: Path) -> None:
    """Refuse a full disk before a module is written, since LLVM would end the process."""
    code = (part.inspect_source() for part in import_tree(compiled) if part.kind != EXECUTABLE_KIND)
    require_room(folder, _SPARE_BYTES + 2 * sum(map(len, code)))


def load_llvm(code: str) -> Any:
    """The runtime module of some LLVM IR. No machine code is made until it is needed."""
    with scratch_folder() as folder:
        (file := folder / "code.ll").write_text(code, encoding="utf-8")
        return tvm.runtime.load_module(str(file))


def load_library(folder: Path) -> Any:
    files = (folder / name for name in (_LIBRARY, _KERNELS))
    kernels = next((tvm.runtime.load_module(str(file)) for file in files if file.exists()), None)
    if not (folder / _EXECUTABLE).exists():
        return kernels
    executable = tvm.get_global_func("relax.ExecutableLoadFromFile")(str(folder / _EXECUTABLE))
    if kernels is not None:
        executable.import_module(kernels)
    return executable
