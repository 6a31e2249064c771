"""Decides whether two versions of a kernel give the same result."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ..base.errors import RooflineError
from ..data.work import Counted, TensorSpec, is_float
from ..tvm_glue.tensors import spec_bytes
from .check_inputs import ArgumentPlan, ArgumentValues, KernelParameter

Buffer = NDArray[Any]
Version = Callable[[ArgumentValues], ArgumentValues]
"""Runs a kernel on copies of the values, and gives all of them back as it left them."""

ASK = "Pass real inputs: `kernel.profile(schedule, *inputs)`."
_WEAK = "The check is weak, as every output had the same value. Pass inputs that make them vary."
_LOOSEST = 0.1
# By the bits of the coarsest float type. That of float32 admits TVM's fast math functions.
_TIGHTEST = {64: 1e-12, 32: 1e-4}


def tolerance(plan: ArgumentPlan, counted: Counted) -> float:
    """The relative difference that summing in another order can explain."""
    names = [param.dtype.split("x")[0] for param in plan.parameters] + [counted.traits.dtype or ""]
    floats = [ml_dtypes.finfo(np.dtype(name)) for name in names if is_float(name)]
    coarsest = max(floats, key=lambda info: float(info.eps), default=ml_dtypes.finfo(np.float32))
    sizes = {
        param: math.prod(param.argument.shape)
        for param in plan.parameters
        if isinstance(param.argument, TensorSpec) and spec_bytes(param.argument)
    }
    outputs = max((size for param, size in sizes.items() if param.written), default=1)
    terms = (counted.work.flops or max(sizes.values(), default=1)) / outputs
    rounding = float(coarsest.eps) * max(2 * math.sqrt(terms), 4)
    return max(min(rounding, max(_LOOSEST, float(coarsest.eps))), _TIGHTEST.get(coarsest.bits, 0))


def check(
    old: Version, new: Version, plan: ArgumentPlan, given: ArgumentValues | None, rtol: float
) -> tuple[ArgumentValues, str | None]:
    """Raises if they differ. Gives values that are fit for timing, and a warning if it is weak."""
    results: list[Buffer] = []
    for positive in (False, True):
        values = given or plan.made_up(positive=positive)
        expected = _compare(old, new, values, plan, rtol, "" if given else ASK)
        written = [after[_changed(values[at], after)] for at, after in _tensors(expected)]
        results += [part[np.isfinite(part)] for part in written]
        if given or (all(np.isfinite(part).all() for part in written) and _vary(results)):
            break
    if not any(part.size for part in results):
        raise RooflineError(
            "The two versions cannot be compared, as the old one wrote no finite value. "
            + ("Pass other inputs." if given else ASK)
        )
    reads = any(not s.output and isinstance(s.argument, TensorSpec) for s in plan.parameters)
    weak = reads and not _vary(results) and max(part.size for part in results) > 1
    return values, _WEAK if weak else None


def _compare(
    old: Version, new: Version, values: ArgumentValues, plan: ArgumentPlan, rtol: float, hint: str
) -> ArgumentValues:
    """What the old version makes of `values`, if the new one agrees."""
    expected, actual = old(values), new(values)
    shaken: list[ArgumentValues] = []
    for at, wanted in _tensors(expected):
        param, before, got = plan.parameters[at], values[at], actual[at]
        allowed = _allowance(before, wanted, rtol)
        if not _wrong(wanted, got, allowed).any():
            continue
        if _wrong(wanted, old(values)[at], allowed).any():
            raise RooflineError(
                f"The old version gives a different {param.name!r} from run to run, so the two "
                f"cannot be compared: it may have a race, or read out of bounds. {hint}"
            )
        # Where terms cancel, or a value lies on a step, rounding counts for far more. How much
        # more shows in what the old version makes of inputs that are off by as little.
        shaken = shaken or [old(nearby) for nearby in _nearby(values, plan, rtol / 4)]
        with np.errstate(invalid="ignore"):
            swing = np.fmax.reduce([abs(_wide(other[at]) - _wide(wanted)) for other in shaken])
        allowed = allowed + 2 * np.nan_to_num(swing, posinf=0) * _changed(before, wanted)
        if (wrong := _wrong(wanted, got, allowed)).any():
            raise RooflineError(_difference(param, before, wanted, got, wrong, rtol))
    return expected


def _allowance(before: Buffer, wanted: Buffer, rtol: float) -> Buffer:
    if not is_float(wanted.dtype.name):
        return np.zeros(wanted.shape)
    size = np.nan_to_num(abs(_wide(wanted)), posinf=0) * _changed(before, wanted)
    # A sum near 0 is as far off as its neighbours. The median ignores masks of -1e38.
    typical = np.median(size[size > 0]) if size.any() else 0.0
    return np.asarray(rtol * (size + typical * _changed(before, wanted)))


def _wrong(wanted: Buffer, got: Buffer, allowed: Buffer) -> Buffer:
    """Where the old result is NaN anything goes, since max and min pass NaN on by their order."""
    with np.errstate(invalid="ignore", over="ignore"):
        near = (allowed > 0) & (abs(_wide(got) - _wide(wanted)) <= allowed)
        return np.asarray(~((got == wanted) | near | np.isnan(_wide(wanted))))


def _nearby(values: ArgumentValues, plan: ArgumentPlan, by: float) -> Iterator[ArgumentValues]:
    for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        random, nearby = np.random.default_rng(seed), list(values)
        for at, array in _tensors(values):
            if is_float(array.dtype.name) and not plan.parameters[at].output:
                factor = 1 + sign * by * random.uniform(-1, 1, array.shape)
                nearby[at] = np.asarray(_wide(array) * factor).astype(array.dtype)
        yield nearby


def _difference(
    param: KernelParameter, before: Buffer, wanted: Buffer, got: Buffer, wrong: Buffer, rtol: float
) -> str:
    first = tuple(int(n) for n in np.argwhere(wrong)[0])
    if not _changed(before, wanted)[wrong].any():
        hint = "The old version leaves those elements as they were."
    elif not _changed(before, got)[wrong].any():
        hint = "It never writes those elements."
    else:
        hint = "Look for a reduction that is not initialised, a race, or a wrong index."
    within = f" by more than {rtol:.1g} of their size" if is_float(param.dtype) else ""
    return (
        f"The new version gives a wrong result: {int(wrong.sum()):,} of the {wrong.size:,} "
        f"elements of {param.name!r} differ{within}. At {list(first)} it has {got[first]}, where "
        f"the old one has {wanted[first]}. {hint}"
    )


def _tensors(values: ArgumentValues) -> list[tuple[int, Buffer]]:
    return [(at, value) for at, value in enumerate(values) if isinstance(value, np.ndarray)]


def _changed(before: Buffer, after: Buffer) -> Buffer:
    return np.asarray((before != after) & ~(np.isnan(before) & np.isnan(after)))


def _vary(results: list[Buffer]) -> bool:
    return any(part.size and (part != part[0]).any() for part in results)


def _wide(array: Buffer) -> Buffer:
    return array.astype(np.float64)
