"""A roofline profiler for Apache TVM.

The names in `__all__` are the whole public interface; every submodule is private. They load on
first use, so that opening a saved report does not wait for TVM.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .base.errors import RooflineError

if TYPE_CHECKING:
    from .api.comparison import Comparison
    from .api.machine import Machine
    from .api.profiling import (
        count,
        estimate,
        measure_machine,
        profile,
        profile_vm,
        record,
        roofline_analysis,
        roofline_from_existing,
    )
    from .api.report import Report, compare, load
    from .data.work import Work
    from .tvm_glue.saved_tir import SaveLoweredTIR
    from .view.widget import RooflineWidget

__all__ = [
    "Comparison",
    "Machine",
    "Report",
    "RooflineError",
    "RooflineWidget",
    "SaveLoweredTIR",
    "Work",
    "compare",
    "count",
    "estimate",
    "load",
    "measure_machine",
    "profile",
    "profile_vm",
    "record",
    "roofline_analysis",
    "roofline_from_existing",
]

_WITHOUT_TVM = {
    **dict.fromkeys(("Report", "compare", "load"), "api.report"),
    "Comparison": "api.comparison",
    "Machine": "api.machine",
    "RooflineWidget": "view.widget",
    "Work": "data.work",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _WITHOUT_TVM:
        return getattr(_module(_WITHOUT_TVM[name]), name)
    module = "tvm_glue.saved_tir" if name == "SaveLoweredTIR" else "api.profiling"
    return getattr(_tvm_module(module), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(ipython: Any) -> None:
    """Called by `%load_ext tvm_roofline_widget`."""
    _tvm_module("magic.magics").load_extension(ipython)


def unload_ipython_extension(ipython: Any) -> None:
    """Called by `%unload_ext tvm_roofline_widget`."""
    _module("magic.magics").unload_extension(ipython)


def _module(name: str) -> Any:
    return importlib.import_module(f".{name}", __name__)


def _tvm_module(name: str) -> Any:
    _module("tvm_glue.versions").require_tvm()
    return _module(name)
