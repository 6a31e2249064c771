"""What was found out about a run, before it is held to any roof."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .rows import Amounts, Kind, Part, Timing, Tokens
from .timeline import Timeline
from .work import Argument, Counted, RealCall, TensorSpec

# A call that reads no longer than an empty one did take some time; 0 would make its rates infinite.
SHORTEST_US = 0.001


@dataclass(frozen=True)
class Times:
    """The time of one call of a row, its spread, and how it was measured."""

    method: Timing
    time_us: float
    iqr_us: float | None
    samples: int


@dataclass(frozen=True)
class LoopNest:
    """The loops around a kernel's busiest store, and the library calls in the whole kernel."""

    inner_extent: int | None = None
    """The trips of the innermost loop; None if they are symbolic."""
    inner_reduces: bool = False
    accumulators: int | None = None
    """The elements that one step of the innermost reduction updates; None if it has none."""
    initialises_inside: bool = False
    """Each step of that reduction tests whether it is the first."""
    reduction_stride: int = 0
    """The most elements by which a step of that reduction moves an operand, where known."""
    reduction_operand: str | None = None
    math: tuple[str, ...] = ()
    """The math functions that no CPU has an instruction for."""


@dataclass(frozen=True)
class TirFacts:
    """What a kernel's saved TIR and its target say about it, beyond its counts."""

    script: str | None = None
    operators: tuple[str, ...] = ()
    nest: LoopNest | None = None
    fusion_ran: bool = False
    """Its module went through TVM's fusion passes."""
    vector_bits: int | None = None
    cuda_arch: str | None = None
    shared_buffers: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each parameter that is named after one of several values that it takes, and those."""


@dataclass(frozen=True)
class Host:
    """The CPU that a run took place on, whichever machine's roofs it is held to."""

    name: str
    threads: int | None
    vector_bits: int | None


class Reuse(NamedTuple):
    """The bytes of a kernel that were last used equally long ago."""

    size: int
    """Bytes read plus bytes written."""
    distance: int
    """The distinct bytes that were touched since."""
    written: int


@dataclass(frozen=True)
class WeightUse:
    """What a kernel does with the model's weights, as far as its call sites are known."""

    only_calls: int = 0
    """Its calls that read nothing else, and so give the same result in every run."""
    widened_bytes: int = 0
    """The size of the int32 weights that it makes or sums over, if they hold 8-bit values."""
    largest: TensorSpec | None = None
    """Of the weights that it reads."""


@dataclass(frozen=True)
class Finding:
    """The facts about one row."""

    function: str
    kind: Kind
    arguments: tuple[Argument, ...]
    calls: int
    times: Times | None = None
    counted: Counted | None = None
    on_cpu: bool = True
    build: int | None = None
    """Which of the run's builds holds its TIR."""
    reuse: tuple[Reuse, ...] = ()
    """Where its data comes from, over any number of calls."""
    producers: tuple[int, ...] = ()
    """The rows that wrote its inputs."""
    tir: TirFacts = TirFacts()
    parts: tuple[Part, ...] = ()
    weights: WeightUse = WeightUse()
    device_index: int = 0
    """Which GPU it ran on."""
    on_other_gpu: bool = False
    """That is another model of GPU than the one whose roofs the report has."""
    example: RealCall | None = None
    """Its heaviest call, if synthetic integers could not stand for those that it needs."""


@dataclass(frozen=True)
class Suggestion:
    """The main step of a kernel's first candidate schedule, for the advice to name."""

    rule: str
    """The name of its file in `optimizer/rules/`."""
    step: str
    """An imperative clause, with no full stop."""


class ScheduleRules(Protocol):
    """What the rules say of a row's CPU kernel. That takes time, so advice asks only on need."""

    def suggestion(self, finding: Finding) -> Suggestion | None: ...
    def registers(self, finding: Finding) -> int | None: ...


class RunCalls(NamedTuple):
    """One of the user's runs, or several of one entry that were only summed."""

    entry: str
    number: int
    rows: tuple[tuple[int, int, float | None, Amounts | None], ...]
    """The index of each row that it called, those calls, their microseconds and their work."""
    tokens: Tokens | None = None


@dataclass(frozen=True)
class Findings:
    """The facts about a whole run."""

    rows: tuple[Finding, ...]
    """In order of first call."""
    wall_time_us: float | None = None
    sequence: tuple[int, ...] = ()
    """Indices into `rows`: the kernel and extern calls of one run of each entry."""
    notes: tuple[str, ...] = ()
    host: Host | None = None
    waiting_pct: float | None = None
    """The share of the timed period in which the run waited for a CPU; None if not known."""
    runs: tuple[RunCalls, ...] = ()
    timelines: tuple[Timeline, ...] = ()
    wall_observed: bool = False
    fused_layers: Mapping[str, str] = field(default_factory=dict)
    peer_version: str | None = None
    """That of ONNX Runtime, if the run was its own."""

    @property
    def total_us(self) -> float:
        """Of all the calls that have a time."""
        return sum(row.calls * row.times.time_us for row in self.rows if row.times)
