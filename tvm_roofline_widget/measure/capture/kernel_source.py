"""What a report keeps of a Build, so that one of its kernels can be scheduled and built again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...core.findings import Finding
from ...core.work import Argument, Tables
from ...tvm_glue import saved_tir
from .build import Build


@dataclass(frozen=True)
class KernelSource:
    """What it takes to build one row's kernel again. It holds no library and no tensor."""

    function: str
    prim_func: Any
    arguments: tuple[Argument, ...]
    target: Any
    siblings: Mapping[str, Any]
    """All the functions of its library, some of which it may call."""
    remote: bool = False
    """It ran on a device at the other end of an RPC session."""
    earlier: tuple[Any, ...] = ()
    """The forms that it had before it was scheduled."""
    device_index: int = 0
    tables: Tables = ()
    """Those of a real call with these arguments, where synthetic ones would not do."""
    time_us: float | None = None
    """Of one call in the model; None in an estimate."""

    @classmethod
    def of(cls, build: Build, row: Finding, *, remote: bool = False) -> KernelSource:
        name, (arguments, tables, _) = row.function, row.example or (row.arguments, (), None)
        func, earlier = build.functions[name], build.earlier.get(name, ())
        fields = name, func, arguments, build.target, build.functions, remote, earlier
        return cls(*fields, row.device_index, tables, row.times.time_us if row.times else None)

    @property
    def forms(self) -> list[Any]:
        """The PrimFuncs that rules are tried on: the kernel, then what it was before."""
        return [self.prim_func, *self.earlier]

    def version(self, module: Any, target: Any) -> Build:
        """The Build of a module with a version of the kernel. Its padding is not useful work."""
        build = Build.of(saved_tir.prim_funcs(module), target)
        forms = (*self.earlier, self.prim_func, *build.earlier[self.function])
        return replace(build, earlier={self.function: forms})
