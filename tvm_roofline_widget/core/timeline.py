"""One run call by call, with the memory that it holds."""

import functools
import itertools
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, get_args

from .schema import Count, Flag, Number, SharedText, Text, by_field

MemoryKind = Literal["weight", "input", "activation", "scratch", "cache"]


class Event(NamedTuple):
    """One call of a kernel or an extern, an allocation or a copy."""

    row: Count
    """An index into the rows of what holds the timeline."""
    layer: SharedText | None
    start_us: Number
    time_us: Number | None
    """In an estimate, its time at the roof. With None, it takes no room on the timeline."""


class Block(NamedTuple):
    """A stretch of memory, and the first and the last event during which it is held."""

    name: SharedText | None
    layer: SharedText | None
    kind: MemoryKind
    bytes: Count
    first: Count
    last: Count


@dataclass(frozen=True)
class Timeline:
    """One run of one entry. The gaps between its events are the VM's bookkeeping and its loop."""

    entry: Text
    events: tuple[Annotated[Event, by_field(Event)], ...]
    blocks: tuple[Annotated[Block, by_field(Block)], ...] | None = None
    """The memory that it holds; None if that is not known."""
    notes: tuple[Text, ...] = ()
    """What a reader must know: why the memory is unknown, or what is left out."""
    largest: Flag = True
    """No other run of its entry had larger tensors."""

    @property
    def kinds(self) -> list[MemoryKind]:
        """The kinds of memory that it holds."""
        held = {block.kind for block in self.blocks or ()}
        return [kind for kind in get_args(MemoryKind) if kind in held]

    def live_bytes(self, kind: MemoryKind | None = None) -> list[int]:
        """The memory that is held during each event: all of it, or that of one kind."""
        steps = [0] * (len(self.events) + 1)
        for block in self.blocks or ():
            if kind in (None, block.kind):
                steps[block.first] += block.bytes
                steps[block.last + 1] -= block.bytes
        return list(itertools.accumulate(steps[:-1]))

    @functools.cached_property
    def peak(self) -> int | None:
        """The event during which most memory is held. Of equals, the last, when most is filled."""
        if self.blocks is None or not self.events:
            return None
        live = self.live_bytes()
        return len(live) - 1 - live[::-1].index(max(live))

    @property
    def at_peak(self) -> list[Block]:
        """The blocks that are held at the peak, largest first."""
        peak = self.peak
        held = (b for b in self.blocks or () if peak is not None and b.first <= peak <= b.last)
        return sorted(held, key=lambda block: -block.bytes)

    @functools.cached_property
    def peak_bytes(self) -> int | None:
        return None if self.peak is None else sum(block.bytes for block in self.at_peak)
