"""Takes the hook's cost out of a model's repeats, and finds the time of the VM's own loop.

A run with no hook is the sum of its calls and of the loop between them. The hook reads each call
too long, by about what it reads for an empty one, and most of what lies between its readings is its
own work. So the loop is what a run with no hook takes beyond its calls.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ...core.findings import SHORTEST_US

Floats = npt.NDArray[np.float64]

_NOISE = 0.04
"""By this share, long calls may differ between the two kinds of repeat without the hook's doing."""
_MOST_TAKEN_OFF = 0.9
_DISTURBED = 0.02
"""The share of the repeats' time spent waiting for a CPU, from which medians no longer add up."""


class TimedRun(NamedTuple):
    elapsed_us: float
    waited_us: float
    """The part of it in which other work held the CPU."""


class HookedRun(NamedTuple):
    run: TimedRun
    readings_us: Floats
    """For each row, the sum over its calls."""
    long_us: float
    """The sum of the readings that are long enough to hold a wait."""
    empty_us: float
    """What the hook read for an empty call, just after the run."""


class Calibrated(NamedTuple):
    samples_us: Floats
    """The mean time of a call, by row and hooked run."""
    loop_us: Floats
    """By hooked run."""
    wall_us: Floats
    """By bare run."""


def calibrate(
    calls: Floats, hooked: Sequence[HookedRun], bare: Sequence[TimedRun], least_loop_us: float
) -> Calibrated:
    """`calls` are those of each row in one run."""
    count, empty_us = calls.sum(), np.array([run.empty_us for run in hooked])
    samples_us = np.array([run.readings_us for run in hooked]).T / calls[:, None] - empty_us
    each_us = np.maximum(np.median(samples_us, axis=1), SHORTEST_US)
    rows_us = calls @ each_us
    in_calls_us, between_us = _on_cpu_us(hooked)
    in_calls_us, between_us = in_calls_us - count * empty_us, between_us + count * empty_us
    most_loop_us = max(float(np.median(between_us)), least_loop_us)
    shape = np.maximum(between_us, least_loop_us) / most_loop_us
    if not bare:
        return Calibrated(samples_us, least_loop_us * shape, np.zeros(0))

    wall_us = np.array([run.elapsed_us for run in bare])
    elapsed_us, waited_us = np.sum([*bare, *(run.run for run in hooked)], axis=0)
    if waited_us > _DISTURBED * elapsed_us:
        # A wait lengthens most runs, but is in a row's median only if that row is long itself.
        # So the wall time gets just as much waiting as the rows hold.
        wall_us += rows_us - np.median(in_calls_us) - [run.waited_us for run in bare]

    # The hook can lengthen a call by no more than all that it costs.
    short_us = np.minimum(each_us, most_loop_us / count)
    noise_us = _NOISE * (rows_us - calls @ short_us)
    left_us, loop_us = float(np.median(wall_us)) - rows_us, least_loop_us
    if most_loop_us > noise_us:
        loop_us = min(max(left_us - noise_us, least_loop_us), most_loop_us)
        # What is still too much is the hook's too: it keeps short calls from overlapping.
        share = np.clip((loop_us - left_us - noise_us) / (calls @ short_us), 0, _MOST_TAKEN_OFF)
        samples_us *= (1 - share * short_us / each_us)[:, None]
    return Calibrated(samples_us, loop_us * shape, wall_us)


def _on_cpu_us(hooked: Sequence[HookedRun]) -> tuple[Floats, Floats]:
    """Each run's time within its readings and between them, both less the waiting."""
    elapsed_us, waited_us = np.array([run.run for run in hooked]).T
    read_us = np.array([run.readings_us.sum() for run in hooked])
    between_us = elapsed_us - read_us
    unexplained_us = waited_us - (between_us - between_us.min())
    within_us = np.clip(unexplained_us, 0, [run.long_us for run in hooked])
    return read_us - within_us, between_us - (waited_us - within_us)
