"""Turns samples of the program counter into each instruction's share of a kernel's time."""

import itertools
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ...core.inspection import THREAD_POOL
from ...tvm_glue.sampler import PcSampler
from ...tvm_glue.shared_library import place_of
from .assembly import Assembly


class SampledShares(NamedTuple):
    """Where the samples fell. Threads that work at the same moment divide it between them."""

    samples: int
    instructions: dict[int, float]
    """The percentage of the time at each instruction, by its number."""
    callees: dict[str, float]
    busy: list[float]
    """The share of a call in which each thread works, from 0 to 1."""


def sampler_of(assembly: Assembly, name: str) -> PcSampler:
    instructions = (each for each in assembly.listing if each.kind)
    calls = [at for at, each in enumerate(instructions) if each.kind == "call"]
    return PcSampler(name, assembly.code, assembly.text, assembly.places, calls)


def shares_of(sampler: PcSampler, assembly: Assembly) -> SampledShares:
    taken, offsets = sampler.taken, sampler.offsets
    listing = [(b.text, not a.kind) for a, b in itertools.pairwise(assembly.listing) if b.kind]
    each = np.maximum(np.bincount(taken[:, 0], minlength=sampler.threads), 1)
    working = np.bincount(taken[taken[:, 3] != 0, 0], minlength=sampler.threads)
    instructions, callees = Counter[int](), Counter[str]()

    def instruction_at(address: int) -> int:
        return int(np.searchsorted(offsets, address - sampler.start, "right")) - 1

    for thread, pc, back, works, busy in taken.tolist():
        if not works and (thread or busy):
            continue  # It waits for a thread that works.
        weight: Any = 1 / (each[thread] * max(busy, 1))
        if 0 <= pc - sampler.start < offsets[-1]:
            # The CPU takes an interrupt once the instruction that it waits for is done.
            _, follows_a_label = listing[at := instruction_at(pc)]
            instructions[at - (not follows_a_label)] += weight
        elif back:
            instructions[at := instruction_at(back - 1)] += weight
            callees[_callee(listing[at][0], pc) if works else THREAD_POOL] += weight
    scale = 100 / (sum(instructions.values()) or 1)
    return SampledShares(
        sampler.count,
        {at: float(scale * weight) for at, weight in instructions.items()},
        {name: float(scale * weight) for name, weight in callees.most_common()},
        (working / each).tolist(),
    )


def _callee(call: str, pc: int) -> str:
    """The function that a call names; for one through a register, that which holds `pc`."""
    if named := re.fullmatch(r"(callq|bl) \*?(\w+)(@.*)?", call):
        return named[2].removeprefix("__TVM")
    file, symbol = place_of(pc)
    is_readable = symbol and not symbol.startswith("_Z")  # C++ mangles its names.
    return str(symbol) if is_readable else file.name if file else "a routine of TVM's"
