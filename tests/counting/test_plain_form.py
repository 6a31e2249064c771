"""Useful work from the scheduled kernel alone, whose original we never saw."""

from random import Random

import pytest
import tvm
from tvm import relax, te, topi
from tvm.s_tir import Schedule, dlight

import tvm_roofline_widget as rl
from tests.counting.kernels import kernel, random_operator, random_schedule, seeds
from tests.models import MACHINE, kernels, matmul, module_of
from tests.rules.helpers import AVX2, AVX512, arguments_of
from tests.rules.operators import OPERATORS, Draw
from tvm_roofline_widget.optimizer.rules.candidates import candidates
from tvm_roofline_widget.tvm_glue.patches import quick_tvmscript

N = tvm.tirx.Var("n", "int64")


def unseen(func):
    """As from a file."""
    return tvm.ir.load_json(tvm.ir.save_json(func))


def by_dlight(module, target, rule=dlight.gpu.Matmul):
    fuse = (relax.transform.AnnotateTIROpPattern(), relax.transform.FuseOps())
    passes = [relax.transform.LegalizeOps(), *fuse, relax.transform.FuseTIR()]
    with tvm.target.Target(target), quick_tvmscript():
        module = tvm.transform.Sequential([*passes, dlight.ApplyDefaultSchedule(rule())])(module)
    (func,) = (f for f in module.functions.values() if isinstance(f, tvm.tirx.PrimFunc))
    return unseen(func)


@pytest.mark.parametrize("seed", seeds(12))
def test_a_padded_matmul_under_any_schedule(seed):
    random = Random(seed)
    m, n, k = (random.randint(2, 13) for _ in range(3))
    sch = Schedule(matmul(m, n, k))
    sch.pad_einsum("C", [random.choice([4, 8, 16]) for _ in range(3)])
    func = random_schedule(sch.mod["main"], random)
    if "_rf" not in func.script():  # Its partial sums take more additions.
        assert rl.count(unseen(func)).useful_ops == 2 * m * n * k


@pytest.mark.parametrize("seed", seeds(30))
def test_no_schedule_does_less_than_its_original(seed):
    random = Random(seed)
    func = random_operator(random)
    sch = random_schedule(func, random)
    assert rl.count(unseen(sch)).useful_ops >= rl.count(func).useful_ops


def test_a_stage_that_is_computed_again_for_each_window():
    x = te.placeholder((34,), name="x")
    square = te.compute((34,), lambda i: x[i] * x[i], "square")
    window = te.compute((32,), lambda i: square[i] + square[i + 1] + square[i + 2], "window")
    sch = Schedule(te.create_prim_func([x, window]))
    sch.compute_at("square", sch.get_loops("window")[0])
    work = rl.count(unseen(sch.mod["main"]))
    assert (work.useful_ops, work.flops) == (34 + 2 * 32, 5 * 32)


def test_a_convolutions_own_border_stays_useful():
    x, w = te.placeholder((1, 2, 6, 6), name="x"), te.placeholder((3, 2, 3, 3), name="w")
    for padding in ((1, 1, 1, 1), (0, 0, 2, 2)):
        sch = Schedule(te.create_prim_func([x, w, topi.nn.conv2d_nchw(x, w, 1, padding, 1)]))
        sch.compute_at("pad_temp", sch.get_loops("conv2d_nchw")[2])
        assert rl.count(sch.mod["main"]).useful_ops == 2 * 3 * 6 * 6 * 2 * 3 * 3


STEPS = """
S = T.sblock_alloc_buffer((8,))
for t in range(5):
    for i in range(8):
        with T.sblock("first"):
            v = T.axis.spatial(8, i)
            S[v] = {first}
    for i in range(8):
        with T.sblock("second"):
            v = T.axis.spatial(8, i)
            {second}
"""


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("A[v] * A[v]", "A[v] = S[v] + T.float32(1)"),
        ("A[v] * B[v]", "B[v] = B[v] + S[v]"),
    ],
    ids=["each feeds the other", "in place"],
)
def test_steps_in_time_are_not_taken_for_repeats(first, second):
    func = kernel(STEPS.format(first=first, second=second), A=(8,), B=(8,))
    assert rl.count(func).useful_ops == 5 * 8 * 2


@pytest.mark.parametrize(
    ("target", "dtype"), [("nvidia/nvidia-t4", "float32"), ("nvidia/nvidia-a100", "float16")]
)
def test_dlights_tiles_with_a_dynamic_size_and_an_epilogue(target, dtype):
    module = module_of(
        lambda x, w, b: relax.op.nn.relu(relax.op.matmul(x, w) + b),
        x=((1, N, 136), dtype),
        w=((136, 200), dtype),
        b=((200,), dtype),
    )
    func = by_dlight(module, target)
    assert ("mma_sync" in func.script()) == (dtype == "float16")
    for n in (1, 100, 129):
        work = rl.count(func, {"n": n})
        assert work.flops > work.useful_ops == n * 200 * (2 * 136 + 2)


def test_dlights_convolution():
    module = module_of(
        lambda x, w: relax.op.nn.conv2d(x, w, padding=1), x=(1, 5, 9, 9), w=(20, 5, 3, 3)
    )
    work = rl.count(by_dlight(module, "nvidia/nvidia-t4"))
    assert work.flops > work.useful_ops == 2 * 20 * 9 * 9 * 5 * 3 * 3


@pytest.mark.latest_only
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.__name__)
def test_our_own_schedules_with_packed_weights(operator):
    for seed, cpu in enumerate((AVX2, AVX512)):
        drawn = operator(Draw([OPERATORS.index(operator), seed], False))
        original = rl.count(drawn.func).useful_ops
        for candidate in candidates(drawn.func, arguments_of(drawn), cpu, drawn.weights):
            func = candidate.schedule.mod["main"]
            if "_rf" not in func.script():
                assert rl.count(unseen(func)).useful_ops == original


def test_a_profile_and_an_estimate():
    sch = Schedule(matmul(5, 6, 7))
    sch.pad_einsum("C", [8, 8, 8])
    for report in (rl.profile(sch, machine=MACHINE, budget=0), rl.estimate(sch, MACHINE)):
        (row,) = kernels(report).itertuples()
        assert (row.useful_ops, row.flops) == (2 * 5 * 6 * 7, 2 * 8 * 8 * 8)


def test_a_sweep_shows_useful_work_and_names_the_padding():
    module = module_of(relax.op.matmul, x=((1, N, 512), "float32"), w=(512, 512))
    sweep = rl.sweep(module, {"n": [1, 64]}, machine="h100-sxm", estimate=True)
    table = sweep.to_dataframe()
    assert table.total_useful_ops.tolist() == [2 * n * 512 * 512 for n in (1, 64)]
    assert table.total_flops[0] > 10 * table.total_useful_ops[0]
    text = " ".join(repr(sweep).split())
    assert "useful ops" in text and "At n=1, the kernels execute" in text and "padding" in text
