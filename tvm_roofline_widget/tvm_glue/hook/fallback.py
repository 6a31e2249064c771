"""The VM instrument in Python, for where hook.ll cannot load. It writes the same records."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import tvm_ffi

from ..abi import FLOAT, FUNCTION, INT, TENSOR
from ..tensors import address_of, dtype_code
from .records import MAX_RANK, MAX_VALUES, TICK_NS, State

_names: dict[str, ctypes.Array[ctypes.c_char]] = {}


def python_hook(state: State, user: Callable[[], Any], tick: Callable[[], None]) -> Any:
    """An instrument that writes to `state`; `user()` gives the instrument to chain to, if any."""

    def hook(callee: Any, name: str, before: bool, *values: Any) -> Any:
        now = perf_counter_ns()
        answer = None
        if before:
            state.lead_in += now - state.last if state.open else 0
        else:
            own_ns = now - state.last
            if not state.open:
                own_ns, state.lead_in = own_ns + state.lead_in, 0
            _write(state, callee, str(name), values[:MAX_VALUES], own_ns)
            if state.word_count >= state.word_limit or now >= state.next_tick:
                state.next_tick = now + TICK_NS
                tick()
        state.open = 0
        if state.user:
            answer = user()(callee, name, before, *values)
        if before and isinstance(answer, int) and answer == 1:
            state.skipped = 1
        else:
            state.open = before
        state.last = perf_counter_ns()
        return answer

    return tvm_ffi.convert(hook)


def _write(state: State, callee: Any, name: str, values: tuple[Any, ...], time_ns: int) -> None:
    if name not in _names:
        _names[name] = ctypes.create_string_buffer(name.encode())
    callee_type = FUNCTION if isinstance(callee, tvm_ffi.Function) else 0
    words = [ctypes.addressof(_names[name]), callee_type, len(values)]
    addresses = []
    for value in values:
        if isinstance(value, tvm_ffi.Tensor) and value.ndim <= MAX_RANK:
            device = value.device.dlpack_device_type() | value.device.index << 32
            words += [TENSOR, value.ndim | dtype_code(value.dtype) << 32, device, *value.shape]
            addresses.append(address_of(value))
        elif isinstance(value, int):
            words += [INT, value]
        elif isinstance(value, float):
            words += [FLOAT, *struct.unpack("q", struct.pack("d", value))]
        else:
            words.append(0)
    state.word_count = _append(state.words, state.word_count, words)
    state.address_count = _append(state.addresses, state.address_count, addresses)
    state.call_count = _append(state.times, state.call_count, [time_ns])


def _append(buffer: int, used: int, values: list[int]) -> int:
    ctypes.memmove(buffer + 8 * used, struct.pack(f"{len(values)}q", *values), 8 * len(values))
    return used + len(values)
