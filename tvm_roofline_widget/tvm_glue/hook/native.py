"""Loads hook.ll, the VM instrument that costs a fraction of a microsecond."""

from __future__ import annotations

import ctypes
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import tvm
import tvm_ffi

from ..abi import PYTHON_DATA_OFFSET
from ..runtime_modules import raw_function
from .records import MAX_RANK, MAX_VALUES, TICK_NS, State


def native_hook(address: int, state: State) -> Any:
    """An instrument that writes to `state` and keeps it alive."""
    state.clock = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value
    # On macOS, CLOCK_MONOTONIC counts whole microseconds.
    state.clock_id = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
    return tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=state)


def load_hook() -> int | None:
    """Compile the hook, and return its address; None on a platform that it is not written for."""
    if not hasattr(time, "CLOCK_MONOTONIC") or sys.byteorder != "little" or sys.maxsize < 1 << 32:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hook.ll")
        path.write_text(_source(), encoding="utf-8")
        module = tvm.runtime.load_module(str(path))  # which TVM keeps loaded for good
    return int(raw_function(module, "hook_address")())


def _source() -> str:
    # The JIT refuses a module whose triple and data layout are not those of its own builds.
    with tvm.transform.PassContext():
        empty = tvm.get_global_func("target.build.llvm")(tvm.IRModule(), tvm.target.Target("llvm"))
    header = [
        line for line in empty.inspect_source("ll").splitlines() if line.startswith("target ")
    ]
    body = Template(resources.files(__package__).joinpath("hook.ll").read_text(encoding="utf-8"))
    constants = {"max_rank": MAX_RANK, "max_values": MAX_VALUES, "tick_ns": TICK_NS}
    return "\n".join([*header, body.substitute(constants, data_offset=PYTHON_DATA_OFFSET)])
