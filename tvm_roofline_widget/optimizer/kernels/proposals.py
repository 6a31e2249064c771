"""Where implementations come from: our rules, dlight and MetaSchedule."""

import importlib
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import tvm
from tvm.s_tir import dlight, meta_schedule

from ...core.work import Argument
from ...counting.signature import symbol_names
from ...measure.machine.device import Device
from ...tvm_glue.patches import quick_tvmscript
from ..algorithms.table import algorithm_proposals
from ..algorithms.variant import Setting
from ..implementation import Implementation
from ..replay import kernels_in
from ..rewrites.packing import (
    constant_parameters,
    kernels_with_whole_weights,
    weights_with_small_sums,
)
from ..rewrites.registry import PACK_WEIGHTS, WINOGRAD
from ..rules.candidates import candidates
from ..rules.cpu import Cpu

META_SCHEDULE = "MetaSchedule"
_MANY_THREADS = 8
"""A model's schedules have work for at least so many, however few it is tuned with."""
_ANY_CUDA_DEVICE = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 << 10}
"""MetaSchedule needs these, and a target that gives only its `arch` lacks them."""
_DLIGHT_RULES = ("Matmul", "GEMV", "Reduction", "GeneralReduction", "Transpose", "Fallback")


class Freedom(NamedTuple):
    """What the implementations of one kernel may do."""

    constants: Collection[int] = ()
    """The positions of the weights that they may lay out anew."""
    skipped: Collection[str] = ()
    """The algorithms that they may not use."""
    small_sums: Collection[tuple[int, int]] = ()
    """As in `Setting`."""


def freedoms_in(module: Any, skipped: Collection[str]) -> dict[str, Freedom]:
    """For each kernel of the module, by its name."""
    packable = {} if PACK_WEIGHTS in skipped else constant_parameters(module)
    # With whole numbers, a plain sum can be exact, and a model may test it for equality.
    exact = set(kernels_in(module)) if WINOGRAD in skipped else kernels_with_whole_weights(module)
    small = weights_with_small_sums(module)
    return {
        name: Freedom(packable.get(name, ()), [WINOGRAD] * (name in exact), small.get(name, ()))
        for name in kernels_in(module)
    }


def kernel_proposals(
    starts: Sequence[Any], arguments: Sequence[Argument], device: Device, freedom: Freedom
) -> Iterator[Implementation]:
    """For a model's kernel: our algorithms, and then the schedules. The likeliest come first."""
    if not device.is_gpu:
        setting = Setting(
            Cpu.of(device.target, device.threads), freedom.constants, freedom.small_sums
        )
        is_open = bool(symbol_names(starts[-1]))
        for found in algorithm_proposals(starts[-1], setting, freedom.skipped):
            yield replace(found, suits_all_sizes=is_open)
    threads = max(device.threads or 1, _MANY_THREADS)
    yield from rule_proposals(starts, arguments, device, freedom.constants, threads)


def rule_proposals(
    starts: Sequence[Any],
    arguments: Sequence[Argument],
    device: Device,
    constants: Collection[int] = (),
    threads: int | None = None,
) -> Iterator[Implementation]:
    """Schedules of each form of a kernel, likeliest first: ours on a CPU, dlight's on a GPU."""
    for start in starts:
        if device.is_gpu:
            yield from dlight_proposals(start, device.target)
            continue
        cpu = Cpu.of(device.target, threads or device.threads)
        for found in candidates(start, arguments, cpu, constants):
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
    given, target = device.target.export(), device.target
    if not device.is_gpu:
        target = tvm.target.Target({**given, "num-cores": device.threads or 1})
    elif target.kind.name == "cuda":
        target = tvm.target.Target({**_ANY_CUDA_DEVICE, **given})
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
