"""Sweeps whose numbers can be worked out by hand."""

import functools

from tvm import relax, tirx

import tvm_roofline_widget as rl
from tests.models import module_of
from tests.view import samples
from tvm_roofline_widget.api.sweeping import Sweep
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.core.rows import Detail
from tvm_roofline_widget.core.sweep import SweepData, SweepPoint

# The ridge is at 10 operations a byte.
RIDGE_10 = Roofs(
    "ridge at 10",
    1,
    (ComputeRoof("float32", "float32", 1000.0),),
    (MemoryRoof("DRAM", "read", 100.0),),
    "given",
)


def symbol(name):
    return tirx.Var(name, "int64")


def projection(name="batch"):
    """x[batch, 256] @ w[256, 256]: 2·batch·256² FLOPs on 4·(2·batch·256 + 256²) bytes."""
    return module_of(lambda x, w: relax.op.matmul(x, w), x=(symbol(name), 256), w=(256, 256))


def scores():
    """Each sequence's query against its own cache: 2·batch·context·64 FLOPs."""
    batch, context = symbol("batch"), symbol("context")
    return module_of(lambda q, k: relax.op.matmul(q, k), q=(batch, 1, 64), k=(batch, 64, context))


def estimated(module, symbols, **options):
    return rl.sweep(module, symbols, "llvm", machine=RIDGE_10, estimate=True, **options)


@functools.cache
def across_the_ridge():
    """Intensities of 0.5, 7.1, 12.8 and 42.7."""
    return estimated(projection(), {"batch": [1, 16, 32, 256]}, label="Projection")


@functools.cache
def over_two():
    return estimated(scores(), {"batch": [1, 2], "context": [16, 64, 256]})


def over_threads():
    """Five kernels on one thread and on two. All but `serial` have a parallel loop."""
    times_us = {
        "scales": (1000, 500),
        "serial": (400, 400),
        "uneven": (250, 200),
        "odd": (100, 100),
        "tiny": (2, 2),
    }

    def kernel(name, time_us):
        script = "for i in range(8):" if name == "serial" else "for i in T.parallel(8):"
        return samples.kernel(name, 1000, 1000, float(time_us), detail=Detail(script=script))

    one, two = (
        samples.report(*(kernel(name, both[at]) for name, both in times_us.items()))
        for at in range(2)
    )
    points = SweepPoint((1,), one), SweepPoint((2,), two, limits={"uneven": "uneven tasks"})
    data = SweepData(("threads",), points, False, (), over_threads=True)
    return Sweep(data, [rl.Report(one), rl.Report(two)])
