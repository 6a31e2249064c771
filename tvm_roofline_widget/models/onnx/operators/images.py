"""Converters for the operators that resample an image, and those of detectors."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ....core.work import is_float
from ...builder.loops import independent, loop_kernel, only_if, steps, store
from ...builder.refusals import UnsupportedError
from ...builder.sizes import (
    Size,
    all_hold,
    any_holds,
    as_expr,
    equal,
    is_symbolic,
    larger,
    same,
    select,
    simplified,
    smaller,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import in_float32, loops_over, one_of, reshape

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
        x, a = tirx.abs(distance), self.cubic
        if self.mode == "linear":
            return tirx.max(1.0 - x, 0.0)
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
    news = graph.sizes(sizes) or graph.sizes_from(list, sizes)
    factors = [
        1 if same(new, old) else _float32(lambda a, b: a / b, new, old)
        for new, old in zip(news, olds, strict=True)
    ]
    if policy == "stretch":
        return news, factors
    factors = list(map(_real, factors)) if any(map(is_symbolic, factors)) else factors
    scale = functools.reduce(smaller if policy == "not_larger" else larger, factors)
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
    return x(*at[:axis], smaller(larger(index, 0), x.shape[axis] - 1), *at[axis + 1 :])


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

    def element(at: list[Any], image: Any, table: Any, inner: list[Any], half: Size) -> Any:
        (n,) = loops_over(table.shape[1])
        return te.sum(
            table(at[axis], n) * _clamped(image, at, axis, tap(at[axis], n, inner, half)), n
        )

    weights = graph.compute(
        "resize_weights", [change[1], 2 * reach], weight, change, reach, narrowing
    )
    if how.excludes or how.antialias:
        weights = graph.op("Div", weights, graph.op("ReduceSum", weights, [1]))
    shape = [change[1] if at == axis else dim for at, dim in enumerate(graph.shape(x))]
    return graph.compute("resize", shape, element, x, weights, change, reach)


def _space_to_depth(graph: Graph, node: OnnxNode) -> Any:
    return graph.tvm(node) if node.attrs.get("mode", "DCR") == "DCR" else graph.function_body(node)


def _roi_align(graph: Graph, node: OnnxNode) -> Any:
    """TVM shifts the boxes by half a pixel before it scales them, and ONNX after."""
    one_of(node, "mode", ["avg"])
    x, boxes, batches = node.inputs
    return graph.tvm(
        node, [x, graph.op("Mul", boxes, node.attrs["spatial_scale"]), batches], spatial_scale=1.0
    )


def _non_max_suppression(graph: Graph, node: OnnxNode) -> Any:
    """For each class, take the best box that is left, and drop those that overlap it."""
    boxes, scores, *limits = node.padded(5)
    batch, classes, count = graph.shape(scores)
    graph.require(
        all_hold(*map(equal, graph.shape(boxes), (batch, count, 4))),
        "its boxes do not fit its scores",
    )
    defaults = np.int64(0), np.float32(0), np.float32(-np.inf)
    given = [
        d if x is None or graph.shape(x) == [0] else x
        for x, d in zip(limits, defaults, strict=True)
    ]
    limits, centred = [reshape(graph, x, 1) for x in given], node.attrs["center_point_box"]

    def overlap(source: Any, image: Any, first: Any, second: Any) -> Any:
        def side(box: Any, axis: int) -> tuple[Any, Any]:
            a, b = source[image, box, axis], source[image, box, axis + 2]
            return (a - b / 2.0, a + b / 2.0) if centred else (tirx.min(a, b), tirx.max(a, b))

        (a, b), (c, d) = ([side(box, axis) for box in (first, second)] for axis in (0, 1))
        common = [
            tirx.max(tirx.min(p[1], q[1]) - tirx.max(p[0], q[0]), 0.0) for p, q in ((a, b), (c, d))
        ]
        areas = (a[1] - a[0]) * (c[1] - c[0]) + (b[1] - b[0]) * (d[1] - d[0])
        return common[0] * common[1] / (areas - common[0] * common[1])

    def write(outputs: list[Any], source: Any, score: Any, most: Any, iou: Any, least: Any) -> None:
        chosen, left = outputs
        with independent("suppress", *score.shape[:2]) as (image, kind):
            with steps(score.shape[2]) as (box,):
                store(chosen, as_expr(-1), [image, kind, box])
                store(left, (score[image, kind, box] > least[0]).astype("int8"), [image, kind, box])
            with steps(score.shape[2]) as (turn,), only_if(turn < most[0]):
                best = chosen[image, kind, turn]
                with steps(score.shape[2]) as (box,), only_if(left[image, kind, box] > 0):
                    better = score[image, kind, box] > score[image, kind, larger(best, 0)]
                    store(
                        chosen, select(any_holds(best < 0, better), box, best), [image, kind, turn]
                    )
                with (
                    only_if(best >= 0),
                    steps(score.shape[2]) as (box,),
                    only_if(
                        any_holds(equal(box, best), overlap(source, image, best, box) > iou[0])
                    ),
                ):
                    store(left, tirx.const(0, "int8"), [image, kind, box])

    results = [([batch, classes, count], dtype) for dtype in ("int64", "int8")]
    chosen, _ = loop_kernel(graph, "non_max_suppression", results, write, boxes, scores, *limits)
    places = graph.op("NonZero", graph.op("GreaterOrEqual", chosen, 0))

    def row(at: list[Any], found: Any, table: Any) -> Any:
        box = table(*(found(axis, at[0]) for axis in range(3)))
        return select(at[1] < 2, found(at[1], at[0]), box)

    return graph.compute("selected_boxes", [graph.shape(places)[1], 3], row, places, chosen)


IMAGES = {
    "NonMaxSuppression": Operator(_non_max_suppression),
    "Resize": Operator(in_float32(_resize, first=1), sizes=(1, 2, 3)),
    "RoiAlign": Operator(in_float32(_roi_align)),
    "SpaceToDepth": Operator(_space_to_depth),
    "Upsample": Operator(in_float32(_resize, first=1), sizes=(1,)),
}
