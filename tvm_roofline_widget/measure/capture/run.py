"""What a recording holds: the calls, their times as observed, and the means to repeat them."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ...core.errors import tvm_cause
from ...core.rows import Kind
from ...core.words import listed
from ...core.work import Argument
from ...tvm_glue.runtime_modules import raw_function
from ...tvm_glue.vm_fields import VmSetup
from ..machine.disturbance import CpuTime
from .build import Build
from .call_stats import CallStats, Sample, decisive, merged
from .kinds import is_generated, kind_without_tir
from .sites import BatchTotals, CallMap, SiteCalls
from .variants import Variants, small_integers

HISTORY_CALLS = 8192


# A call of a kernel or extern, and the address of its tensor at each position.
Call = tuple[CallStats, dict[int, int]]


class CallPattern(NamedTuple):
    """What the calls that share a record have in common."""

    stats: CallStats
    tensors: tuple[int, ...]
    """The positions that have addresses; -1 is the result."""
    result_bytes: int
    sizes: tuple[int, ...]
    """The bytes of each of those tensors."""
    on_cpu: bool
    elements: int | None
    """Of the storage that it allocates."""


class CallsInOrder(Protocol):
    def __len__(self) -> int: ...
    def touching(self, limit: int) -> Iterator[tuple[CallPattern, dict[int, int]]]: ...
    def history(self) -> list[Call]: ...
    def steps(self, limit: int) -> Iterator[tuple[CallPattern, int, dict[int, int]]]: ...


@dataclass
class FirstCall:
    """The user's first call of an entry, which is the one that is repeated."""

    runs: int = 1
    """More if it was a time_evaluator's."""
    samples: dict[CallStats, list[Sample]] = field(default_factory=dict)
    calls: int = 0
    in_order: CallsInOrder | None = None
    """As many of its calls as there was room for."""
    written: set[int] | None = None
    """The addresses that it may write, once someone has asked."""

    def history(self) -> list[Call]:
        return self.in_order.history() if self.in_order else []


@dataclass(eq=False)
class LoggedModule:
    """A VM or a library whose calls are logged."""

    builds: Sequence[Build]
    libraries: Sequence[Any]
    is_vm: bool
    code: CallMap = field(default_factory=CallMap)


@dataclass(frozen=True)
class SavedArguments:
    """The means to repeat an entry's first call."""

    module: Any
    """A library, or the executable of a VM."""
    arguments: tuple[Any, ...]
    owned: tuple[range, ...]
    """Where the tensors lay, in the user's call, whose contents a repeat is sure to get again."""
    vm: VmSetup | None = None
    closure: Any = None
    """Set for a function that `save_function` made."""
    room_bytes: float = math.inf
    """What the cap leaves for more copies."""

    def on_new_vm(self, name: str) -> tuple[Any, Callable[[], Any]]:
        """A VM of our own, and the call on it."""
        assert self.vm is not None
        vm = self.vm.new_vm(self.module)
        name, *stored = [name] if self.closure is None else ["invoke_closure", self.closure]
        return vm, functools.partial(raw_function(vm, name), *stored, *self.arguments)


@dataclass(eq=False)
class Entry:
    """One function that the user called at one set of shapes: a Relax entry, or a kernel."""

    name: str
    kernel: CallStats | None = None
    """Set for a kernel that was called directly."""
    source: LoggedModule | None = None
    loop: CallStats | None = None
    """The row of the VM's own loop, for a model that ran on this CPU."""
    runs: int = 0
    calls: collections.Counter[CallStats] = field(default_factory=collections.Counter)
    shortest_s: float = math.inf
    """The quickest of the user's runs."""
    failed: bool = False
    """One of them did."""
    stateful: bool = False
    """It was not repeated, because a repeat might change something."""
    first: FirstCall = field(default_factory=FirstCall)
    kept: SavedArguments | None = None
    not_kept: str | None = None
    """The reason, if `kept` was wanted."""
    unsafe_reason: str | None = None
    """A reason, found while recording, not to repeat it."""
    batches: list[BatchTotals[CallStats]] = field(default_factory=list)
    sites: dict[tuple[CallStats, int], SiteCalls] = field(default_factory=dict)
    """By row and program counter, but for the VM's bookkeeping."""
    walked: Any = None
    """The `Liveness` of a run that was predicted."""


@dataclass(eq=False)
class Run:
    """Everything recorded. It holds tensors, so it is dropped before the report is made."""

    call_stats: dict[Hashable, CallStats] = field(default_factory=dict)
    """In order of first call."""
    entries: list[Entry] = field(default_factory=list)
    history: collections.deque[Call] = field(
        default_factory=lambda: collections.deque(maxlen=HISTORY_CALLS)
    )
    """The latest calls in order, with their buffers: what decides which data is in cache."""
    notes: dict[str, None] = field(default_factory=dict)
    """Warnings for the report, each once."""
    cpu_time: CpuTime = field(default_factory=CpuTime)
    """While the user's own calls were recorded."""

    def note(self, text: str) -> None:
        self.notes[text] = None

    def note_about(self, names: Sequence[str], text: str) -> None:
        if names:
            self.note(f"{listed(dict.fromkeys(names))} {text}")

    @contextlib.contextmanager
    def tolerating(self, consequence: str) -> Iterator[None]:
        """A failure of our own work in the block becomes a note."""
        try:
            yield
        except Exception as error:
            self.note(f"{consequence}: {tvm_cause(error)}.")

    @property
    def rows(self) -> list[CallStats]:
        """The tallies that have calls."""
        return [stats for stats in self.call_stats.values() if stats.calls]

    @property
    def builds(self) -> list[Build]:
        """Those behind its rows, in order of first call."""
        return list(dict.fromkeys(stats.build for stats in self.rows if stats.build))

    def stats(
        self,
        builds: Sequence[Build],
        owner: Hashable,
        name: str,
        arguments: tuple[Argument, ...],
        *,
        on_cpu: bool = True,
        kind: Kind | None = None,
        device_index: int = 0,
        relayed: bool = False,
    ) -> CallStats:
        """The row of a call. `owner` tells models apart where there is no saved build."""
        build = None
        if kind is None and not is_generated(name):
            build = next((build for build in builds if name in build.functions), None)
        kind = kind or ("kernel" if build else kind_without_tir(name))
        if kind in ("alloc", "vm"):
            arguments, on_cpu, device_index = (), True, 0
        elif kind == "copy":
            arguments = arguments[:1]
        tables = small_integers(arguments) if build and (on_cpu or relayed) else set()
        if build and tables and on_cpu:  # On a GPU, timing needs them all.
            tables &= build.analysis(name).tables
        owner = build or (builds[0] if builds else owner)
        key = (owner, name, decisive(build, name, arguments, tables), device_index)
        stats = self.call_stats.get(key)
        if stats is None:
            stats = self.call_stats[key] = CallStats(build, name, kind, arguments, on_cpu)
            stats.device_index = device_index
            if build and tables:
                stats.variants = Variants(build.analysis(name), keeps_sample=not on_cpu)
        elif stats.arguments != arguments:
            stats.arguments = tuple(map(merged, stats.arguments, arguments))
        stats.in_cache |= relayed
        return stats
