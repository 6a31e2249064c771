"""Divides the user's samples between calibrating a conversion and judging it."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm

from ...core.errors import RooflineError
from ...core.precision import INT8
from ...measure.runs import as_arrays
from ...models.check_samples import CheckSample, first_sample
from ...models.inputs import realise
from ...models.workload import Workload
from ..model_check import samples_of

NEEDS_SAMPLES = (
    "int8 needs two or more different real samples: half to calibrate on, and half to measure the "
    "cost on. Synthetic inputs would give it the wrong ranges. Pass about 16, as in "
    "samples=[(x1,), (x2,), ...] (on the command line, --samples A.npz B.npz ...)."
)


class DividedSamples(NamedTuple):
    calibrating: Sequence[CheckSample]
    """The layers are ranked on these too."""
    judging: Sequence[CheckSample]
    digest: str


def divided_samples(
    workload: Workload, given: Sequence[Sequence[Any]], precision: str
) -> DividedSamples:
    """They go to the two sides in turn, as they may be sorted. One that repeats counts once."""
    found = [first_sample(workload.calls), *samples_of(workload, given)]
    real = [sample for sample in found if not sample.calls[0].synthetic]
    distinct = {_digest(sample): sample for sample in real or found}
    samples, digest = list(distinct.values()), "".join(distinct)
    if precision != INT8:
        return DividedSamples(samples, samples, digest)
    if not real or len(samples) < 2:
        raise RooflineError(NEEDS_SAMPLES)
    return DividedSamples(samples[::2], samples[1::2], digest)


def _digest(sample: CheckSample) -> str:
    digest = hashlib.sha256()
    for array in as_arrays(realise(sample.calls[0].inputs, tvm.cpu())):
        if array is not None:
            digest.update(repr(array.shape).encode() + np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
