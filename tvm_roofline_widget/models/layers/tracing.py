"""Follows Relax functions through TVM's passes, and nn.Modules through their export."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn.exporter import Exporter

from ...core.gc_pause import gc_paused
from ...tvm_glue.abi import handle
from ...tvm_glue.pass_patches import PassWatch
from ...tvm_glue.patches import Patches, all_of
from ...tvm_glue.relax_reader import bindings, is_group, relax_functions
from .following import follow
from .origins import origins_of
from .reading import PACKED_WEIGHTS, TOP_LEVEL, GivenNames, given_names, importing, read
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


def read_module(module: Any) -> None:
    for function in relax_functions(module).values():
        with best_effort:
            read(function)


_exporting = threading.local()


def _wrap_export(original: Callable[..., Any]) -> Callable[..., Any]:
    def build(exporter: Any, spec: Any) -> Any:
        _exporting.paths, _exporting.path = {}, TOP_LEVEL
        with best_effort:
            _exporting.paths = {id(m): path for path, m in reversed([*_submodules(spec.module)])}
        try:
            with importing() as names:
                built = original(exporter, spec)
                with best_effort:
                    _name_packed_weights(names, *built[:2])
                read_module(built[0])
                return built
        finally:
            vars(_exporting).clear()

    return build


def _name_packed_weights(names: GivenNames, module: Any, weights: list[tuple[str, Any]]) -> None:
    for function in relax_functions(module).values():
        for var, value in bindings(function.body):
            if type(value) is relax.TupleGetItem and value.tuple_value.name == PACKED_WEIGHTS:
                names.add_weight(var, weights[value.index][0])


def _submodules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Under the paths that nn gives their parameters."""
    if isinstance(module, nn.ModuleList):
        children = enumerate(module)
    else:
        children = (module if isinstance(module, nn.ModuleDict) else vars(module)).items()
    for name, child in children:
        if isinstance(child, nn.Module):
            yield f"{prefix}{name}", child
            yield from _submodules(child, f"{prefix}{name}.")


def _wrap_module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    def call(module: Any, *args: Any, **kwargs: Any) -> Any:
        names, path = given_names(), getattr(_exporting, "paths", {}).get(id(module))
        if names is None or path is None:
            return original(module, *args, **kwargs)
        outer, _exporting.path = _exporting.path, path
        names.add(_expressions((*args, *kwargs.values())), outer)
        try:
            result = original(module, *args, **kwargs)
        finally:
            _exporting.path = outer
        names.add(_expressions(result), path)
        return result

    return call


def _expressions(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_expressions(item) for item in value]
    return value._expr if isinstance(value, nn.Tensor) else None


_follower = Follower()
_FOLLOW_PASSES = PassWatch(
    "TraceLayers", _follower.before_pass, _follower.after_pass, _follower.reset
)
_SEE_EXPORTS = Patches(
    (Exporter, "build", _wrap_export), (nn.Module, "__call__", _wrap_module_call)
)


TRACE_LAYERS = all_of(_FOLLOW_PASSES, _SEE_EXPORTS)
"""While it is held, every pass and every export of an nn.Module is followed."""


def keep_tracing(module: Any) -> None:
    """Follow passes until the module, and all that they make of it, is gone."""
    for function in relax_functions(module).values():
        for origin in origins_of(list(function.params))[:1]:
            hold = contextlib.ExitStack()
            hold.enter_context(_FOLLOW_PASSES.held())
            weakref.finalize(origin, hold.close)
