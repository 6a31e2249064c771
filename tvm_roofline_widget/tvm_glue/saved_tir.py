"""A pass instrument that saves PrimFuncs on their way through a build."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tvm
from tvm.ir import _ffi_instrument_api
from tvm.ir.instrument import PassInstrument

from .lowering import COUNTED_BEFORE, SAVED_BEFORE


class SavedFunctions(dict[str, Any]):
    """PrimFuncs by name, as a person reads and schedules them."""

    def __init__(self) -> None:
        super().__init__()
        self._lowered: dict[str, tuple[Any, Any]] = {}

    def _before_pass(self, module: Any, info: Any) -> None:
        # Keeping each function, and not the module, is what makes later passes copy it, and
        # what lets go of Relax functions and their weights.
        if info.name == SAVED_BEFORE:
            self.update(prim_funcs(module))
        elif info.name == COUNTED_BEFORE:
            for name, func in prim_funcs(module).items():
                self._lowered[name] = (self.get(name), func)


def counted_forms(functions: Mapping[str, Any]) -> dict[str, Any]:
    """The forms for counting that were saved with `functions`, unless those were replaced since."""
    saved = functions._lowered if isinstance(functions, SavedFunctions) else {}
    return {name: func for name, (source, func) in saved.items() if source is functions.get(name)}


def kernels_of(module: Any) -> Any:
    """The module's PrimFuncs alone."""
    functions = {v: f for v, f in module.functions_items() if isinstance(f, tvm.tirx.PrimFunc)}
    return tvm.IRModule(functions, module.attrs)


def without_targets(module: Any) -> dict[str, Any]:
    """The PrimFuncs of a module that has passed BindTarget, as they were before."""
    return {name: func.without_attr("target") for name, func in prim_funcs(module).items()}


def prim_funcs(module: Any) -> dict[str, Any]:
    """The PrimFuncs of an IRModule, under the names that they are called by at run time."""
    return {
        str(func.attrs.get("global_symbol") or var.name_hint): func
        for var, func in module.functions_items()
        if isinstance(func, tvm.tirx.PrimFunc)
    }


class SaveLoweredTIR(PassInstrument):  # type: ignore[misc]
    """A pass instrument that saves each PrimFunc of a build, for `roofline_from_existing`.

    It keeps no Relax function, and so no weights. A later build replaces functions of the
    same name: use one instrument for each model.
    """

    __slots__ = ("__dict__",)

    def __init__(self) -> None:
        self._functions = SavedFunctions()
        # The base class would hand TVM a method of ours, a cycle that is never collected.
        self.__init_handle_by_constructor__(
            _ffi_instrument_api.PassInstrument,
            *("SaveLoweredTIR", None, None, None, self._functions._before_pass, None),
        )

    @property
    def functions(self) -> dict[str, Any]:
        """Name to PrimFunc, as each entered `BindTarget`."""
        return self._functions
