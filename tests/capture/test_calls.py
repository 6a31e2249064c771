"""Every way to call a model or a kernel is seen, with the right number of calls."""

import dataclasses
import threading

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import QUICK, Dense, chain_of_adds, double, is_hooked, kernels, ones, rows, vm_of
from tvm_roofline_widget.tvm_glue.hook import log
from tvm_roofline_widget.tvm_glue.self_check import self_check

X, W = ones(4, 32), ones(32, 16)


@pytest.fixture(params=["native", "python"])
def hook(request, monkeypatch):
    if request.param == "python":
        found = dataclasses.replace(self_check(), native=None)
        monkeypatch.setattr("tvm_roofline_widget.tvm_glue.watched_vm.self_check", lambda: found)
    return request.param


@pytest.fixture(scope="module")
def executable():
    with rl.record(**QUICK):
        return tvm.compile(Dense, "llvm")


@pytest.fixture
def vm(executable):
    return relax.VirtualMachine(executable, tvm.cpu())


def test_rows_of_a_model(vm, hook):
    with rl.record(**QUICK) as recording:
        for n in (4, 9, 4):
            vm["main"](ones(n, 32), W)
    report = recording.report
    table = rows(report)
    assert table.shapes["matmul"] == "float32[4, 32], float32[32, 16], float32[4, 16]"
    assert table.loc["matmul", ["calls", "flops"]].tolist() == [2, 2 * 4 * 32 * 16]
    assert table.loc["matmul#2", ["calls", "flops"]].tolist() == [1, 2 * 9 * 32 * 16]
    assert table.function["matmul#2"] == "matmul"
    assert table.loc["vm.builtin.alloc_tensor", ["kind", "calls"]].tolist() == ["alloc", 6]
    assert table.kind["shape_func"] == table.kind["vm.builtin.match_shape"] == "vm"
    assert table[table.kind != "kernel"].flops.isna().all()
    assert table.time_pct.sum() == pytest.approx(100)
    assert table.total_time_us.is_monotonic_decreasing
    assert any("Python hook" in warning for warning in report.warnings) == (hook == "python")
    assert not is_hooked(vm)


def test_vm_time_evaluator(vm):
    with rl.record(**QUICK) as recording:
        vm.time_evaluator("main", tvm.cpu(), number=3, repeat=2)(X, W)
    assert kernels(recording.report).calls.tolist() == [1 + 3 * 2] * 2
    assert recording.report.wall_time_us > 0


def test_stateful_and_saved_calls(vm):
    vm.save_function("main", "saved", X, W)
    with rl.record(**QUICK) as recording:
        vm.set_input("main", X, W)
        vm.invoke_stateful("main")
        vm["saved"]()
    assert (vm.get_outputs("main").numpy() == 32).all()
    assert kernels(recording.report).calls.tolist() == [2, 2]
    assert "wall time, observed" in repr(recording.report)


def test_a_handle_from_before_is_like_any_other(vm):
    main = vm["main"]
    with rl.record(**QUICK) as recording:
        main(X, W)
    assert kernels(recording.report).timing.tolist() == ["in_model"] * 2


@pytest.mark.parametrize("when", ["before", "inside"])
def test_users_vm_instrument_sees_the_users_runs_only(vm, when, hook):
    seen = []

    def instrument(func, name, before, result, *args):
        seen.append((name, before))

    vm.set_instrument(instrument)
    vm["main"](X, W)
    one_run, seen[:] = seen[:], []
    if when == "inside":
        vm.set_instrument(None)
    with rl.record(**QUICK) as recording:
        if when == "inside":
            vm.set_instrument(instrument)
        vm["main"](X, W)
    assert seen == one_run
    assert kernels(recording.report).timing.tolist() == ["in_model"] * 2
    vm["main"](X, W)
    assert seen == one_run * 2


def test_a_call_that_the_user_skips_is_neither_recorded_nor_repeated(vm, hook):
    vm.set_instrument(lambda func, name, *_: relax.VMInstrumentReturnKind(name == "relu"))
    with rl.record(**QUICK) as recording:
        vm["main"](X, W)
    assert kernels(recording.report).timing.to_dict() == {"matmul": "observed"}


def test_an_error_in_the_users_instrument_comes_through(vm, hook):
    def instrument(*_):
        raise ValueError("mine")

    vm.set_instrument(instrument)
    with pytest.raises(ValueError, match="mine"), rl.record(**QUICK):
        vm["main"](X, W)


def test_a_failed_call_that_is_caught_spoils_nothing(vm):
    with rl.record(**QUICK) as recording:
        with pytest.raises(RuntimeError):
            vm["main"](ones(4, 31), W)
        vm["main"](X, W)
    assert kernels(recording.report).calls.tolist() == [1, 1]


def test_every_way_to_call_a_kernel():
    a, b = ones(64), ones(64)
    with rl.record(**QUICK):
        executable = tvm.compile(double, "llvm")
    executable(a, b)  # caches `main` outside any recording
    library = executable.mod
    with rl.record(**QUICK) as recording:
        executable(a, b)
        executable["double"](a, b)
        library(a, b)
        library.double(a, b)
        handle = library.get_function("double")
        handle(a, b)
        library.time_evaluator("main", tvm.cpu(), number=4, repeat=2)(a, b)
    assert rows(recording.report).calls.to_dict() == {"double": 5 + 1 + 4 * 2}
    assert isinstance(handle, tvm_ffi.Function)
    handle(b, a)
    assert (a.numpy() == 4).all()


def test_scalars_split_rows_only_where_counts_depend_on_them():
    @T.prim_func(s_tir=True)
    def scale(a: T.Buffer((64,), "float32"), n: T.int32, by: T.float32, b: T.Buffer(64, "float32")):
        for i in range(n):
            b[i] = a[i] * by

    with rl.record(**QUICK) as recording:
        library = tvm.tirx.build(scale, "llvm")
        for n, by in [(5, 1.5), (5, 2.5), (7, 1.5)]:
            library(ones(64), n, by, ones(64))
    table = rows(recording.report).sort_index()
    assert table[["calls", "flops"]].to_numpy().tolist() == [[2, 5], [1, 7]]
    assert table.shapes.tolist() == [
        "float32[64], 5, _, float32[64]",
        "float32[64], 7, 1.5, float32[64]",
    ]


def test_externs_and_copies_have_rows():
    @I.ir_module
    class Module:
        I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("llvm", 1)]})

        @R.function
        def main(x: R.Tensor((8,), "float32", "llvm:0")):
            return R.to_vdevice(x, "llvm:1")

        @R.function
        def distinct(x: R.Tensor((8,), "float32")):
            return R.unique(x)

    with rl.record(**QUICK) as recording:
        vm = vm_of(Module)
        vm["main"](ones(8))
        vm["distinct"](ones(8))
    table = rows(recording.report)
    assert table.kind["vm.builtin.to_device"] == "copy"
    assert table.kind["relax.run.unique"] == "extern"
    assert table.time_us["relax.run.unique"] > 0
    assert table.count_quality["relax.run.unique"] == "unknown"


def test_a_run_longer_than_the_log(monkeypatch, hook):
    monkeypatch.setattr(log, "_WORD_LIMIT", 100)
    with rl.record(**QUICK) as recording:
        result = vm_of(chain_of_adds(50))["main"](ones(16))
    assert (result.numpy() == 51).all()
    assert kernels(recording.report)[["calls", "timing"]].to_numpy().tolist() == [[50, "in_model"]]


def test_threads(executable):
    def work():
        vm = relax.VirtualMachine(executable, tvm.cpu())
        for _ in range(200):
            vm["main"](X, W)

    with rl.record(**QUICK) as recording:
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert kernels(recording.report).calls.tolist() == [600, 600]


@pytest.mark.latest_only
def test_our_own_runs_stay_out_of_a_recording(vm):
    with rl.record(**QUICK) as recording:
        inner = rl.profile(double, **QUICK)
        rl.measure_machine()
        vm["main"](X, W)
    assert set(kernels(recording.report).index) == {"matmul", "relu"}
    assert rows(inner).calls.to_dict() == {"double": 1}


def test_short_lived_models_are_not_mistaken_for_each_other():
    executables = [tvm.compile(chain_of_adds(length), "llvm") for length in (1, 2, 3)]
    with rl.record(machine=QUICK["machine"], budget=0) as recording:
        for executable in executables:
            relax.VirtualMachine(executable, tvm.cpu())["main"](ones(16))
    table = rows(recording.report)
    assert table[table.function == "add"].calls.to_dict() == {"add": 1, "add#2": 2, "add#3": 3}


class TestWhatCannotBeSeen:
    def test_nothing_ran(self):
        with rl.record(**QUICK) as recording:
            with pytest.raises(rl.RooflineError, match="until"):
                _ = recording.report
            np.ones(3)
        with pytest.raises(rl.RooflineError, match="No TVM kernel ran"):
            _ = recording.report

    def test_compiled_vm(self):
        with rl.record(**QUICK) as recording:
            executable = relax.build(Dense, "llvm", exec_mode="compiled")
            result = relax.VirtualMachine(executable, tvm.cpu())["main"](X, W)
        assert (result.numpy() == 32).all()
        with pytest.raises(rl.RooflineError, match='exec_mode="bytecode"'):
            _ = recording.report

    def test_libraries_with_no_saved_tir_keep_their_times(self, tmp_path):
        vm = vm_of(Dense)
        tvm.tirx.build(double, "llvm").write_to_file(str(tmp_path / "double.ll"))
        for run, name in [
            (lambda: vm["main"](X, W), "matmul"),
            (
                lambda: tvm.runtime.load_module(str(tmp_path / "double.ll"))["double"](
                    ones(64), ones(64)
                ),
                "double",
            ),
        ]:
            with rl.record(**QUICK) as recording:
                run()
            row = rows(recording.report).loc[name]
            assert (row.kind, row.timing, row.count_quality) == ("extern", "observed", "unknown")
            assert row.time_us > 0
            assert any("TIR was not saved" in warning for warning in recording.report.warnings)
