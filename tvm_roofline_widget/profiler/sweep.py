"""From a subject and the sizes of its symbols to a report at each, compiling once."""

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
from ..core.writing import scratch_folder
from ..measure.capture.saved_builds import forget_abandoned
from ..measure.isolation import calls_out, needs_child
from ..measure.machine.device import Device
from ..measure.safe_inputs import with_safe_inputs
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation, invocations
from ..models.relax_specs import CacheSpec, Shapes
from ..models.workload import Subject
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.self_check import require_watching
from .profile import Reporter, estimator, lower_and_compile, profile_compiled
from .reporting import Profile, Settings, make_profile
from .sweep_child import SweepChild

_WHICH_SYMBOLS = (
    "Each symbol in the inputs' shapes must be either swept or fixed, and not both. Fix one by its "
    "name, as in shapes={'batch': 1} or --shape batch=1."
)
_CACHE_IS_ESTIMATED = (
    "A function with a KV cache is swept only as an estimate: pass estimate=True. To measure it, "
    "run it inside `record()` or `%%roofline`: the report has the time of each step."
)


@unwatched()
def sweep_subject(
    subject: Subject,
    symbols: Mapping[str, Sequence[int]],
    shapes: Shapes,
    target: Any,
    settings: Settings,
    *,
    estimate: bool,
) -> tuple[SweepData, list[Profile | None]]:
    """Ctrl-C keeps the points that are done, if any is."""
    grid = list(itertools.product(*symbols.values()))
    calls, errors = {}, {}
    for sizes in grid:
        try:
            calls[sizes] = invocations(
                subject, (), {**shapes, **dict(zip(symbols, sizes, strict=True))}
            )
        except RooflineError as error:
            errors[sizes] = str(error)
    if not calls:
        cause = errors[grid[0]].partition(" Fix its shape")[0]  # That would fix the swept size too.
        raise RooflineError(f"{cause} {_WHICH_SYMBOLS}")
    first = next(iter(calls.values()))
    if not estimate and any(isinstance(s, CacheSpec) for call in first for s in call.synthetic):
        raise RooflineError(_CACHE_IS_ESTIMATED)
    profiles: dict[tuple[int, ...], Profile] = {}
    try:
        with (
            contextlib.nullcontext(estimator(subject, target, settings))
            if estimate
            else _measuring(subject, first, target, settings)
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
                    errors[sizes] = str(error)
    except KeyboardInterrupt:
        if not profiles:
            raise
    finally:
        forget_abandoned()
    points = tuple(
        SweepPoint(sizes, profiles[sizes].data)
        if sizes in profiles
        else SweepPoint(sizes, None, errors.get(sizes, INTERRUPTED))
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
    """Those whose size is one of the first input's dimensions, at every point."""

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
    subject: Subject, calls: Sequence[Invocation], target: Any, settings: Settings
) -> Iterator[Reporter]:
    """A CPU's points run in a child process, so that one too large for memory costs only itself."""
    require_watching()
    device = Device.of(target)
    compiled, build, lowered = ready = lower_and_compile(subject, device.target, settings)
    if device.is_gpu or (calls_out(build) and not needs_child(build, calls)):
        yield functools.partial(profile_compiled, ready, device)
        return
    with (
        scratch_folder() as folder,
        contextlib.closing(SweepChild(compiled, build, folder)) as child,
    ):

        def report_on(calls: Sequence[Invocation], own: Settings) -> Profile:
            calls = with_safe_inputs(lowered, ready.library, build, calls, device).calls
            return make_profile(child.findings(calls, own.budget), [build], device, own)

        yield report_on
