"""Operators in terms of others, where torch has no decomposition or one that serves us badly.

Each is traced like torch's own. One that returns NotImplemented leaves the operator to those.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
_Decomposition = Callable[..., Any]

DECOMPOSITIONS: dict[Any, _Decomposition] = {}


def _decomposes(*operators: Any) -> Callable[[_Decomposition], _Decomposition]:
    def register(function: _Decomposition) -> _Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


def _in_float32(function: _Decomposition) -> _Decomposition:
    """Compute with 16-bit floats in float32, and round once."""

    @functools.wraps(function)
    def wrapper(x: Any, *args: Any, **kwargs: Any) -> Any:
        is_narrow = x.dtype in (torch.float16, torch.bfloat16)
        result = function(x.float() if is_narrow else x, *args, **kwargs)
        return result.to(x.dtype) if is_narrow and result is not NotImplemented else result

    return wrapper


# These must not read the tensor that they replace, or a buffer's old value would seem to matter.
@_decomposes(aten.copy.default)
def _copy(x: Any, source: Any, non_blocking: bool = False) -> Any:
    return source.to(x.dtype).expand(x.shape).clone()


@_decomposes(aten.full_like.default, aten.fill.Scalar)
def _full_like(x: Any, value: Any, *, dtype: Any = None, **placement: Any) -> Any:
    return torch.full(x.shape, value, dtype=dtype or x.dtype, device=x.device)


@_decomposes(aten.dropout.default)
def _dropout(x: Any, p: float, train: bool) -> Any:
    """torch's decomposition gives a copy, where a later write must reach `x`."""
    return NotImplemented if train and p else x


@_decomposes(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Any, source: Any, *diagonal: int) -> Any:
    places = torch.arange(x.numel(), device=x.device).view(x.shape).diagonal(*diagonal)
    return x.reshape(-1).index_put((places,), source).view(x.shape)


@_decomposes(aten.split_with_sizes.default)
def _split(x: Any, sizes: Sequence[Any], dim: int = 0) -> Any:
    starts = (sum(sizes[:at]) for at in range(len(sizes)))
    return [aten.slice(x, dim, at, at + size) for at, size in zip(starts, sizes, strict=True)]


@_decomposes(aten.unbind.int)
def _unbind(x: Any, dim: int = 0) -> Any:
    return [x.select(dim, at) for at in range(x.shape[dim])]


@_decomposes(aten.masked_select.default)
def _masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@_decomposes(aten.masked_scatter.default)
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.reshape(-1).index_select(0, places).view(x.shape), x)


@_decomposes(aten.repeat_interleave.Tensor)
def _repeated_places(repeats: Any, *, output_size: Any = None) -> Any:
    total = repeats.sum().item() if output_size is None else output_size
    places = torch.arange(total, device=repeats.device)
    return (repeats.cumsum(0) <= places[:, None]).sum(1).to(repeats.dtype)


@_decomposes(aten.scatter_reduce.two)
def _scatter_reduce(
    x: Any, dim: int, index: Any, source: Any, reduce: str, *, include_self: bool = True
) -> Any:
    if not include_self:
        least, most = -math.inf, math.inf
        if not x.is_floating_point():
            least, most = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
        x = x.scatter(dim, index, {"prod": 1, "amax": least, "amin": most}.get(reduce, 0))
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce)
    counts = torch.full(x.shape, int(include_self), device=x.device)
    counts = counts.scatter_add(dim, index, torch.ones_like(index, dtype=counts.dtype)).clamp(min=1)
    total = x.scatter_add(dim, index, source)
    return total / counts if x.is_floating_point() else (total // counts).to(x.dtype)


@_decomposes(aten.max.dim)
def _max(x: Any, dim: int, keepdim: bool = False) -> Any:
    return x.amax(dim, keepdim), x.argmax(dim, keepdim)


@_decomposes(aten.min.dim)
def _min(x: Any, dim: int, keepdim: bool = False) -> Any:
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


@_decomposes(aten.kthvalue.default)
def _kth_value(x: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    found = (each.select(dim, k - 1) for each in x.sort(dim=dim, stable=True))
    return [each.unsqueeze(dim) if keepdim else each for each in found]


@_decomposes(aten.median.dim)
def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    value, place = _kth_value(x, (x.shape[dim] + 1) // 2, dim, keepdim)
    most, first = _max(x, dim, keepdim)  # Any NaN is the median.
    return torch.where(most.isnan(), most, value), torch.where(most.isnan(), first, place)


@_decomposes(aten.median.default)
def _median_of_all(x: Any) -> Any:
    return _median(x.reshape(-1), 0)[0]


@_decomposes(aten.var_mean.correction)
def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)


@_decomposes(aten.searchsorted.Tensor)
def _search_sorted(
    ordered: Any,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    """How many lie before each value, which their order does not change."""
    ordered = ordered.unsqueeze(-2) if ordered.ndim > 1 else ordered
    after = ordered > x[..., None] if right or side == "right" else ordered >= x[..., None]
    return (~after).sum(-1, dtype=torch.int32 if out_int32 else torch.int64)


@_decomposes(aten.bucketize.Tensor)
def _bucketize(x: Any, boundaries: Any, **options: Any) -> Any:
    return _search_sorted(boundaries, x, **options)


@_decomposes(aten.histc.default)
def _histogram(x: Any, bins: int = 100, least: float = 0, most: float = 0) -> Any:
    if least == most:  # The data would set the range.
        return NotImplemented
    places = ((x - least) * bins / (most - least)).floor().clamp(max=bins - 1)
    hits = places[..., None] == torch.arange(bins, device=x.device)
    return (hits & (x <= most)[..., None]).reshape(-1, bins).sum(0).to(x.dtype)


@_decomposes(aten.take.default)
def _take(x: Any, index: Any) -> Any:
    return aten.index(x.reshape(-1), [index])


@_decomposes(aten.embedding_bag.padding_idx)
def _embedding_bag(
    table: Any,
    ids: Any,
    offsets: Any,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Any,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Any:
    """The other three results serve only the gradient."""
    count, width = offsets.shape[0] - include_last_offset, table.shape[1]
    bags = _search_sorted(offsets, torch.arange(ids.shape[0], device=ids.device), right=True) - 1
    bags = bags if padding_idx is None else bags.masked_fill(ids == padding_idx, count)
    rows = table.index_select(0, ids) * (1 if weights is None else weights[:, None])
    places, reduce = bags[:, None].expand(-1, width), ("sum", "mean", "amax")[mode]
    spare = table.new_zeros(count + 1, width)
    return spare.scatter_reduce(0, places, rows, reduce, include_self=False)[:count], *[None] * 3


@_decomposes(aten.addbmm.default)
def _addbmm(x: Any, left: Any, right: Any, **factors: Any) -> Any:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **factors)


@_decomposes(aten.bilinear.default)
def _bilinear(x: Any, y: Any, weight: Any, bias: Any = None) -> Any:
    return functional.linear((x[..., None] * y[..., None, :]).flatten(-2), weight.flatten(1), bias)


@_decomposes(aten.cdist.default)
def _distances(x: Any, y: Any, p: float = 2, compute_mode: Any = None) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, dim=-1)


def _floats(x: Any, y: Any) -> list[Any]:
    dtype, device = torch.result_type(x, y), (x if isinstance(x, torch.Tensor) else y).device
    return [
        each.to(dtype)
        if isinstance(each, torch.Tensor)
        else torch.full((), each, dtype=dtype, device=device)
        for each in (x, y)
    ]


def _truncated_remainder(x: Any, y: Any) -> tuple[Any, Any]:
    """The exact remainder with the sign of `x`, and whether flooring gives another."""
    rest = torch.fmod(x, y)
    return rest, (rest != 0) & ((rest < 0) != (y < 0))


@_decomposes(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(x: Any, y: Any) -> Any:
    x, y = _floats(x, y)
    rest, differs = _truncated_remainder(x, y)
    return torch.where(differs, rest + y, rest)


@_decomposes(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(x: Any, y: Any) -> Any:
    """As Python has it: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10."""
    x, y = _floats(x, y)
    rest, differs = _truncated_remainder(x, y)
    return torch.where(y == 0, x / y, ((x - rest) / y).round() - differs.to(x.dtype))


@_decomposes(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _rounded_division(x: Any, y: Any, *, rounding_mode: str | None) -> Any:
    if rounding_mode == "floor":
        return _floor_divide(x, y)
    return (x / y).trunc() if rounding_mode else x / y


@_decomposes(aten.copysign.Tensor, aten.copysign.Scalar)
def _copysign(x: Any, y: Any) -> Any:
    x, y = _floats(x * 1.0, y)
    return torch.where(y.signbit(), -x.abs(), x.abs())


@_decomposes(aten.hypot.default)
def _hypot(x: Any, y: Any) -> Any:
    return (x.double().square() + y.double().square()).sqrt().to(torch.result_type(x, y))


@_decomposes(aten.fmax.default)
def _fmax(x: Any, y: Any) -> Any:
    return torch.where((x > y) | y.isnan(), x, y)


@_decomposes(aten.fmin.default)
def _fmin(x: Any, y: Any) -> Any:
    return torch.where((x < y) | y.isnan(), x, y)


@_decomposes(aten.erfc.default)
def _erfc(x: Any) -> Any:
    return (1 - x.double().erf()).to(torch.result_type(x, 1.0))


@_decomposes(aten.rrelu.default)
def _rrelu(x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Any:
    return NotImplemented if training else functional.leaky_relu(x, (lower + upper) / 2)


@_decomposes(aten.hardsigmoid.default)
@_in_float32
def _hardsigmoid(x: Any) -> Any:
    return functional.relu6(x + 3) / 6


@_decomposes(aten.hardswish.default)
@_in_float32
def _hardswish(x: Any) -> Any:
    return x * _hardsigmoid(x)


@_decomposes(aten.adaptive_avg_pool2d.default)
def _adaptive_pool(x: Any, size: Sequence[int]) -> Any:
    """torch's own sets the strides of a result that has its channels last."""
    return x.mean((-2, -1), keepdim=True) if set(map(str, size)) == {"1"} else NotImplemented


@_decomposes(aten.adaptive_max_pool2d.default)
def _adaptive_max_pool(x: Any, size: Sequence[int]) -> Any:
    def windows(old: Any, new: int) -> Any:
        """The places in each window. A shorter one repeats its last."""
        at = torch.arange(new, device=x.device)[:, None]
        longest = (old + new - 1) // new + (new > 1)
        places = at * old // new + torch.arange(longest, device=x.device)
        return places.minimum(((at + 1) * old - 1) // new)

    rows, columns = map(windows, x.shape[-2:], size)
    places = (rows[:, None, :, None] * x.shape[-1] + columns[:, None]).flatten(-2)
    values, best = x.flatten(-2)[..., places].max(-1, keepdim=True)
    return values[..., 0], places.expand(*best.shape[:-1], -1).gather(-1, best)[..., 0]


@_decomposes(aten.instance_norm.default)
def _instance_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, from_input: bool, *options: Any
) -> Any:
    if mean is not None or not from_input or not isinstance(x.shape[1], int):
        return NotImplemented
    return functional.group_norm(x, x.shape[1], weight, bias, options[1])
