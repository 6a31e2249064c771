"""Naming sizes, the errors for bad ones, and functions at concrete shapes."""

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi

from tests.counting.kernels import from_tensor, kernel, matmul
from tvm_roofline_widget import count
from tvm_roofline_widget.core.errors import RooflineError
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.counting.signature import (
    bind_arguments,
    operator_signatures,
    parameters,
    specialize,
)


@pytest.fixture(scope="module")
def dynamic():
    return matmul(tvm.tirx.Var("n", "int64"), 8, 4)


@pytest.mark.parametrize(
    "sizes",
    [
        {"symbols": {"n": 7}},
        {"symbols": {"n": np.int64(7)}},
        {"shapes": {"A": (7, 4)}},
        {"shapes": {"C": [7, 8]}, "symbols": {"n": 7}, "target": "llvm"},
    ],
)
def test_sizes_by_symbol_or_by_shape(dynamic, sizes):
    assert count(dynamic, **sizes).flops == 2 * 7 * 8 * 4


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({}, r"n \(dimension 0 of A\).*symbols="),
        ({"symbols": {"q": 1}}, "'q'.*Choose from: n"),
        ({"shapes": {"Q": (1,)}}, "'Q'.*Choose from: A, B, C"),
        ({"symbols": {"n": 2.5}}, "n must be an integer"),
        ({"symbols": {"n": "7"}}, "n must be an integer"),
        ({"symbols": {"n": -1}}, "cannot be -1"),
        ({"symbols": [7]}, "must be a dict"),
        ({"shapes": {"A": 7}}, "tuple of sizes"),
        ({"shapes": {"A": (-1, 4)}}, "tuple of sizes"),
        ({"shapes": {"A": (7,)}}, "A has 2 dimensions"),
        ({"shapes": {"A": (7, 5)}}, "Dimension 1 of A must be 4, not 5"),
        ({"shapes": {"A": (7, 4), "C": (6, 8)}}, "Dimension 0 of C must be 7, not 6"),
        ({"shapes": {"A": (7, 4)}, "symbols": {"n": 6}}, "Dimension 0 of A must be 6, not 7"),
        ({"symbols": {"n": 7}, "target": "abacus"}, "does not accept the target 'abacus'"),
    ],
)
def test_bad_sizes_are_explained(dynamic, sizes, message):
    with pytest.raises(RooflineError, match=message):
        count(dynamic, **sizes)


def test_only_a_prim_func_is_counted(dynamic):
    with pytest.raises(RooflineError, match=r'got IRModule.*mod\["main"\]'):
        count(tvm.IRModule({"main": dynamic}))


def test_a_size_that_does_not_matter_need_not_be_given():
    assert count(kernel("for j in range(4):\n B[j] = A[0, j]", A=("n", 4), B=(4,))).bytes == 32


def test_a_shape_that_no_symbol_gives():
    func = kernel("for i in range(n):\n A[i] += 1", A=("2 * n",))
    assert count(func, shapes={"A": (10,)}).flops == 5
    with pytest.raises(RooflineError, match="Dimension 0 of A cannot be 9"):
        count(func, shapes={"A": (9,)})


def test_a_shape_that_several_values_give_settles_none():
    func = kernel("for i in range(n):\n A[i // 2] += 1", A=("(n + 1) // 2",))
    with pytest.raises(RooflineError, match="depend on n"):
        count(func, shapes={"A": (4,)})


def test_the_users_instruments_see_nothing():
    seen = []

    @tvm.instrument.pass_instrument
    class Watch:
        def run_before_pass(self, module, info):
            seen.append(info.name)

    with tvm.transform.PassContext(instruments=[Watch()]):
        assert count(matmul(4)).flops == 128
        assert seen == []
        tvm.tirx.transform.RemoveNoOp()(tvm.IRModule({"main": matmul(4)}))
    assert seen


@pytest.fixture(scope="module")
def with_scalars():
    body = """
    for i in range(k):
        with T.sblock("scale"):
            v = T.axis.spatial(k, i)
            B[v] = A[v] * scale
    """
    return kernel(body, A=("n",), k="int32", scale="float32", B=("2 * n",))


def test_parameters(with_scalars):
    a, k, scale, _ = parameters(with_scalars)
    assert (a.name, a.dtype, len(a.shape), isinstance(a.shape[0], int)) == (
        "A",
        "float32",
        1,
        False,
    )
    assert (k.name, k.dtype, k.shape, scale.dtype) == ("k", "int32", None, "float32")
    assert [p.shape for p in parameters(matmul(2, 3, 4))] == [(2, 4), (4, 3), (2, 3)]


def test_bind_arguments(with_scalars):
    a, b = TensorSpec("float32", (3,)), TensorSpec("float32", (6,))
    assert bind_arguments(with_scalars, shapes={"B": (6,)}) == (a, None, None, b)
    assert bind_arguments(with_scalars, {"n": 3, "k": 2, "scale": 0.5}) == (a, 2, 0.5, b)
    with pytest.raises(RooflineError, match="Dimension 0 of A is symbolic"):
        bind_arguments(with_scalars)


def test_a_specialised_function_is_schedulable_and_takes_the_same_arguments(with_scalars):
    func = specialize(with_scalars, bind_arguments(with_scalars, {"n": 4, "k": 3, "scale": 0.5}))
    assert [p.shape for p in parameters(func)] == [(4,), None, None, (8,)]
    assert count(func).flops == 3
    sch = tvm.s_tir.Schedule(func)
    sch.vectorize(*sch.get_loops(sch.get_sblock("scale")))
    a, b = (tvm.runtime.tensor(np.ones(size, "float32")) for size in (4, 8))
    tvm.compile(sch.mod, "llvm")(a, 3, 2.0, b)
    assert b.numpy().tolist() == [2, 2, 2, 1, 1, 1, 1, 1]


def signatures(func, **sizes):
    return operator_signatures(func, bind_arguments(func, **sizes))


def test_a_schedule_keeps_the_operator_signatures(dynamic):
    assert signatures(dynamic, symbols={"n": 7}) == ("C:float32[7,8]",)
    sch = tvm.s_tir.Schedule(matmul(16))
    block = sch.get_sblock("C")
    sch.cache_read(block, 0, "shared")
    sch.cache_write(block, 0, "local")
    partial = sch.rfactor(sch.split(sch.get_loops(block)[2], [None, 4])[1], 0)
    sch.decompose_reduction(partial, sch.get_loops(partial)[0])
    sch.decompose_reduction(sch.get_sblock("C"), sch.get_loops(sch.get_sblock("C"))[0])
    assert signatures(sch.mod["main"]) == ("C:float32[16,16]",)


def test_a_fused_kernel_has_the_signatures_of_its_parts():
    x = relax.Var("x", relax.TensorType((8, 8), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit_output(relax.op.nn.relu(builder.emit(relax.op.matmul(x, x)) + x + x))
        builder.emit_func_output(y)
    apart = relax.transform.LegalizeOps()(builder.finalize())
    together = relax.get_pipeline("zero")(apart)
    (fused,) = (f for f in together.functions.values() if isinstance(f, tvm.tirx.PrimFunc))
    parts = [s for name in ("matmul", "add", "add", "relu") for s in signatures(apart[name])]
    assert list(signatures(fused)) == parts
    assert parts[0] == "matmul:float32[8,8]"


def test_signatures_without_blocks():
    assert signatures(kernel("A[0] = 0", A=(1,))) == ()
    assert len(signatures(from_tensor(topi.nn.softmax(te.placeholder((4, 4)))))) == 4
