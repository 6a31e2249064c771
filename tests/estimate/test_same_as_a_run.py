"""An estimate has the rows, calls and counts of a real run.

Whole networks are compared where they are counted, in `tests/counting/test_networks.py`.
"""

import pytest
import tvm
from tvm_ffi import Shape

import tvm_roofline_widget as rl
from tests.estimate import modules
from tests.estimate.helpers import CPU, assert_same_calls_and_counts
from tests.models import kernels, matmul, ones


def check(subject, *inputs, shapes=None, **options):
    estimated = rl.estimate(subject, CPU, shapes=shapes, **options)
    shapes = None if inputs else shapes
    run = rl.profile(subject, *inputs, machine=CPU, budget=0, shapes=shapes, **options)
    assert_same_calls_and_counts(estimated, run)
    assert not [warning for warning in estimated.warnings if "Only a run" in warning]
    return kernels(estimated)


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (modules.Plumbing, {"x": (5, 4), "s": (7,)}),
        (modules.Plumbing, {"x": (2, 4), "s": (1,)}),
        (modules.Closures, {"x": (4, 8), "y": (4, 8)}),
        (modules.InPlace, {"x": (8, 16), "s": (3,)}),
        (modules.Extern, {"x": (3, 8)}),
        (modules.Countdown, {"x": (8,), "s": (5,)}),
    ],
    ids=["long arm", "short arm", "closures", "in place", "extern", "recursion on a size"],
)
def test_the_features_of_relax(module, shapes):
    inputs = [Shape(size) if name == "s" else ones(*size) for name, size in shapes.items()]
    assert len(check(module, *inputs, shapes=shapes))


def test_a_prim_func_with_a_symbolic_size():
    func = matmul(tvm.tirx.Var("m", "int64"), 16, 8)
    assert check(func, shapes={"A": (5, 8)}).flops.tolist() == [2 * 5 * 16 * 8]


def test_a_schedule():
    schedule = tvm.s_tir.Schedule(matmul(30, 16, 8))
    i, j, _ = schedule.get_loops(schedule.get_sblock("C"))
    schedule.parallel(schedule.split(i, [None, 7])[0])
    schedule.vectorize(j)
    assert check(schedule).flops.tolist() == [2 * 30 * 16 * 8]


def test_a_library_of_kernels():
    library = tvm.IRModule(
        {
            name: matmul(size, size, size).with_attr("global_symbol", name)
            for name, size in (("small", 4), ("large", 16))
        }
    )
    assert check(library).flops.to_dict() == {"large": 2 * 16**3, "small": 2 * 4**3}
    assert check(library, entry="small").index.tolist() == ["small"]
