"""Converters for the operators of object detectors."""

from typing import Any

import numpy as np
from tvm import tirx

from ...builder.loops import independent, loop_kernel, only_if, steps, store
from ...builder.sizes import (
    all_hold,
    any_holds,
    as_expr,
    equal,
    larger,
    select,
)
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import in_float32, one_of, reshape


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


DETECTION = {
    "NonMaxSuppression": Operator(_non_max_suppression),
    "RoiAlign": Operator(in_float32(_roi_align)),
}
