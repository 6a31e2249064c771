"""Decides which runs may be repeated."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from ..capture.kinds import is_pure_extern
from ..capture.run import Entry
from ..data.work import Traits


def why_not_repeatable(entry: Entry) -> str | None:
    """Why a repeat of this entry might change the user's state; None if it cannot."""
    if entry.unsafe_reason:
        return entry.unsafe_reason
    for tally in entry.calls:
        if tally.kind == "extern" and not is_pure_extern(tally.function):
            return f"it calls {tally.function}, whose effects are unknown"
        if tally.traits.opaque:
            return f"{tally.function} makes a call whose effects are unknown"
    for tally, position in sorted(entry.outside, key=lambda use: (use[0].function, use[1])):
        if tally.kind == "kernel" and tally.traits.may_write(position):
            return f"{tally.function} writes in place to one of its inputs"
    return None


def updated_positions(traits: Traits, buffers: Mapping[int, Hashable]) -> list[int]:
    """Which of a call's tensors it both reads and writes, given the buffer at each position."""
    read = {buffer for position, buffer in buffers.items() if traits.may_read(position)}
    return [at for at, buffer in buffers.items() if traits.may_write(at) and buffer in read]
