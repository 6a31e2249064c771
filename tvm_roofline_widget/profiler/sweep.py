"""From a workload and the sizes of its symbols to a report at each, compiling once."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import RooflineError, tvm_errors
from ..core.progress import waiting
from ..core.sweep import INTERRUPTED, SweepData, SweepPoint, sizes_in_words
from ..core.work import TensorSpec
from ..measure.child_process import ChildLostError
from ..measure.compiling import compile_workload
from ..measure.machine.device import Device
from ..measure.risks import calls_out
from ..measure.runner import Runner
from ..measure.runs import measure_workload
from ..measure.safe_inputs import with_safe_inputs
from ..measure.timing.hang_limit import hang_limit_s
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation
from ..models.relax_specs import CacheSpec, Shapes, UnknownShapeError
from ..models.workload import Workload
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.provenance import forget_abandoned
from ..tvm_glue.self_check import require_watching
from .profile import Reporter, estimator, profile_compiled
from .reporting import Profile, Settings, make_profile

_WHICH_SYMBOLS = (
    "Each symbol in the inputs' shapes must be either swept or fixed, and not both. Fix one by its "
    "name, as in shapes={'batch': 1} or --shape batch=1."
)
_CACHE_IS_ESTIMATED = (
    "A function with a KV cache is swept only as an estimate: pass estimate=True. To measure it, "
    "run it inside `record()` or `%%roofline`: the report has the time of each step."
)

_ONLY_SLOW = "A kernel may only be slow at this size: `profile` on real inputs has no time limit."


@unwatched()
def sweep_workload(
    workload: Workload,
    symbols: Mapping[str, Sequence[int]],
    shapes: Shapes,
    target: Any,
    settings: Settings,
    *,
    estimate: bool,
) -> tuple[SweepData, list[Profile | None]]:
    """Report on each set of sizes. Ctrl-C keeps the points that are done, if any is."""
    grid = list(itertools.product(*symbols.values()))
    calls, errors = {}, dict[tuple[int, ...], RooflineError]()
    for sizes in grid:
        try:
            swept = dict(zip(symbols, sizes, strict=True))
            calls[sizes] = workload.with_inputs(shapes={**shapes, **swept}).calls
        except RooflineError as error:
            errors[sizes] = error
    if not calls:
        fault = errors[grid[0]]
        # The remedy of an unknown shape would fix the swept size too.
        cause = fault.args[0] if isinstance(fault, UnknownShapeError) else fault
        raise RooflineError(f"{cause} {_WHICH_SYMBOLS}")
    first = next(iter(calls.values()))
    if not estimate and any(isinstance(s, CacheSpec) for call in first for s in call.synthetic):
        raise RooflineError(_CACHE_IS_ESTIMATED)
    profiles: dict[tuple[int, ...], Profile] = {}
    try:
        with (
            contextlib.nullcontext(estimator(workload, target, settings))
            if estimate
            else _measuring(workload, first, target, settings)
        ) as report_on:
            for number, (sizes, own) in enumerate(calls.items(), 1):
                where = sizes_in_words(list(symbols), sizes)
                label = f"{settings.label}, {where}" if settings.label else where
                try:
                    with (
                        waiting(f"Point {number} of {len(calls)}, {where}"),
                        tvm_errors("It failed"),
                    ):
                        profiles[sizes] = _reworded(report_on(own, replace(settings, label=label)))
                except RooflineError as error:
                    errors[sizes] = RooflineError(str(error))  # Its frames would keep the tensors.
    except KeyboardInterrupt:
        if not profiles:
            raise
    finally:
        forget_abandoned()
    points = tuple(
        SweepPoint(sizes, profiles[sizes].data)
        if sizes in profiles
        else SweepPoint(sizes, None, str(errors.get(sizes, INTERRUPTED)))
        for sizes in grid
    )
    items = _item_symbols(list(symbols), calls)
    machine = settings.machine.name if settings.machine else SweepData.machine
    data = SweepData(tuple(symbols), points, estimate, items, settings.label, machine)
    return data, [profiles.get(sizes) for sizes in grid]


def _reworded(profile: Profile) -> Profile:
    """Warnings ask for real inputs, and a sweep takes none."""
    asked, instead = f"Pass real inputs {ON_THE_COMMAND_LINE}", "Profile one size on real inputs"
    warnings = tuple(warning.replace(asked, instead) for warning in profile.data.warnings)
    return profile._replace(data=replace(profile.data, warnings=warnings))


def _item_symbols(
    symbols: Sequence[str], calls: Mapping[tuple[int, ...], Sequence[Invocation]]
) -> tuple[str, ...]:
    """The symbols whose size is one of the first input's dimensions, at every point."""

    def first_shape(call: Invocation) -> Sequence[int]:
        return next((spec.shape for spec in call.synthetic if isinstance(spec, TensorSpec)), ())

    shapes = {sizes: first_shape(own[0]) for sizes, own in calls.items()}
    axes = range(min(map(len, shapes.values())))
    return tuple(
        symbol
        for at, symbol in enumerate(symbols)
        if any(all(shape[axis] == sizes[at] for sizes, shape in shapes.items()) for axis in axes)
    )


@contextlib.contextmanager
def _measuring(
    workload: Workload, calls: Sequence[Invocation], target: Any, settings: Settings
) -> Iterator[Reporter]:
    """Compile it. A CPU's points run in a child, so one too large for memory costs only itself."""
    require_watching()
    device = Device.of(target)
    compiled = compile_workload(workload, device.target, settings.pipeline)

    def report_on(calls: Sequence[Invocation], own: Settings) -> Profile:
        calls, _ = with_safe_inputs(compiled, calls, device)
        try:
            findings = measure_workload(runner, compiled, calls, own.budget, isolated=True)
        except ChildLostError as lost:
            raise RooflineError(f"{lost} {_ONLY_SLOW}" if lost.hung else str(lost)) from None
        slowest_us = max((row.times.time_us for row in findings.rows if row.times), default=0.0)
        limit_s = hang_limit_s(None, measured_s=slowest_us / 1e6)
        runner.least_limit_s = max(runner.least_limit_s, limit_s)
        return make_profile(findings, [compiled.build], device, own)

    with Runner(device) as runner:
        here = device.is_gpu or (calls_out(compiled.build) and not runner.isolates(calls, compiled))
        yield functools.partial(profile_compiled, runner, compiled) if here else report_on
