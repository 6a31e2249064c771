"""The table of a CPU's instructions for sums of products.

A new one is a file with its microkernel, and a row here.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import register_tile
from .scheduler import Problem, StagePlan
from .stages import Stage


class CpuInstruction(NamedTuple):
    """An instruction, and the way to schedule a stage around it."""

    name: str
    microkernel: Callable[[Stage, Problem, int], Iterator[StagePlan]]
    """Given the lanes, it proposes plans for a stage; none if the stage does not suit it."""
    features: frozenset[str] = frozenset()
    """Those that the target must have, by LLVM's names."""
    dtypes: tuple[str, ...] | None = None
    """Those of its operands and then of its sum; None for any."""
    lanes: int | None = None
    """The sums that it updates at once; None for as many as fill a vector."""

    def plans(self, stage: Stage, problem: Problem) -> Iterator[StagePlan]:
        dtypes = (*sorted(read.buffer.dtype for read in stage.reads), stage.dtype)
        fits = self.dtypes is None or (*sorted(self.dtypes[:-1]), self.dtypes[-1]) == dtypes
        if fits and self.features <= problem.cpu.features:
            yield from self.microkernel(
                stage, problem, self.lanes or problem.cpu.lanes(stage.dtype)
            )


INSTRUCTIONS = [
    CpuInstruction("vector multiply-add", register_tile.plans),
]
"""The more special come first."""
