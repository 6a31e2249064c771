"""From a workload and the sizes of its symbols to a report at each, compiling once."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import RooflineError, tvm_errors
from ..core.progress import waiting
from ..core.sweep import INTERRUPTED, THREADS, SweepData, SweepPoint, sizes_in_words
from ..core.work import TensorSpec
from ..measure.machine.targets import resolve_target
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation
from ..models.relax_specs import CacheSpec, Shapes, UnknownShapeError
from ..models.workload import Workload
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.provenance import forget_abandoned
from .profile import estimator
from .reporting import Profile, Settings
from .sweep_bench import SweepBench

_WHICH_SYMBOLS = (
    "Each symbol in the inputs' shapes must be either swept or fixed, and not both. Fix one by its "
    "name, as in shapes={'batch': 1} or --shape batch=1."
)
_CACHE_IS_ESTIMATED = (
    "A function with a KV cache is swept only as an estimate: pass estimate=True. To measure it, "
    "run it inside `record()` or `%%roofline`: the report has the time of each step."
)

MAX_THREADS = 1024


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
    over_threads = THREADS in symbols and not _has_symbol(workload, symbols, shapes)
    if over_threads:
        _check_threads(symbols[THREADS], target, estimate=estimate)
    calls, errors = {}, dict[tuple[int, ...], RooflineError]()
    threads: dict[tuple[int, ...], int | None] = {}
    for sizes in grid:
        try:
            swept = dict(zip(symbols, sizes, strict=True))
            threads[sizes] = swept.pop(THREADS) if over_threads else None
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
    limits: dict[tuple[int, ...], dict[str, str]] = defaultdict(dict)
    items = _item_symbols(list(symbols), calls, THREADS if over_threads else None)
    machine = settings.machine.name if settings.machine else SweepData.machine

    def so_far() -> SweepData:
        points = tuple(
            SweepPoint(sizes, profiles[sizes].data, None, limits[sizes])
            if sizes in profiles
            else SweepPoint(sizes, None, str(errors.get(sizes, INTERRUPTED)))
            for sizes in grid
        )
        names = tuple(symbols)
        return SweepData(names, points, estimate, items, settings.label, machine, over_threads)

    try:
        with contextlib.ExitStack() as resources:
            estimated = estimator(workload, target, settings) if estimate else None
            bench = (
                None
                if estimate
                else resources.enter_context(SweepBench(workload, first, target, settings))
            )
            for number, sizes in enumerate(sorted(calls, key=lambda s: threads[s] or 0), 1):
                where = sizes_in_words(list(symbols), sizes)
                label = f"{settings.label}, {where}" if settings.label else where
                try:
                    with (
                        waiting(f"Point {number} of {len(calls)}, {where}"),
                        tvm_errors("It failed"),
                    ):
                        report_on = bench.on(threads[sizes]) if bench else estimated
                        assert report_on is not None
                        profile = report_on(calls[sizes], replace(settings, label=label))
                        profiles[sizes] = _reworded(profile)
                        if bench and over_threads:
                            limits[sizes].update(bench.limits(so_far(), grid.index(sizes), profile))
                except RooflineError as error:
                    errors[sizes] = RooflineError(str(error))  # Its frames would keep the tensors.
    except KeyboardInterrupt:
        if not profiles:
            raise
    finally:
        forget_abandoned()
    return so_far(), [profiles.get(sizes) for sizes in grid]


def _has_symbol(workload: Workload, symbols: Mapping[str, Sequence[int]], shapes: Shapes) -> bool:
    """Whether the model takes all the symbols, and so has one of its own that is called threads."""
    with contextlib.suppress(RooflineError):
        workload.with_inputs(shapes={**shapes, **{name: s[0] for name, s in symbols.items()}})
        return True
    return False


def _check_threads(counts: Sequence[int], target: Any, *, estimate: bool) -> None:
    if estimate or (target is not None and resolve_target(target).kind.name != "llvm"):
        raise RooflineError("A sweep over threads is measured, on this CPU: no estimate, no GPU.")
    if max(counts) > MAX_THREADS:
        raise RooflineError(f"A sweep has at most {MAX_THREADS} threads, not {max(counts)}.")


def _reworded(profile: Profile) -> Profile:
    """Warnings ask for real inputs, and a sweep takes none."""
    asked, instead = f"Pass real inputs {ON_THE_COMMAND_LINE}", "Profile one size on real inputs"
    warnings = tuple(warning.replace(asked, instead) for warning in profile.data.warnings)
    return profile._replace(data=replace(profile.data, warnings=warnings))


def _item_symbols(
    symbols: Sequence[str], calls: Mapping[tuple[int, ...], Sequence[Invocation]], but: str | None
) -> tuple[str, ...]:
    """The symbols whose size is one of the first input's dimensions, at every point."""

    def first_shape(call: Invocation) -> Sequence[int]:
        return next((spec.shape for spec in call.synthetic if isinstance(spec, TensorSpec)), ())

    shapes = {sizes: first_shape(own[0]) for sizes, own in calls.items()}
    axes = range(min(map(len, shapes.values())))
    return tuple(
        symbol
        for at, symbol in enumerate(symbols)
        if symbol != but
        and any(all(shape[axis] == sizes[at] for sizes, shape in shapes.items()) for axis in axes)
    )
