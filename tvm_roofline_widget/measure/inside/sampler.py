"""Samples the program counter of each thread while a kernel runs, by timers and a signal.

The kernel's assembly is assembled again with a label on each instruction. So the code that runs is
the code that is shown, and no disassembler is needed. It takes over a signal: use a child process.
"""

import contextlib
import ctypes
import itertools
import platform
import random
import re
import signal
import struct
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from importlib import resources
from string import Template
from typing import Any, NamedTuple

import numpy as np
import tvm
from numpy.typing import NDArray

from ...core.errors import RooflineError
from ...core.inspection import THREAD_POOL
from ...tvm_glue.runtime_modules import load_llvm, raw_function
from ...tvm_glue.shared_library import place_of
from .assembly import Assembly

# Where a signal's context holds three registers, and the number of a system call.
_LINUX = {
    "x86_64": {"pc": 168, "sp": 160, "link": 168, "gettid": 186},
    "aarch64": {"pc": 440, "sp": 432, "link": 424, "gettid": 178},
}
_PERIOD_NS = (1_200_000, 1_800_000)
"""In a virtual machine, a signal can cost 35 µs. The period is drawn anew, to follow no rhythm."""
_ROOM = 1 << 20
_MOST_BYTES_PER_LINE = 64
_SA_SIGINFO, _SA_RESTART, _SIGEV_THREAD_ID = 4, 0x10000000, 4
_DROPPED = re.compile(r"\t\.(loc|file|cfi_\w+|globl|weak|hidden|type|size|addrsig\w*)\b")
_CONTEXT = re.compile(r"^@(__TVM\w+|__tvm_ffi_\w+) = .* global ptr null.*", re.M)
"""The pointers that TVM fills in when it loads a library."""


class Shares(NamedTuple):
    """Where the samples fell. Threads that work at the same moment divide it between them."""

    samples: int
    instructions: dict[int, float]
    """The percentage of the time at each instruction, by its number."""
    callees: dict[str, float]
    busy: list[float]
    """The share of a call in which each thread works, from 0 to 1."""


def can_sample() -> bool:
    return sys.platform == "linux" and platform.machine() in _LINUX


class Sampler:
    """A `library` with a copy of the kernel `name`, whose time is noted while `sampling`."""

    def __init__(self, assembly: Assembly, name: str) -> None:
        self._instructions = [each for each in assembly.listing if each.kind]
        self._starts_block = [not a.kind for a, b in itertools.pairwise(assembly.listing) if b.kind]
        count, threads = len(self._instructions), tvm.runtime.num_threads()
        most_bytes = _MOST_BYTES_PER_LINE * len(assembly.listing)
        values = {
            "threads": threads,
            "room": _ROOM,
            "most_bytes": most_bytes,
            "name": _escaped(name),
        }
        template = Template((resources.files(__package__) / "sampler.ll").read_text("utf-8"))
        own = template.substitute(_LINUX[platform.machine()] | values)
        self.library = load_llvm(f"{_as_llvm(assembly, name)}\n{own}")
        table = _array(raw_function(self.library, "sampler.addresses")(), np.int64, 7).tolist()
        state, by_thread, samples, returns, handler, self._start, offsets = table
        self._state = _array(state, np.int64, 3)
        self._ids = _array(by_thread, np.int64, threads, 16)[:, 1]
        self._samples = _array(samples, np.int64, _ROOM, 5)
        self._offsets = _array(offsets, np.int32, count + 1)
        calls = [at + 1 for at, each in enumerate(self._instructions) if each.kind == "call"]
        _array(returns, np.int8, most_bytes)[self._offsets[calls]] = 1
        self._state[2], self._ids[0] = self._offsets[-1], threading.get_native_id()
        self._libc = ctypes.CDLL("librt.so.1", use_errno=True)
        action = struct.pack("P128xi12x", handler, _SA_SIGINFO | _SA_RESTART)
        self._libc.sigaction(signal.SIGPROF, action, None)
        self._timers: dict[int, ctypes.c_void_p] = {}

    @property
    def count(self) -> int:
        """The samples of the first thread so far."""
        return int(np.count_nonzero(self._taken[:, 0] == 0))

    @property
    def _taken(self) -> NDArray[np.int64]:
        return self._samples[: self._state[1]]

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        """Interrupt each thread that has had a task so far."""
        for thread in set(np.flatnonzero(self._ids).tolist()) - self._timers.keys():
            fields = thread, signal.SIGPROF, _SIGEV_THREAD_ID, self._ids[thread]
            timer = ctypes.c_void_p()
            event = struct.pack("qiii44x", *fields)
            if self._libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)):
                raise RooflineError(f"The system gives no timer (error {ctypes.get_errno()}).")
            self._timers[thread] = timer
        period_ns = random.randrange(*_PERIOD_NS)
        self._set_timers(period_ns, random.randrange(1, period_ns))
        try:
            yield
        finally:
            self._set_timers(0, 0)

    def _set_timers(self, period_ns: int, first_ns: int) -> None:
        for timer in self._timers.values():
            self._libc.timer_settime(timer, 0, struct.pack("4q", 0, period_ns, 0, first_ns), None)

    def shares(self) -> Shares:
        taken = self._taken
        each = np.maximum(np.bincount(taken[:, 0], minlength=len(self._ids)), 1)
        working = np.bincount(taken[taken[:, 3] != 0, 0], minlength=len(self._ids))
        instructions, callees = Counter[int](), Counter[str]()
        for thread, pc, back, frame, busy in taken.tolist():
            if not frame and (thread or busy):
                continue  # It waits for a thread that works.
            weight: Any = 1 / (each[thread] * max(busy, 1))
            if 0 <= pc - self._start < self._offsets[-1]:
                # The CPU takes an interrupt once the instruction that it waits for is done.
                at = self._instruction_at(pc)
                instructions[at - (not self._starts_block[at])] += weight
            elif back:
                instructions[at := self._instruction_at(back - 1)] += weight
                callees[self._callee(at, pc) if frame else THREAD_POOL] += weight
        scale = 100 / (sum(instructions.values()) or 1)
        return Shares(
            self.count,
            {at: float(scale * weight) for at, weight in instructions.items()},
            {name: float(scale * weight) for name, weight in callees.most_common()},
            (working / each).tolist(),
        )

    def _instruction_at(self, address: int) -> int:
        return int(np.searchsorted(self._offsets, address - self._start, "right")) - 1

    def _callee(self, call: int, pc: int) -> str:
        """The function that a call names; for one through a register, that which holds `pc`."""
        if named := re.fullmatch(r"(callq|bl) \*?(\w+)(@.*)?", self._instructions[call].text):
            return named[2].removeprefix("__TVM")
        file, symbol = place_of(pc)
        return symbol or (file.name if file else "a routine of TVM's")


def _array(address: int, dtype: Any, *shape: int) -> NDArray[Any]:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


def _escaped(text: str) -> str:
    """Text as a string of LLVM IR holds it."""
    return re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%02x" % byte[0][0], text.encode()).decode()


def _as_llvm(assembly: Assembly, name: str) -> str:
    """The start of a module of LLVM IR that holds the assembly, with each instruction's offset."""
    code, numbers = assembly.code, {at: number for number, at in enumerate(assembly.places)}
    context = {found[1]: found[0] for found in _CONTEXT.finditer(code)}
    launch = "__TVMBackendParallelLaunch"
    context.setdefault(launch, f"@{launch} = global ptr null")
    lines, is_debug = [], False
    for at, line in enumerate(assembly.text):
        is_debug = ".debug_" in line if line.startswith("\t.section") else is_debug
        if is_debug or _DROPPED.match(line) or line.removesuffix(":") in context:
            continue
        line = line.replace(launch, "sampled_launch").replace(".L", ".Lkernel.")
        if at in numbers:
            line = f"{'' if numbers[at] else 'kernel_code: '}.Lat{numbers[at]}: {line}"
            line += f"\n.Lat{len(numbers)}:" * (at == assembly.places[-1])
        lines.append("kernel_entry:" if line.strip('":') == f"__tvm_ffi_{name}" else line)
    lines += ["\t.section .rodata", "\t.p2align 2", "kernel_offsets:"]
    lines += [*(f"\t.long .Lat{n} - kernel_code" for n in range(len(numbers) + 1)), "\t.text"]
    escaped = _escaped("\n".join(lines))
    target = re.findall(r'^!\d+ = (!\{i32 2, !"tvm_target".*)', code, re.M)[0]
    head = re.findall(r"^target .*", code, re.M)
    flags = ["!llvm.module.flags = !{!0}", f"!0 = {target}"]
    return "\n".join([*head, f'module asm "{escaped}"', *context.values(), *flags])
