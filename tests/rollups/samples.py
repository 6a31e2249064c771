"""A report whose layers, times and memory are synthetic, in round numbers."""

import dataclasses

from tests.models import MACHINE
from tvm_roofline_widget.core.rows import Detail, Part, ReportData, Row
from tvm_roofline_widget.core.timeline import Block, Event, Timeline


def layered(*layers):
    """Each layer makes one call of one kernel, the nth of n·10 µs, after one allocation."""
    times = [10.0 * n for n in range(1, len(layers) + 1)]
    parts = tuple(
        Part(name, "matmul", "main", 1, us) for name, us in zip(layers, times, strict=True)
    )
    timed = {"time_us": sum(times) / len(times), "total_time_us": sum(times), "timing": "in_model"}
    kernel = Row(
        "matmul", "matmul", "", len(layers), "kernel", flops=100, roof_time_us=5.0, **timed
    )
    kernel = dataclasses.replace(kernel, layer=", ".join(layers), detail=Detail(parts=parts))
    storage = Row("alloc", "alloc", "", 1, "alloc", bytes=64)
    events = [Event(0, name, sum(times[:n]), times[n]) for n, name in enumerate(layers)]
    blocks = (
        Block("w", layers[0], "weight", 1000, 0, len(layers)),
        Block("matmul", layers[0], "scratch", 300, 1, 1),
    )
    timeline = Timeline("main", (Event(1, None, 0.0, None), *events), blocks)
    return ReportData((kernel, storage), MACHINE, timelines=(timeline,))
