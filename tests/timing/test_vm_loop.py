"""The VM's own loop has a row, and with it the rows add up to a run with no hook."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import (
    MACHINE,
    QUICK,
    Dense,
    calling_out,
    chain_of_adds,
    double,
    ones,
    rows,
    vm_of,
)
from tvm_roofline_widget.measure.timing.model_repeater import HookedRun, TimedRun, calibrate
from tvm_roofline_widget.tvm_glue.callees import Timer

RUNS = 41


def simulated(calls, each_us, loop_us, *, empty_us, unseen_us=0.0, speed=1.0, waits=0.0, seed=0):
    """Repeats of a model whose true times are known, and what `calibrate` makes of them.

    The hook adds `empty_us` and `unseen_us` to a reading, of which an empty call shows only the
    first, and 0.15 µs between two. `waits` of 4 ms start, on average, in each millisecond.
    """
    lot, calls, each_us = np.random.default_rng(seed), np.array(calls, float), np.array(each_us)
    hooked, bare = [], []
    for empty in np.broadcast_to(empty_us, RUNS):
        parts = np.append(calls * (each_us + empty + unseen_us), loop_us + 0.15 * calls.sum())
        waited = 4000.0 * lot.poisson(waits * parts / 1000)
        long_us = np.where(each_us > 50, parts[:-1], 0).sum() + waited[:-1].sum()
        run = TimedRun((parts + waited).sum(), waited.sum())
        hooked.append(HookedRun(run, (parts + waited)[:-1], long_us, empty))
        true_us = speed * (calls @ each_us + loop_us)
        wait = 4000.0 * lot.poisson(waits * true_us / 1000)
        bare.append(TimedRun(true_us + wait, wait))
    samples_us, loop_us, wall_us = calibrate(calls, hooked, bare, 0.02 * calls.sum())
    return np.median(samples_us, axis=1), np.median(loop_us), np.median(wall_us)


@pytest.mark.latest_only
class TestCalibration:
    CALLS, EACH_US = (200, 200, 200), (0.01, 0.12, 0.004)
    RUN_US = 200 * 0.134 + 18

    @pytest.mark.parametrize("empty_us", [0.02, 0.09, np.linspace(0.02, 0.09, RUNS)])
    def test_the_true_times_come_back_whatever_the_hook_costs(self, empty_us):
        each, loop, wall = simulated(self.CALLS, self.EACH_US, 18, empty_us=empty_us)
        assert (*each, loop, wall) == pytest.approx((*self.EACH_US, 18, self.RUN_US))

    def test_a_cost_that_an_empty_call_does_not_show_comes_off_too(self):
        each, loop, wall = simulated(self.CALLS, self.EACH_US, 18, empty_us=0.04, unseen_us=0.05)
        assert 200 * each.sum() + loop == pytest.approx(wall) == pytest.approx(self.RUN_US)
        assert (abs(each - self.EACH_US) < 0.05).all()

    @pytest.mark.parametrize("speed", [0.7, 0.98, 1.02, 1.4])
    def test_drift_in_a_long_kernel_goes_to_no_row(self, speed):
        each, loop, wall = simulated((1, 300), (9000, 0.05), 9, empty_us=0.04, speed=speed)
        assert each == pytest.approx((9000, 0.05)) and loop <= 9
        assert wall == pytest.approx(speed * 9024)

    @pytest.mark.parametrize("seed", range(5))
    @pytest.mark.parametrize(
        ("calls", "each_us"),
        [((1,) * 100, (100,) * 100), ((1, 1), (30_000, 20)), ((5000,) * 20, (0.05,) * 20)],
        ids=["short rows in a long run", "a long row", "very many tiny calls"],
    )
    def test_a_busy_machine_s_waits_are_not_the_loop_s(self, calls, each_us, seed):
        loop_us = 0.03 * sum(calls)
        each, loop, wall = simulated(calls, each_us, loop_us, empty_us=0.04, waits=0.25, seed=seed)
        assert calls @ each + loop == pytest.approx(wall, rel=0.05)
        assert loop < 1.1 * loop_us and (each > 0.99 * np.array(each_us)).all()


def share(report):
    return rows(report).total_time_us.sum() / report.wall_time_us


@pytest.fixture(scope="module")
def recorded():
    with rl.record(machine=MACHINE, budget=0.3) as recording:
        vm = vm_of(chain_of_adds(100))
        for _ in range(6):
            vm["main"](ones(16))
    return recording.report


def test_it_is_one_call_for_each_run(recorded):
    loop = rows(recorded).loc["vm.loop"]
    assert (loop.kind, loop.calls, loop.timing, loop.entry) == ("vm", 6, "in_model", "main")
    assert loop.time_us > 0 and share(recorded) == pytest.approx(1, abs=0.1)


@pytest.mark.latest_only
def test_every_view_of_the_run_holds_it(recorded, tmp_path):
    total_us = rows(recorded).total_time_us.sum()
    for by in ("layer", "operator", "entry", "run"):
        assert recorded.to_dataframe(by=by).total_time_us.sum() == pytest.approx(total_us)
    table, (timeline,) = rows(recorded), recorded._data.timelines
    bookkeeping_us = table[table.kind == "vm"].total_time_us.drop("vm.loop").sum() / 6
    end_us = timeline.events[-1].start_us + timeline.events[-1].time_us
    assert 0.98 * total_us / 6 - bookkeeping_us <= end_us <= 1.0001 * total_us / 6
    recorded.save(tmp_path / "r.json")
    recorded.to_csv(tmp_path / "r.csv")
    for name in ("r.json", "r.csv"):
        loop = rows(rl.load(tmp_path / name)).loc["vm.loop"]
        assert (loop.kind, loop.total_time_us) == ("vm", table.total_time_us["vm.loop"])


@pytest.mark.filterwarnings("ignore")  # A CSV does not name its machine.
@pytest.mark.latest_only
def test_a_saved_report_without_it_is_not_faster(recorded, tmp_path):
    table = recorded.to_dataframe()
    table[table.name != "vm.loop"].to_csv(tmp_path / "old.csv", index=False)
    assert rl.compare(rl.load(tmp_path / "old.csv"), recorded).speedup == pytest.approx(1)


@pytest.mark.latest_only
def test_the_reports_of_an_interleaved_comparison():
    comparison = rl.compare(chain_of_adds(100), chain_of_adds(10), ones(16), budget=0.3)
    for data in comparison._data.before, comparison._data.after:
        assert [row.calls for row in data.rows if row.name == "vm.loop"] == [1]
        assert data.weight_us == pytest.approx(data.wall_time_us, rel=0.1)


@pytest.mark.parametrize("min_repeat_ms", [0, 2])
def test_the_runs_of_a_time_evaluator(min_repeat_ms):
    with rl.record(**QUICK) as recording:
        timer = vm_of(Dense).time_evaluator("main", tvm.cpu(), 3, 2, min_repeat_ms)
        timer(ones(4, 32), ones(32, 16))
    calls = rows(recording.report).calls
    assert calls["vm.loop"] == calls["matmul"] >= 7 and recording.report.wall_time_us


def test_they_do_not_rest_on_how_long_it_took(monkeypatch):
    """A wait for the CPU can put that estimate far off."""
    with rl.record(**QUICK) as recording:
        vm = vm_of(Dense)
        monkeypatch.setattr(Timer, "runs", lambda *_: 1)
        vm.time_evaluator("main", tvm.cpu(), 3, 2, 1)(ones(4, 32), ones(32, 16))
    calls = rows(recording.report).calls
    assert calls["vm.loop"] == calls["matmul"] >= 7


def test_runs_that_are_not_repeated_lose_the_hook_and_keep_what_lies_between_calls(clock):
    with rl.record(**QUICK) as recording:
        vm = calling_out(lambda x: clock.sleep(0.02) or x)
        vm.set_instrument(lambda _, name, before, *__: clock.sleep(0.03 * (name == "add") * before))
        for _ in range(5):
            vm["main"](ones(64))
    loop = rows(recording.report).loc["vm.loop"]
    assert (loop.timing, loop.time_us) == ("observed", pytest.approx(30_000, rel=0.03))
    assert recording.report.wall_time_us == pytest.approx(5 * 50_000, rel=0.02)


def test_only_a_vm_that_ran_has_it():
    for report in rl.profile(double, **QUICK), rl.estimate(chain_of_adds(2), MACHINE):
        assert "vm.loop" not in rows(report).index
    with rl.record(**QUICK) as recording:
        executable = tvm.compile(chain_of_adds(2), "llvm")
        for _ in range(2):
            relax.VirtualMachine(executable, tvm.cpu())["main"](ones(16))
    assert rows(recording.report).query("function == 'vm.loop'").calls.tolist() == [2]
