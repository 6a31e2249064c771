"""TVM's global functions that have no wrapper in Python."""

import functools
from typing import Any

import tvm


def global_func(name: str) -> Any:
    """What a Relax module calls under that name, as it is registered now."""
    return tvm.get_global_func(name)


@functools.cache
def builtin(name: str) -> Any:
    return global_func(f"vm.builtin.{name}")


def host_cpu_features() -> Any:
    """Whether this CPU has each feature that LLVM reports on."""
    return tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")() or {}
