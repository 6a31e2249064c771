"""What is repeated, on what, and what is reported of it."""

import signal

import numpy as np
import pandas as pd
import psutil
import pytest
import tvm
import tvm_ffi
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import (
    MACHINE,
    QUICK,
    Dense,
    InPlace,
    double,
    increment,
    is_hooked,
    kernels,
    ones,
    rows,
    vm_of,
)
from tvm_roofline_widget.measure.capture import saved_arguments
from tvm_roofline_widget.measure.timing import safety

W = ones(32, 16)


def test_a_model_is_timed_in_place_over_repeats(clock):
    with rl.record(machine=MACHINE, budget=0.3) as recording:
        vm_of(Dense)["main"](ones(4, 32), W)
    table = rows(recording.report)
    assert set(table.timing) == {"in_model"}
    assert (table.samples > 5).all() and (table.time_iqr_us >= 0).all()
    assert table.calls["matmul"] == 1
    assert recording.report.wall_time_us > 0


def test_no_budget_no_repeats():
    with rl.record(machine=MACHINE, budget=0) as recording:
        vm = vm_of(Dense)
        vm["main"](ones(4, 32), W)
        vm["main"](ones(4, 32), W)
        vm["main"](ones(5, 32), W)
    table = kernels(recording.report)
    assert set(table.timing) == {"observed"}
    assert (table.samples["matmul"], table.samples["matmul#2"]) == (2, 1)
    assert table.time_iqr_us["matmul#2"] is pd.NA
    assert recording.report.wall_time_us is None


class TestState:
    def test_in_place_on_an_input(self):
        x = ones(64)
        with rl.record(**QUICK) as recording:
            vm_of(InPlace)["main"](x)
        assert (x.numpy() == 2).all()
        assert set(rows(recording.report).timing) == {"observed"}
        assert any("bump writes in place" in warning for warning in recording.report.warnings)

    def test_in_place_on_a_temporary_is_no_state(self):
        x = ones(64)
        with rl.record(**QUICK) as recording:
            result = vm_of(InPlace)["on_a_temporary"](x)
        assert (x.numpy() == 1).all() and (result.numpy() == 3).all()
        assert kernels(recording.report).timing["bump"] == "in_model"

    def test_kv_cache(self):
        @I.ir_module
        class Append:
            @R.function(pure=False)
            def main(cache: R.Any, x: R.Tensor((1, 4), "float32")):
                y = R.add(x, x)
                return R.call_packed("vm.builtin.attention_kv_cache_append", cache, y)

        cache = tvm.get_global_func("vm.builtin.attention_kv_cache_create")(
            ones(1, 4), tvm_ffi.Shape([8, 4]), 0
        )
        with rl.record(**QUICK) as recording:
            vm_of(Append)["main"](cache, ones(1, 4))
        view = tvm.get_global_func("vm.builtin.attention_kv_cache_view")
        assert view(cache, tvm_ffi.Shape([1, 4])).shape == (1, 4)  # It checks the length.
        assert set(rows(recording.report).timing) == {"observed"}

    def test_a_packed_call_inside_a_kernel(self):
        calls = []
        tvm.register_global_func("test.side_effect", lambda: calls.append(1) or 0, override=True)

        @T.prim_func(s_tir=True)
        def noisy(a: T.Buffer((4,), "float32")):
            T.evaluate(T.call_packed("test.side_effect"))

        row = rows(rl.profile(noisy, **QUICK)).loc["noisy"]
        assert calls == [1]
        assert (row.kind, row.timing, row.count_quality) == ("kernel", "observed", "unknown")
        assert row.time_us > 0 and row.flops is pd.NA and row.efficiency_pct is pd.NA

    def test_a_direct_call_is_repeated_on_copies(self):
        x = ones(64)
        with rl.record(**QUICK) as recording:
            tvm.compile(increment, "llvm")(x)
        assert (x.numpy() == 2).all()
        row = rows(recording.report).loc["increment"]
        assert (row.timing, row.calls) == ("isolated", 1)
        assert recording.report.wall_time_us == pytest.approx(row.time_us)

    def test_a_kernel_that_advances_its_own_index_is_restored_each_time(self, clock):
        @T.prim_func(s_tir=True)
        def advance(at: T.Buffer((1,), "int64"), a: T.Buffer((8,), "float32")):
            a[at[0]] = T.float32(7)
            at[0] = at[0] + T.int64(1 << 40)  # a second call would write far out of bounds

        with rl.record(**QUICK) as recording:
            tvm.compile(advance, "llvm")(ones(1, dtype="int64"), ones(8))
        assert rows(recording.report).samples["advance"] > 1

    def test_indices_that_the_cell_changes_afterwards_are_not_used(self):
        @I.ir_module
        class Lookup:
            @R.function
            def main(table: R.Tensor((8, 4), "float32"), at: R.Tensor((2,), "int64")):
                return R.take(table, at, axis=0)

        at = ones(2, dtype="int64")
        with rl.record(**QUICK) as recording:
            vm_of(Lookup)["main"](ones(8, 4), at)
            at.copyfrom(np.full(2, 1 << 40))
        assert kernels(recording.report).timing["take"] == "in_model"


@I.ir_module
class Sleepy:
    @R.function(private=True)
    def inner(x: R.Tensor((4,), "float32")):
        return R.call_pure_packed("test.sleep", x, ty_args=R.Tensor((4,), "float32"))

    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return Sleepy.inner(R.add(x, x))


@pytest.fixture
def naps(monkeypatch, clock):
    """The model sleeps for 30 ms a run, in a function that we take for a pure one."""
    taken = []

    def sleep(x):
        taken.append(1)
        clock.sleep(0.03)
        return x

    tvm.register_global_func("test.sleep", sleep, override=True)
    monkeypatch.setattr(safety, "PURE_EXTERNS", {"test.sleep"})
    return taken


def test_a_nested_call_is_counted_once(naps):
    with rl.record(machine=MACHINE, budget=0.5) as recording:
        vm_of(Sleepy)["main"](ones(4))
    table = rows(recording.report)
    assert table.kind["inner"] == "vm"
    assert table.time_us["test.sleep"] == pytest.approx(30_000)
    assert table.time_us["inner"] <= 20  # two readings of the clock
    assert len(naps) == 1 + 16  # 0.5 s hold 16 whole runs


@pytest.mark.latest_only
def test_a_run_longer_than_the_budget_is_not_repeated(naps):
    with rl.record(machine=MACHINE, budget=0.02) as recording:
        vm_of(Sleepy)["main"](ones(4))
    assert len(naps) == 1
    assert set(rows(recording.report).timing) == {"observed"}
    assert any("budget of 0.02 s" in warning for warning in recording.report.warnings)


@pytest.mark.latest_only
def test_wall_time_sums_the_users_runs(naps):
    with rl.record(machine=MACHINE, budget=1) as recording:
        vm = vm_of(Sleepy)
        for _ in range(5):
            vm["main"](ones(4))
    assert recording.report.wall_time_us == pytest.approx(5 * 30_000, rel=1e-3)


def test_ctrl_c_stops_the_repeats(naps, sigint):
    def sleep(x):
        naps.append(1)
        if len(naps) == 2:
            signal.raise_signal(signal.SIGINT)
        return x

    tvm.register_global_func("test.sleep", sleep, override=True)
    with pytest.raises(KeyboardInterrupt), rl.record(machine=MACHINE, budget=60):
        vm = vm_of(Sleepy)
        vm["main"](ones(4))
    assert len(naps) == 2
    assert not is_hooked(vm)


def test_runs_that_branch_differently_have_no_wall_time():
    @I.ir_module
    class Branch:
        @R.function
        def main(flag: R.Tensor((), "bool"), x: R.Tensor((4,), "float32")):
            if flag:  # noqa: SIM108
                y = R.add(x, x)
            else:
                y = R.multiply(x, x)
            return y

    with rl.record(**QUICK) as recording:
        vm = vm_of(Branch)
        for flag in (True, False):
            vm["main"](tvm.runtime.tensor(np.array(flag)), ones(4))
    assert kernels(recording.report).timing.to_dict() == {"add": "in_model", "multiply": "observed"}
    assert recording.report.wall_time_us is None


@pytest.mark.latest_only
def test_argument_sets_are_capped(monkeypatch, clock):
    monkeypatch.setattr(saved_arguments, "MAX_SETS", 2)
    with rl.record(machine=MACHINE, budget=0.3) as recording:
        vm = vm_of(Dense)
        for n in (1, 2, 3):
            vm["main"](ones(n, 32), W)
    timing = kernels(recording.report).timing
    assert [timing[name] for name in ("matmul", "matmul#2", "matmul#3")] == [
        *("in_model", "in_model", "observed")
    ]
    assert any("sets of arguments" in warning for warning in recording.report.warnings)


@pytest.mark.slow
@pytest.mark.latest_only
def test_a_long_loop_takes_bounded_memory():
    x, y, z = ones(1, 32), ones(64), ones(64)
    with rl.record(**QUICK) as recording:
        main = vm_of(Dense)["main"]
        kernel = tvm.compile(double, "llvm")["double"]

        def memory_after(times):
            for _ in range(times):
                main(x, W)
                kernel(y, z)
            return psutil.Process().memory_info().rss

        early, late = memory_after(20_000), memory_after(80_000)
    assert late - early < 80_000 * 32  # less than one Python float a turn
    assert kernels(recording.report).calls.tolist() == [100_000] * 3


@pytest.mark.parametrize("budget", [-1, float("nan"), float("inf"), "2", None])
@pytest.mark.latest_only
def test_bad_budget(budget):
    with pytest.raises(rl.RooflineError, match="budget"):
        rl.profile(double, budget=budget)
