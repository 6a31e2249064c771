"""The things that can be profiled, and which of their functions to run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax
from tvm.s_tir import Schedule

from ..base.errors import RooflineError


@dataclass(frozen=True)
class Subject:
    """A module, and the functions of it that are to be run."""

    module: Any
    entries: tuple[str, ...]
    is_relax: bool

    def function(self, entry: str) -> Any:
        """The function that is called `entry` at run time."""
        return _exported(self.module)[entry]


def is_subject(value: object) -> bool:
    return isinstance(value, tvm.IRModule | tvm.tirx.PrimFunc | Schedule)


def as_subject(value: Any, entry: str | None = None) -> Subject:
    if not is_subject(value):
        raise RooflineError(
            f"A {type(value).__name__} cannot be profiled: give an IRModule, a PrimFunc or a "
            "Schedule. For code that is already compiled, run it inside `record()` or `%%roofline`."
        )
    module = value.mod if isinstance(value, Schedule) else value
    if isinstance(module, tvm.tirx.PrimFunc):
        module = tvm.IRModule({str(module.attrs.get("global_symbol") or "main"): module})
    module = _with_exports(module, entry)
    functions = _exported(module)
    models = [name for name, func in functions.items() if isinstance(func, relax.Function)]
    choices = sorted(models or functions)
    if not choices:
        raise RooflineError("The module has no function to run.")
    if entry is not None:
        if entry not in choices:
            raise RooflineError(f"The module has no entry {entry!r}. It has {_listed(choices)}.")
        choices = [entry]
    elif "main" in choices:
        choices = ["main"]
    elif len(models) > 1:
        raise RooflineError(f"The module has the entries {_listed(choices)}. Choose with entry=.")
    return Subject(module, tuple(choices), bool(models))


def _exported(module: Any) -> dict[str, Any]:
    return {
        str(func.attrs["global_symbol"]): func
        for func in module.functions.values()
        if isinstance(func, relax.Function | tvm.tirx.PrimFunc) and "global_symbol" in func.attrs
    }


def _with_exports(module: Any, entry: str | None) -> Any:
    """Export private functions, such as a kernel taken out of a model, where they are wanted."""
    functions = dict(module.functions_items())
    kinds = {relax.Function} & set(map(type, functions.values())) or {tvm.tirx.PrimFunc}
    exported = any(type(func) in kinds for func in _exported(module).values())
    wanted = {
        var: func.with_attr("global_symbol", var.name_hint)
        for var, func in functions.items()
        if type(func) in kinds
        and "global_symbol" not in func.attrs
        and (var.name_hint == entry or not exported)
    }
    if not wanted:
        return module
    return tvm.IRModule(functions | wanted, module.attrs, module.global_infos)


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
