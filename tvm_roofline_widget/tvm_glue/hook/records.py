"""The format in which a hook logs the VM's calls.

Each finished call adds its nanoseconds to `times`, the address of each of its tensors to
`addresses`, and this record of 64-bit words to `words`:

    name (a C string), the callee's type index, the number of values, the values

The first value is the call's result, the rest are its arguments. A value is one of

    0                                              anything else
    INT, BOOL or FLOAT, the number's bits
    TENSOR, rank | dtype << 32, device type | device id << 32, each extent

Runs that make the same calls have the same words, so these are decoded only once.
"""

import ctypes
import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from ...data.work import Argument, TensorSpec
from ..abi import FLOAT, FUNCTION, TENSOR
from ..tensors import CPU, dtype_name

MAX_RANK = 32
MAX_VALUES = 4096
MAX_RECORD_WORDS = 3 + MAX_VALUES * (3 + MAX_RANK)
TICK_NS = 200_000_000

_LOW = 0xFFFFFFFF


class State(ctypes.Structure):
    """What the hook reads and writes. hook.ll has the same fields in the same order."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("clock", "clock_id"),
            "user",  # the user's own instrument, or 0
            "tick",  # called when the log is full, and every TICK_NS
            *("words", "word_count", "word_limit"),
            *("times", "call_count"),
            *("addresses", "address_count"),
            "last",  # when the last event ended
            "open",  # whether that was the start of a call
            "lead_in",  # time of open calls before the first call inside them
            "next_tick",
            "skipped",  # whether the user's instrument skipped a call
        )
    )


@dataclass(frozen=True)
class Segment:
    """The calls that were logged between two readings of the log."""

    words: bytes
    times_ns: npt.NDArray[np.int64]
    addresses: npt.NDArray[np.int64]


@dataclass(frozen=True)
class Record:
    """One decoded call."""

    name: str
    is_relax_function: bool
    arguments: tuple[Argument, ...]
    on_cpu: bool
    slots: tuple[tuple[int, int], ...]
    """For each tensor: its position among the arguments (-1 for the result), and its address's."""


def decode(words: bytes) -> Iterator[Record]:
    """Decode a segment's words. The VM that they name must still be alive."""
    stream = iter(np.frombuffer(words, np.int64).tolist())
    take = functools.partial(next, stream)
    names: dict[int, str] = {}
    address = 0
    for pointer in stream:
        if pointer not in names:
            names[pointer] = ctypes.string_at(pointer).decode(errors="replace")
        callee, count = take(), take()
        values: list[Argument] = []
        slots = []
        on_cpu = True
        for position in range(-1, count - 1):
            kind = take()
            if kind == TENSOR:
                layout, device = take(), take()
                shape = tuple(take() for _ in range(layout & _LOW))
                values.append(TensorSpec(dtype_name(layout >> 32 & _LOW), shape))
                on_cpu &= device & _LOW == CPU
                slots.append((position, address))
                address += 1
            elif kind == FLOAT:
                values.append(struct.unpack("d", struct.pack("q", take()))[0])
            else:
                values.append(take() if kind else None)
        is_relax = callee != FUNCTION
        yield Record(names[pointer], is_relax, tuple(values[1:]), on_cpu, tuple(slots))
