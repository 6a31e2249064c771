"""Wraps the ways to call a VM or a library, so that unchanged TVM code reports its calls."""

import contextlib
import gc
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tvm
import tvm_ffi
from tvm.relax import VirtualMachine

from .abi import handle
from .patches import Patches, interruptible
from .runtime_modules import LIBRARY_KINDS, VM_KIND, import_tree, raw_function

_VM_METHODS = {
    *("vm_initialization", "save_function", "set_instrument", "invoke_closure", "invoke_stateful"),
    *("set_input", "set_input_with_param_module", "get_output", "get_output_arity"),
    *("get_function_arity", "get_function_param_name"),
}

REMOTE_NOTE = (
    "Calls on a remote device cannot be watched from here. "
    "Use `tvm_roofline_widget.profile(mod, target=target, remote=session)`."
)
ESTIMATED_CALLS_NOTE = (
    "A time_evaluator with min_repeat_ms does not say how often it ran, so `calls` of {!r} is "
    "estimated from its duration."
)

Thunk = Callable[[], Any]
# Given a call's result and seconds, says how many runs it stood for. None is one run.
RunCounter = Callable[[Any, float], int] | None


class CallListener(Protocol):
    """What the wrappers report to."""

    def note(self, text: str) -> None: ...
    def watch(self, vm_module: Any) -> object: ...
    def call(
        self, module: Any, name: str, arguments: Any, call: Thunk, runs: RunCounter
    ) -> Any: ...


_recorders: list[CallListener] = []
_this_thread = threading.local()


def _recorder() -> CallListener | None:
    return _recorders[-1] if _recorders and not getattr(_this_thread, "unwatched", False) else None


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Keep our own runs, such as probes and repeats, out of any recording around them."""
    before = getattr(_this_thread, "unwatched", False)
    _this_thread.unwatched = True
    try:
        yield
    finally:
        _this_thread.unwatched = before


@contextlib.contextmanager
def intercepted(recorder: CallListener) -> Iterator[None]:
    """Send every run inside the block to `recorder`."""
    with interruptible(), _CALLS.held():
        _recorders.append(recorder)
        try:
            _prepare_existing_modules(recorder)
            yield
        finally:
            _recorders.remove(recorder)


def _prepare_existing_modules(recorder: CallListener) -> None:
    """Handle the VMs and libraries that earlier code made, whose calls would bypass us."""
    for module in [obj for obj in gc.get_objects() if type(obj) is tvm.runtime.Module]:
        if not handle(module) or module.kind not in (VM_KIND, *LIBRARY_KINDS):
            continue
        # A handle fetched earlier bypasses us, but a hook on its VM still sees the kernels.
        if module.kind == VM_KIND:
            recorder.watch(module)
        # `lib.main`, which `lib(...)` uses, is cached on first use.
        for name, value in list(vars(module).items()):
            if type(value) is tvm_ffi.Function and raw_function(module, name) is not None:
                delattr(module, name)


def _routed(module: Any, name: str, arguments: Any, call: Thunk, runs: RunCounter = None) -> Any:
    """Make a call, through the recorder if there is one."""
    recorder = _recorder()
    return recorder.call(module, name, arguments, call, runs) if recorder else call()


class WatchedFunction(tvm_ffi.Function):  # type: ignore[misc]
    """A real ffi function whose calls from Python are recorded while a recording is on."""

    def __call__(self, *arguments: Any) -> Any:
        if not _recorders:
            return _call(self, *arguments)
        return _routed(self._module[0], self._name, arguments, lambda: _call(self, *arguments))


_call = tvm_ffi.Function.__call__


def _holder_of(module: Any, name: str, query_imports: bool = False) -> Any:
    """The VM or library that runs the function just fetched; None if it is no model or kernel."""
    if query_imports and raw_function(module, name) is None:
        holders = (part for part in import_tree(module) if raw_function(part, name) is not None)
        module = next(holders)
    if module.kind == VM_KIND:
        return None if name in _VM_METHODS else module
    return module if module.kind in LIBRARY_KINDS and not name.startswith("__tvm") else None


def _wrap_get_function(original: Callable[..., Any]) -> Callable[..., Any]:
    def get_function(module: Any, name: str, query_imports: bool = False) -> Any:
        function = original(module, name, query_imports)
        recorder = _recorder()
        if recorder is None:
            return function
        if module.kind == "rpc" and not name.startswith("tvm."):
            recorder.note(REMOTE_NOTE)
        holder = _holder_of(module, name, query_imports)
        if holder is None:
            return function
        watched = WatchedFunction.__new__(WatchedFunction)
        watched.__move_handle_from__(function)
        watched._module, watched._name = tvm_ffi.Array([holder]), name
        return watched

    return get_function


def _wrap_time_evaluator(original: Callable[..., Any]) -> Callable[..., Any]:
    def time_evaluator(*args: Any, **kwargs: Any) -> Any:
        evaluator, recorder = original(*args, **kwargs), _recorder()
        given = inspect.signature(original).bind(*args, **kwargs)
        given.apply_defaults()
        module, name, _, number, repeat, min_repeat_ms, *_ = given.arguments.values()
        if recorder and module.kind == "rpc":
            recorder.note(REMOTE_NOTE)
        holder: Any = _holder_of(module, name) if recorder else None

        def runs(result: Any, seconds: float) -> int:
            planned = int(1 + number * repeat)  # It makes one call to warm up.
            if not min_repeat_ms or not result.mean:
                return planned
            if holder.kind != VM_KIND and (recorder := _recorder()):
                recorder.note(ESTIMATED_CALLS_NOTE.format(name))
            return max(planned, round(seconds / float(result.mean)))

        def watched(*arguments: Any) -> Any:
            return _routed(holder, name, arguments, lambda: evaluator(*arguments), runs)

        return evaluator if holder is None else watched

    return time_evaluator


def _wrap_set_instrument(original: Callable[..., Any]) -> Callable[..., Any]:
    def set_instrument(vm: Any, *args: Any, **kwargs: Any) -> None:
        original(vm, *args, **kwargs)
        if (recorder := _recorder()) and vm.module.kind == VM_KIND:
            recorder.watch(vm.module)

    return set_instrument


def _wrap_invoke(original: Callable[..., Any]) -> Callable[..., Any]:
    """`invoke_stateful` and `invoke_closure` take their inputs from the VM: seen, not repeated."""

    def invoke(vm: Any, *args: Any, **kwargs: Any) -> Any:
        if vm.module.kind != VM_KIND:
            return original(vm, *args, **kwargs)
        name = args[0] if args and isinstance(args[0], str) else original.__name__
        return _routed(vm.module, name, None, lambda: original(vm, *args, **kwargs))

    return invoke


_CALLS = Patches(
    (tvm.runtime.Module, "get_function", _wrap_get_function),
    (tvm.runtime.Module, "time_evaluator", _wrap_time_evaluator),
    (VirtualMachine, "set_instrument", _wrap_set_instrument),
    (VirtualMachine, "invoke_stateful", _wrap_invoke),
    (VirtualMachine, "invoke_closure", _wrap_invoke),
)
