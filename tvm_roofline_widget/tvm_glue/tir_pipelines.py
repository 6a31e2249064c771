"""Chooses the TIR pipeline for a module's kernels, which `tvm.compile` leaves to its caller.

TVM's default pipeline is for S-TIR. It refuses a TIRx kernel's scopes and tile primitives, and
silently ignores its layouts.
"""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi

from ..core.errors import RooflineError
from .provenance import AT_UNLOAD

_BY_KIND = "tvm_roofline_widget.by_kind"
_DEVICE_ENTRY = "tirx.device_entry"
_TIRX_NODES = ("ScopeIdDefStmt", "TilePrimitiveCall")


def kernels_in(module: Any) -> dict[Any, Any]:
    """The PrimFuncs of a module, by their global variables."""
    return {var: f for var, f in module.functions_items() if isinstance(f, tvm.tirx.PrimFunc)}


def tir_pipeline_for(module: Any) -> str:
    """The name of the pipeline that lowers every PrimFunc of the module."""
    functions = kernels_in(module).values()
    if not any(map(_needs_tirx, functions)):
        return "default"
    if all(map(_may_be_tirx, functions)):
        return "tirx"
    tvm.tirx.compilation_pipeline.register_tir_pipeline(_BY_KIND, _by_kind)
    AT_UNLOAD.add(_unregister)
    return _BY_KIND


def _unregister() -> None:
    tvm.tirx.compilation_pipeline.PIPELINE_MAP.pop(_BY_KIND, None)


def lower_by_kind(module: Any, apply: Callable[[Any, Any], Any]) -> Any:
    """Joins the results of `apply(pipeline, part)`, for the kernels that need each pipeline."""
    name = tir_pipeline_for(module)
    if name != _BY_KIND:
        return apply(tvm.tirx.get_tir_pipeline(name)[0], module)
    parts: dict[str, dict[Any, Any]] = {"default": {}, "tirx": {}}
    for var, func in module.functions_items():
        parts["tirx" if _may_be_tirx(func) else "default"][var] = func
    lowered = tvm.IRModule({}, module.attrs)
    for name, part in parts.items():
        lowered.update(apply(tvm.tirx.get_tir_pipeline(name)[0], tvm.IRModule(part, module.attrs)))
    return lowered


def require_device_target(module: Any, target: Any) -> None:
    """Refuse a TIRx kernel for a device where the target is a CPU, or there is none."""
    if target is not None and "cpu" not in target.keys:
        return
    for var, func in kernels_in(module).items():
        unbound = "target" not in func.attrs
        if unbound and any(getattr(n, "attr_key", None) == _DEVICE_ENTRY for n in _nodes(func)):
            raise RooflineError(
                f"{str(func.attrs.get('global_symbol') or var.name_hint)!r} is a TIRx kernel for "
                'a GPU. Name its target, such as target="nvidia/nvidia-h100", or "cuda" for the '
                "GPU of this machine."
            )


def with_tirx_left_alone(module: Any) -> Any:
    """Marks TIRx kernels as scheduled. dlight, in a GPU's Relax pipeline, fails on them."""
    if marked := {var: func for var, func in kernels_in(module).items() if _needs_tirx(func)}:
        module = module.clone()
        for var, func in marked.items():
            module.update_func(var, func.with_attr("tirx.is_scheduled", True))
    return module


def _by_kind() -> tuple[Any, ...]:
    """The pipeline for a model with kernels of both kinds, which none of TVM's own can lower."""

    def lower(module: Any) -> Any:
        return lower_by_kind(module, lambda pipeline, part: pipeline(part))

    return lower, *tvm.tirx.get_tir_pipeline("tirx")[1:]


def _may_be_tirx(func: Any) -> bool:
    """Whether it is no S-TIR. A function that a pass has made may hold blocks, and not say so."""
    return not func.attrs.get("s_tir") and "SBlock" not in (type(n).__name__ for n in _nodes(func))


def _needs_tirx(func: Any) -> bool:
    return any(map(_is_tirx_only, _nodes(func))) and _may_be_tirx(func)


def _is_tirx_only(node: Any) -> bool:
    if type(node).__name__ == "Var":
        layout = getattr(node.ty, "layout", None)
        return layout is not None and not layout.is_trivial()
    return type(node).__name__ in _TIRX_NODES or getattr(node, "attr_key", None) == _DEVICE_ENTRY


def _nodes(func: Any) -> list[Any]:
    """The statements and variables of a function; none if it says that it is S-TIR."""
    found: list[Any] = []
    if not func.attrs.get("s_tir"):
        tvm_ffi.structural_walk(func, ((tvm.tirx.Stmt, tvm.tirx.Var), found.append))
    return found
