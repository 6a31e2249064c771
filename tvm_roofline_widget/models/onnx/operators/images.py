"""Converters for the operators that resample an image."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax, tirx

from ....core.work import is_float
from ...builder.broadcasting import common_size, with_shape
from ...builder.loops import independent, loop_kernel, steps, store
from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    is_symbolic,
    larger,
    product,
    same,
    select,
    simplified,
    smaller,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import in_float32, one_of, sizes_of

_COORDINATES = (
    *("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
    *("half_pixel_symmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "floor": tirx.floor,
    "ceil": tirx.ceil,
    "round_prefer_floor": lambda x: tirx.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: tirx.floor(x + 0.5),
}


def _real(value: Any) -> Any:
    """Coordinates are float32, as in ONNX Runtime, so that they round as they do there."""
    return as_expr(value).astype("float32")


def _whole(value: Any) -> Size:
    return simplified(value.astype("int64") if is_symbolic(value) else int(value))


def _float32(function: Callable[..., Any], *numbers: Any) -> Any:
    if any(map(is_symbolic, numbers)):
        return function(*map(_real, numbers))
    return float(function(*map(np.float32, numbers)))


@dataclass(frozen=True)
class Resampling:
    """How a Resize computes its result, along every axis."""

    mode: str
    coordinates: str
    rounding: str
    cubic: float
    excludes: bool
    antialias: bool
    outside: float

    def source(self, index: Any, axis: Sequence[Any]) -> Any:
        """The place in the input of an index of the result."""
        x, (old, new, scale, start, end) = _real(index), map(_real, axis)
        if self.coordinates == "asymmetric":
            return x / scale
        if self.coordinates == "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        gaps, centred = tirx.max(new - 1.0, 1.0), (x + 0.5) / scale - 0.5
        if self.coordinates == "align_corners":
            return x * (old - 1.0) / gaps
        if self.coordinates == "tf_crop_and_resize":
            spread = start * (old - 1.0) + x * (end - start) * (old - 1.0) / gaps
            return select(axis[1] > 1, spread, 0.5 * (start + end) * (old - 1.0))
        if self.coordinates == "half_pixel_symmetric":
            return old / 2.0 * (1.0 - new / (scale * old)) + centred
        return select(self.coordinates == "half_pixel" or axis[1] > 1, centred, _real(0))

    def weight(self, distance: Any) -> Any:
        if self.mode == "linear":
            return tirx.max(1.0 - tirx.abs(distance), 0.0)
        return _cubic_weight(distance, self.cubic)


def _cubic_weight(distance: Any, a: float) -> Any:
    x = tirx.abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1.0, a * (((x - 5.0) * x + 8.0) * x - 4.0)
    return select(x <= 1.0, near, select(x < 2.0, far, _real(0)))


def _resampling(node: OnnxNode, scales: Sequence[Any]) -> Resampling:
    mode = one_of(node, "mode", ("nearest", "linear", "bilinear", "cubic")).replace("bil", "l")
    if node.op_type == "Upsample" or node.opset < 11:
        shrinks = any(not is_symbolic(scale) and scale < 1 for scale in scales)
        return Resampling(
            mode, "asymmetric", "as in opset 10" if shrinks else "floor", 0, False, False, 0
        )
    attrs = node.attrs
    return Resampling(
        mode,
        one_of(node, "coordinate_transformation_mode", _COORDINATES),
        one_of(node, "nearest_mode", _ROUNDINGS),
        attrs["cubic_coeff_a"],
        bool(attrs["exclude_outside"]),
        bool(attrs.get("antialias")),
        attrs["extrapolation_value"],
    )


def _targets(graph: Graph, node: OnnxNode, olds: list[Size]) -> tuple[list[Size], list[Any]]:
    """The new size and the scale of each axis that is resized."""
    is_old = node.op_type == "Upsample" or node.opset < 11
    scales, sizes = (node.input(1), None) if is_old else node.padded(4)[2:]
    policy = one_of(
        node, "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch"
    )
    if sizes is None or graph.shape(sizes) == [0]:
        if (factors := node.attrs["scales"] if scales is None else graph.sizes(scales)) is None:
            raise UnsupportedError("its input 'scales' must be a constant, or follow from sizes")
        return list(map(_scaled_size, olds, factors)), factors
    news = sizes_of(graph, sizes)
    factors = [
        1 if same(new, old) else _float32(lambda a, b: a / b, new, old)
        for new, old in zip(news, olds, strict=True)
    ]
    if policy == "stretch":
        return news, factors
    if any(map(is_symbolic, factors)):
        raise UnsupportedError("its sizes must be fixed, since it keeps their ratio")
    scale = min(factors) if policy == "not_larger" else max(factors)
    return [_whole(_float32(lambda a, b: a * b, scale, old) + 0.5) for old in olds], [scale] * len(
        olds
    )


def _scaled_size(old: Size, scale: Any) -> Size:
    if not is_symbolic(scale) and scale == int(scale):
        return simplified(old * int(scale))
    return _whole(_float32(lambda a, b: a * b, old, scale))


def _resize(graph: Graph, node: OnnxNode) -> Any:
    x, dims = node.inputs[0], graph.shape(node.inputs[0])
    axes = [graph.axis(axis, len(dims)) for axis in node.attrs.get("axes") or range(len(dims))]
    olds, dtype = [dims[axis] for axis in axes], graph.dtype(x)
    news, scales = _targets(graph, node, olds)
    how, roi = _resampling(node, scales), [0] * len(axes) + [1] * len(axes)
    if how.coordinates == "tf_crop_and_resize":
        roi = graph.numbers(node.inputs[1], "roi")
    changes = zip(axes, olds, news, scales, roi[: len(axes)], roi[len(axes) :], strict=True)
    changed = {
        axis: each for axis, *each in changes if not all(map(same, each[1:], (each[0], 1, 0, 1)))
    }
    if (
        len(dims) == 4
        and sorted(changed) == [2, 3]
        and is_float(dtype)
        and all(_tvm_agrees(how, *each) for each in changed.values())
    ):
        size, method = (
            [changed[2][1], changed[3][1]],
            how.mode.replace("nearest", "nearest_neighbor"),
        )
        return relax.op.image.resize2d(
            x, relax.ShapeExpr(size), None, "NCHW", method, how.coordinates, how.rounding
        )
    if how.mode != "nearest" and not is_float(dtype):
        raise UnsupportedError(f"it interpolates values of the type {dtype}")
    for axis, each in changed.items():
        graph.require(any_holds(each[0] > 0, equal(each[1], 0)), "its input is empty")
        x = (_nearest if how.mode == "nearest" else _interpolated)(graph, how, x, axis, each)
    if how.coordinates != "tf_crop_and_resize":
        return x

    def cropped(at: list[Any], image: Any, every: list[list[Any]]) -> Any:
        places = [
            (how.source(at[axis], each), each[0]) for axis, each in zip(changed, every, strict=True)
        ]
        inside = all_hold(
            *(all_hold(place >= 0.0, place <= _real(old - 1)) for place, old in places)
        )
        return select(inside, image(*at), _real(how.outside).astype(dtype))

    return graph.compute("where", graph.shape(x), cropped, x, list(changed.values()))


def _tvm_agrees(how: Resampling, old: Size, new: Size, scale: Any, *_: Any) -> bool:
    """Whether Relax's operator is right. It takes the scale from the sizes, and rounds its way."""
    if (
        how.antialias
        or how.coordinates not in _COORDINATES[:4]
        or any(map(is_symbolic, (old, new, scale)))
    ):
        return False
    if new < 2 or abs(old * scale - new) > 1e-6 * new:
        return False
    if how.mode == "nearest":
        return new % old == 0 and (how.coordinates, how.rounding) == ("asymmetric", "floor")
    return how.mode == "linear"


def _clamped(x: Any, at: list[Any], axis: int, index: Any) -> Any:
    return x[(*at[:axis], smaller(larger(index, 0), x.shape[axis] - 1), *at[axis + 1 :])]


def _sum_of_taps(
    graph: Graph,
    name: str,
    shape: list[Size],
    count: Size,
    term: Callable[..., Any],
    *operands: Any,
) -> Any:
    """Sum `term(index, n, *operands)` over n. dlight fails on a reduction that computes indices."""

    def element(at: list[Any], *inner: Any) -> Any:
        return functools.reduce(operator.add, (term(at, as_expr(n), *inner) for n in range(count)))

    def write(outputs: list[Any], taps: Size, *inner: Any) -> None:
        (out,) = outputs
        with independent(name, *out.shape) as at:
            store(out, tirx.const(0, dtype), at)
            with steps(taps) as (n,):
                store(out, out[tuple(at)] + term(at, n, *inner), at)

    if not is_symbolic(count) and count <= 16:
        return graph.compute(name, shape, element, *operands)
    dtype = graph.dtype(operands[0])
    return loop_kernel(graph, name, [(shape, dtype)], write, count, *operands)[0]


def _nearest(graph: Graph, how: Resampling, x: Any, axis: int, change: list[Any]) -> Any:
    rounded = _ROUNDINGS.get(how.rounding) or (tirx.ceil if change[2] < 1 else tirx.floor)

    def element(at: list[Any], image: Any, inner: list[Any]) -> Any:
        return _clamped(image, at, axis, rounded(how.source(at[axis], inner)).astype("int64"))

    shape = [change[1] if at == axis else dim for at, dim in enumerate(graph.shape(x))]
    return graph.compute("resize", shape, element, x, change)


def _interpolated(graph: Graph, how: Resampling, x: Any, axis: int, change: list[Any]) -> Any:
    """A weighted sum of the entries around each place. Antialiasing widens the filter."""
    radius, dtype = 1 if how.mode == "linear" else 2, graph.dtype(x)
    narrowing = (
        _float32(lambda a: tirx.min(a, 1.0) if is_symbolic(a) else min(a, 1), change[2])
        if how.antialias
        else 1
    )
    reach = _whole(radius / narrowing + 1.0) if how.antialias else radius

    def tap(index: Any, n: Any, inner: list[Any], half: Size) -> Any:
        return tirx.floor(how.source(index, inner)).astype("int64") + n + 1 - half

    def weight(at: list[Any], inner: list[Any], half: Size, factor: Any) -> Any:
        place = tap(at[0], at[1], inner, half)
        value = how.weight((_real(place) - how.source(at[0], inner)) * _real(factor))
        counts = any_holds(not how.excludes, all_hold(place >= 0, place < inner[0]))
        return select(counts, value, _real(0)).astype(dtype)

    def term(at: list[Any], n: Any, image: Any, table: Any, inner: list[Any], half: Size) -> Any:
        return table[at[axis], n] * _clamped(image, at, axis, tap(at[axis], n, inner, half))

    weights = graph.compute(
        "resize_weights", [change[1], 2 * reach], weight, change, reach, narrowing
    )
    if how.excludes or how.antialias:
        weights = graph.op("Div", weights, graph.op("ReduceSum", weights, [1]))
    shape = [change[1] if at == axis else dim for at, dim in enumerate(graph.shape(x))]
    return _sum_of_taps(graph, "resize", shape, 2 * reach, term, x, weights, change, reach)


def _grid_sample(graph: Graph, node: OnnxNode) -> Any:
    """TVM takes many seconds to build its cubic kernel, so that one is ours."""
    (x, grid), corners = node.inputs, node.attrs["align_corners"]
    (batch, channels, *dims), (first, *inner, last) = graph.shape(x), graph.shape(grid)
    rank = common_size(graph, len(dims), last)
    common_size(graph, batch, first)
    grid = with_shape(graph, grid, [batch, *inner, rank])
    if "cubic" not in node.attrs["mode"]:
        return graph.tvm(node, [x, grid])
    padding = one_of(node, "padding_mode", ("zeros", "border", "reflection"))

    def tap(at: list[Any], places: Any, dims: list[Size]) -> tuple[Any, Any, Size]:
        """An index near a place of the grid, its weight, and the size of its axis."""
        size = functools.reduce(
            lambda rest, n: select(equal(at[-2], n), dims[-1 - n], rest),
            range(1, rank),
            as_expr(dims[-1]),
        )
        share = (places(*at[:-1]).astype("float32") + 1.0) * 0.5
        place = share * _real(size - 1) if corners else share * _real(size) - 0.5
        index = tirx.floor(place).astype("int64") + at[-1] - 1
        return index, _cubic_weight(_real(index) - place, -0.75), size

    def weight(at: list[Any], *given: Any) -> Any:
        index, value, size = tap(at, *given)
        counts = any_holds(padding != "zeros", all_hold(index >= 0, index < size))
        return select(counts, value, _real(0)).astype(graph.dtype(x))

    def source(at: list[Any], *given: Any) -> Any:
        index, _, size = tap(at, *given)
        if padding == "reflection":
            period = larger(2 * (size - corners), 1)
            index = smaller(index % period, period - (1 - corners) - index % period)
        return smaller(larger(index, 0), size - 1)

    def term(at: list[Any], n: Any, image: Any, indices: Any, weights: Any) -> Any:
        near = [(at[0], *at[2:], axis, n // 4**axis % 4) for axis in range(rank)]
        value = image[(*at[:2], *(indices[each].astype("int64") for each in reversed(near)))]
        return product([value, *(weights[each] for each in near)])

    tables = (
        graph.compute("grid_taps", [batch, *inner, rank, 4], each, grid, dims)
        for each in (source, weight)
    )
    return _sum_of_taps(graph, "grid_sample", [batch, channels, *inner], 4**rank, term, x, *tables)


def _affine_grid(graph: Graph, node: OnnxNode) -> Any:
    (theta, given), corners = node.inputs, node.attrs["align_corners"]
    dims = sizes_of(graph, given)[2:]

    def element(at: list[Any], matrix: Any, sizes: list[Size]) -> Any:
        total = matrix(at[0], at[-1], len(sizes))
        for column, (index, size) in enumerate(zip(at[-2:0:-1], sizes[::-1], strict=True)):
            twice = _real(2 * index + 1 - corners) / _real(larger(size - corners, 1))
            total += matrix(at[0], at[-1], column) * (twice - 1.0)
        return total

    batch, *shape = graph.shape(theta)
    fits = all_hold(*map(equal, shape, (len(dims), len(dims) + 1)))
    graph.require(fits, "its matrices do not fit its size")
    return graph.compute("affine_grid", [batch, *dims, len(dims)], element, theta, dims)


def _space_to_depth(graph: Graph, node: OnnxNode) -> Any:
    return graph.tvm(node) if node.attrs.get("mode", "DCR") == "DCR" else graph.function_body(node)


IMAGES = {
    "AffineGrid": Operator(in_float32(_affine_grid), sizes=(1,)),
    "GridSample": Operator(in_float32(_grid_sample)),
    "Resize": Operator(in_float32(_resize, first=1), sizes=(1, 2, 3)),
    "SpaceToDepth": Operator(_space_to_depth),
    "Upsample": Operator(in_float32(_resize, first=1), sizes=(1,)),
}
