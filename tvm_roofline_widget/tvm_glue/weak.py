"""Weak references to TVM's objects. The ffi counts them, but gives Python no way to make one."""

import ctypes
from collections.abc import Callable
from typing import Any

from . import abi
from .runtime_modules import private_function
from .self_check import self_check

# An object's first word holds both counts. Its strong references together are one weak reference.
_ONE_WEAK = 1 << 32
_DELETER_OFFSET, _FREE_MEMORY = 16, 2
_DELETER = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)


def weak_reference(obj: Any) -> Callable[[], Any]:
    """Like `weakref.ref`. Where that cannot be done safely, the object counts as gone at once."""
    native = self_check().native
    usable = native is not None and abi.counts_are_readable()
    return _WeakReference(obj, native) if usable else lambda: None


class _WeakReference:
    def __init__(self, obj: Any, native: Any) -> None:
        self._compare_and_swap = private_function(native, "compare_and_swap")
        self._address = abi.handle(obj)
        self._counts = abi.word_at(self._address)
        self._delete = _DELETER(abi.word_at(self._address + _DELETER_OFFSET).value)
        self._add(_ONE_WEAK)

    def __call__(self) -> Any:
        while (counts := self._counts.value) % _ONE_WEAK:
            if self._compare_and_swap(self._address, counts, counts + 1):
                obj = abi.object_at(self._address)
                abi.dec_ref(self._address)
                return obj
        return None

    def __del__(self) -> None:
        if self._add(-_ONE_WEAK) == 0 and self._delete:
            self._delete(self._address, _FREE_MEMORY)

    def _add(self, amount: int) -> int:
        while True:
            counts = self._counts.value
            if self._compare_and_swap(self._address, counts, counts + amount):
                return counts + amount
