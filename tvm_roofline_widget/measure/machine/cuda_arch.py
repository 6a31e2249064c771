"""CUDA's archs: which one a GPU has, which code it runs, and how to compile for one."""

import contextlib
import re
from typing import Any

from tvm.target import Target

from ...core.errors import RooflineError
from ...tvm_glue.cuda_libraries import why_no_cuda_compiler
from .targets import cuda_arch

HOPPER = 90
"""From here on, some instructions exist only under an arch with a suffix, like wgmma in sm_90a."""


def generation(target: Any) -> int:
    """CUDA's compute capability, like 80; 0 for other targets."""
    found = re.match(r"sm_(\d+)", cuda_arch(target) or "")
    return int(found[1]) if found else 0


def with_arch(target: Any, arch: str) -> Any:
    return Target({**target.export(), "arch": arch})


def with_all_instructions(target: Any) -> Any:
    """With the suffix that TVM adds to the arch of a GPU that it finds itself."""
    number = generation(target)
    plain = cuda_arch(target) == f"sm_{number}"
    return with_arch(target, f"sm_{number}a") if plain and number >= HOPPER else target


def runs_on(target: Any, native: Any) -> bool:
    """Whether the GPU of `native` loads what we compile for `target`: machine code, and no PTX."""
    code, own = generation(target), generation(native)
    if not (code and own):
        return True
    exact = str(cuda_arch(with_all_instructions(target))).endswith("a")
    return code == own if exact else code // 10 == own // 10 and code <= own


def require_compiler(target: Any) -> None:
    if target.kind.name == "cuda" and (cause := why_no_cuda_compiler()):
        raise RooflineError(f"TVM cannot compile for CUDA. {cause}")


def compiling_for(target: Any) -> contextlib.AbstractContextManager[Any]:
    """The scope for a build. Outside one, TVM compiles CUDA for GPU 0, whatever the target."""
    if target.kind.name != "cuda":
        return contextlib.nullcontext()
    require_compiler(target)
    scope: contextlib.AbstractContextManager[Any] = with_all_instructions(target)
    return scope
