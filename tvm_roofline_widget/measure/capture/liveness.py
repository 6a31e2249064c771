"""Follows one run call by call, and finds which memory it holds at each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.layers import CallSite, Value
from ...core.rows import computes
from ...core.timeline import Block, MemoryKind
from ...counting.signature import parameters
from .call_stats import CallStats
from .kinds import ALLOC_TENSOR

CACHE_NOTE = "Of a KV cache, only the tensors that it hands to a kernel or the model are counted."


class Span(NamedTuple):
    """Where a tensor lies."""

    address: int
    size: int


@dataclass(eq=False)
class Held:
    """Memory that the run allocates: a VM's storage, or what an extern or a copy returns."""

    first: int
    size: int = 0
    last: int | None = None
    """None for as long as it is held."""
    spans: dict[int, int] = field(default_factory=dict)
    """The sizes of the tensors that were laid in it, by address."""
    contents: list[tuple[int, str | None, str | None]] = field(default_factory=list)
    """The event, name and layer of each result that it took in turn."""
    on_cpu: bool = False


@dataclass
class _Outside:
    """Memory that is there before the run, and after it."""

    size: int
    kind: MemoryKind = "input"
    name: str | None = None
    layer: str | None = None
    on_cpu: bool = False


class Liveness:
    """An event is a call that is not the VM's bookkeeping."""

    def __init__(self) -> None:
        self.calls: list[tuple[CallStats, int]] = []
        """Each with its program counter."""
        self.unknown: str | None = None
        """Why the memory is not known."""
        self.notes: dict[str, None] = {}
        self._events = 0
        self._all: list[Held] = []
        self._live: dict[Held, None] = {}
        self._at: dict[int, Held] = {}
        self._unwritten: set[int] = set()
        self._outside: dict[int, _Outside] = {}
        self._shape_heaps: set[int] = set()
        self._on_gpu = False

    def add_constant(self, span: Span) -> None:
        self._outside.setdefault(span.address, _Outside(span.size, "weight"))

    def allocate(self, size: int = 0) -> Held:
        """By the next event. With no `size`, it is as large as the tensors that are laid in it."""
        held = Held(self._events, size)
        self._all.append(held)
        self._live[held] = None
        return held

    def place(self, held: Held, span: Span) -> None:
        """Lay a new tensor in it."""
        held.spans[span.address] = max(span.size, held.spans.get(span.address, 0))
        self._at[span.address] = held

    def release(self, held: Held) -> None:
        """After the latest event."""
        held.last = self._events - 1
        del self._live[held]

    def holder(self, address: int) -> Held | None:
        """None for memory from outside."""
        held = self._at.get(address)
        if held in self._live:
            return held
        if address not in self._outside:
            for held in self._live:
                if any(start < address < start + size for start, size in held.spans.items()):
                    return held
        return None

    def is_known(self, address: int) -> bool:
        return address in self._outside or self.holder(address) is not None

    def add_call(
        self,
        stats: CallStats,
        pc: int,
        site: CallSite | None,
        tensors: Mapping[int, Span],
        *,
        on_cpu: bool,
    ) -> None:
        """`tensors` are by position, and -1 is the result."""
        self.calls.append((stats, pc))
        works = computes(stats.kind)
        values, layer = (site.arguments, site.layer) if site else ((), None)
        if works and stats.uses_cache:
            self.notes[CACHE_NOTE] = None
        for position, (address, size) in tensors.items():
            value = values[position] if 0 <= position < len(values) else Value()
            if not size:
                continue
            if held := self.holder(address):
                held.on_cpu |= on_cpu
                if address in held.spans:
                    held.spans[address] = max(size, held.spans[address])
                if stats.function == ALLOC_TENSOR:
                    self._unwritten.add(address)
                elif stats.kind != "vm" and (address in self._unwritten or not held.contents):
                    self._unwritten.discard(address)
                    held.contents.append((self._events, value.name or stats.function, layer))
            elif stats.kind == "alloc":
                self._shape_heaps.add(address)  # Each takes a few bytes, and is left out.
            elif address not in self._shape_heaps:
                if stats.in_cache and address not in self._outside:
                    name = f"KV cache: {_parameter_name(stats, position)}"
                    self._outside[address] = _Outside(size, "cache", name)
                found = self._outside.setdefault(address, _Outside(size))
                found.size, found.on_cpu = max(size, found.size), found.on_cpu or on_cpu
                if position < 0 and stats.uses_cache:
                    found.kind = "cache"
                elif value.is_weight:
                    found.kind = "weight"
                found.name, found.layer = found.name or value.name, found.layer or layer
        self._on_gpu |= works and not on_cpu
        self._events += stats.kind != "vm"

    def is_counted(self, on_cpu: bool) -> bool:
        """Of a run on a GPU, the host's memory is left out."""
        return not (self._on_gpu and on_cpu)

    def blocks(self) -> Iterator[Block]:
        """All but the kernels' scratch."""
        end, covered = self._events - 1, 0
        for address, found in sorted(self._outside.items()):
            size = address + found.size - max(address, covered)  # Views overlap.
            covered = max(covered, address + found.size)
            if size > 0 and self.is_counted(found.on_cpu):
                yield Block(found.name, found.layer, found.kind, size, 0, end)
        for held in self._all:
            size, last = held.size or sum(held.spans.values()), held.last
            last = end if last is None else last
            if size and held.first <= last and self.is_counted(held.on_cpu):
                contents = held.contents or [(held.first, None, None)]
                starts = [held.first, *(event for event, _, _ in contents[1:]), last + 1]
                for at, (_, name, layer) in enumerate(contents):
                    if starts[at] < starts[at + 1]:
                        yield Block(name, layer, "activation", size, starts[at], starts[at + 1] - 1)


def _parameter_name(stats: CallStats, position: int) -> str:
    if stats.build is None:
        return "a tensor"
    return parameters(stats.build.functions[stats.function])[position].name
