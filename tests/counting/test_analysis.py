"""One analysis, many calls: symbols, scalars, calls between functions, and traits."""

import pytest
import tvm
from tvm import te, topi

from tests.counting.kernels import analyse, from_tensor, kernel, matmul, parse
from tests.counting.oracle import before_flattening
from tvm_roofline_widget.core.work import TensorSpec, Use
from tvm_roofline_widget.counting.analysis import KernelAnalysis
from tvm_roofline_widget.counting.data_dependence import dependence_of


def floats(*shape):
    return TensorSpec("float32", shape)


def analysis_of(func):
    return KernelAnalysis(before_flattening(func)["main"])


def test_one_analysis_serves_every_shape():
    analysis = analysis_of(matmul(tvm.tirx.Var("n", "int64"), 8, 4))
    for n in (0, 1, 7, 10**6):
        work = analysis.evaluate([floats(n, 4), floats(4, 8), floats(n, 8)]).work
        assert (work.flops, work.bytes) == (64 * n, n and 4 * (12 * n + 32))
        assert work.quality == "exact"


def test_symbols_are_solved_from_expression_shapes():
    body = "for i, j in T.grid(n, m):\n B[i] += A[i * 12 * m + j]"
    analysis = analysis_of(kernel(body, A=("n * 12 * m",), B=("n + 1",)))
    assert analysis.evaluate([floats(3 * 12 * 5), floats(4)]).work.flops == 15


@pytest.mark.parametrize(
    "arguments",
    [[], [floats(3)], [floats(3), floats(4)], [floats(3, 3), floats(3)], [None, None], [1, 2.5]],
)
def test_arguments_that_do_not_fit_give_unknown(arguments):
    analysis = analysis_of(kernel("for i in range(n):\n B[i] = A[i]", A=("n",), B=("n",)))
    counted = analysis.evaluate(arguments)
    assert (counted.work.quality, counted.work.bytes) == ("unknown", None)
    assert counted.work.reason
    assert not arguments or counted.traits.uses[-1].written_bytes is None


@pytest.mark.parametrize("func", [None, matmul(4)], ids=["no function", "unknown nodes"])
def test_what_cannot_be_read_may_do_anything(func):
    counted = KernelAnalysis(func).evaluate([floats(4, 4)] * 3)
    assert (counted.work.quality, counted.work.flops) == ("unknown", None)
    assert counted.traits.opaque
    assert counted.traits.uses == (Use(None, None),) * 3


def test_only_scalars_that_change_the_counts_are_counted():
    body = """
    for i in range(length):
        if i >= first:
            B[place + i] = A[i] * scale + T.Cast("float32", seed)
    """
    scalars = dict.fromkeys(["length", "first", "place", "seed"], "int32")
    analysis = analysis_of(kernel(body, A=(64,), B=(64,), **scalars, scale="float32"))
    assert analysis.counted_scalars == {2, 3}
    work = analysis.evaluate([floats(64), floats(64), 10, 4, None, None, None]).work
    assert (work.flops, work.bytes, work.quality) == (12, 48, "exact")
    counted = analysis.evaluate([floats(64), floats(64), None, 4, 0, 0, 1.0])
    assert (counted.work.quality, "length" in counted.work.reason) == ("unknown", True)
    assert counted.traits.uses[:2] == (Use(None, 0), Use(0, None))


def test_a_scalar_that_moves_one_access_against_another_is_counted():
    func = kernel("for i in range(8):\n B[i] = A[i] + A[i + k]", A=(64,), B=(8,), k="int32")
    analysis = analysis_of(func)
    assert analysis.counted_scalars == {2}
    reads = [analysis.evaluate([floats(64), floats(8), k]).traits.uses[0] for k in (0, 3, 20)]
    assert [use.read_bytes for use in reads] == [32, 44, 64]


def test_a_float_scalar_in_a_guard():
    body = "for i in range(8):\n if scale > T.float32(0.5):\n  A[i] *= scale"
    analysis = analysis_of(kernel(body, A=(8,), scale="float32"))
    assert [analysis.evaluate([floats(8), x]).work.flops for x in (0.25, 2.0)] == [0, 8]


@pytest.mark.parametrize(
    "pointer", ["T.address_of(A[row, 0])", 'A.access_ptr("rw", offset=row * 16)']
)
def test_calls_between_functions(pointer):
    module = parse(f"""
    @I.ir_module
    class Module:
        @T.prim_func(s_tir=True, private=True)
        def square(data: T.handle("float32"), n: T.int32):
            X = T.decl_buffer((n,), "float32", data=data)
            for i in range(n):
                X[i] = X[i] * X[i]

        @T.prim_func(s_tir=True)
        def main(A: T.Buffer((4, 16), "float32")):
            for row in range(4):
                Module.square({pointer}, row + 1)
    """)
    counted = analyse(module)
    assert (counted.work.flops, counted.work.bytes, counted.work.quality) == (10, 80, "exact")
    assert not counted.traits.opaque
    alone = analysis_of(module).evaluate([floats(4, 16)])
    assert (alone.work.quality, "square" in alone.work.reason) == ("unknown", True)
    assert (alone.traits.opaque, alone.traits.uses) == (True, (Use(None, None),))


def test_uses_tell_inputs_from_outputs_and_updates():
    body = "for i in range(8):\n B[i] = A[0]\n B[i] += A[1]\n C[i] += B[i]"
    uses = analyse(kernel(body, A=(8,), B=(8,), C=(8,), D=(8,), k="int32")).traits.uses
    assert uses == (Use(8, 0), Use(0, 32), Use(32, 32), Use(), Use())


def test_a_write_that_may_not_happen_does_not_hide_a_read():
    body = "for i in range(8):\n if A[i] > 0:\n  B[i] = 0\n B[i] += 1"
    assert analyse(kernel(body, A=(8,), B=(8,))).traits.uses[1] == Use(32, 32)


def test_uses_survive_an_unbounded_loop():
    func = from_tensor(topi.searchsorted(te.placeholder((32,)), te.placeholder((5,))))
    counted = analyse(func)
    assert (counted.work.quality, counted.traits.opaque) == ("unknown", False)
    assert [use.written_bytes for use in counted.traits.uses] == [0, 0, 40]
    assert counted.traits.uses[2].read_bytes == 0


def test_whatever_an_opaque_call_is_given_may_be_written():
    body = 'B[0] = C[0]\nT.call_extern("int32", "mystery", A.access_ptr("r"))'
    traits = analyse(kernel(body, A=(8,), B=(8,), C=(8,))).traits
    assert (traits.opaque, traits.uses) == (True, (Use(None, None), Use(0, 4), Use(4, 0)))


@pytest.mark.parametrize(
    ("dtype", "out"), [("float16", "float16"), ("float16", "float32"), ("int8", "int32")]
)
def test_the_dtype_is_that_of_the_arithmetic(dtype, out):
    traits = analyse(matmul(8, dtype=dtype, out=out)).traits
    assert (traits.dtype, traits.tensor_unit) == (out, False)


def test_schedule_traits():
    sch = tvm.s_tir.Schedule(matmul(64))
    naive = analyse(sch.mod).traits
    assert (naive.scheduled, naive.parallel_tasks, naive.vector_lanes) == (False, 1, 1)
    assert (naive.inner_stride, naive.strided_buffer) == (64, "B")
    i, j, k = sch.get_loops(sch.get_sblock("C"))
    j0, j1 = sch.split(j, [None, 16])
    sch.reorder(j0, k, j1)
    sch.parallel(sch.fuse(i, j0))
    sch.vectorize(j1)
    tuned = analyse(sch.mod).traits
    assert (tuned.scheduled, tuned.parallel_tasks, tuned.vector_lanes) == (True, 256, 16)
    assert (tuned.inner_stride, tuned.strided_buffer) == (1, None)


@pytest.mark.parametrize(("index", "stride"), [("f // 32, f % 32", 1), ("f % 32, f // 32", 32)])
def test_the_stride_of_a_fused_loop(index, stride):
    func = kernel(f"for f in range(1024):\n B[f] = A[{index}]", A=(32, 32), B=(1024,))
    assert analyse(func).traits.inner_stride == stride


def test_math_that_the_inner_loop_does_not_change_is_hoisted():
    body = "for i, j in T.grid(4, 8):\n B[i, j] = T.exp(A[i, j]) / T.sqrt(A[i, 0])"
    counted = analyse(kernel(body, A=(4, 8), B=(4, 8)))
    assert (counted.work.special_ops, counted.traits.varying_special_ops) == (64, 32 + 4)


@pytest.mark.parametrize(
    ("operator", "elementwise"),
    [
        (lambda a: topi.exp(a + a), True),
        (topi.transpose, True),
        (lambda a: topi.sum(a, 1), False),
        (topi.nn.softmax, False),
        (lambda a: topi.nn.relu(topi.matmul(a, a)), False),
        (lambda a: topi.argmax(a, 1), False),
        (lambda a: topi.cumsum(a, 1), False),
    ],
)
def test_elementwise(operator, elementwise):
    assert analyse(from_tensor(operator(te.placeholder((8, 8))))).traits.elementwise == elementwise


def test_a_reduction_under_one_fused_loop_is_not_elementwise():
    sch = tvm.s_tir.Schedule(matmul(8))
    block = sch.get_sblock("C")
    sch.cache_write(block, 0, "global")
    sch.fuse(*sch.get_loops(block))
    assert not analyse(sch.mod).traits.elementwise


@pytest.mark.parametrize(("index", "guards_a_load"), [("i, j, i", False), ("j, j, i", True)])
def test_a_condition_that_guards_another_load_makes_a_kernel_data_dependent(index, guards_a_load):
    value = f"T.if_then_else(A[i, j, i] > 0, A[{index}], T.float32(0))"
    func = kernel(f"for i, j in T.grid(4, 4):\n B[i, j] = {value}", A=(4, 4, 4), B=(4, 4))
    assert (0 in dependence_of(before_flattening(func)["main"]).parameters) == guards_a_load
