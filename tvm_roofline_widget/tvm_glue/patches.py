"""Temporary replacements of TVM's attributes."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tvm_ffi

from ..core.errors import RooflineError


class SharedContext:
    """A context that is entered by its first holder and left by its last, on whichever threads."""

    def __init__(self, context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._context = context
        self._holders = 0
        self._undo = contextlib.ExitStack()
        self._lock = threading.RLock()  # A finalizer may let go of it.

    @property
    def on(self) -> bool:
        return self._holders > 0

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(self._context())
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


def all_of(*contexts: SharedContext) -> SharedContext:
    @contextlib.contextmanager
    def hold_all() -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for context in contexts:
                undo.enter_context(context.held())
            yield

    return SharedContext(hold_all)


class Patches(SharedContext):
    """A set of wrappers that stays on while anyone holds it: all of them, or none.

    Each is `(owner, attribute, wrap)`, where `wrap(original)` gives the replacement. A
    replacement that outlives the last holder, because somebody kept it, calls the original.
    """

    def __init__(self, *wrappers: tuple[Any, str, Callable[[Any], Any]]) -> None:
        super().__init__(self._applied)
        self._wrappers = wrappers

    @contextlib.contextmanager
    def _applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for owner, name, wrap in self._wrappers:
                if not hasattr(owner, name):
                    raise RooflineError(
                        f"This TVM has no {owner.__name__}.{name}, which we wrap to see its builds "
                        "and runs. Install apache-tvm 0.26 or 0.27 from PyPI."
                    )
                original = getattr(owner, name)
                replacement = functools.wraps(original)(wrap(original))
                undo.callback(_restore, owner, name, vars(owner).get(name), replacement)
                setattr(owner, name, replacement)
            yield


def _restore(owner: Any, name: str, own: Any, replacement: Any) -> None:
    if vars(owner).get(name) is not replacement:
        return  # Somebody has wrapped ours since; theirs must stay.
    if own is None:
        delattr(owner, name)
    else:
        setattr(owner, name, own)


@contextlib.contextmanager
def _interrupt_registered() -> Iterator[None]:
    types, names = tvm_ffi.core.ERROR_NAME_TO_TYPE, tvm_ffi.core.ERROR_TYPE_TO_NAME
    if KeyboardInterrupt in names:
        yield
        return
    tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)
    try:
        yield
    finally:
        del types[names.pop(KeyboardInterrupt)]


interruptible = SharedContext(_interrupt_registered).held
"""Lets Ctrl-C in a callback come out of TVM as itself, and not as an empty RuntimeError."""
