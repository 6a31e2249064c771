"""Hears of the calls that C++ makes of a function object, by replacing its entry point.

That is one word of the object, so it can change while other threads call it. With no recording on,
ours only jumps to the original. hook/divert.ll is the native side.
"""

import collections
import contextlib
import ctypes
import functools
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tvm_ffi

from . import abi
from .hook import native
from .runtime_modules import private_function
from .self_check import probe, self_check

_CPP_ENTRY = abi.HEADER_BYTES + abi.WORD
# Any model checks a tensor that it is given, or allocates one. All VMs share these functions.
_SENTINELS = ("vm.builtin.check_tensor_info", "vm.builtin.alloc_storage")
_PARAMETER = re.compile(
    rb"ErrorContext\(fn=([^,]+), loc=(param[^,]*)(, param=[^,]*, annotation=R\.Tensor)?"
)
_originals: dict[int, int] = {}
"""TVM's entry points, by the one of ours that stands for each."""


class _Context(ctypes.Structure):
    _fields_ = (
        ("hash", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        ("text", ctypes.c_char * native.CONTEXT_BYTES),
    )


class _NativeState(ctypes.Structure):
    """hook/divert.ll has the same fields in the same order."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("python", "thrower", "thread_state", "get")),
        *((name, ctypes.c_int64) for name in ("hook_key", "own_work_key", "foreign", "unhooked")),
        ("originals", ctypes.c_int64 * native.ENTRY_POINTS),
        ("contexts", _Context * native.CONTEXTS),
    )


class Unseen(NamedTuple):
    """Counts of what no recording could see."""

    foreign_calls: int
    """Of diverted functions, from threads that Python does not know."""
    builtin_calls: int
    """By VMs with no hook."""
    contexts: collections.Counter[bytes]
    """Those among them that checked a tensor, by the text for its error."""

    def since(self, earlier: "Unseen") -> "Unseen":
        return Unseen(*map(operator.sub, self, earlier))

    @property
    def runs(self) -> dict[str, int | None]:
        """How many runs each Relax function had; None where the checks do not tell.

        A run checks each parameter that is a tensor once, and a tuple once for each of its tensors.
        """
        checks: dict[str, collections.Counter[bytes]] = {}
        for text, calls in sorted(self.contexts.items()):
            if match := _PARAMETER.match(text):
                name, position, is_tensor = match.groups()
                counts = checks.setdefault(name.decode(errors="replace"), collections.Counter())
                counts[position] += calls if is_tensor else 0
        return {name: max(counts.values()) or None for name, counts in checks.items()}


class _Diversion:
    """The state and the entry points of hook/divert.ll."""

    def __init__(self, module: Any) -> None:
        addresses = map(
            private_function(module, "diversion_address"), range(2 + native.ENTRY_POINTS)
        )
        place, direct, *entry_points = addresses
        self.state = state = _NativeState.from_address(place)
        self.thrower, self.direct = (private_function(module, "fail") for _ in range(2))
        state.thrower, _entry(self.direct).value = abi.handle(self.thrower), direct
        ask = ctypes.pythonapi.PyGILState_GetThisThreadState
        state.thread_state = ctypes.cast(ask, ctypes.c_void_p).value
        state.get = native.c_address("pthread_getspecific")
        state.hook_key, state.own_work_key = native.HOOK.key, native.OWN_WORK.key
        numbered, first = list(enumerate(entry_points)), native.NOTICING_ENTRY_POINTS
        self._free = {True: iter(numbered[:first]), False: iter(numbered[first:])}
        self._taken: dict[tuple[int, bool], int] = {}

    def divert(self, function: Any, *, noticing: bool = False) -> None:
        """Give it an entry point of ours, unless all are taken."""
        entry = _entry(function)
        if not (original := entry.value) or original in _originals:
            return
        if (original, noticing) not in self._taken and (free := next(self._free[noticing], None)):
            number, ours = free
            self.state.originals[number] = _originals[ours] = original
            self._taken[original, noticing] = ours
        entry.value = self._taken.get((original, noticing), original)


def _entry(function: Any) -> ctypes.c_size_t:
    return abi.word_at(abi.handle(function) + _CPP_ENTRY)


@probe
def _diversion() -> _Diversion | None:
    """Set one up, if a function's C entry point is seen to go through the word that we replace."""
    if (module := self_check().native) is None:
        return None
    example, listener = private_function(module, "hook_address"), tvm_ffi.convert(lambda *_: -1)
    bare = tvm_ffi.Function.__from_extern_c__(example())
    if _entry(bare).value or not _entry(example).value:
        return None
    diversion = _Diversion(module)
    diversion.divert(example)
    diversion.state.python = abi.handle(listener)
    try:
        return diversion if example() == -1 else None
    finally:
        diversion.state.python = 0


def can_divert() -> bool:
    return _diversion() is not None


def divert(function: Any) -> None:
    """Send its calls to whoever is `listening`, from now on. It needs `can_divert`."""
    if diversion := _diversion():
        diversion.divert(function)


def undivert(function: Any) -> None:
    if (entry := _entry(function)).value in _originals:
        entry.value = _originals[entry.value]


def entry_points(function: int) -> tuple[int, int]:
    """The C and the C++ entry point of the function at that address, as TVM made them."""
    of_c, of_cpp = (ctypes.c_size_t * 2).from_address(function + abi.HEADER_BYTES)
    return of_c, _originals.get(of_cpp, of_cpp)


def past(address: int) -> Callable[..., Any]:
    """The function there, such that no listener hears of the call. The caller keeps it alive.

    It goes by address, since another thread may change what a handle in Python stands for.
    """
    original = _originals.get(abi.word_at(address + _CPP_ENTRY).value)
    if original and (diversion := _diversion()):
        return functools.partial(diversion.direct, original, address)
    return abi.function_at(address)


@contextlib.contextmanager
def listening(listener: Any) -> Iterator[None]:
    """Have `listener(address, *arguments)` make diverted calls, and count VMs with no hook.

    It is a packed function, which must outlive the block: another thread may still be inside it.
    """
    if (diversion := _diversion()) is None:
        yield
        return
    found = (tvm_ffi.get_global_func(name, allow_missing=True) for name in _SENTINELS)
    sentinels, state = [function for function in found if function is not None], diversion.state
    if state.unhooked:
        ctypes.memset(state.contexts, 0, ctypes.sizeof(state.contexts))
        state.unhooked = 0
    try:
        state.python = abi.handle(listener)
        for function in sentinels:
            diversion.divert(function, noticing=True)
        yield
    finally:
        state.python = 0
        for function in sentinels:
            undivert(function)


def unseen() -> Unseen:
    """The counts so far, while somebody is `listening`."""
    if (diversion := _diversion()) is None:
        return Unseen(0, 0, collections.Counter())
    state = diversion.state
    slots = state.contexts if state.unhooked else ()
    contexts = collections.Counter({slot.text: slot.calls for slot in slots if slot.calls})
    return Unseen(state.foreign, state.unhooked, contexts)
