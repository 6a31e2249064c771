"""Compiles the TVMScript that our probes are written in."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tvm
from tvm.script import tirx


@dataclass(frozen=True)
class ProbeKernel:
    """A function and what one step of it does."""

    name: str
    source: str
    work: int = 0
    """Operations, or bytes read and written, in one step of one task."""
    dtype: str = "int32"
    elements: int = 0
    """How many elements of `dtype` one task touches."""


def define(name: str, parameters: str, body: Iterable[str]) -> str:
    """The source of a function whose first parameter, `data`, is a handle."""
    return "\n".join(
        ["@T.prim_func(s_tir=True)", f"def {name}(data: T.handle, {parameters}):", *indent(body)]
    )


def indent(lines: Iterable[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]


def registers(count: int, dtype: str, lanes: int, gpu: bool = False) -> list[str]:
    """Declares `x0[0]`, `x1[0]` and so on.

    On a CPU, TVM puts only small buffers of the global scope on the stack, from where LLVM moves
    them to registers. A local one goes to the heap, and every update is stored.
    """
    scope = "local" if gpu else "global"
    kind = dtype if lanes == 1 else f"{dtype}x{lanes}"
    return [f'x{i} = T.alloc_buffer((1,), "{kind}", scope="{scope}")' for i in range(count)]


def element(start: object, lanes: int) -> str:
    """`lanes` consecutive elements of the buffer `A`."""
    return f"A[{start}]" if lanes == 1 else f"A[T.ramp({start}, 1, {lanes})]"


def compile_probes(kernels: Iterable[ProbeKernel], target: Any) -> Any:
    """One runtime module with all the kernels."""
    # A fresh context hides the user's instruments and settings, such as disabled passes.
    with tvm.transform.PassContext(opt_level=3):
        functions = {k.name: tvm.script.from_source(k.source, {"T": tirx}) for k in kernels}
        return tvm.tirx.build(tvm.IRModule(functions), target=target)
