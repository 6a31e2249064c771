import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels
from tvm_roofline_widget.core.inspection import (
    AssemblyLine,
    InspectionData,
    StageRow,
    ThreadTime,
)


def profiled(model, *inputs, threads=1, **options):
    """A report on so many threads, whatever this process has."""
    if inputs or options:
        return rl.profile(model, *inputs, machine=MACHINE, budget=0, **options)
    return rl.sweep(model, {"threads": [threads]}, machine=MACHINE, budget=0).reports[0]


def first_kernel(report):
    return report.kernel(kernels(report).index[0])


def stages(inside):
    return inside.to_dataframe(by="stage").set_index("stage").drop("(other)", errors="ignore")


SCRIPT = """@T.prim_func
def main(X, Y):
    for i in range(1000):
        pad[i] = X[i]  # <b>
    for i in T.parallel(1000):
        Y[i] = pad[i] * 2"""


def known_inside(**changes):
    """A call of 200 µs on two threads: a serial copy that takes 60%, and a parallel product."""
    assembly = (
        AssemblyLine(".LBB0_1:", 3),
        AssemblyLine("vmovups (%rsi), %zmm0", 4, "load", 512, 45.0),
        AssemblyLine("vmovups %zmm0, (%rdi)", 4, "store", 512, 15.0),
        AssemblyLine("jne .LBB0_1", 3, "other", None, 0.0),
        AssemblyLine(".LBB0_2:", 5),
        AssemblyLine("vmulps (%rdi), %zmm1, %zmm0", 6, "arithmetic", 512, 40.0),
    )
    stages = (
        StageRow("pad", 120.0, 60.0, 1000, 8000, 5.0, 1000, (3, 4), ("pad",)),
        StageRow("Y", 80.0, 40.0, 64_000, 8000, 10.0, 64_000, (5, 6), ("Y",), True),
    )
    threads = ThreadTime(0, 200.0, 0.0), ThreadTime(1, 80.0, 120.0)
    fields = {"assembly": assembly, "stages": stages, "threads": threads, "samples": 1000}
    return InspectionData(SCRIPT, **{"time_us": 200.0, "sampled_us": 202.0} | fields | changes)
