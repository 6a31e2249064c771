"""Pooling and resizing, which keep Relax's own operators."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from tvm import relax, te, tirx

from ...builder.builder import constant, dtype_of, shape_of
from ...builder.sizes import (
    as_expr,
)
from ..emitter import Emitter, widened
from ..steps import symbols_of
from .layout import sliced
from .networks import each_axis, product_of, times
from .table import converts

op = relax.op


def _pool(
    b: Emitter, kind: str, x: Any, sizes: Any, window: dict[str, list[int]], **options: Any
) -> Any:
    """Pool to the given sizes. The last windows of `ceil_mode` get padding of their own."""
    count, more = len(sizes), []
    for at, (size, given) in enumerate(zip(sizes, shape_of(x)[-count:], strict=True)):
        width, stride, pad, dilation = (values[at] for values in window.values())
        lacking = (size - 1) * stride + dilation * (width - 1) + 1 - given - 2 * pad
        fits = b.proves(lacking <= 0)
        more.append(pad + (0 if fits else lacking if isinstance(lacking, int) else stride - 1))
    shape, function = shape_of(x), getattr(op.nn, f"{kind}_pool{count}d")
    x = b.reshape(b.cast(x, widened(b.dtype)), [1] * (count + 2 - len(shape)) + shape)
    x = b.emit(function(x, **window | {"padding": window["padding"] + more}, **options))
    for axis, size in enumerate(sizes, 2):
        x = sliced(b, x, axis, 0, size)
    return b.reshape(x, [*shape[:-count], *sizes])


def _window(count: int, size: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    given = {"pool_size": size, "strides": stride or size, "padding": padding, "dilation": dilation}
    return {name: each_axis(values, count) for name, values in given.items()}


def _max_pool(
    count: int,
    b: Emitter,
    x: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> Any:
    window, shape = _window(count, kernel_size, stride, padding, dilation), b.shape
    largest = _pool(b, "max", x, shape[-count:], window)

    def first_place(at: Any, source: Any, best: Any) -> Any:
        offsets = [te.reduce_axis((0, width), "k") for width in window["pool_size"]]
        place, inside, inner = as_expr(0), [], list(at[:-count])
        for axis, (k, _, step, pad, gap) in enumerate(zip(offsets, *window.values(), strict=True)):
            index, size = at[axis - count] * step - pad + k.var * gap, source.shape[axis - count]
            inside += [index >= 0, index < size]
            place, inner = place * size + index, [*inner, tirx.min(tirx.max(index, 0), size - 1)]
        wins = tirx.all(*inside, tirx.Not(source(*inner) < best(*at)))
        return te.min(tirx.Select(wins, place.astype("int64"), tirx.max_value("int64")), offsets)

    wide = b.cast(x, dtype_of(largest))
    return (lambda: largest), (lambda: b.compute("argmax", shape, first_place, wide, largest))


def _average_pool(
    count: int,
    b: Emitter,
    x: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Any:
    window, sizes = _window(count, kernel_size, stride, padding, [1]), b.shape[-count:]
    if divisor_override is not None:
        mean = _pool(b, "avg", x, sizes, window, count_include_pad=True)
        return times(b, mean, math.prod(window["pool_size"]) / divisor_override)
    if ceil_mode and count_include_pad:  # Its padding counts, but not what `ceil_mode` adds.
        widths = [n for n in [0] * (x.ty.ndim - count) + window["padding"] for _ in range(2)]
        x = b.emit(op.nn.pad(b.cast(x, widened(b.dtype)), widths)) if any(widths) else x
        window["padding"], count_include_pad = [0] * count, False
    return _pool(b, "avg", x, sizes, window, count_include_pad=count_include_pad)


def _adaptive_pool(count: int, b: Emitter, x: Any, output_size: Sequence[int]) -> Any:
    """TVM 0.26's is wrong where the windows differ in length."""
    x = b.reshape(b.cast(x, widened(b.dtype)), [1] * (count + 2 - x.ty.ndim) + shape_of(x))
    shape = [*shape_of(x)[:2], *b.shape[-count:]]
    pairs = zip(shape_of(x)[2:], shape[2:], strict=True)
    if all(isinstance(old, int) and isinstance(new, int) and old % new == 0 for old, new in pairs):
        pool = getattr(op.nn, f"adaptive_avg_pool{count}d")
        return b.reshape(b.emit(pool(x, output_size)), b.shape)

    def mean(at: Any, source: Any, sizes: Any) -> Any:
        offsets, inside, inner, area = [], [], at[:2], as_expr(1)
        for index, old, new in zip(at[2:], source.shape[2:], sizes, strict=True):
            first, last = index * old // new, ((index + 1) * old - 1) // new
            offsets.append(k := te.reduce_axis((0, (old + new - 1) // new + 1), "k"))
            inside.append(first + k.var <= last)
            inner, area = [*inner, tirx.min(first + k.var, last)], area * (last - first + 1)
        share = source(*inner) / area.astype(dtype_of(x))
        return te.sum(tirx.Select(tirx.all(*inside), share, tirx.const(0, dtype_of(x))), offsets)

    return b.reshape(b.compute(f"adaptive_avg_pool{count}d", shape, mean, x, shape[2:]), b.shape)


def _is_real(x: Any) -> bool:
    return bool(x.is_floating_point())


for _count in (2, 3):
    converts(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    converts(f"avg_pool{_count}d", when=_is_real)(functools.partial(_average_pool, _count))
    converts(f"_adaptive_avg_pool{_count}d", when=_is_real)(
        functools.partial(_adaptive_pool, _count)
    )


def _has_exact_scales(x: Any, output_size: Any, scale_factors: Any) -> bool:
    """Whether the ratios of the sizes are the scales. TVM's resizing knows only those."""
    if not _is_real(x):
        return False
    if output_size:
        return all(isinstance(size, int) and size > 1 for size in output_size)
    return all(isinstance(each, float) and each.is_integer() and each > 1 for each in scale_factors)


def _only_repeats(x: Any, output_size: Any, scale_factors: Any) -> bool:
    """Whether each pixel is repeated equally often, so that no rounding decides which."""
    pairs = zip(output_size or (), x.shape[2:], strict=False)
    exact = _has_exact_scales(x, output_size, scale_factors)
    return exact and all(isinstance(old, int) and new % old == 0 for new, old in pairs)


@converts("upsample_bilinear2d.vec", when=_has_exact_scales)
@converts("upsample_nearest2d.vec", when=_only_repeats)
def _resize(
    b: Emitter, x: Any, output_size: Any, scale_factors: Any, align_corners: bool | None = None
) -> Any:
    mode = {None: "asymmetric", False: "half_pixel", True: "align_corners"}[align_corners]
    return op.image.resize2d(
        b.cast(x, widened(b.dtype)),
        relax.ShapeExpr(list(map(as_expr, b.shape[2:]))),
        method="nearest_neighbor" if align_corners is None else "linear",
        coordinate_transformation_mode=mode,
        rounding_method="floor",
    )


def _resize_smoothly(
    resize: Any,
    b: Emitter,
    x: Any,
    output_size: Any,
    align_corners: bool,
    scales_h: float | None,
    scales_w: float | None,
) -> Any:
    """Each axis is a product with the matrix that torch's own resizing makes of the identity."""
    wide = widened(b.dtype)
    for axis, scale in ((2, scales_h), (3, scales_w)):
        old, new = shape_of(x)[axis], b.shape[axis]
        identity = torch.eye(old, dtype=getattr(torch, wide))[None, None]
        matrix = resize(identity, [old, new], align_corners, None, scale)[0, 0].numpy()
        operands = (constant(matrix.T), x) if axis == 2 else (x, constant(matrix))
        x = product_of(b, *operands, wide)
    return x


def _has_fixed_sides(x: Any, output_size: Any) -> bool:
    return _is_real(x) and not symbols_of([*x.shape[2:], *output_size])


for _name in ("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    _convert = functools.partial(_resize_smoothly, getattr(torch.ops.aten, _name).default)
    converts(f"{_name}.default", when=_has_fixed_sides)(_convert)


@converts("torchvision::roi_align", when=lambda aligned: not aligned)
def _roi_align(
    b: Emitter,
    x: Any,
    rois: Any,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    return op.vision.roi_align(
        x, rois, (pooled_height, pooled_width), spatial_scale, sampling_ratio
    )
