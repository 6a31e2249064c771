"""A VM instrument together with the buffers that it logs to."""

import mmap
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt
import tvm_ffi

from ..abi import handle
from .instruments import native_hook, python_hook
from .records import MAX_RECORD_WORDS, Segment, State

_WORD_LIMIT = 1 << 18


class Log:
    """Logs a VM's calls once `hook` is set on it, and hands them to `consume` in segments."""

    def __init__(self, consume: Callable[[Segment], object], native_address: int | None) -> None:
        self.consume = consume
        self.on_tick: Callable[[], object] = lambda: None
        self.user: Any = None
        self._words, self._times, self._addresses = (_buffer() for _ in range(3))
        self._state = state = State(
            words=self._words.ctypes.data,
            word_limit=_WORD_LIMIT,
            times=self._times.ctypes.data,
            addresses=self._addresses.ctypes.data,
        )
        # TVM holds the hook where Python's collector cannot see it, so nothing that the hook
        # keeps alive may lead back to it.
        this = weakref.proxy(self)
        tick = tvm_ffi.convert(lambda: this._tick())
        state.tick = handle(tick)
        state.keep_alive = (tick, self._words, self._times, self._addresses)
        self.native = native_address is not None
        if native_address is not None:
            self.hook = native_hook(native_address, state)
        else:
            self.hook = python_hook(state, lambda: this.user, tick)

    def chain_to(self, instrument: Any) -> None:
        """Have the hook call the user's own instrument, outside the time that it measures."""
        self._state.user = 0 if instrument is None else handle(instrument)
        self.user = instrument

    def drain(self) -> None:
        state = self._state
        if state.call_count:
            segment = Segment(
                self._words[: state.word_count].tobytes(),
                self._times[: state.call_count].copy(),
                self._addresses[: state.address_count].copy(),
            )
            state.word_count = state.call_count = state.address_count = 0
            self.consume(segment)

    def finish_run(self) -> bool:
        """Drain the log after a run, even a failed one. Returns whether a call was skipped."""
        state = self._state
        skipped = bool(state.skipped)
        state.open = state.lead_in = state.skipped = 0
        self.drain()
        return skipped

    def _tick(self) -> None:
        if self._state.word_count >= _WORD_LIMIT:
            self.drain()
        self.on_tick()


def _buffer() -> npt.NDArray[np.int64]:
    # Mapped, so that only the pages in use take memory, and all go back to the system.
    return np.frombuffer(mmap.mmap(-1, 8 * (_WORD_LIMIT + MAX_RECORD_WORDS)), np.int64)
