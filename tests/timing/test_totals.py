"""`total_time_us` is what the user's calls took, warm. The clock moves only as each test says."""

import itertools
import re

import numpy as np
import pytest
import tvm
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, calling_out, ones, rows, vm_of, warned
from tvm_roofline_widget.counting import intrinsics


@I.ir_module
class Costly:
    """Each kernel passes its integer to the test, in a call that we take for no work."""

    @T.prim_func(private=True, s_tir=True)
    def data_dependent(n: T.Buffer((1,), "int32"), x: T.Buffer((64,)), y: T.Buffer((64,))):
        for i in range(n[0]):
            y[i] = x[i]
        y[0] = T.Cast("float32", T.call_packed("test.cost", n[0]))

    @T.prim_func(private=True, s_tir=True)
    def fixed_work(n: T.Buffer((1,), "int32"), x: T.Buffer((64,)), y: T.Buffer((64,))):
        y[0] = x[0] + T.Cast("float32", T.call_packed("test.cost", n[0]))

    @R.function
    def decode(n: R.Tensor((1,), "int32"), x: R.Tensor((64,), "float32")):
        return R.call_tir(Costly.data_dependent, (n, x), R.Tensor((64,), "float32"))

    @R.function
    def plain(n: R.Tensor((1,), "int32"), x: R.Tensor((64,), "float32")):
        return R.call_tir(Costly.fixed_work, (n, x), R.Tensor((64,), "float32"))


@pytest.fixture
def costs(clock, monkeypatch):
    """Sets the milliseconds that a kernel of Costly takes, as a function of its integer."""
    monkeypatch.setattr(intrinsics, "_NO_WORK", re.compile(".*call_packed.*"))

    def costs(milliseconds):
        tvm.register_global_func(
            "test.cost", lambda n: clock.sleep(milliseconds(n) / 1e3) or 0, override=True
        )

    return costs


def position(n):
    return tvm.runtime.tensor(np.array([n], "int32"))


def total_ms(recording, name):
    row = rows(recording.report).loc[name]
    assert row.total_time_us == pytest.approx(row.calls * row.time_us)
    return row.total_time_us / 1e3


@pytest.mark.latest_only
class TestUnrepeatedCalls:
    @pytest.fixture
    def record(self, clock):
        def record(times_ms):
            left = iter(times_ms)
            with rl.record(**QUICK) as recording:
                vm = calling_out(lambda x: clock.sleep(next(left) / 1e3) or x)
                for _ in times_ms:
                    vm["main"](ones(64))
            return recording

        return record

    @pytest.mark.parametrize(
        "times_ms",
        [[1] * 40 + [20] * 24, [20] * 24 + [1] * 40, list(range(1, 3000))],
        ids=["growing", "shrinking", "more than there are samples"],
    )
    def test_they_are_added_up(self, record, times_ms):
        recording = record(times_ms)
        assert total_ms(recording, "test.callback") == pytest.approx(sum(times_ms), rel=1e-3)
        assert not warned(recording.report, "cold")

    def test_a_cold_start_is_left_out_and_said(self, record):
        recording = record([500] + [2] * 9)
        assert total_ms(recording, "test.callback") == pytest.approx(20)
        assert warned(recording.report, "498 ms longer in its first run")

    def test_a_single_run_is_called_cold(self, record):
        recording = record([500])
        assert total_ms(recording, "test.callback") == pytest.approx(500)
        assert warned(recording.report, "a first run is cold")


def test_a_kernel_that_a_callback_calls_has_only_its_own_row(clock, costs):
    def callback(x):
        for _ in range(2):
            clock.sleep(0.001)
            library(position(30), x, ones(64))
        clock.sleep(0.001)
        return x

    costs(float)
    with rl.record(machine=MACHINE, budget=0) as recording:
        library, vm = (
            tvm.compile(Costly["data_dependent"].with_attr("global_symbol", "k")),
            calling_out(callback),
        )
        vm["main"](ones(64))
    assert total_ms(recording, "k") == pytest.approx(60, rel=0.01)
    assert total_ms(recording, "test.callback") == pytest.approx(3, rel=0.03)


def run(entry, positions, budget=1):
    with rl.record(machine=MACHINE, budget=budget) as recording:
        main = vm_of(Costly)[entry]
        for n in positions:
            main(position(n), ones(64))
    return recording


class TestDataDependentKernels:
    @pytest.mark.parametrize("positions", [range(1, 65), range(64, 0, -1), [60] + [1] * 20])
    def test_the_users_calls_give_the_time(self, costs, positions):
        costs(float)
        recording = run("decode", positions)
        assert total_ms(recording, "data_dependent") == pytest.approx(sum(positions), rel=1e-3)
        assert rows(recording.report).timing["data_dependent"] == "observed"
        assert recording.report.wall_time_us == pytest.approx(1e3 * sum(positions), rel=0.02)
        assert not warned(recording.report, "repeats")

    def test_repeats_warm_the_first_call(self, costs):
        cold = itertools.chain([100], itertools.repeat(0))
        costs(lambda n: n + next(cold))
        assert total_ms(run("decode", [5, 6, 7]), "data_dependent") == pytest.approx(18, rel=1e-3)

    def test_a_long_first_call_is_not_taken_for_a_cold_one(self, costs):
        costs(float)
        assert total_ms(run("decode", [60, 1, 1], 0), "data_dependent") == pytest.approx(
            62, rel=1e-3
        )

    def test_repeats_stand_for_a_single_call(self, costs):
        costs(float)
        row = rows(run("decode", [9]).report).loc["data_dependent"]
        assert (row.timing, row.time_us) == ("in_model", pytest.approx(9000))


@pytest.mark.latest_only
class TestRepeatsAreHeldToTheObservedTimes:
    """The kernel's TIR does not show why its time varies, as with denormal numbers."""

    @pytest.mark.parametrize("positions", [[1] + [30] * 9, [30] + [1] * 9, [1] * 40 + [30] * 24])
    def test_enough_warm_calls_prevail(self, costs, positions):
        costs(float)
        recording = run("plain", positions)
        warm_ms = sum(positions[1:]) + min(positions[:2])
        assert total_ms(recording, "fixed_work") == pytest.approx(warm_ms, rel=1e-3)
        assert warned(recording.report, "The report gives the time of your runs")

    @pytest.mark.parametrize(("first_ms", "warns"), [(15, False), (300, True), (0.5, True)])
    def test_one_call_may_be_cold_but_only_so_much(self, costs, first_ms, warns):
        times_ms = itertools.chain([first_ms], itertools.repeat(2))
        costs(lambda _: next(times_ms))
        recording = run("plain", [1])
        assert total_ms(recording, "fixed_work") == pytest.approx(2)
        assert warned(recording.report, "A cold start does not explain") == warns

    def test_one_interruption_changes_nothing(self, costs):
        costs(float)
        recording = run("plain", [2] * 8 + [200] + [2] * 3)
        assert total_ms(recording, "fixed_work") == pytest.approx(24)
        assert not warned(recording.report, "repeats")


@pytest.mark.parametrize("unhooked_ms", [2, 9])
@pytest.mark.latest_only
def test_rows_are_held_to_the_wall_time(costs, unhooked_ms):
    times_ms = itertools.chain([2], itertools.cycle([2, unhooked_ms]))
    costs(lambda _: next(times_ms))
    report = run("plain", [1]).report
    assert warned(report, "but the same runs take 9.01 ms") == (unhooked_ms == 9), report.warnings
