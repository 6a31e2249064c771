"""Products, attention, convolutions, norms, pools and resizing. They keep Relax's own operators.

Products of 16-bit floats are summed in float32, as torch sums them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from tvm import relax, te, tirx

from ...builder.broadcasting import multipliable
from ...builder.builder import constant, dtype_of, shape_of
from ...builder.sizes import (
    as_expr,
    product,
    same,
    simplified,
)
from ..emitter import Emitter, widened
from ..steps import symbols_of
from .layout import sliced
from .reductions import any_along
from .table import converts

op = relax.op


def _product(b: Emitter, left: Any, right: Any, dtype: str | None = None) -> Any:
    left, right = (b.cast(each, dtype or b.dtype) for each in (left, right))
    if not isinstance(terms := shape_of(left)[-1], int):  # TVM would leave the result unwritten.
        b.require_order([1, terms], "it multiplies matrices along an empty axis")
    return b.emit(op.matmul(*multipliable(b, left, right), out_dtype=widened(b.dtype)))


def _plus(b: Emitter, x: Any, bias: Any, shape: Sequence[Any] | None = None) -> Any:
    if bias is None:
        return x
    bias = b.cast(bias, dtype_of(x))
    return b.emit(
        op.add(x, b.broadcastable(b.reshape(bias, shape) if shape else bias, shape_of(x)))
    )


def _times(b: Emitter, x: Any, factor: Any) -> Any:
    is_one = isinstance(factor, int | float) and factor == 1
    return x if is_one else b.emit(op.multiply(x, b.cast(factor, dtype_of(x))))


converts("matmul")(lambda b, x, other: _product(b, x, other))
converts("mm.default", "bmm.default")(lambda b, x, mat2: _product(b, x, mat2))
converts("_sparse_mm.default")(lambda b, sparse, dense: _product(b, sparse, dense))


@converts("linear")
def _linear(b: Emitter, x: Any, weight: Any, bias: Any) -> Any:
    turned = b.emit(op.permute_dims(weight, list(range(weight.ty.ndim))[::-1]))
    if x.ty.ndim <= 2:
        return _plus(b, _product(b, x, turned), bias)
    rows = b.reshape(x, [simplified(product(shape_of(x)[:-1])), shape_of(x)[-1]])
    return b.reshape(b.cast(_plus(b, _product(b, rows, turned), bias), b.dtype), b.shape)


@converts("addmm.default", "_sparse_addmm")
def _addmm(b: Emitter, x: Any, mat1: Any, mat2: Any, beta: Any, alpha: Any) -> Any:
    result = _times(b, _product(b, mat1, mat2), alpha)
    if isinstance(beta, int | float) and beta == 0:  # Not even a NaN in `x` counts.
        return result
    return _plus(b, result, _times(b, b.cast(x, dtype_of(result)), beta))


def _grouped_product(b: Emitter, x: Any, matrices: Any, ends: Any) -> Any:
    """Each run of rows times its own matrix, as a mixture of experts has it. Later rows are 0."""
    wide = widened(b.dtype)

    def group(at: Any, limits: Any) -> Any:
        k = te.reduce_axis((0, limits.shape[0]), "k")
        return te.sum((limits[k].astype("int64") <= at[0]).astype("int64"), k)

    def element(at: Any, rows: Any, weights: Any, groups: Any) -> Any:
        k, own = te.reduce_axis((0, rows.shape[1]), "k"), groups[at[0]]
        weight = weights[tirx.min(own, weights.shape[0] - 1), k, at[1]]
        return te.sum(rows[at[0], k].astype(wide) * weight.astype(wide), k)

    groups = b.compute("groups", b.shape[:1], group, ends)
    result = b.compute("matmul", b.shape, element, x, matrices, groups)
    has_one = op.less(b.reshape(groups, [b.shape[0], 1]), b.cast(shape_of(matrices)[0], "int64"))
    return op.where(has_one, result, b.cast(0, wide))


converts("transformers::grouped_mm_fallback")(
    lambda b, x, weight, offs: _grouped_product(b, x, weight, offs)
)
converts("_grouped_mm", when=lambda x, mat2: (x.ndim, mat2.ndim) == (2, 3))(
    lambda b, x, mat2, offs: _grouped_product(b, x, mat2, offs)
)


@converts("scaled_dot_product_attention")
def _attention(
    b: Emitter,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Any:
    def by_groups(left: Any, right: Any, dtype: str) -> Any:
        """The heads that share a key or a value are more rows of one product."""
        if not enable_gqa or same(shape_of(left)[-3], shape_of(right)[-3]):
            return _product(b, left, right, dtype)
        (*batch, heads, rows, inner), groups = shape_of(left), shape_of(right)[-3]
        stacked = b.reshape(left, [*batch, groups, heads // groups * rows, inner])
        result = _product(b, stacked, right, dtype)
        return b.reshape(result, [*shape_of(result)[:-3], heads, rows, shape_of(result)[-1]])

    wide, axes = widened(b.dtype), list(range(key.ty.ndim))
    scores = by_groups(query, b.emit(op.permute_dims(key, [*axes[:-2], *axes[:-3:-1]])), b.dtype)
    if scale is None:
        depth = shape_of(query)[-1]
        scale = depth**-0.5 if isinstance(depth, int) else b.emit(op.rsqrt(b.cast(depth, wide)))
    scores, never = _times(b, scores, scale), b.cast(-math.inf, wide)
    shape, seen = shape_of(scores), None
    if attn_mask is not None:
        seen = mask = b.broadcastable(attn_mask, shape)
        if dtype_of(mask) == "bool":
            scores = b.emit(op.where(mask, scores, never))
        else:
            scores = _plus(b, scores, mask)
            seen = b.once(
                ("seen", hash(mask)),
                lambda: b.emit(op.logical_not(op.equal(b.cast(mask, wide), never))),
            )
    if is_causal:
        earlier = b.compute("causal_mask", shape[-2:], lambda at: at[1] <= at[0])
        scores = b.emit(op.where(earlier, scores, never))
        seen = seen if seen is None else b.emit(op.logical_and(seen, earlier))
    result = by_groups(b.emit(op.nn.softmax(scores, -1)), value, wide)
    if seen is None:
        return result
    sees_any = b.once(("any", hash(seen)), lambda: any_along(b, seen, -1, keepdim=True))
    return op.where(sees_any, result, b.cast(0, wide))  # A row that sees nothing gives zeros.


def _each_axis(values: Sequence[Any], count: int) -> list[Any]:
    return list(values) * (count // len(values))


@converts("convolution")
def _convolution(
    b: Emitter,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Any:
    count = weight.ty.ndim - 2
    options = {"strides": stride, "padding": padding, "dilation": dilation}
    options |= {"output_padding": output_padding} if transposed else {}
    result = getattr(op.nn, f"conv{count}d{'_transpose' * transposed}")(
        b.cast(x, b.dtype),
        b.cast(weight, b.dtype),
        groups=groups,
        out_dtype=widened(b.dtype),
        **{name: _each_axis(values, count) for name, values in options.items()},
    )
    return _plus(b, b.emit(result), bias, [1, b.shape[1], *[1] * count])


def _affine(b: Emitter, shape: Sequence[Any], weight: Any, bias: Any) -> list[Any]:
    """A norm's scale and shift, which do nothing where it has none."""
    return [
        b.expand(b.cast(neutral if given is None else given, widened(b.dtype)), shape)
        for given, neutral in ((weight, 1), (bias, 0))
    ]


@converts("native_layer_norm")
def _layer_norm(b: Emitter, x: Any, normalized_shape: Any, weight: Any, bias: Any, eps: Any) -> Any:
    axes = list(range(-len(normalized_shape), 0))
    affine = _affine(b, b.shape[axes[0] :], weight, bias)
    return [lambda: op.nn.layer_norm(b.cast(x, dtype_of(affine[0])), *affine, axes, eps)]


@converts("native_group_norm")
def _group_norm(
    b: Emitter, x: Any, weight: Any, bias: Any, N: Any, C: Any, HxW: Any, group: int, eps: float
) -> Any:
    """TVM's own takes the variance as a difference of two means, which a large mean cancels."""
    groups = b.reshape(b.cast(x, widened(b.dtype)), [N, group, simplified(C // group * HxW)])
    centred = b.emit(op.subtract(groups, op.mean(groups, [2], keepdims=True)))
    variance = op.mean(op.multiply(centred, centred), [2], keepdims=True)
    scale = op.rsqrt(op.add(variance, b.cast(eps, dtype_of(groups))))
    result, channels = (
        b.reshape(b.emit(op.multiply(centred, scale)), b.shape),
        [1] * (x.ty.ndim - 2),
    )
    if weight is not None:
        result = _times(b, result, b.reshape(weight, [C, *channels]))
    return [lambda: _plus(b, result, bias, [C, *channels])]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    b: Emitter,
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
) -> Any:
    x, *statistics = (b.cast(each, widened(b.dtype)) for each in (x, running_mean, running_var))
    affine = _affine(b, b.shape[1:2], weight, bias)
    return [lambda: b.emit(op.nn.batch_norm(x, *affine, *statistics, 1, eps, training=False))[0]]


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
    return {name: _each_axis(values, count) for name, values in given.items()}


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
        place, inside, inner = 0, [], list(at[:-count])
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
        return _times(b, mean, math.prod(window["pool_size"]) / divisor_override)
    if ceil_mode and count_include_pad:  # Its padding counts, but not what `ceil_mode` adds.
        widths = [n for n in [0] * (x.ty.ndim - count) + window["padding"] for _ in range(2)]
        x = b.emit(op.nn.pad(b.cast(x, widened(b.dtype)), widths)) if any(widths) else x
        window["padding"], count_include_pad = [0] * count, False
    return _pool(b, "avg", x, sizes, window, count_include_pad=count_include_pad)


def _adaptive_pool(count: int, b: Emitter, x: Any, output_size: Sequence[int]) -> Any:
    x = b.reshape(b.cast(x, widened(b.dtype)), [1] * (count + 2 - x.ty.ndim) + shape_of(x))
    pool = getattr(op.nn, f"adaptive_avg_pool{count}d")
    return b.reshape(b.emit(pool(x, output_size)), b.shape)


for _count in (2, 3):
    converts(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool, _count))
    converts(f"avg_pool{_count}d")(functools.partial(_average_pool, _count))
    converts(f"_adaptive_avg_pool{_count}d")(functools.partial(_adaptive_pool, _count))


def _has_exact_scales(x: Any, output_size: Any, scale_factors: Any) -> bool:
    """Whether the ratios of the sizes are the scales. TVM's resizing knows only those."""
    if not x.is_floating_point():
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
        x = _product(b, *operands, wide)
    return x


def _has_fixed_sides(x: Any, output_size: Any) -> bool:
    return bool(x.is_floating_point()) and not symbols_of([*x.shape[2:], *output_size])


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
