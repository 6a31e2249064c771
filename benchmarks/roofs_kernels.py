"""Kernels as a user would write them, which roofs.py holds against the roofs."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import te

from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.core.findings import Finding, Reuse, Times
from tvm_roofline_widget.core.roofs import Roofs
from tvm_roofline_widget.core.work import Counted, Traits, Use, Work
from tvm_roofline_widget.measure.machine.targets import host_target
from tvm_roofline_widget.report.verdicts import make_row

SIZES = [int(8192 * 2 ** (step / 2)) for step in range(33)]
"""Working sets from 8 KiB to 512 MiB."""
ROW = 64
_QUARTERS = " + ".join(f"A[task, rows // 4 * {n} + i, j]" for n in range(4))
# Name: the statement, how many arrays it has, how many it reads and how many it writes.
STREAMS = {
    "copy": ("B[{i}] = A[{i}]", 2, 1, 1),
    "scale": ("B[{i}] = A[{i}] * T.float32(3)", 2, 1, 1),
    "update in place": ("A[{i}] = A[{i}] + T.float32(1)", 1, 1, 1),
    "add in place": ("A[{i}] = A[{i}] + B[{i}]", 2, 2, 1),
    "fill": ("A[{i}] = T.float32(0)", 1, 0, 1),
    "reduction": ("sums[j] = sums[j] + A[{i}]", 1, 1, 0),
    "4-way reduction": (f"sums[j] = sums[j] + ({_QUARTERS})", 1, 1, 0),
}
SOURCE = """
@T.prim_func(s_tir=True)
def main(a: T.handle, b: T.handle, S: T.Buffer(({tasks}, {row}), "float32")):
    rows, other = T.int64(), T.int64()
    A = T.match_buffer(a, ({tasks}, rows, {row}), "float32")
    B = T.match_buffer(b, ({tasks}, other, {row}), "float32")
    T.func_attr({{"tirx.noalias": True}})
    for task in T.{loop}({tasks}):
        sums = T.alloc_buffer(({row},), "float32")
        for j in T.vectorized({row}):
            sums[j] = T.float32(0)
        for i in range(rows // {ways}):
            for j in T.vectorized({row}):
                {statement}
        for j in T.vectorized({row}):
            S[task, j] = sums[j]
"""


@dataclass(frozen=True)
class Run:
    """One kernel, timed again and again on one working set."""

    use: Use
    working_set: int
    seconds: float

    def share_of_roof(self, machine: Roofs) -> float:
        """In percent, against the roof that a report would hold it to."""
        size = (self.use.read_bytes or 0) + (self.use.written_bytes or 0)
        finding = Finding(
            function="main",
            kind="kernel",
            arguments=(),
            calls=1,
            times=Times("isolated", 1e6 * self.seconds, None, 1),
            counted=Counted(Work(0, 0, 0, size, 0, size, "exact"), Traits(uses=(self.use,))),
            reuse=(Reuse(size, self.working_set, self.use.written_bytes or 0),),
        )
        share = make_row("main", finding, machine).efficiency_pct
        assert share is not None
        return share


def time_stream(name: str, tasks: int) -> list[Run]:
    """One of STREAMS at each of SIZES."""
    statement, arrays, reads, writes = STREAMS[name]
    source = SOURCE.format(
        tasks=tasks,
        row=ROW,
        ways=4 if _QUARTERS in statement else 1,
        loop="parallel" if tasks > 1 else "serial",
        statement=statement.format(i="task, i, j"),
    )
    library = tvm.tirx.build(tvm.script.from_source(source), target=host_target())
    pool = np.ones(max(SIZES) // 4 + 4096, "float32")
    pool = pool[-pool.ctypes.data % 4096 // 4 :]
    sums = tvm.runtime.tensor(np.zeros((tasks, ROW), "float32"))
    runs = []
    for size in SIZES:
        count = size // arrays // 4 // (4 * tasks * ROW) * 4 * tasks * ROW
        a, b = (
            tvm.runtime.from_dlpack(pool[start : start + count].reshape(tasks, -1, ROW))
            for start in (0, count * (arrays - 1))
        )
        use = Use(4 * count * reads, 4 * count * writes)
        runs.append(Run(use, 4 * count * arrays, median_seconds(library, a, b, sums)))
    return runs


def matmul_share(machine: Roofs) -> float:
    """A register-tiled product whose right side is stored in panels, as BLAS libraries pack it."""
    lanes = (machine.vector_bits or 128) // 32
    m, n, k, tall, wide = 768, 768, 256, 6, 2 * lanes
    a = te.placeholder((m, k), "float32")
    b = te.placeholder((n // wide, k, wide), "float32")
    r = te.reduce_axis((0, k))
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[j // wide, r, j % wide], r), name="C")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([a, b, c]))
    block = schedule.get_sblock("C")
    i, j, depth = schedule.get_loops(block)
    band, tile, row = schedule.split(i, [None, 16, tall])
    panel, column = schedule.split(j, [None, wide])
    schedule.reorder(band, panel, tile, depth, row, column)
    store = schedule.cache_write(block, 0, "global")
    schedule.reverse_compute_at(store, tile)
    schedule.parallel(band)
    for outer, inner in ((row, column), schedule.get_loops(store)[-2:]):
        schedule.unroll(outer)
        schedule.vectorize(inner)
    schedule.decompose_reduction(block, depth)
    library = tvm.tirx.build(schedule.mod, target=host_target())
    tensors = [tvm.runtime.tensor(np.ones([int(d) for d in t.shape], "float32")) for t in (a, b, c)]
    seconds = min(median_seconds(library, *tensors) for _ in range(20))
    return 100 * 2 * m * n * k / seconds / 1e9 / machine_of(machine).peak_gflop_per_s("float32")


def median_seconds(library: Any, *args: Any) -> float:
    evaluate = library.time_evaluator("main", tvm.cpu(), number=1, repeat=5, min_repeat_ms=1)
    return statistics.median(evaluate(*args).results)
