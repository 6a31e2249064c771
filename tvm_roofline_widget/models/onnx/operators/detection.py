"""Converters for the operators of object detectors."""

from typing import Any

import numpy as np
from tvm import tirx

from ...builder.broadcasting import common_size
from ...builder.loops import independent, loop_kernel, only_if, steps, store
from ...builder.sizes import (
    all_hold,
    any_holds,
    as_expr,
    equal,
    larger,
    product,
    select,
    smaller,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import in_float32, one_of, reshape


def _roi_align(graph: Graph, node: OnnxNode) -> Any:
    """Each bin is the mean of bilinear samples, whose number may depend on the size of its box."""
    one_of(node, "mode", ["avg"])
    (x, boxes, images), attrs = node.inputs, node.attrs
    bins, ratio = (attrs["output_height"], attrs["output_width"]), attrs["sampling_ratio"]
    centred = attrs.get("coordinate_transformation_mode") == "half_pixel"
    count = common_size(graph, graph.shape(boxes)[0], *graph.shape(images))
    common_size(graph, graph.shape(boxes)[1], 4)
    graph.require(product(graph.shape(x)) > 0, "its input is empty")

    def write(outputs: list[Any], source: Any, corners: Any, numbers: Any) -> None:
        (out,), dtype = outputs, graph.dtype(x)
        with independent("roi_align", *out.shape) as at:
            starts, sizes, counts = [], [], []
            for column, parts in zip((1, 0), bins, strict=True):
                first, last = (corners[at[0], column + n] * attrs["spatial_scale"] for n in (0, 2))
                starts.append(first - 0.5 if centred else first)
                sizes.append((last - first if centred else tirx.max(last - first, 1.0)) / parts)
                counts.append(ratio if ratio > 0 else tirx.ceil(sizes[-1]).astype("int64"))
            image = smaller(larger(numbers[at[0]], 0), source.shape[0] - 1)
            store(out, tirx.const(0, dtype), at)
            with steps(*counts, 2, 2) as (*samples, down, right):
                weight, place = tirx.const(1, dtype), []
                for n, (sample, side) in enumerate(zip(samples, (down, right), strict=True)):
                    extent, share = source.shape[2 + n], 1 / as_expr(counts[n]).astype(dtype)
                    point = (
                        starts[n] + (at[2 + n] + (sample.astype(dtype) + 0.5) * share) * sizes[n]
                    )
                    inside = all_hold(point >= -1.0, point <= extent.astype(dtype))
                    point = tirx.min(tirx.max(point, 0.0), (extent - 1).astype(dtype))
                    index = point.astype("int64") + side
                    weight *= inside.astype(dtype) * share * (1 - tirx.abs(point - index))
                    place.append(smaller(index, extent - 1))
                store(out, out[tuple(at)] + weight * source[(image, at[1], *place)], at)

    shape = [count, graph.shape(x)[1], *bins]
    return loop_kernel(graph, "roi_align", [(shape, graph.dtype(x))], write, x, boxes, images)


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


DETECTION = {
    "NonMaxSuppression": Operator(_non_max_suppression),
    "RoiAlign": Operator(in_float32(_roi_align)),
}
