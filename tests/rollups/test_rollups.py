"""Time by call site, entry and run. The clock moves only as each test says."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import tvm
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.files.helpers import SAMPLES
from tests.models import MACHINE, QUICK, Dense, calling_out, double, ones, rows, vm_of
from tvm_roofline_widget.counting import intrinsics
from tvm_roofline_widget.measure.capture import entry_calls

SUMS = "calls total_time_us time_pct total_flops total_bytes total_roof_time_us efficiency_pct"


@I.ir_module
class Shared:
    """One kernel, which takes as many milliseconds as its integer says, serves every call."""

    @T.prim_func(private=True, s_tir=True)
    def work(n: T.Buffer((1,), "int32"), x: T.Buffer((64,)), y: T.Buffer((64,))):
        y[0] = x[0] + T.Cast("float32", T.call_packed("test.cost", n[0]))

    @R.function
    def main(a: R.Tensor((1,), "int32"), b: R.Tensor((1,), "int32"), x: R.Tensor((64,), "float32")):
        early = R.call_tir(Shared.work, (a, x), R.Tensor((64,), "float32"))
        late = R.call_tir(Shared.work, (b, early), R.Tensor((64,), "float32"))
        return late  # noqa: RET504

    @R.function
    def step(a: R.Tensor((1,), "int32"), x: R.Tensor((64,), "float32")):
        alone = R.call_tir(Shared.work, (a, x), R.Tensor((64,), "float32"))
        return alone  # noqa: RET504

    @R.function
    def either(c: R.Tensor((), "bool"), a: R.Tensor((1,), "int32"), x: R.Tensor((64,), "float32")):
        if c:
            left = R.call_tir(Shared.work, (a, x), R.Tensor((64,), "float32"))
            y = left
        else:
            right = R.call_tir(Shared.work, (a, x), R.Tensor((64,), "float32"))
            y = right
        return y


@pytest.fixture
def shared(clock, monkeypatch):
    """Records a function of a VM of Shared, and gives the report."""
    monkeypatch.setattr(intrinsics, "_NO_WORK", re.compile(".*call_packed.*"))
    tvm.register_global_func("test.cost", lambda n: clock.sleep(n / 1e3) or 0, override=True)

    def recorded(use, budget=0.0):
        with rl.record(machine=MACHINE, budget=budget) as recording:
            use(vm_of(Shared))
        return recording.report

    return recorded


def ms(n):
    return tvm.runtime.tensor(np.array([n], "int32"))


def totals_ms(report, by):
    return (report.to_dataframe(by=by).set_index(by).total_time_us / 1e3).to_dict()


def near(expected):
    return pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("budget", "timing"), [(0, "observed"), (1, "in_model")])
def test_two_layers_that_share_a_kernel_have_their_own_times(shared, budget, timing):
    report = shared(lambda vm: [vm["main"](ms(3), ms(9), ones(64)) for _ in range(5)], budget)
    row = rows(report).loc["work"]
    assert (row.layer, row.entry, row.timing) == ("early, late", "main", timing)
    assert totals_ms(report, "layer") == near({"late": 45, "early": 15, "(other)": 0})
    data = report._data
    events = [e for e in data.timelines[0].events if data.rows[e.row].name == "work"]
    assert [event.layer for event in events] == ["early", "late"]
    assert [(e.start_us / 1e3, e.time_us / 1e3) for e in events] == [near((0, 3)), near((3, 9))]


def test_the_arms_of_a_branch_have_their_own_calls(shared):
    def use(vm):
        for taken, n in (True, 2), (False, 7), (True, 2), (False, 7), (False, 7):
            vm["either"](tvm.runtime.tensor(np.array(taken)), ms(n), ones(64))

    found = totals_ms(shared(use), "layer")
    assert (found["left"], found["right"]) == near((4, 21))


@pytest.mark.parametrize("budget", [0, 1])
def test_entries_and_runs_have_their_own_times(shared, budget):
    def use(vm):
        vm["step"](ms(2), ones(64))
        vm["main"](ms(10), ms(20), ones(64))
        vm["step"](ms(2), ones(64))
        vm["step"](ms(2), ones(64))

    report = shared(use, budget)
    assert rows(report).entry["work"] == "step, main"
    assert totals_ms(report, "run") == near({1: 2, 2: 30, 3: 2, 4: 2})
    entries = report.to_dataframe(by="entry")
    assert list(entries.columns) == ["entry", *SUMS.split(), "runs_per_s", "roof_runs_per_s"]
    assert (entries.entry.tolist(), entries.calls.tolist()) == (["main", "step"], [1, 3])
    assert entries.runs_per_s.tolist() == pytest.approx([1 / 0.03, 1 / 0.002], rel=0.02)


def test_a_cold_start_comes_off_the_first_run_alone(shared):
    report = shared(lambda vm: [vm["step"](ms(n), ones(64)) for n in (50, 4, 5, 6, 7)])
    assert list(totals_ms(report, "run").values()) == near([6, 4, 5, 6, 7])


def test_runs_that_were_only_summed_share_their_mean(shared, monkeypatch):
    monkeypatch.setattr(entry_calls, "_SINGLE_RUNS", 4)
    report = shared(lambda vm: [vm["step"](ms(n), ones(64)) for n in (1, 1, 1, 1, 2, 4, 6, 8)])
    assert list(totals_ms(report, "run").values()) == near([1, 1, 1, 1, 3, 3, 7, 7])


@pytest.fixture(scope="module")
def dense():
    with rl.record(**QUICK) as recording:
        vm = vm_of(Dense)
        for n in 8, 100, 8:
            vm["main"](ones(n, 32), ones(32, 16))
    return recording.report


@pytest.mark.parametrize("by", ["layer", "operator", "entry", "run"])
def test_each_roll_up_sums_to_the_total_and_survives_a_file(dense, by, tmp_path):
    table, lines = dense.to_dataframe(), dense.to_dataframe(by=by)
    assert list(lines.columns[:8]) == [by, *SUMS.split()]
    assert lines.calls.sum() == (3 if by == "entry" else table.calls.sum())
    assert lines.total_time_us.sum() == pytest.approx(table.total_time_us.sum())
    assert lines.time_pct.sum() == pytest.approx(100)
    assert lines.total_flops.sum() == 116 * (2 * 32 * 16 + 16)
    assert lines.total_roof_time_us.sum() == pytest.approx((table.calls * table.roof_time_us).sum())
    dense.save(tmp_path / "r.json")
    pd.testing.assert_frame_equal(rl.load(tmp_path / "r.json").to_dataframe(by=by), lines)
    dense.to_csv(tmp_path / "r.csv", by=by)
    read = pd.read_csv(io.StringIO((tmp_path / "r.csv").read_text()), dtype=dict(lines.dtypes))
    pd.testing.assert_frame_equal(read, lines)


def test_operators_and_runs_have_the_flops_of_their_shapes(dense):
    operators = dense.to_dataframe(by="operator").set_index("operator").total_flops.dropna()
    assert operators.to_dict() == {"matmul": 116 * 2 * 32 * 16, "relu": 116 * 16}
    assert dense.to_dataframe(by="run").total_flops.tolist() == [n * 1040 for n in (8, 100, 8)]


def test_a_line_with_uncounted_work_has_no_counts(clock):
    with rl.record(machine=MACHINE, budget=0) as recording:
        calling_out(lambda x: clock.sleep(0.01) or x)["main"](ones(64))
    (line,) = recording.report.to_dataframe(by="entry").itertuples()
    assert line.total_time_us == pytest.approx(10_000, rel=0.01)
    assert line.total_flops is line.total_roof_time_us is line.roof_runs_per_s is pd.NA


def test_an_estimate_has_times_at_the_roofs_alone():
    report = rl.estimate(Dense, MACHINE, "llvm", shapes={"x": (1000, 32)})
    (line,) = report.to_dataframe(by="entry").itertuples()
    assert line.total_time_us is line.runs_per_s is line.efficiency_pct is pd.NA
    assert line.roof_runs_per_s == pytest.approx(1e6 / rows(report).roof_time_us.sum())


def test_a_kernel_that_is_called_directly_is_its_own_entry_and_operator():
    with rl.record(**QUICK) as recording:
        library = tvm.compile(double, "llvm")
        library(ones(64), ones(64))
        library(ones(64), ones(64))
    assert rows(recording.report).entry.isna().all()
    for by in "entry", "operator":
        assert recording.report.to_dataframe(by=by)[[by, "calls"]].values.tolist() == [
            ["double", 2]
        ]


def test_a_csv_does_not_say_how_a_row_divides_between_its_layers(shared, tmp_path):
    shared(lambda vm: vm["main"](ms(3), ms(9), ones(64))).to_csv(tmp_path / "r.csv")
    report = rl.load(tmp_path / "r.csv")
    assert totals_ms(report, "layer") == near({"early, late": 12, "(other)": 0})
    assert report.to_dataframe(by="entry").calls.isna().all()
    with pytest.raises(rl.RooflineError, match="does not list its runs"):
        report.to_dataframe(by="run")


def test_a_file_of_format_1_has_one_line():
    report = rl.load(SAMPLES / "report-v1.json")
    (line,) = report.to_dataframe(by="layer").itertuples()
    assert line.layer == "(other)"
    assert line.total_time_us == pytest.approx(report.to_dataframe().total_time_us.sum())
    assert report.peak_memory_bytes is None


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"by": "layers"}, "Did you mean 'layer'"),
        ({"by": ["layer"]}, "Choose from"),
        ({"depth": 2}, 'needs by="layer"'),
        ({"by": "run", "depth": 2}, 'needs by="layer"'),
        *(({"by": "layer", "depth": depth}, "whole number") for depth in (0, -1, 1.5, "2", True)),
    ],
)
def test_a_wrong_argument_is_named(dense, options, says):
    with pytest.raises(rl.RooflineError, match=says):
        dense.to_dataframe(**options)
