"""An instrument in Python that writes the same log as hook.ll, for where that cannot load."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import Any

import tvm_ffi

from ..abi import FLOAT, FUNCTION, INT, SHAPE, TENSOR
from ..tensors import address_of, contents_of, dtype_code
from .records import HAS_CALLS, MAX_NAME, MAX_RANK, MAX_VALUES, TABLE, TICK_NS, State


def python_hook(state: State, tick: Callable[[], None]) -> Any:
    """An instrument that does what the native one does."""
    ids: dict[bytes, int] = {}

    def hook(callee: Any, name: str, before: bool, *values: Any) -> Any:
        now = perf_counter_ns()
        answer, relayed = None, isinstance(callee, int)
        if before:
            state.lead_in += now - state.last if state.open or relayed else 0
        else:
            state.relayed |= relayed
            own_ns = now - state.last
            if not state.open:
                own_ns, state.lead_in = own_ns + state.lead_in, 0
            _write(state, ids, callee, str(name), values[:MAX_VALUES], state.given_ns or own_ns)
            full = max(state.word_count, state.address_count) >= state.word_limit
            if full or state.call_count >= state.call_limit or now >= state.next_tick:
                state.next_tick = now + TICK_NS
                tick()
        state.open = 0
        if state.ours if relayed else state.user:
            answer = state.user_function(callee, name, before, *values)
        if before and isinstance(answer, int) and answer == 1:
            state.skipped = 1
        else:
            state.open = before
        state.last = perf_counter_ns()
        return answer

    return tvm_ffi.convert(hook)


def _write(
    state: State, ids: dict[bytes, int], callee: Any, name: str, values: Sequence[Any], time_ns: int
) -> None:
    kind = FUNCTION if isinstance(callee, tvm_ffi.Function) else 0
    kind = INT | callee << 32 if isinstance(callee, int) else kind | HAS_CALLS * (not state.open)
    words = [state.source, 0, kind, len(values)]
    table_words = 0 if name.startswith("vm.") else state.table_words
    addresses = []
    for at, value in enumerate(values):
        if isinstance(value, tvm_ffi.Tensor) and value.ndim <= MAX_RANK:
            device = value.device.dlpack_device_type() | value.device.index << 32
            table = contents_of(value) if at and len(words) < table_words else None
            layout = value.ndim | dtype_code(value.dtype) << 32
            words += [TENSOR if table is None else TABLE, layout, device, *value.shape]
            if table:
                words += memoryview(table + bytes(-len(table) % 8)).cast("q")
            addresses.append(address_of(value))
        elif isinstance(value, tvm_ffi.Shape):
            words += [SHAPE, math.prod(value)]
        elif isinstance(value, int):
            words += [INT, value]
        elif isinstance(value, float):
            words += [FLOAT, *struct.unpack("q", struct.pack("d", value))]
        else:
            words.append(FUNCTION if isinstance(value, tvm_ffi.Function) else 0)
    text = name.encode()[:MAX_NAME]
    record = struct.pack(f"{len(words)}q{len(text) // 8 * 8 + 8}s", *words, text)
    if not state.word_count:
        ids.clear()
    if record not in ids:
        ids[record], state.record_count = state.record_count, state.record_count + 1
        state.word_count = _append(
            state.words, state.word_count, [ids[record], *memoryview(record).cast("q")]
        )
    ctypes.c_int32.from_address(state.ids + 4 * state.call_count).value = ids[record]
    ctypes.memmove(state.pcs + 4 * state.call_count, state.pc, 4)
    state.address_count = _append(state.addresses, state.address_count, addresses)
    state.call_count = _append(state.times, state.call_count, [time_ns])


def _append(buffer: int, used: int, values: list[int]) -> int:
    ctypes.memmove(buffer + 8 * used, struct.pack(f"{len(values)}q", *values), 8 * len(values))
    return used + len(values)
