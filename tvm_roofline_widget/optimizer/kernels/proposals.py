"""Where implementations come from: our rules, dlight and MetaSchedule."""

import importlib
import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import tvm
from tvm.s_tir import dlight, meta_schedule

from ...core.work import Argument
from ...measure.machine.device import Device
from ...tvm_glue.patches import quick_tvmscript
from ..implementation import Implementation
from ..rules.candidates import candidates
from ..rules.cpu import Cpu

META_SCHEDULE = "MetaSchedule"
_DLIGHT_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Transpose", "Fallback")


def rule_proposals(
    starts: Sequence[Any],
    arguments: Sequence[Argument],
    device: Device,
    constants: Collection[int] = (),
) -> Iterator[Implementation]:
    """Schedules of each form of a kernel, likeliest first: ours on a CPU, dlight's on a GPU."""
    for start in starts:
        if device.is_gpu:
            yield from dlight_proposals(start, device.target)
            continue
        for found in candidates(start, arguments, Cpu.of(device.target, device.threads), constants):
            rule = found.suggestion.rule
            yield Implementation.of(rule, start, found.schedule, found.packings, found.narrowed)


def dlight_proposals(start: Any, target: Any) -> Iterator[Implementation]:
    """A schedule from every rule that fits, where `tvm.compile` stops at the first."""
    for name in _DLIGHT_RULES:
        try:
            with target, quick_tvmscript():
                schedule = getattr(dlight.gpu, name)().apply(start, target, False)
        except Exception:
            continue  # Some rules assert what they should have asked.
        if schedule is not None:
            yield Implementation.of(f"dlight's {name}", start, schedule)


def meta_schedule_proposals(start: Any, device: Device, most: int) -> Iterator[Implementation]:
    """Samples of MetaSchedule's search space. We build and run them, so it starts no process."""
    target = device.target
    if not device.is_gpu:
        target = tvm.target.Target({**target.export(), "num-cores": device.threads or 1})
    with quick_tvmscript():  # TuneContext imports these, which would take half a minute.
        importlib.import_module("tvm.s_tir.tensor_intrin")
    context = meta_schedule.TuneContext(
        tvm.IRModule({"main": start}),
        target=target,
        space_generator="post-order-apply",
        search_strategy="replay-trace",
        rand_state=1,
        num_threads=1,
        logger=logging.Logger(META_SCHEDULE, logging.ERROR),
    )
    context.pre_tuning(max_trials=most, num_trials_per_iter=1)
    while (batch := context.generate_measure_candidates()) is not None:
        for candidate in batch:
            yield Implementation.of(META_SCHEDULE, start, candidate.sch)
        context.notify_runner_results(batch, [])
