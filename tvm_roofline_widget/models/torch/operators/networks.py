"""Products, attention, convolutions and norms, which keep Relax's own operators.

Products of 16-bit floats are summed in float32, as torch sums them.
"""

import math
from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx

from ...builder.broadcasting import multipliable
from ...builder.builder import dtype_of, shape_of
from ...builder.sizes import (
    product,
    same,
    simplified,
)
from ..emitter import Emitter, widened
from .reductions import any_along
from .table import converts

op = relax.op


def product_of(b: Emitter, left: Any, right: Any, dtype: str | None = None) -> Any:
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


def times(b: Emitter, x: Any, factor: Any) -> Any:
    is_one = isinstance(factor, int | float) and factor == 1
    return x if is_one else b.emit(op.multiply(x, b.cast(factor, dtype_of(x))))


converts("matmul")(lambda b, x, other: product_of(b, x, other))
converts("mm.default", "bmm.default")(lambda b, x, mat2: product_of(b, x, mat2))
converts("_sparse_mm.default")(lambda b, sparse, dense: product_of(b, sparse, dense))


@converts("linear")
def _linear(b: Emitter, x: Any, weight: Any, bias: Any) -> Any:
    turned = b.emit(op.permute_dims(weight, list(range(weight.ty.ndim))[::-1]))
    if x.ty.ndim <= 2:
        return _plus(b, product_of(b, x, turned), bias)
    rows = b.reshape(x, [simplified(product(shape_of(x)[:-1])), shape_of(x)[-1]])
    return b.reshape(b.cast(_plus(b, product_of(b, rows, turned), bias), b.dtype), b.shape)


@converts("addmm.default", "_sparse_addmm")
def _addmm(b: Emitter, x: Any, mat1: Any, mat2: Any, beta: Any, alpha: Any) -> Any:
    result = times(b, product_of(b, mat1, mat2), alpha)
    if isinstance(beta, int | float) and beta == 0:  # Not even a NaN in `x` counts.
        return result
    return _plus(b, result, times(b, b.cast(x, dtype_of(result)), beta))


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
            return product_of(b, left, right, dtype)
        (*batch, heads, rows, inner), groups = shape_of(left), shape_of(right)[-3]
        stacked = b.reshape(left, [*batch, groups, heads // groups * rows, inner])
        result = product_of(b, stacked, right, dtype)
        return b.reshape(result, [*shape_of(result)[:-3], heads, rows, shape_of(result)[-1]])

    wide, axes = widened(b.dtype), list(range(key.ty.ndim))
    scores = by_groups(query, b.emit(op.permute_dims(key, [*axes[:-2], *axes[:-3:-1]])), b.dtype)
    if scale is None:
        depth = shape_of(query)[-1]
        scale = depth**-0.5 if isinstance(depth, int) else b.emit(op.rsqrt(b.cast(depth, wide)))
    scores, never = times(b, scores, scale), b.cast(-math.inf, wide)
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


def each_axis(values: Sequence[Any], count: int) -> list[Any]:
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
        **{name: each_axis(values, count) for name, values in options.items()},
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
        result = times(b, result, b.reshape(weight, [C, *channels]))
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
