"""Where the time goes inside one kernel. The annotations say what a report's file may hold."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeVar

from .schema import Count, Flag, Number, SharedText, Text, by_field

InstructionKind = Literal["fma", "arithmetic", "load", "store", "spill", "shuffle", "call", "other"]
OUTSIDE_STAGES = "(other)"
"""The name under which the time stands that no stage has, such as that of checking arguments."""
THREAD_POOL = "TVM's thread pool"
"""The callee of the time in which a parallel loop is started or ended, and no thread works."""
WIDEST_SCALAR = 64
_FEW_SAMPLES = 20
_Heading = TypeVar("_Heading", bound=Hashable)


class AssemblyLine(NamedTuple):
    """An instruction, a label, or a line of a GPU's code."""

    text: Text
    line: Count | None = None
    """The line of the script that it came from, counted from 1."""
    kind: InstructionKind | None = None
    """None unless it is an instruction."""
    vector_bits: Count | None = None
    """The bits that it works on, which for a scalar instruction are those of one number."""
    time_pct: Number | None = None


@dataclass(frozen=True)
class StageRow:
    """One block of a kernel, with the loops that hold it alone."""

    stage: Text
    time_us: Number | None = None
    time_pct: Number | None = None
    flops: Count | None = None
    bytes: Count | None = None
    efficiency_pct: Number | None = None
    operations: Count | None = None
    """The useful ones, on floats and integers."""
    lines: tuple[Count, Count] | None = None
    """Its first and its last line in the script."""
    writes: tuple[Text, ...] = ()
    is_parallel: Flag = False


class ThreadTime(NamedTuple):
    """How one thread of the pool spends a call."""

    thread: Count
    busy_us: Number | None
    waiting_us: Number | None


@dataclass(frozen=True)
class InspectionData:
    """A kernel's code, and the times of its parts. Without `time_us`, all times are None."""

    script: SharedText
    assembly: tuple[Annotated[AssemblyLine, by_field(AssemblyLine)], ...]
    stages: tuple[StageRow, ...]
    time_us: Number | None = None
    """Of one call on its own, while no samples are taken."""
    sampled_us: Number | None = None
    """The same, while they are."""
    samples: Count = 0
    threads: tuple[Annotated[ThreadTime, by_field(ThreadTime)], ...] = ()
    callees: tuple[tuple[Text, Number], ...] = ()
    """Each library function that it calls, with its share of the time."""
    is_undisturbed: Flag = True
    """No thread waited long for a CPU that other work held."""
    advice: Text | None = None
    notes: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        last = self.script.count("\n") + 1
        if any((each.line or 0) > last for each in self.assembly):
            raise ValueError(f"must name no line past the end of its script, which has {last}")

    def resolves(self, stage: StageRow) -> bool:
        """Whether a stage has samples enough for a rate."""
        return (stage.time_pct or 0) / 100 * self.samples >= _FEW_SAMPLES

    def shares(self, key: Callable[[AssemblyLine], _Heading]) -> dict[_Heading, float | None]:
        """The share of the time for each value that `key` has among the instructions."""
        sums: dict[_Heading, float] = defaultdict(float)
        for each in self.assembly:
            if each.kind:
                sums[key(each)] += each.time_pct or 0
        return {name: None if self.time_us is None else pct for name, pct in sums.items()}


def basic_blocks(listing: Sequence[AssemblyLine]) -> list[list[AssemblyLine]]:
    """The runs of a listing that start at a label."""
    starts = [at for at, each in enumerate(listing) if at == 0 or each.kind is None]
    return [list(listing[a:b]) for a, b in itertools.pairwise([*starts, len(listing)])]


def total_pct(instructions: Iterable[AssemblyLine]) -> float:
    return sum(each.time_pct or 0 for each in instructions)
