"""Times a KV cache's kernels on a GPU: alone, on the tables of a few of their real calls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm

from ...core.findings import Times
from ...core.work import Argument, Tables, TensorSpec
from ..capture.call_stats import CallStats
from ..machine.device import Device
from .device_arguments import ArgumentSource, HostTensor
from .measurements import blend
from .on_device import KernelJob

WeightedJobs = list[tuple[KernelJob, int]]


def sampled_jobs(stats: CallStats, device: Device, library: Any) -> WeightedJobs:
    """A job for each call that stands for the row, if its tables were read."""
    jobs = []
    for call, weight in stats.variants.sample() if stats.variants else ():
        one = replace(stats, arguments=call.arguments, variants=None)
        values = _values(call.arguments, call.tables)
        jobs.append((KernelJob(one, device, library, values.copy), weight))
    return jobs


def mean_times(jobs: WeightedJobs, found: dict[CallStats, Times]) -> Times | None:
    """Takes the jobs' times out of `found`. A part of them would not give the mean."""
    parts = [(found.pop(job.stats), weight) for job, weight in jobs if job.stats in found]
    return blend(parts) if len(parts) == len(jobs) else None


def _values(arguments: Sequence[Argument], tables: Tables) -> list[ArgumentSource]:
    values: list[ArgumentSource] = list(arguments)
    for at, contents in tables:
        spec = arguments[at]
        assert isinstance(spec, TensorSpec)
        numbers = np.frombuffer(contents, spec.dtype).reshape(spec.shape)
        values[at] = HostTensor(tvm.runtime.tensor(numbers.copy()))
    return values
