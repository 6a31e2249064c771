"""Series of timings, and their medians and spreads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..capture.run import History, Tally
from ..data.findings import Times
from ..data.rows import Timing

# A call that reads no longer than an empty one did take some time; 0 would make its rates infinite.
_SHORTEST_US = 0.001


def summarise(samples_us: Sequence[float], method: Timing) -> Times | None:
    if not samples_us:
        return None
    low, median, high = np.percentile(samples_us, [25, 50, 75]).tolist()
    spread = high - low if len(samples_us) > 1 else None
    return Times(method, max(median, _SHORTEST_US), spread, len(samples_us))


def blend(parts: Sequence[tuple[Times, int]]) -> Times:
    """One figure for timings of the same row in several places, weighted by their calls."""
    times, weights = zip(*parts, strict=True)
    spreads = [part.iqr_us for part in times]
    return Times(
        times[0].method,
        float(np.average([part.median_us for part in times], weights=weights)),
        None if None in spreads else float(np.average(spreads, weights=weights)),
        sum(part.samples for part in times),
    )


@dataclass
class Repeats:
    samples_us: dict[Tally, list[float]] = field(default_factory=dict)
    """For each row, the mean of its calls in each repeat."""
    calls: dict[Tally, int] = field(default_factory=dict)
    """In one repeat."""
    wall_us: list[float] = field(default_factory=list)
    """Repeats with no hook."""
    history: History = field(default_factory=History)
    """Of the last repeat."""
