"""What a recording holds: the calls, their times as observed, and the means to repeat them."""

import collections
import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..base.words import listed
from ..data.rows import Kind
from ..data.work import Argument, Counted, TensorSpec, Traits
from .build import Build

HISTORY_CALLS = 8192
_MOST_SAMPLES = 1024


class Samples:
    """Keeps a bounded number of values, spread evenly over all that were added."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self._stride = 1
        self._seen = 0

    def add(self, value: float) -> None:
        if self._seen % self._stride == 0:
            self.values.append(value)
            if len(self.values) == _MOST_SAMPLES:
                del self.values[1::2]
                self._stride *= 2
        self._seen += 1


@dataclass(eq=False)
class Tally:
    """The calls that make one row."""

    build: Build | None
    """Set for kernels."""
    function: str
    kind: Kind
    arguments: tuple[Argument, ...]
    """A scalar is None if it differs between the calls."""
    on_cpu: bool
    calls: int = 0
    observed: Samples = field(default_factory=Samples)
    """Microseconds a call: the mean of each of the user's runs."""

    @functools.cached_property
    def counted(self) -> Counted | None:
        return self.build.count(self.function, self.arguments) if self.build else None

    @property
    def traits(self) -> Traits:
        """With no counts, it may read and write every argument."""
        return self.counted.traits if self.counted else Traits()

    @property
    def data_dependent(self) -> bool:
        return self.counted is None or self.counted.data_dependent


# A call of a kernel or extern, and the address of its tensor at each position.
Call = tuple[Tally, dict[int, int]]
# The same, with indices into an array of addresses.
LoggedCall = tuple[Tally, tuple[tuple[int, int], ...]]


class History:
    """The latest calls in order, with their buffers: what decides which data is in cache."""

    def __init__(self) -> None:
        self._parts: collections.deque[tuple[Sequence[LoggedCall], Any]] = collections.deque()
        self._calls = 0

    def add(self, steps: Sequence[LoggedCall], addresses: Any) -> None:
        if not steps:
            return
        self._parts.append((steps, addresses))
        self._calls += len(steps)
        while self._calls - len(self._parts[0][0]) >= HISTORY_CALLS:
            self._calls -= len(self._parts.popleft()[0])

    def __iter__(self) -> Iterator[Call]:
        for steps, addresses in self._parts:
            for tally, slots in steps:
                yield tally, {position: int(addresses[index]) for position, index in slots}


@dataclass(eq=False)
class Entry:
    """One function that the user called at one set of shapes: a Relax entry, or a kernel."""

    module: Any
    """The VM or the library; None once there are no `arguments` to repeat it with."""
    name: str
    arguments: tuple[Any, ...] | None
    kernel: Tally | None = None
    """Set for a kernel that was called directly."""
    builds: Sequence[Build] = ()
    owner: Hashable = None
    """As for `Run.tally`."""
    calls: collections.Counter[Tally] = field(default_factory=collections.Counter)
    shortest_s: float = float("inf")
    """The quickest of the user's runs."""
    first_run: History = field(default_factory=History)
    outside: set[tuple[Tally, int]] = field(default_factory=set)
    """The kernel arguments that lie outside the memory which the first run allocated."""
    unsafe_reason: str | None = None
    """A reason, found while recording, not to repeat it."""


@dataclass(eq=False)
class Run:
    """Everything recorded. It holds VMs and tensors, so it is dropped before the report is made."""

    tallies: dict[Hashable, Tally] = field(default_factory=dict)
    """In order of first call."""
    entries: dict[Hashable, Entry] = field(default_factory=dict)
    history: History = field(default_factory=History)
    notes: dict[str, None] = field(default_factory=dict)
    """Warnings for the report, each once."""

    def note(self, text: str) -> None:
        self.notes[text] = None

    def note_about(self, names: Sequence[str], text: str) -> None:
        if names:
            self.note(f"{listed(dict.fromkeys(names))} {text}")

    @property
    def rows(self) -> list[Tally]:
        """The tallies that have calls."""
        return [tally for tally in self.tallies.values() if tally.calls]

    @property
    def builds(self) -> list[Build]:
        """Those behind its rows, in order of first call."""
        return list(dict.fromkeys(tally.build for tally in self.rows if tally.build))

    def tally(
        self,
        builds: Sequence[Build],
        owner: Hashable,
        name: str,
        arguments: tuple[Argument, ...],
        *,
        on_cpu: bool = True,
        kind: Kind | None = None,
    ) -> Tally:
        """The row of a call. `owner` tells models apart where there is no saved build."""
        build = None
        if kind is None and not is_generated(name):
            build = next((build for build in builds if name in build.functions), None)
        kind = kind or ("kernel" if build else _kind_without_tir(name))
        if kind in ("alloc", "vm"):
            arguments, on_cpu = (), True
        elif kind == "copy":
            arguments = arguments[:1]
        key = (build or (builds[0] if builds else owner), name, _decisive(build, name, arguments))
        tally = self.tallies.get(key)
        if tally is None:
            tally = self.tallies[key] = Tally(build, name, kind, arguments, on_cpu)
        elif tally.arguments != arguments:
            pairs = zip(tally.arguments, arguments, strict=True)
            tally.arguments = tuple(old if old == new else None for old, new in pairs)
        return tally


def _decisive(build: Build | None, name: str, arguments: tuple[Argument, ...]) -> Hashable:
    """The arguments that tell one row of a function from another."""
    if all(isinstance(argument, TensorSpec) for argument in arguments):
        return arguments
    counted = build.analysis(name).counted_scalars if build else frozenset()
    return tuple(
        argument if isinstance(argument, TensorSpec) or position in counted else None
        for position, argument in enumerate(arguments)
    )


def logged_call(tally: Tally, positions: Iterable[int]) -> LoggedCall:
    """A call whose addresses are those of its tensors at `positions`, in order."""
    return tally, tuple((position, index) for index, position in enumerate(positions))


def _builtins(names: str) -> frozenset[str]:
    return frozenset(f"vm.builtin.{name}" for name in names.split())


ALLOC_TENSOR = "vm.builtin.alloc_tensor"
TO_DEVICE = "vm.builtin.to_device"
CUDA_GRAPH = "vm.builtin.cuda_graph."

_ALLOC = _builtins("alloc_storage alloc_tensor alloc_shape_heap")
_COPY = _builtins("to_device ensure_zero_offset")
# Despite its name, `copy` moves a reference between registers and touches no data.
_BOOKKEEPING = _builtins(
    "check_func_info check_prim_value_info check_shape_info check_string_info check_tensor_info "
    "check_tuple_info copy invoke_closure make_closure make_prim_value make_shape make_tuple "
    "match_prim_value match_shape null_value read_if_cond reshape shape_of tensor_to_shape "
    "tuple_getitem"
) | {"runtime.TVMTensorCreateView"}
PURE_EXTERNS = frozenset(
    f"relax.run.{name}" for name in ("assert_op", "nonzero", "shape_to_tensor", "unique")
)


def is_generated(name: str) -> bool:
    """A PrimFunc that Relax adds to do arithmetic on shapes and scalars."""
    return name.startswith(("shape_func", "compute_symbolic_expr", "__vmtir__"))


def _kind_without_tir(name: str) -> Kind:
    if name in _ALLOC:
        return "alloc"
    if name in _COPY:
        return "copy"
    return "vm" if name in _BOOKKEEPING or is_generated(name) else "extern"
