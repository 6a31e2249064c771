"""Wraps the steps of `tirx.build`, to see the TIR of every library that it makes."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tvm

from .patches import Patches, interruptible
from .saved_tir import SaveLoweredTIR, prim_funcs, without_targets

# Every route to a library ends in this module's `build`, even one imported before we loaded.
_BUILD_MODULE = importlib.import_module("tvm.tirx.build")

_lowering = threading.local()


def build_patches(
    on_library: Callable[[Any, Mapping[str, Any], Any], None],
    on_reload: Callable[[Any, Any], None],
) -> Patches:
    """Patches that call `on_library(library, functions, target)` after each build, and
    `on_reload(module, runnable)` when a library of C source is compiled and loaded again."""

    def wrap_pipeline_getter(original: Callable[..., Any]) -> Callable[..., Any]:
        def get_pipeline(*args: Any, **kwargs: Any) -> Any:
            found = original(*args, **kwargs)
            if not patches.on or sys._getframe(1).f_globals is not vars(_BUILD_MODULE):
                return found
            pipeline, *finalizers = found
            return (lambda module: _lower_and_save(pipeline, module), *finalizers)

        return get_pipeline

    def wrap_codegen(original: Callable[..., Any]) -> Callable[..., Any]:
        def tir_to_runtime(*args: Any, **kwargs: Any) -> Any:
            saved = vars(_lowering).pop("saved", None)
            library = original(*args, **kwargs)
            if saved is not None:
                on_library(library, *saved)
            return library

        return tir_to_runtime

    def wrap_jit(original: Callable[..., Any]) -> Callable[..., Any]:
        def jit(executable: Any, *args: Any, **kwargs: Any) -> Any:
            runnable = original(executable, *args, **kwargs)
            if patches.on and not runnable.same_as(executable.mod):
                on_reload(executable.mod, runnable)
            return runnable

        return jit

    patches = Patches(
        (tvm.tirx, "get_tir_pipeline", wrap_pipeline_getter),
        (tvm.tirx, "get_default_tir_pipeline", wrap_pipeline_getter),
        (_BUILD_MODULE, "tir_to_runtime", wrap_codegen),
        (tvm.runtime.Executable, "jit", wrap_jit),
    )
    return patches


def _lower_and_save(pipeline: Any, module: Any) -> Any:
    saved = SaveLoweredTIR()
    saved.functions.update(without_targets(module))
    targets = [f.attrs["target"] for f in prim_funcs(module).values() if "target" in f.attrs]
    _lowering.saved = None
    with interruptible(), _with_instrument(saved):
        lowered = pipeline(module)
    if targets:
        # Shape functions are bound to the host, so a device's target outranks it.
        target = max(targets, key=lambda t: ("cpu" not in t.keys, t.host is not None))
        _lowering.saved = saved.functions, target
    return lowered


@contextlib.contextmanager
def _with_instrument(instrument: Any) -> Iterator[None]:
    """Add an instrument to the current PassContext.

    Entering a copy of the context, or `override_instruments`, would fire the enter and exit
    hooks of the user's own instruments a second time. Setting the field does not.
    """
    context = tvm.transform.PassContext.current()
    fields = type(context).__tvm_ffi_type_info__.fields
    assign = next(field.setter for field in fields if field.name == "instruments")
    users = context.instruments
    assign(context, [*users, instrument])
    try:
        yield
    finally:
        assign(context, users)
