"""The format in which a hook logs calls.

Each finished call adds its nanoseconds to `times`, the address of each of its tensors to
`addresses`, the VM's program counter to `pcs`, and the id of its record to `ids`. Calls that differ
in nothing else share a record, which is written once, to `words`, as these 64-bit words:

    its id, its source, the name's address, the callee, the number of values,
    the values, the name as a C string

The callee is its type index, plus HAS_CALLS if other calls were logged inside this one. For a call
that a relay told of, it is INT | the number of its library << 32.

The first value is the call's result, the rest are its arguments. A value is one of

    INT, BOOL or FLOAT, the number's bits
    TENSOR, rank | dtype << 32, device type | device id << 32, each extent
    TABLE, the same, and then its contents, padded with zeros to whole words
    SHAPE, the product of its extents
    any other type index

So a long run costs a few bytes a call, and nothing has to be decoded while it runs.
"""

import ctypes
import functools
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ...core.work import TABLE_ELEMENTS, Argument, Tables, TensorSpec
from ..abi import BOOL, FLOAT, FUNCTION, INT, SHAPE, TENSOR
from ..tensors import CPU, dtype_name, spec_bytes

MAX_RANK = 32
MAX_VALUES = 4096
MAX_NAME = 4095
TABLE_WORDS = 8 * TABLE_ELEMENTS
"""No table starts later than this in a record."""
MAX_RECORD_WORDS = 5 + MAX_VALUES * (3 + MAX_RANK) + (MAX_NAME + 1) // 8
MAX_RECORD_WORDS += TABLE_WORDS + TABLE_ELEMENTS
TABLE, HAS_CALLS = TENSOR | 1 << 32, 1 << 31
SLOTS = 1 << 17
"""Of the hash table of records: more than a full log can hold of them."""
TICK_NS = 200_000_000
NO_PC = ctypes.c_int64(-1)
"""What the hook reads where no VM makes the call, or its program counter was not found."""

_LOW = 0xFFFFFFFF


class State(ctypes.Structure):
    """What the hook reads and writes. hook.ll has the same fields in the same order."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("clock", "clock_id"),
            "user",  # the next instrument to call, or 0
            "tick",  # called when the log is full, and every TICK_NS
            *("words", "word_count", "word_limit"),  # The limit is also that of addresses.
            *("times", "call_count"),
            *("addresses", "address_count"),
            "last",  # when the last event ended
            "open",  # whether that was the start of a call
            "lead_in",  # time of open calls before the first call inside them
            "next_tick",
            "skipped",  # whether the user's instrument skipped a call
            *("ids", "call_limit"),
            *("slots", "record_count"),
            "source",  # a number for the VM or library that is running
            "given_ns",  # if not 0, the time of the call, which was read elsewhere
            "pc",  # the address of the running VM's program counter, or of NO_PC
            "pcs",
            "ours",  # `user`, if that is a hook of ours, which hears of relayed calls too
            "table_words",  # TABLE_WORDS, or 0 if tables are not to be read
            "relayed",  # whether this run has had a relayed call
        )
    )


@dataclass(frozen=True)
class Segment:
    """The calls that were logged between two readings of the log."""

    words: bytes
    """The records that no earlier segment has. Their ids count on from those."""
    ids: npt.NDArray[np.int32]
    times_ns: npt.NDArray[np.int64]
    addresses: npt.NDArray[np.int64]
    pcs: npt.NDArray[np.int32]


class Record(NamedTuple):
    """One decoded record."""

    source: int
    name: str
    is_relax_function: bool
    result: Argument
    arguments: tuple[Argument, ...]
    on_cpu: bool
    tensors: tuple[int, ...]
    """The position among the arguments of each value that has an address; -1 is the result."""
    passes_function: bool
    elements: int | None
    """The product of its last Shape."""
    device_index: int
    """That of the GPU which holds its tensors, or 0."""
    tables: Tables
    has_calls: bool
    library: int | None
    """Set for a relayed call."""


def decode(words: bytes) -> Iterator[Record]:
    numbers = memoryview(words).cast("q")
    spec_of = functools.cache(lambda dtype, shape: TensorSpec(dtype_name(dtype), shape))
    at = 0
    while at < len(numbers):
        _, source, _, callee, count = numbers[at : at + 5]
        at += 5
        values: list[Argument] = []
        tensors, tables = [], []
        on_cpu, passes_function, elements, index = True, False, None, 0
        for position in range(-1, count - 1):
            kind = numbers[at]
            if kind in (TENSOR, TABLE):
                layout, device = numbers[at + 1 : at + 3]
                start, at = at + 3, at + 3 + (layout & _LOW)
                values.append(spec := spec_of(layout >> 32 & _LOW, tuple(numbers[start:at])))
                if kind == TABLE:
                    size = spec_bytes(spec)
                    tables.append((position, words[8 * at : 8 * at + size]))
                    at += -(-size // 8)
                on_cpu &= device & _LOW == CPU
                index = index or device >> 32
                tensors.append(position)
            elif kind in (INT, BOOL, FLOAT):
                values += struct.unpack_from("d" if kind == FLOAT else "q", words, 8 * (at + 1))
                at += 2
            elif kind == SHAPE:
                values.append(None)
                elements, at = numbers[at + 1], at + 2
            else:
                values.append(None)
                passes_function |= kind == FUNCTION
                at += 1
        end = words.index(0, 8 * at)
        name, at = words[8 * at : end].decode(errors="replace"), end // 8 + 1
        kind = callee % HAS_CALLS
        is_relax = kind not in (FUNCTION, INT)
        call = source, name, is_relax, values[0], tuple(values[1:]), on_cpu, tuple(tensors)
        yield Record(
            *(*call, passes_function, elements, index),
            tables=tuple(tables),
            has_calls=bool(callee & HAS_CALLS),
            library=callee >> 32 if kind == INT else None,
        )
