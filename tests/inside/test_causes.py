"""The causes that given samples show. benchmarks/advice.py shows each on a real kernel."""

from dataclasses import replace

import pytest

from tests.inside.helpers import known_inside
from tvm_roofline_widget.core.inspection import THREAD_POOL, AssemblyLine, StageRow, ThreadTime
from tvm_roofline_widget.report.advice.inside import thread_limit, with_advice

FMA = "vfmadd231ps %zmm0, %zmm1, %zmm2", "fma", 512
SCALAR = "vfmadd231ss %xmm0, %xmm1, %xmm2", "fma", 32
NARROW = "vfmadd231ps %xmm0, %xmm1, %xmm2", "fma", 128
SPILL = "vmovaps %zmm0, 64(%rsp)", "spill", 512
SHUFFLE = "vpermps %zmm0, %zmm1, %zmm2", "shuffle", 512
ONE_LANE = "vextractps $1, %xmm9, -6144(%rsi,%rcx)", "store", 32
LOAD = "vmovups (%rax), %zmm0", "load", 512
CALL = "callq expf@PLT", "call", None


def advice(*stages, efficiency_pct=10.0, **changes):
    """Each stage is {instruction: its share}, has two lines from line 3 on, and writes C."""
    rows, assembly = [], []
    for at, shares in enumerate(stages):
        line, pct, ops = 4 + 2 * at, sum(shares.values()), 0 if set(shares) == {LOAD} else 1000
        assembly.append(AssemblyLine(f".LBB0_{at}:", line))
        assembly += [AssemblyLine(text, line, *kind, n) for (text, *kind), n in shares.items()]
        work = ops, 100, efficiency_pct, ops
        rows.append(StageRow(f"s{at}", 2 * pct, pct, *work, (line - 1, line), ("C",)))
    data = known_inside(assembly=tuple(assembly), stages=tuple(rows), threads=(), **changes)
    return with_advice(data, 512).advice


@pytest.mark.parametrize(
    ("stages", "says"),
    [
        (
            [{FMA: 29}, {SCALAR: 71}],
            "71% of the time is in the scalar remainder loop of `s1`, lines 5 to 6:",
        ),
        ([{SCALAR: 100}], "100% of the time is in scalar code, in `s0`, lines 3 to 4:"),
        ([{FMA: 62, SPILL: 38}], "38% of the time is register spills, in `s0`"),
        ([{FMA: 60, SHUFFLE: 40}], "40% of the time is shuffles and gathers"),
        ([{FMA: 25, ONE_LANE: 75}], "75% of the time is shuffles and gathers"),
        ([{NARROW: 100}], "100% of the time is in 128-bit vectors, in `s0`"),
        ([{LOAD: 45}, {FMA: 55}], "45% of the time is in `s0`, lines 3 to 4, which only moves"),
    ],
)
def test_a_fault_in_the_code(stages, says):
    assert advice(*stages).startswith(says)


@pytest.mark.parametrize(
    "stages", [[{FMA: 100}], [{FMA: 95, SPILL: 5}], [{FMA: 90}, {SCALAR: 10}], [{LOAD: 100}]]
)
def test_what_costs_little_or_is_the_kernels_whole_job_is_no_fault(stages):
    assert advice(*stages) is None


def test_nor_is_anything_in_a_stage_at_its_roof():
    assert advice({SCALAR: 100}, efficiency_pct=95.0) is None


def test_the_spills_around_a_call_are_that_calls():
    said = advice({CALL: 70, SPILL: 30}, callees=(("expf", 70.0),))
    assert said.startswith("70% of the time is in calls to expf") and "spills" not in said


@pytest.mark.parametrize(
    ("callee", "says"), [("erff", "use `topi.fast_erf`"), ("sinf", "use a polynomial")]
)
def test_a_call_gets_its_own_approximation(callee, says):
    assert says in advice({CALL: 60, FMA: 40}, callees=((callee, 60.0),))


def test_the_larger_loss_comes_first():
    said = advice({FMA: 15, SPILL: 15}, {SHUFFLE: 60, FMA: 10})
    assert said.index("60% of the time is shuffles") < said.index("15% of the time is register")


def all_parallel(*busy_us, **changes):
    threads = tuple(ThreadTime(at, us, 200 - us) for at, us in enumerate(busy_us))
    stages = tuple(replace(stage, is_parallel=True) for stage in known_inside().stages)
    return known_inside(stages=stages, threads=threads, **changes)


@pytest.mark.parametrize(
    ("data", "limit", "says"),
    [
        (known_inside(), "serial stage", "no parallel loop, and the second thread waits 60% of"),
        (all_parallel(200, 100), "uneven tasks", "uneven, and the second thread waits 50% of"),
        (all_parallel(80, 200, 200), "uneven tasks", "uneven, and the first thread waits 60% of"),
        (
            all_parallel(120, 120, callees=((THREAD_POOL, 40.0),)),
            "too short",
            "40% of the time goes into starting and ending parallel loops",
        ),
    ],
)
def test_idle_threads(data, limit, says):
    assert says in with_advice(data, 512).advice and thread_limit(data) == limit
    assert with_advice(replace(data, is_undisturbed=False), 512).advice is None


def test_busy_threads():
    data = all_parallel(198, 195)
    assert with_advice(data, 512).advice is thread_limit(data) is None
