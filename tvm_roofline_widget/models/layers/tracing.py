"""Follows Relax functions through TVM's passes, and nn.Modules through their export."""

import contextlib
import threading
import weakref
from typing import Any

from tvm import relax

from ...core.gc_pause import gc_paused
from ...tvm_glue.abi import handle
from ...tvm_glue.nn_exporter import export_patches
from ...tvm_glue.patches import PassWatch, all_of
from ...tvm_glue.provenance import AT_UNLOAD
from ...tvm_glue.relax_reader import bindings, is_group, relax_functions
from .following import follow
from .origins import PACKED_WEIGHTS, GivenNames, importing, origins_of, read
from .sites import keep_sites, mark_sites

_TIR_PASSES = ("tirx.", "s_tir.")
_KEEP_THEIR_CALLS = {
    *("StaticPlanBlockMemory", "RewriteCUDAGraph", "LowerAllocTensor", "KillAfterLastUse"),
    *("LowerRuntimeBuiltin", "ComputePrimValue", "AttachGlobalSymbol"),
}
"""These run after CallTIRRewrite, and keep the variable of each call."""

_KEEP_THEIR_VARIABLES = {
    *("RemovePurityChecking", "RewriteDataflowReshape", "FuseTIRInner", "AnnotateTIROpPattern"),
    *_KEEP_THEIR_CALLS,
}

best_effort = contextlib.suppress(Exception)
"""What we cannot trace has no layer. That must not stop the user's build."""


class Follower(threading.local):
    """Hears of passes, which nest. It holds functions only while a pass is running."""

    def __init__(self) -> None:
        self._open: list[dict[str, Any]] = []
        """The functions that each running pass was given."""
        self._latest: dict[tuple[str, int], Any] = {}
        self._calls_externs: dict[str, bool] = {}

    def before_pass(self, module: Any, info: Any) -> None:
        name = info.name
        if name.startswith(_TIR_PASSES):
            return
        functions = _models(module)
        self._open.append(functions)
        for key, function in functions.items():
            with best_effort, gc_paused():
                latest = self._swap(key, function)
                if latest is None:
                    if name not in _KEEP_THEIR_CALLS and name != "VMShapeLower":
                        read(function)
                elif not latest.body.same_as(function.body):  # A pass in Python has edited it.
                    follow(latest, function, relax_functions(module))

    def after_pass(self, module: Any, info: Any) -> None:
        name = info.name
        if name.startswith(_TIR_PASSES) or not self._open:
            return
        given = self._open.pop()
        for key, after in _models(module).items():
            with best_effort, gc_paused():
                latest = self._swap(key, after)
                before = given.get(key) if latest is None else latest
                if before is None:
                    read(after)
                elif name == "CallTIRRewrite":
                    self._calls_externs[key] = mark_sites(before, after, module)
                elif name == "VMShapeLower":
                    if self._calls_externs.get(key, True):
                        keep_sites(before, after)
                elif name not in _KEEP_THEIR_VARIABLES and not before.body.same_as(after.body):
                    follow(before, after, relax_functions(module))
        if not self._open:
            self.reset()

    def reset(self) -> None:
        self._open.clear()
        self._latest.clear()
        self._calls_externs.clear()

    def _swap(self, name: str, function: Any) -> Any:
        """Note a function's newest form, and return the one before. Modules reuse names."""
        params = function.params
        key = name, handle(params[0]) if len(params) else 0
        latest, self._latest[key] = self._latest.get(key), function
        return latest


def _models(module: Any) -> dict[str, Any]:
    return {name: f for name, f in relax_functions(module).items() if not is_group(f)}


def read_module(module: Any, names: GivenNames) -> None:
    with importing(names):
        for function in relax_functions(module).values():
            with best_effort:
                read(function)


def _read_export(module: Any, weights: list[tuple[str, Any]], paths: list[tuple[Any, str]]) -> None:
    names = GivenNames()
    with best_effort:
        for expressions, path in paths:
            names.add(expressions, path)
        for function in relax_functions(module).values():
            for var, value in bindings(function.body):
                if type(value) is relax.TupleGetItem and value.tuple_value.name == PACKED_WEIGHTS:
                    names.add_weight(var, weights[value.index][0])
    read_module(module, names)


_follower = Follower()
_FOLLOW_PASSES = PassWatch(
    "TraceLayers", _follower.before_pass, _follower.after_pass, _follower.reset
)
TRACE_LAYERS = all_of(_FOLLOW_PASSES, export_patches(_read_export))
"""While it is held, every pass and every export of an nn.Module is followed."""


def keep_tracing(module: Any) -> None:
    """Follow passes until the module and all that they make of it is gone, or `%unload_ext`."""
    for function in relax_functions(module).values():
        for origin in origins_of(list(function.params))[:1]:
            hold = contextlib.ExitStack()
            hold.enter_context(_FOLLOW_PASSES.held())
            AT_UNLOAD.add(hold.close)
            hold.callback(AT_UNLOAD.discard, hold.close)
            weakref.finalize(origin, hold.close)
