"""Makes one of the user's calls, with a log on it for each recording.

A VM reads its instrument several times in each step, so a change from another thread crashes it.
Only the thread that is about to run a VM is sure that it is idle. So our hook is put on just
before each call, by the thread that makes it, and is taken off just after.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from ..core.rows import Tokens
from . import abi
from .callees import Callee, Runnable
from .hook.log import Log
from .kv_cache import relay_to, tokens_of
from .watched_vm import without_graph


class CallEnd(NamedTuple):
    """How one of the user's calls ended."""

    seconds: float | None
    """None if it failed."""
    skipped: bool = False
    """The user's instrument skipped a part of it."""
    nested_s: float = 0.0
    tokens: Tokens | None = None


class OpenCall(Protocol):
    """A call that one recording is waiting for."""

    log: Log

    def end(self, outcome: CallEnd, result: Any) -> None: ...


class CallListener(Protocol):
    def begin(self, callee: Callee, arguments: Sequence[Any]) -> OpenCall | None:
        """Start to record a call, or return None. It raises no error."""


@dataclass(slots=True)
class _RunningCall:
    runnable: Runnable
    calls: list[OpenCall]
    outer: "_RunningCall | None"
    users: Any = None
    """The user's own instrument."""
    nested_s: float = 0.0
    """The time of the calls inside it, which have rows of their own."""


class _Running(threading.local):
    frame: _RunningCall | None = None


_running = _Running()


def logged_call(
    listeners: Sequence[CallListener],
    callee: Callee,
    function: Callable[..., Any],
    arguments: Sequence[Any],
) -> Any:
    """Call `function(*arguments)`, which runs `callee`, and log that for each listener."""
    outer = _running.frame
    entered = 0.0 if outer is None else perf_counter()
    calls = [call for listener in listeners if (call := listener.begin(callee, arguments))]
    if not calls:
        return function(*arguments)
    frame = _RunningCall(callee.runnable, calls, outer)
    vm = callee.runnable.vm if callee.runnable.is_vm else None
    before = result = seconds = hook = outer_hook = tokens = graphs = None
    try:
        _running.frame = frame
        if vm:
            address = vm.instrument_slot.value
            before = abi.object_at(address) if address else None
            hook = _chain(frame, before)
            vm.set_instrument(hook)
            outer_hook = relay_to(hook)
            if vm.graph_slot is not None:
                graphs = abi.exchange(vm.graph_slot, without_graph())
        start = perf_counter()
        result = function(*arguments)
        seconds = perf_counter() - start
        if calls[0].log.state.relayed:
            tokens = tokens_of(arguments)
    finally:
        if vm and hook is not None:
            if vm.graph_slot is not None and graphs is not None:
                abi.exchange(vm.graph_slot, graphs)
            relay_to(outer_hook)
            if vm.instrument_slot.value == abi.handle(hook):
                vm.set_instrument(before)
        _running.frame = outer
        for call in calls:
            log = call.log
            if vm:
                log.chain_to(None)
            elif seconds is not None:
                log.add(callee.name, arguments, seconds - frame.nested_s)
            call.end(CallEnd(seconds, log.end_run(), frame.nested_s, tokens), result)
        if outer is not None:
            _leave_out(outer, perf_counter() - entered)
    return result


def _chain(frame: _RunningCall, current: Any) -> Any:
    """Link the hooks of a call and the user's instrument, and give the first."""
    outer = frame.outer
    while outer is not None and outer.runnable is not frame.runnable:
        outer = outer.outer
    # Called from one of its own callbacks, the VM has the outer call's hook on it.
    hook = frame.users = current if outer is None else outer.users
    for call in frame.calls:
        call.log.chain_to(hook, ours=call is not frame.calls[0])
        call.log.follow(frame.runnable.vm.pc_address)
        hook = call.log.hook
    return hook


@contextlib.contextmanager
def left_out() -> Iterator[None]:
    """Take the time of the block, which is our own work, off the user's call around it."""
    start = perf_counter()
    yield
    if frame := _running.frame:
        _leave_out(frame, perf_counter() - start)


def _leave_out(frame: _RunningCall, seconds: float) -> None:
    frame.nested_s += seconds
    if frame.runnable.is_vm:
        for call in frame.calls:
            call.log.leave_out(seconds)
