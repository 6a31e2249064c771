"""Rounds weights and activations to bytes or to bfloat16."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tvm import te, tirx

from .calls import ROUNDING_KERNEL

LEAST_STEP = 1e-30
"""That of a tensor of zeros."""


def quantised_by_channel(
    values: NDArray[Any], outputs: int, inputs: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Integers, and a scale for each output. No pair along `inputs` adds up to more than 128.

    x86 before VNNI adds two products in 16 bits. Few weights are large, so this costs little.
    """
    rows = np.moveaxis(values, (outputs, inputs), (0, -1))
    pairs, others = rows[..., 0:-1:2] + rows[..., 1::2], tuple(range(1, values.ndim))
    largest = np.maximum(abs(rows).max(others), abs(pairs).max(others, initial=LEAST_STEP))
    scales = largest / np.float32(126.99)
    return np.rint(values / along_axis(scales, outputs, values.ndim)).astype("int8"), scales


def along_axis(values: Any, axis: int, ndim: int) -> NDArray[Any]:
    """A vector of float32 that broadcasts along that axis."""
    return np.asarray(values, "float32").reshape(-1, *[1] * (ndim - 1 - axis))


def quantization_steps(
    axes: Sequence[int], channels: int, levels: int, x: Any, factors: Any
) -> Any:
    """The step with which so many levels reach the largest of `x * factors` along those axes.

    Magnitudes are compared by their bits, among which a NaN is the largest, and so is not lost.
    """
    steps = {axis: te.reduce_axis((0, x.shape[axis]), f"k{axis}") for axis in axes}

    def largest(*at: Any) -> Any:
        index = [steps.get(axis, each) for axis, each in enumerate(at)]
        value = x(*index).astype("float32") * factors(index[channels])
        return te.max(tirx.reinterpret("int32", tirx.abs(value)), list(steps.values()))

    def step(*at: Any) -> Any:
        size = tirx.reinterpret("float32", tirx.max(bits(*at), 0))
        return size * tirx.const(1 / levels, "float32") + tirx.const(LEAST_STEP, "float32")

    shape = [1 if axis in steps else size for axis, size in enumerate(x.shape)]
    bits = te.compute(shape, largest, "largest_bits")
    return te.compute(shape, step, "quantization_steps")


def nearest_bytes(channels: int, x: Any, factors: Any, steps: Any, zero: Any) -> Any:
    """`x * factors / steps + zero`, rounded, and held to what uint8 has."""
    low, half, one, high = (tirx.const(n, "float32") for n in (0, 0.5, 1, 255))

    def element(*at: Any) -> Any:
        step = _broadcast_element(steps, at)
        value = x(*at).astype("float32") * factors(at[channels]) * (one / step) + (zero(0) + half)
        return tirx.min(tirx.max(value, low), high).astype("uint8")

    return te.compute(x.shape, element, "quantize")


def rescaled(sums: Any, scales: Any, steps: Any, corrections: Any) -> Any:
    """The floats that sums of products of bytes stand for."""

    def element(*at: Any) -> Any:
        scale, step, correction = (_broadcast_element(x, at) for x in (scales, steps, corrections))
        return sums(*at).astype("float32") * (scale * step) + correction

    return te.compute(sums.shape, element, "rescale")


def _broadcast_element(x: Any, at: Sequence[Any]) -> Any:
    pairs = zip(x.shape, at[len(at) - len(x.shape) :], strict=True)
    return x(*(0 if isinstance(n, tirx.IntImm) and int(n) == 1 else index for n, index in pairs))


def nearest_bfloat16(x: Any) -> Any:
    """Half goes to even, and a NaN stays one."""
    unsigned = functools.partial(tirx.const, dtype="uint32")

    def element(*at: Any) -> Any:
        bits = tirx.reinterpret("uint32", value := x(*at).astype("float32"))
        rounded = (bits + unsigned(0x7FFF) + (bits >> unsigned(16) & unsigned(1))) >> unsigned(16)
        upper = tirx.Select(tirx.isnan(value), unsigned(0x7FC0), rounded)
        return tirx.reinterpret("bfloat16", upper.astype("uint16"))

    return te.compute(x.shape, element, ROUNDING_KERNEL)
