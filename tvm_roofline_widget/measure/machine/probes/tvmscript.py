"""Compiles the TVMScript that our probes are written in."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import tvm
from tvm.script import tirx

from ....tvm_glue.patches import quick_tvmscript
from ..targets import compiling_for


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
    with tvm.transform.PassContext(opt_level=3), compiling_for(target), quick_tvmscript():
        functions = {k.name: tvm.script.from_source(k.source, {"T": tirx}) for k in kernels}
        return tvm.tirx.build(tvm.IRModule(functions), target=target)


def compute_probe(name: str, dtype: str, nest: list[str], work: int, elements: int) -> ProbeKernel:
    """`f(data, tasks, steps)`. It keeps its chains in registers, from and back to `data`, so that
    the compiler can neither fold nor drop them."""
    return ProbeKernel(name, _define(name, "", "int32", dtype, nest), work, dtype, elements)


def memory_probe(name: str, nest: list[str], accesses: int, elements: int) -> ProbeKernel:
    """`f(data, tasks, steps, blocks, pitch)`. Task `t` owns the int32 elements from `t * pitch`.
    There it lays its streams end to end, each `blocks` long, and passes over them `steps` times.
    `accesses` and `elements` are those of one block of every stream."""
    source = _define(name, ", blocks: T.int64, pitch: T.int64", "int64", "int32", nest)
    return ProbeKernel(name, source, 4 * accesses, "int32", elements)


def _define(name: str, parameters: str, size_type: str, dtype: str, nest: list[str]) -> str:
    head = f"def {name}(data: T.handle, tasks: T.int32, steps: T.int32{parameters}):"
    body = [f"size = T.{size_type}()", f'A = T.match_buffer(data, (size,), "{dtype}")', *nest]
    return "\n".join(["@T.prim_func(s_tir=True)", head, *indent(body)])
