"""What became of each thing that `optimize` could do."""

from typing import Literal, NamedTuple

StepOutcome = Literal["kept", "dropped", "skipped", "not reached"]


class OptimizationStep(NamedTuple):
    """A line of `result.steps()`."""

    name: str
    kind: Literal["rewrite", "kernel"]
    outcome: StepOutcome
    reason: str
    saved_us: float | None = None
    """In one run of the model. Rewrites are not timed one by one."""
