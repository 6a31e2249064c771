"""Kernels whose insides are known: stages of set costs, and for each cause a fault and its fix.

benchmarks/inside.py and benchmarks/advice.py time them.
"""

import functools

import tvm
from tvm import te, topi
from tvm.s_tir import Schedule
from tvm.script import tirx as T

from tests.advice.cases import Pair, matmul, tiled, unary
from tvm_roofline_widget.measure.machine.targets import vector_bits

LANES = vector_bits(tvm.target.Target.from_device("cpu")) // 32


def chains(*rows, length=512, parallel=()):
    """A stage for each number of rows. A row is one chain of dependent steps, so all cost alike."""
    x = te.placeholder((max(rows), length), name="X")

    def stage(at, count):
        k = te.reduce_axis((0, length), "k")
        return te.compute((count,), lambda i: te.sum(x[i % 8, k], k), name=f"S{at}")

    sch = Schedule(te.create_prim_func([x, *(stage(*each) for each in enumerate(rows))]))
    for at in parallel:
        sch.parallel(sch.get_loops(f"S{at}")[0])
    return sch


def polynomial(x):
    def element(*at):
        return functools.reduce(lambda total, n: total * x[at] + 1 / n, range(2, 10), x[at])

    return te.compute(x.shape, element, name="Y")


def vectorised(sch, block="Y", lanes=LANES):
    sch.vectorize(sch.split(sch.get_loops(block)[-1], [None, lanes])[1])
    return sch


def with_remainder(*, vectorised):
    """A product with 72 columns: 64 in vectors, and 8 left over."""

    @T.prim_func(s_tir=True)
    def main(
        a: T.Buffer((256, 256), "float32"),
        b: T.Buffer((256, 72), "float32"),
        c: T.Buffer((256, 72), "float32"),
    ):
        T.func_attr({"tirx.noalias": True})
        for i, j, k in T.grid(256, 64, 256):
            with T.sblock("tiles"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    c[vi, vj] = T.float32(0)
                c[vi, vj] += a[vi, vk] * b[vk, vj]
        for i, j, k in T.grid(256, 8, 256):
            with T.sblock("rest"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    c[vi, 64 + vj] = T.float32(0)
                c[vi, 64 + vj] += a[vi, vk] * b[vk, 64 + vj]

    sch = Schedule(main)
    for block in ("tiles", "rest")[: 1 + vectorised]:
        _, j, k = sch.get_loops(block)
        sch.reorder(k, j)
        sch.vectorize(j)
    return sch


def triangle(*, mixed):
    """Row i sums i numbers. Mixed, long and short rows alternate."""

    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((1024,), "float32"), y: T.Buffer((1024,), "float32")):
        for n in T.parallel(1024):
            i: T.let[T.int32] = n * (1 + 32 * mixed) % 1024
            y[i] = T.float32(0)
            for k in range(i):
                y[i] = y[i] + x[k]

    return main


def inner_parallel(loop):
    sch = unary(polynomial, (512, 256))
    sch.parallel(sch.get_loops("Y")[loop])
    return sch


def transposed(*, along_rows):
    """It reads and writes columns of its buffers in vectors, or rows."""
    sch = unary(polynomial, (256, 256))
    if not along_rows:
        sch.reorder(*reversed(sch.get_loops("Y")))
    return vectorised(sch)


def packing(*, for_each_tile):
    sch = tiled(matmul(), 2, 2 * LANES)
    loop = sch.get_loops("C_update")[int(for_each_tile)]
    sch.compute_at(copy := sch.cache_read("C_update", 2, "global"), loop)
    sch.vectorize(sch.get_loops(copy)[-1])
    return sch


CAUSES = {
    "serial stage": Pair(
        "`S0`, lines 8 to 15, has no parallel loop, and the second thread waits",
        "sch.parallel",
        lambda: chains(1500, 1500, parallel=[1]),
        lambda: chains(1500, 1500, parallel=[0, 1]),
        800,
        threads=2,
    ),
    "uneven tasks": Pair(
        "Its tasks are uneven, and the first thread waits",
        "mix its long and short iterations",
        lambda: triangle(mixed=False),
        lambda: triangle(mixed=True),
        300,
        threads=2,
    ),
    "many launches": Pair(
        "starting and ending parallel loops",
        "make an outer loop parallel",
        lambda: inner_parallel(1),
        lambda: inner_parallel(0),
        300,
        threads=2,
    ),
    "library calls": Pair(
        "is in calls to",
        "topi.fast_exp",
        lambda: unary(topi.exp),
        lambda: unary(topi.fast_exp),
        200,
    ),
    "register spills": Pair(
        "is register spills",
        "smaller one",
        lambda: tiled(matmul(), 16, 4 * LANES),
        lambda: tiled(matmul(), 4, 2 * LANES),
        500,
    ),
    "remainder loop": Pair(
        "is in the scalar remainder loop",
        "`sch.vectorize` the remainder",
        lambda: with_remainder(vectorised=False),
        lambda: with_remainder(vectorised=True),
        100,
    ),
    "scalar code": Pair(
        "is in scalar code", "sch.vectorize", matmul, lambda: tiled(matmul(), 4, 2 * LANES), 10_000
    ),
    "narrow vectors": Pair(
        "is in 128-bit vectors",
        "a longer loop",
        lambda: tiled(matmul(), 8, 4),
        lambda: tiled(matmul(), 8, LANES),
        1000,
    ),
    "gathers": Pair(
        "is shuffles and gathers",
        "last axis",
        lambda: transposed(along_rows=False),
        lambda: transposed(along_rows=True),
        100,
    ),
    "repeated copies": Pair(
        "which only moves data",
        "further out",
        lambda: packing(for_each_tile=True),
        lambda: packing(for_each_tile=False),
        800,
    ),
}
