"""The two instruments that write a log: hook.ll, and a Python one for where that cannot load."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
import time
from collections.abc import Callable
from importlib import resources
from string import Template
from time import perf_counter_ns
from typing import Any

import tvm
import tvm_ffi

from ...core.work import TABLE_DTYPES, TABLE_ELEMENTS
from ...core.writing import scratch_folder
from ..abi import FLOAT, FUNCTION, INT, PYTHON_DATA_OFFSET, SHAPE, TENSOR
from ..tensors import address_of, contents_of, dtype_code
from .records import HAS_CALLS, MAX_NAME, MAX_RANK, MAX_VALUES, SLOTS, TABLE, TICK_NS, State

_FILES = ("hook", "tables", "relay", "fingerprint", "atomic", "divert")
ENTRY_POINTS, NOTICING_ENTRY_POINTS = 14, 2
"""How many divert.ll has. The first ones only count calls, and the others pass them to Python."""
CONTEXTS, CONTEXT_BYTES = 4093, 176
_names: dict[str, ctypes.Array[ctypes.c_char]] = {}


def native_hook(address: int, state: State) -> Any:
    """An instrument that writes to `state` and keeps it alive."""
    state.clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value
    # On macOS, CLOCK_MONOTONIC counts whole microseconds.
    state.clock_id = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
    return tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=state)


def load_native() -> Any:
    """Compile our LLVM IR; None on a platform that it is not written for."""
    if not hasattr(time, "CLOCK_MONOTONIC") or sys.byteorder != "little" or sys.maxsize < 1 << 32:
        return None
    with scratch_folder() as folder:
        (folder / "hook.ll").write_text(_source(), encoding="utf-8")
        return tvm.runtime.load_module(str(folder / "hook.ll"))  # which TVM keeps loaded for good


def _source() -> str:
    # The JIT refuses a module whose triple and data layout are not those of its own builds.
    with tvm.transform.PassContext():
        empty = tvm.get_global_func("target.build.llvm")(tvm.IRModule(), tvm.target.Target("llvm"))
    header = [
        line for line in empty.inspect_source("ll").splitlines() if line.startswith("target ")
    ]
    body, entry_point = Template("\n".join(map(_text, _FILES))), Template(_text("entry_point"))
    entry_points = [
        entry_point.substitute(
            number=n, listener="route" if n >= NOTICING_ENTRY_POINTS else "notice"
        )
        for n in range(ENTRY_POINTS)
    ]
    limits = {"max_rank": MAX_RANK, "max_values": MAX_VALUES, "max_name": MAX_NAME}
    constants = {"slot_mask": SLOTS - 1, "tick_ns": TICK_NS, "data_offset": PYTHON_DATA_OFFSET}
    limits |= {"table_elements": TABLE_ELEMENTS, "table": TABLE, "has_calls": HAS_CALLS}
    constants |= {name: dtype_code(tvm_ffi.dtype(name)) for name in TABLE_DTYPES}
    limits |= {"entries": ENTRY_POINTS, "addresses": 2 + ENTRY_POINTS}
    limits |= {"contexts": CONTEXTS, "context_bytes": CONTEXT_BYTES}
    listed = ", ".join(f"ptr @entry.{n}" for n in range(ENTRY_POINTS))
    main = body.substitute(limits | constants, entry_points=listed)
    return "\n".join([*header, main, *entry_points])


def _text(name: str) -> str:
    return (resources.files(__package__) / f"{name}.ll").read_text(encoding="utf-8")


def c_string(name: str) -> int:
    """The address of a name, which stays valid."""
    if name not in _names:
        _names.setdefault(name, ctypes.create_string_buffer(name.encode()))
    return ctypes.addressof(_names[name])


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
    state: State,
    ids: dict[bytes, int],
    callee: Any,
    name: str,
    values: tuple[Any, ...],
    time_ns: int,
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
