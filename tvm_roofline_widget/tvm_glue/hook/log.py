"""A VM instrument together with the buffers that it logs to."""

import ctypes
import mmap
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import tvm_ffi

from ..abi import handle
from .native import c_string, native_hook
from .python_hook import python_hook
from .records import MAX_RECORD_WORDS, MAX_VALUES, NO_PC, SLOTS, TABLE_WORDS, Segment, State

_WORD_LIMIT = 1 << 19
_CALL_LIMIT = 1 << 15
_WORDS_WITH_TABLES = 1 << 23
"""Once its records have taken so many, a log reads no more tables."""
_NOWHERE = ctypes.addressof(NO_PC)


class Position(NamedTuple):
    """A place in a log, between two calls."""

    calls: int
    addresses: int
    words: int


class Log:
    """Logs calls while `hook` is set on a VM, and hands them to `consume` in segments.

    One thread at a time may use it.
    """

    def __init__(self, consume: Callable[[Segment], object], native_address: int | None) -> None:
        self.consume = consume
        self.on_tick: Callable[[], object] = lambda: None
        self._buffers = buffers = {
            "words": _buffer(np.int64, _WORD_LIMIT + MAX_RECORD_WORDS),
            "addresses": _buffer(np.int64, _WORD_LIMIT + MAX_VALUES),
            "times": _buffer(np.int64, _CALL_LIMIT),
            "ids": _buffer(np.int32, _CALL_LIMIT),
            "pcs": _buffer(np.int32, _CALL_LIMIT),
            "slots": _buffer(np.int32, SLOTS),
        }
        self._words_read = self._words_drained = 0
        self.lock = threading.Lock()
        """With it, another thread may take a `segment`."""
        self.state = state = State(**{name: array.ctypes.data for name, array in buffers.items()})
        state.word_limit, state.call_limit = _WORD_LIMIT, _CALL_LIMIT
        state.pc, state.table_words = _NOWHERE, TABLE_WORDS
        # TVM holds the hook where Python's collector cannot see it, so nothing that the hook
        # keeps alive may lead back to it.
        this, place = weakref.ref(self), ctypes.addressof(state)

        def tick() -> None:
            if log := this():
                log._tick()
            else:  # Ctrl-C came while the hook was being taken off, and it is still on a VM.
                _forget_calls(State.from_address(place), records_too=True)

        state.keep_alive, state.tick_function = buffers, tvm_ffi.convert(tick)
        state.tick = handle(state.tick_function)
        self.native = native_address is not None
        if native_address is not None:
            self.hook = native_hook(native_address, state)
        else:
            self.hook = python_hook(state, state.tick_function)

    def chain_to(self, instrument: Any, *, ours: bool = False) -> None:
        """Have the hook call another instrument, outside the time that it measures."""
        self.state.user = 0 if instrument is None else handle(instrument)
        self.state.ours = self.state.user if ours else 0
        self.state.user_function = instrument

    def skip_tables(self) -> None:
        """From now on, log no tensor's contents."""
        self.state.table_words = 0

    def follow(self, pc_address: int | None) -> None:
        """Log a VM's program counter, until `end_run`. The VM must live that long."""
        self.state.pc = pc_address or _NOWHERE

    def add(self, name: str, arguments: Sequence[Any], seconds: float) -> None:
        """Log a call that no VM made."""
        state = self.state
        state.given_ns = max(1, int(1e9 * seconds))
        try:
            self.hook(None, c_string(name) if self.native else name, False, None, *arguments)
        finally:
            state.given_ns = 0

    def leave_out(self, seconds: float) -> None:
        """Take time off the call that is running."""
        self.state.last += int(1e9 * seconds)

    def end_run(self) -> bool:
        """End a run, even a failed one, and return whether a call was skipped."""
        state = self.state
        skipped = bool(state.skipped)
        state.open = state.lead_in = state.skipped = state.relayed = 0
        state.pc = _NOWHERE
        return skipped

    @property
    def position(self) -> Position:
        state = self.state
        return Position(state.call_count, state.address_count, state.word_count)

    def segment(self, end: Position) -> Segment:
        """What has not been drained, up to `end`. The hook may be writing past that."""
        return Segment(
            self._buffers["words"][self._words_read : end.words].tobytes(),
            self._buffers["ids"][: end.calls].copy(),
            self._buffers["times"][: end.calls].copy(),
            self._buffers["addresses"][: end.addresses].copy(),
            self._buffers["pcs"][: end.calls].copy(),
        )

    def drain(self) -> None:
        state = self.state
        with self.lock:
            if state.call_count:
                segment = self.segment(self.position)
                _forget_calls(state, records_too=state.word_count >= _WORD_LIMIT)
                self._words_read = state.word_count
                self._words_drained += len(segment.words) // 8
                if self._words_drained >= _WORDS_WITH_TABLES:
                    self.skip_tables()
                self.consume(segment)

    def _tick(self) -> None:
        calls, addresses, words = self.position
        if calls >= _CALL_LIMIT or max(addresses, words) >= _WORD_LIMIT:
            self.drain()
        self.on_tick()


def _forget_calls(state: State, *, records_too: bool) -> None:
    state.call_count = state.address_count = 0
    if records_too:
        ctypes.memset(state.slots, 0, 4 * SLOTS)
        state.word_count = 0


def _buffer(dtype: type[np.signedinteger[Any]], size: int) -> npt.NDArray[Any]:
    # Mapped, so that only the pages in use take memory, and all go back to the system. Private,
    # so that a forked process cannot write to it.
    nbytes = size * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype)
