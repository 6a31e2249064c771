"""The verdict of `--fail-above`. It passes only what the comparison has shown to be fine."""

import math

from ...core.changes import ComparisonData
from ...core.errors import RooflineError
from .noise import sampling_error


def gate_failure(data: ComparisonData, limit_pct: float) -> str | None:
    """Why the second version fails, or None if it passes. Raises if neither is shown."""
    outputs = data.outputs
    if outputs and outputs.agrees is False:
        return outputs.summary
    if data.speedup is None:
        raise RooflineError("--fail-above needs measured times in both reports.")
    limit, slowdown = 1 + limit_pct / 100, 1 / data.speedup
    change = f"{abs(100 * (slowdown - 1)):.1f}% {'slower' if slowdown > 1 else 'faster'}"
    if data.significant and not _within(slowdown, limit):
        return f"{change}, over the limit of {limit_pct:g}%."
    most = _most_slowdown(data, slowdown)
    if most is None or not _within(most, limit):
        reach = "more" if most is None else f"up to {100 * (most - 1):.1f}%"
        why = data.doubt or next(
            iter(() if most else data.warnings), "Measure with a larger --budget."
        )
        raise RooflineError(
            f"{change}, but the noise could hide a slowdown of {reach}, and the limit is "
            f"{limit_pct:g}%. {why}"
        )
    if outputs and outputs.agrees is None:
        raise RooflineError(f"{outputs.summary} Give real inputs with --inputs FILE.npz.")
    return None


def _most_slowdown(data: ComparisonData, measured: float) -> float | None:
    """The second version's time over the first's, at the worst that the noise allows."""
    before, after = data.before, data.after
    if data.interval:
        return 1 / data.interval.low if data.interval.low > 0 else None
    if before.is_estimate and after.is_estimate:
        return measured
    error = sampling_error(before.rows, after.rows)
    if error is None or data.significant is None:
        return None
    # A busy machine makes a time longer, so the first one's may hide a slowdown.
    return measured * (1 + error) / (1 - min(before.waiting_pct or 0, 99) / 100)


def _within(slowdown: float, limit: float) -> bool:
    return slowdown <= limit or math.isclose(slowdown, limit)
