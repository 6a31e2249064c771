"""`report.kernel(name)`: finding a kernel, reading it, trying it and putting it back."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from IPython.core.formatters import DisplayFormatter
from tvm import relax, te
from tvm.s_tir import Schedule
from tvm.script import ir as I
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.advice import cases, fixed
from tests.schedules.kernels import assert_accepted, kernel_of, mapping, product
from tvm_roofline_widget.optimizer.kernels import bench

pytestmark = pytest.mark.usefixtures("in_process")

NAME = "fused_matmul_add"


@pytest.fixture(scope="module")
def report():
    """Its kernel is called twice, for 1 ms each, beside a softmax of 1 ms."""

    def layers(x):
        return relax.op.nn.softmax(relax.op.matmul(relax.op.matmul(x, x) + x, x) + x)

    return fixed.profile(cases.model(layers, (64, 64)), 1000, pipeline="zero")


@pytest.fixture
def vectors_are_4_times_faster(clock, monkeypatch):
    seconds = {}

    def compile_version(module, *rest, real=bench.compile_version):
        library = real(module, *rest)
        seconds[library] = 0.002 if "T.vectorized" in module.script() else 0.008
        return library

    monkeypatch.setattr(bench, "compile_version", compile_version)
    clock.kernel_s = seconds.__getitem__


def test_the_saving_follows_from_the_calls_and_the_time_in_the_model(vectors_are_4_times_faster):
    def twice(x):
        first = relax.op.matmul(x, x)
        return relax.op.nn.softmax(relax.op.matmul(first, first))

    kernel = fixed.profile(cases.model(twice, (128, 128)), 1000).kernel("matmul")
    trial = kernel.profile(cases.tiled(Schedule(kernel.prim_func), block="matmul"), budget=0.1)
    (change,) = trial.to_dataframe().itertuples()
    assert trial.speedup == pytest.approx(change.before_us / change.after_us)
    assert trial.speedup == pytest.approx(4)
    assert trial.saved_us == pytest.approx(2 * (1000 - 250))
    assert trial.saved_pct == pytest.approx(trial.saved_us / 30, rel=1e-3)
    assert isinstance(trial, rl.Comparison)
    shown, _ = DisplayFormatter().format(trial)
    assert "image/png" in shown
    assert "Over 2 calls, the change would save" in shown["text/plain"]
    assert "of the whole run's 3 ms" in shown["text/plain"]


def test_a_slower_version_costs(vectors_are_4_times_faster):
    trial = kernel_of(cases.tiled(cases.matmul(128))).profile(cases.matmul(128), budget=0.1)
    assert trial.saved_pct == pytest.approx(-300)
    assert "would cost" in repr(trial)


def test_a_scheduled_kernel_goes_back_into_its_model():
    module = cases.matmul_model()
    kernel = rl.profile(module, machine=fixed.cpu(), budget=0).kernel(NAME)
    module[NAME] = cases.tiled(Schedule(kernel.prim_func), block="matmul").mod["main"]
    x = np.random.default_rng(0).random((256, 256), np.float32)
    with rl.record(machine=fixed.cpu(), budget=0) as recording:
        vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        result = vm["main"](tvm.runtime.tensor(x))
    np.testing.assert_allclose(result.numpy(), x @ x + x, rtol=1e-4)
    assert "T.vectorized" in recording.report.kernel(NAME).script


def test_a_dynamic_kernel_comes_at_the_shapes_it_ran_with():
    n = tvm.tirx.Var("n", "int64")
    module = relax.transform.LegalizeOps()(cases.model(lambda x: x * x, (n, 8)))
    with rl.record(machine=fixed.cpu(), budget=0) as recording:
        vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        for rows in (3, 40):
            vm["main"](tvm.runtime.tensor(np.ones((rows, 8), "float32")))
    for name, rows in (("multiply", 3), ("multiply#2", 40)):
        kernel = recording.report.kernel(name)
        sch = Schedule(kernel.prim_func)
        assert [int(sch.get(loop).extent) for loop in sch.get_loops("T_multiply")] == [rows, 8]
    for version in (sch, sch.mod, sch.mod["main"], module, module["multiply"]):
        assert_accepted(kernel.profile(version, budget=0))
    with pytest.raises(rl.RooflineError, match=r"float32\[40, 8\], where .* float32\[3, 8\]"):
        recording.report.kernel("multiply").profile(sch)


def test_scalars_are_passed_on():
    @T.prim_func(s_tir=True)
    def scale(X: T.Buffer((64,), "float32"), n: T.int32, by: T.float32):
        for i in range(n):
            X[i] = X[i] * by

    @T.prim_func(s_tir=True)
    def unscaled(X: T.Buffer((64,), "float32"), n: T.int32, by: T.float32):
        for i in range(n):
            X[i] = X[i] * T.float32(1)

    kernel = kernel_of(scale, np.ones(64, "float32"), 48, 1.0)
    assert_accepted(kernel.profile(kernel.prim_func, budget=0))
    with pytest.raises(rl.RooflineError, match="48 of the 64 elements"):
        kernel.profile(unscaled, budget=0)


def test_a_kernel_brings_the_functions_that_it_calls():
    @I.ir_module
    class Module:
        @T.prim_func(s_tir=True, private=True)
        def twice(y: T.handle("float32"), i: T.int32, x: T.float32):
            Y = T.decl_buffer((64,), "float32", data=y)
            Y[i] = x * T.float32(2)

        @T.prim_func(s_tir=True)
        def main(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")):
            for i in range(64):
                Module.twice(Y.data, i, X[i])

    kernel = kernel_of(Module)
    assert_accepted(kernel.profile(kernel.prim_func, budget=0))
    assert "main" in kernel.assembly


def test_the_assembly_is_for_the_target_that_it_ran_with():
    sch = cases.tiled(cases.matmul(32))
    for target in ("llvm", {"kind": "llvm", "opt-level": 0}):
        expected = tvm.tirx.build(sch.mod, target).inspect_source("asm")
        assert kernel_of(sch, target=target).assembly == expected


def test_a_gpu_kernel_has_its_device_code():
    report = rl.estimate(cases.elementwise_model(), "t4", target="nvidia/nvidia-t4", pipeline=_gpu)
    kernel = report.kernel(report.to_dataframe()["name"][0])
    assert "__global__" in kernel.assembly or ".entry" in kernel.assembly
    with pytest.raises(rl.RooflineError, match="no measured time"):
        kernel.profile(kernel.prim_func)


def _gpu(module):
    return relax.get_default_pipeline(tvm.target.Target("nvidia/nvidia-t4"))(module)


def _three_arguments():
    x, z = te.placeholder((16, 64), name="X"), te.placeholder((16, 64), name="Z")
    return te.create_prim_func([x, z, te.compute((16, 64), lambda i, j: x[i, j] + z[i, j])])


def _copy(**options):
    return mapping(lambda x, i, j: x[i, j], **options)


@pytest.mark.parametrize(
    ("new", "says"),
    [
        (_three_arguments, "takes 3 arguments, and the old one 2"),
        (lambda: _copy(dtype="float64"), r"float64\[16, 64\], where the old one takes float32"),
        (lambda: _copy(shape=(64, 16)), r"float32\[64, 16\], where"),
        (lambda: "sch", "A str is not a new version"),
        (cases.elementwise_model, "no PrimFunc called"),
    ],
)
def test_a_version_that_does_not_fit(new, says):
    with pytest.raises(rl.RooflineError, match=says):
        kernel_of(_copy()).profile(new())


def test_a_version_that_does_not_compile():
    sch = Schedule(product())
    sch.bind(sch.get_loops("C")[0], "threadIdx.x")
    with pytest.raises(rl.RooflineError, match=r"TVM cannot (compile|lower)"):
        kernel_of(product()).profile(sch)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("fused_matmul_ad", f"Did you mean '{NAME}"),
        ("fused_…_add", f"Did you mean '{NAME}"),
        ("zzz", "Choose from its `name` column, such as"),
        ("vm.builtin.alloc_tensor", "its kind is 'alloc'"),
        (0, "not by a int"),
    ],
)
def test_a_wrong_name(report, name, says):
    with pytest.raises(rl.RooflineError, match=says):
        report.kernel(name)


_LOADED = """
import sys
import tvm_roofline_widget as rl

kernel = rl.load(sys.argv[1]).kernel("softmax")
print(kernel.script)
for use in (lambda: kernel.prim_func, lambda: kernel.assembly, lambda: kernel.profile(None)):
    try:
        use()
    except rl.RooflineError as error:
        print(error)
assert "tvm" not in sys.modules
"""


def test_a_loaded_report_has_the_script_alone(report, tmp_path):
    report.save(tmp_path / "r.json")
    output = subprocess.check_output(
        [sys.executable, "-c", _LOADED, tmp_path / "r.json"], text=True
    )
    assert output.startswith(report.kernel("softmax").script)
    assert "T_softmax_exp" in output
    assert output.count("Profile the model again") == 3
    report.to_csv(tmp_path / "r.csv")
    with pytest.raises(rl.RooflineError, match="A CSV never does"):
        _ = rl.load(tmp_path / "r.csv").kernel("softmax").script
