"""What can be profiled, which of its functions to run, and how it is compiled."""

import os
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax
from tvm.s_tir import Schedule

from ..core.errors import RooflineError
from .library import OpenLibrary
from .model_import import import_model, is_model
from .tir_file import is_library_path

CANNOT_COMPILE = "TVM cannot compile the module"


@dataclass(frozen=True)
class Subject:
    """A module, and the functions of it that are to be run."""

    module: Any
    entries: tuple[str, ...]
    is_relax: bool
    compiled: Any = None
    """Set for a library. Its Relax functions have no bodies."""

    def function(self, entry: str) -> Any:
        """The function that is called `entry` at run time."""
        return _exported(self.module)[entry]


def is_subject(value: object) -> bool:
    return isinstance(value, tvm.IRModule | tvm.tirx.PrimFunc | Schedule) or is_model(value)


def _module_of(value: Any) -> Any:
    if isinstance(value, OpenLibrary):
        return value.entries
    if is_library_path(value):
        raise RooflineError(
            f"{os.fspath(value)!r} is already compiled, so it can be profiled, swept or compared, "
            "but not estimated or optimized. Give the module or the model that it was made from."
        )
    if not is_subject(value):
        raise RooflineError(
            f"A {type(value).__name__} cannot be profiled: give an IRModule, a PrimFunc, a "
            "Schedule, an ONNX model, a torch ExportedProgram, or a path that ends in .onnx or "
            ".so. For other compiled code, run it inside `record()` or `%%roofline`."
        )
    if is_model(value):
        value = import_model(value, None)
    module = value.mod if isinstance(value, Schedule) else value
    if isinstance(module, tvm.tirx.PrimFunc):
        module = tvm.IRModule({str(module.attrs.get("global_symbol") or "main"): module})
    return module


def whole_subject(value: Any) -> Subject:
    """To be compiled, with none of its functions chosen."""
    module = _with_exports(_module_of(value), None)
    return Subject(module, (), any(type(f) is relax.Function for f in module.functions.values()))


def as_subject(value: Any, entry: str | None = None) -> Subject:
    module = _with_exports(_module_of(value), entry)
    functions = _exported(module)
    models = [name for name, func in functions.items() if isinstance(func, relax.Function)]
    choices = sorted(models or functions)
    shown = ", ".join(map(repr, choices))
    if not choices:
        raise RooflineError("The module has no function to run.")
    if entry is not None:
        if entry not in choices:
            raise RooflineError(f"The module has no entry {entry!r}. It has {shown}.")
        choices = [entry]
    elif "main" in choices:
        choices = ["main"]
    elif len(models) > 1:
        raise RooflineError(f"The module has the entries {shown}. Choose with entry=.")
    compiled = value.compiled if isinstance(value, OpenLibrary) else None
    return Subject(module, tuple(choices), bool(models), compiled)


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
