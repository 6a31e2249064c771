"""`shapes=` fixes a symbol by its name."""

import pytest
import tvm
from tvm import relax, te

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, Dense, kernels, matmul, module_of


def flops(report):
    table = kernels(report)
    return (table.calls * table.flops).sum()


def test_of_a_relax_function():
    for report in (
        rl.profile(Dense, shapes={"n": 3}, **QUICK),
        rl.estimate(Dense, MACHINE, shapes={"n": (3,)}),
    ):
        assert flops(report) == 2 * 3 * 32 * 16 + 3 * 16


def test_of_a_prim_func_beside_a_shape():
    func = matmul(te.var("m"), te.var("n"), 4)
    assert flops(rl.estimate(func, MACHINE, shapes={"A": (3, 4), "n": 5})) == 2 * 3 * 5 * 4


def test_in_a_field_of_a_tuple():
    tensor = relax.TensorType((tvm.tirx.Var("n", "int64"), 8), "float32")
    pair, builder = relax.Var("pair", tvm.ir.TupleType([tensor, tensor])), relax.BlockBuilder()
    with builder.function("main", [pair]):
        builder.emit_func_output(relax.op.add(pair[0], pair[1]))
    assert flops(rl.estimate(builder.get(), MACHINE, shapes={"n": 5})) == 5 * 8


@pytest.mark.parametrize(
    ("subject", "shapes", "words"),
    [
        (Dense, {"m": 3}, "no input 'm', and no such symbol.*The symbols are 'n'"),
        (Dense, {"n": (3, 4)}, "'n' is a symbol, and takes one size"),
        (Dense, {"n": 3, "x": (4, 32)}, "Dimension 0 of 'x' is given as 4, but is 3"),
        (module_of(relax.op.exp, x=(4,)), {"n": 3}, "No size is symbolic"),
        (matmul(te.var("m"), 2, 4), {"n": 3}, "The inputs are 'A', 'B', 'C'. The symbols are 'm'"),
    ],
)
def test_a_wrong_one_is_refused(subject, shapes, words):
    with pytest.raises(rl.RooflineError, match=words):
        rl.estimate(subject, MACHINE, shapes=shapes)
