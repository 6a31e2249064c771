"""What `profile` takes, and what it says about what it cannot take."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend import nn
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import QUICK, Dense, InPlace, double, increment, kernels, matmul, ones
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.models.inputs import SyntheticInput, realise

MATMUL = matmul(8, 16, 32)
SHAPES = {"x": (4, 32)}


@pytest.mark.parametrize(
    "subject",
    [
        MATMUL,
        MATMUL.without_attr("global_symbol"),
        tvm.IRModule({"main": MATMUL}),
        tvm.s_tir.Schedule(MATMUL),
    ],
    ids=["PrimFunc", "private", "IRModule", "Schedule"],
)
def test_tir_subjects(subject):
    report = rl.profile(subject, label="mine", **QUICK)
    row = kernels(report).loc["main"]
    assert (row.flops, row.bytes) == (2 * 8 * 16 * 32, 4 * (8 * 32 + 32 * 16 + 8 * 16))
    assert (row.calls, row.timing, report.label) == (1, "isolated", "mine")


def test_all_kernels_of_a_tir_module_or_the_one_named():
    module = tvm.IRModule({"double": double, "increment": increment})
    assert set(kernels(rl.profile(module, **QUICK)).index) == {"double", "increment"}
    assert list(kernels(rl.profile(module, entry="double", **QUICK)).index) == ["double"]


def test_dynamic_prim_func():
    a = tvm.te.placeholder((tvm.te.var("n"), 4), name="A")
    func = tvm.te.create_prim_func([a, tvm.te.compute(a.shape, lambda i, j: a[i, j] + 1)])
    assert kernels(rl.profile(func, shapes={"A": (7, 4)}, **QUICK)).flops["main"] == 28
    with pytest.raises(rl.RooflineError, match="shapes="):
        rl.profile(func, **QUICK)


def test_an_entry_called_forward():
    module, _ = nn.Linear(32, 16, bias=False).export_tvm(
        {"forward": {"x": nn.spec.Tensor((4, 32), "float32")}}
    )
    assert kernels(rl.profile(module, **QUICK)).flops["matmul"] == 4096


@pytest.mark.parametrize(
    "pipeline",
    ["zero", relax.get_pipeline("zero"), relax.get_default_pipeline(tvm.target.Target("llvm"))],
    ids=["name", "partial", "whole"],
)
def test_pipelines(pipeline):
    report = rl.profile(Dense, shapes=SHAPES, pipeline=pipeline, **QUICK)
    assert kernels(report).flops.to_dict() == {"fused_matmul_relu": 4096 + 64}


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "x",
    [
        np.ones((5, 32), "float32"),
        np.ones((32, 5), "float32").T,
        ones(5, 32),
        Foreign(np.ones(5 * 32 + 1, "float32")[1:].reshape(5, 32)),
        Foreign(np.ones((32, 5), "float32").T),
    ],
    ids=["numpy", "transposed", "tvm", "unaligned dlpack", "strided dlpack"],
)
def test_inputs(x):
    assert kernels(rl.profile(Dense, x, ones(32, 16), **QUICK)).flops["relu"] == 5 * 16


def test_numpy_inputs_are_left_alone():
    x = np.ones(64, "float32")
    rl.profile(increment, x, **QUICK)
    assert (x == 1).all()


def test_tuples_shapes_and_shared_symbols_are_synthesized():
    @I.ir_module
    class Module:
        @R.function
        def main(
            x: R.Tensor(("n", 4), "float32"),
            pair: R.Tuple(R.Tensor(("n", 4), "float32"), R.Tensor(("2 * n",), "float32")),
            shape: R.Shape(["n"]),
        ):
            return R.add(x, pair[0]), R.exp(pair[1])

    table = kernels(rl.profile(Module, shapes={"x": (3, 4)}, **QUICK))
    assert sorted(table.flops) == [6, 12]
    given = ones(2, 4), [ones(2, 4), np.ones(4, "float32")], tvm_ffi.Shape([2])
    assert sorted(kernels(rl.profile(Module, *given, **QUICK)).flops) == [4, 8]


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "float32x4", "int4", "uint8", "int64", "bool"]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 6)])
def test_synthetic_tensors(dtype, shape):
    first, again = (
        realise(SyntheticInput(TensorSpec(dtype, shape), 3), tvm.cpu()) for _ in range(2)
    )
    assert (str(first.dtype), tuple(first.shape)) == (dtype, shape)
    if dtype not in ("int4", "float32x4"):
        assert np.array_equal(first.numpy(), again.numpy())
        assert (first.numpy().astype("float64") > 0).all()


@T.prim_func(s_tir=True)
def unbuildable(a: T.Buffer((4,), "float32")):
    for i in T.thread_binding(4, "threadIdx.x"):
        a[i] = T.float32(0)


TWO_ENTRIES = tvm.IRModule(
    {name: Dense["main"].with_attr("global_symbol", name) for name in ("prefill", "decode")}
)


@pytest.mark.parametrize(
    ("subject", "inputs", "options", "message"),
    [
        ("model.onnx", (), {}, "Cannot read .model.onnx.: No such file"),
        ("resnet50", (), {}, "A str cannot be profiled"),
        (tvm.IRModule(), (), {}, "no function"),
        (Dense, (), {}, r"'x' has the unbound dimension n.*\(1, 32\)"),
        (Dense, (), {"shapes": {"y": (1,)}}, "no input 'y'.*'x', 'w'"),
        (Dense, (), {"shapes": {"x": (4,)}}, "2 dimensions"),
        (Dense, (), {"shapes": {"x": (4, 31)}}, "given as 31, but is 32"),
        (Dense, (), {"shapes": {"x": (-4, 32)}}, "whole numbers"),
        (Dense, (), {"shapes": {"x": 4}}, "whole numbers"),
        (Dense, (), {"shapes": (4, 32)}, "maps input names"),
        (Dense, (ones(4, 32),), {}, r"takes 2 arguments \(x, w\), but got 1"),
        (Dense, (np.ones((4, 32)), ones(32, 16)), {}, "float32.*float64"),
        (Dense, (), {"shapes": SHAPES, "pipeline": "fastest"}, "Unknown pre-built pipeline"),
        (InPlace, (), {"entry": "forward"}, "no entry 'forward'.*'main'"),
        (TWO_ENTRIES, (), {}, "'decode', 'prefill'. Choose with entry="),
        (double, (ones(64),), {}, "outputs included"),
        (double, (), {"pipeline": "zero"}, "tir_pipeline"),
        (double, (), {"target": "llvm -mcpu=znver3"}, "does not accept the target"),
        (unbuildable, (), {}, "cannot compile"),
    ],
)
def test_bad_input(subject, inputs, options, message):
    with pytest.raises(rl.RooflineError, match=message):
        rl.profile(subject, *inputs, **options, **QUICK)
