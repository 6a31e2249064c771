"""A roofline profiler for Apache TVM.

The names in `__all__` are the whole public interface; every submodule is private. They load on
first use, so that opening a saved report does not wait for TVM.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .core.errors import RooflineError

if TYPE_CHECKING:
    from .api.checking import check
    from .api.comparing import compare
    from .api.comparison import Comparison
    from .api.exporting import export
    from .api.machine import Machine
    from .api.optimizing import optimize
    from .api.profiling import (
        count,
        estimate,
        import_model,
        measure_machine,
        profile,
        profile_vm,
        record,
        roofline_analysis,
        roofline_from_existing,
    )
    from .api.report import Report, load
    from .api.sweeping import sweep
    from .core.work import Work
    from .measure.capture.instrument import SaveLoweredTIR
    from .models.onnx.peer import OnnxRuntime
    from .view.widget import RooflineWidget

__all__ = [
    "Comparison",
    "Machine",
    "OnnxRuntime",
    "Report",
    "RooflineError",
    "RooflineWidget",
    "SaveLoweredTIR",
    "Work",
    "check",
    "compare",
    "count",
    "estimate",
    "export",
    "import_model",
    "load",
    "measure_machine",
    "optimize",
    "profile",
    "profile_vm",
    "record",
    "roofline_analysis",
    "roofline_from_existing",
    "sweep",
]

_WITHOUT_TVM = {
    **dict.fromkeys(("Report", "load"), "api.report"),
    "compare": "api.comparing",
    "Comparison": "api.comparison",
    "Machine": "api.machine",
    "RooflineWidget": "view.widget",
    "Work": "core.work",
}
_WITH_TVM = {
    "OnnxRuntime": "models.onnx.peer",
    "SaveLoweredTIR": "measure.capture.instrument",
    "check": "api.checking",
    "export": "api.exporting",
    "optimize": "api.optimizing",
    "sweep": "api.sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _WITHOUT_TVM:
        return getattr(_module(_WITHOUT_TVM[name]), name)
    return getattr(_tvm_module(_WITH_TVM.get(name, "api.profiling")), name)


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
    versions = _module("tvm_glue.versions")
    versions.require_tvm()
    with versions.lacks_named():
        return _module(name)
