import random
import statistics
import warnings
from dataclasses import replace

import pandas as pd
import pytest

import tvm_roofline_widget as rl
from tests.compare.helpers import compared, op, run, through_csv
from tests.view.samples import MACHINE, uncounted
from tvm_roofline_widget.core.roofs import ComputeRoof

pytestmark = pytest.mark.latest_only


def one(time_us, calls=1, machine=MACHINE, **changes):
    return run(op("matmul", "8x8 8x8", 1024, time_us, calls, **changes), machine=machine)


def test_the_table_has_a_line_for_each_group_longest_first():
    before = run(op("matmul", "8x8 8x8", 1024, 900.0), op("relu", "8x8 8x8", 64, 100.0))
    after = run(op("fused_matmul_relu", "8x8 8x8", 1088, 240.0), uncounted("copy", "copy", 10.0))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        comparison = rl.compare(before, after)
    assert (comparison.speedup, comparison.significant, comparison.warnings) == (4, True, [])
    df = comparison.to_dataframe()
    assert list(df.columns) == [
        "before",
        "after",
        "before_us",
        "after_us",
        "speedup",
        "significant",
    ]
    assert list(df.iloc[0]) == ["matmul + relu", "fused_matmul_relu", 1000, 240, 1000 / 240, True]
    assert df.iloc[1].dropna().to_dict() == {"after": "copy", "after_us": 10}
    assert len(df[df.significant]) == 1


def test_it_shows_itself_in_every_way(tmp_path):
    comparison = rl.compare(one(900.0), one(300.0))
    assert "matmul" in repr(comparison)
    assert comparison.plot().get_xscale() == "log"
    assert isinstance(comparison.widget(), rl.RooflineWidget)
    assert comparison._repr_mimebundle_()
    comparison.to_html(tmp_path / "page.html")
    assert "matmul" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_only_reports_are_taken():
    with pytest.raises(rl.RooflineError, match=r"`after` must be a Report.*`load`"):
        rl.compare(one(1.0), "after.json")


@pytest.mark.parametrize(
    ("old", "new", "iqr", "samples", "verdict"),
    [
        (100.0, 130.0, 3.0, 20, True),
        (130.0, 100.0, 3.0, 20, True),
        (100.0, 112.0, 0.2, 50, True),  # a calm machine
        (2615.0, 3183.0, 90.0, 200, False),  # one kernel twice, on a shared machine
        (0.18, 0.34, 0.01, 441, False),  # the same
        (100.0, 104.0, 0.01, 100_000, False),  # drift, which many samples do not shrink
        (100.0, 130.0, 40.0, 10_000, False),
        (100.0, 130.0, 3.0, 2, False),
        (100.0, 5000.0, 3.0, 2, True),
        (0.02, 0.04, 0.0, 1000, False),  # below what the clock resolves
        (100.0, 300.0, None, 1, None),
        (100.0, 300.0, 0.0, 1, None),
    ],
)
def test_a_change_must_stand_out_of_the_noise(old, new, iqr, samples, verdict):
    comparison = compared(*(one(t, time_iqr_us=iqr, samples=samples) for t in (old, new)))
    assert comparison.speedup == old / new
    assert comparison.significant is comparison._data.changes[0].significant is verdict
    assert any("single samples" in w for w in comparison.warnings) == (verdict is None)


def test_a_light_row_with_one_sample_does_not_silence_the_whole():
    light = op("pad", "4 6", time_us=1.0, samples=1, time_iqr_us=None)
    comparison = compared(*(run(op("matmul", "8 8", time_us=t), light) for t in (100.0, 200.0)))
    assert comparison.significant is True
    assert [change.significant for change in comparison._data.changes] == [True, None]


@pytest.mark.parametrize("samples", [5, 30, 1000])
def test_equal_runs_rarely_differ_and_a_30_percent_slowdown_does(samples):
    rng = random.Random(samples)

    def measured(true_us):
        level = true_us * rng.lognormvariate(0, 0.02)
        times = [level * rng.lognormvariate(0, 0.03) for _ in range(samples)]
        low, median, high = statistics.quantiles(times, method="inclusive")
        return one(median, time_iqr_us=high - low, samples=samples)

    assert sum(compared(measured(100), measured(100)).significant for _ in range(200)) <= 2
    assert sum(compared(measured(100), measured(130)).significant for _ in range(200)) >= 180


@pytest.mark.parametrize(
    ("after", "words"),
    [
        (
            one(9.0, machine=replace(MACHINE, name="Other")),
            "different machines, Test CPU and Other",
        ),
        (one(9.0, machine=replace(MACHINE, threads=8)), "different thread counts, 2 and 8"),
        (one(9.0, timing="isolated"), "different timing methods"),
        (one(50.0, calls=10), "different numbers of runs.*the speedup is 2\\."),
        (one(None), "`after` is an estimate"),
        (run(), "has no rows"),
    ],
)
def test_what_is_not_like_for_like_raises_a_warning(after, words):
    with pytest.warns(UserWarning, match=words) as caught:
        comparison = rl.compare(one(100.0), after)
    assert [str(warning.message) for warning in caught] == comparison.warnings[:1]
    assert caught[0].filename == __file__


def test_more_runs_are_no_significant_slowdown():
    comparison = compared(one(100.0), one(100.0, calls=10))
    assert comparison.significant is comparison._data.changes[0].significant is None


def test_fewer_calls_after_fusion_are_not_fewer_runs():
    before = run(op("matmul", "8x8 8x8", 1024, calls=2), op("relu", "8x8 8x8", 64, calls=2))
    after = run(op("fused_matmul_relu_matmul_relu", "8x8 8x8", 2176))
    assert compared(before, after).warnings == []


def test_a_csv_is_told_from_another_machine_by_its_roofs(tmp_path):
    saved = through_csv(one(100.0), tmp_path)
    assert compared(saved, one(100.0)).warnings == []
    faster = replace(MACHINE, compute=(ComputeRoof("float32", "float32", 400.0),))
    assert "different machines" in compared(saved, one(100.0, machine=faster)).warnings[0]


def test_a_truncated_csv_gives_no_significant_speedup(tmp_path):
    whole = run(op("matmul", "8 8", time_us=200.0), op("pad", "4 6", time_us=100.0))
    whole.to_csv(tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines(keepends=True)
    (tmp_path / "a.csv").write_text("".join(lines[:2]))
    comparison = compared(whole, rl.load(tmp_path / "a.csv"))
    assert comparison.significant is None
    assert "truncated" in comparison.warnings[0]


def test_an_estimate_never_stands_against_a_measurement():
    comparison = compared(one(None), one(100.0))
    assert (comparison.speedup, comparison.significant) == (None, None)
    line = comparison.to_dataframe().iloc[0]
    assert line.after_us == 100
    assert line.before_us is line.speedup is line.significant is pd.NA


def test_two_estimates_are_compared_at_their_roofs():
    before, after = (run(op("matmul", "8 8", flops, None)) for flops in (4_000_000, 1_000_000))
    comparison = compared(before, after)
    assert (comparison.speedup, comparison.significant) == (4, None)
    assert comparison.to_dataframe().before_us[0] == 40  # at 100 GFLOP/s
    assert "not measured" in comparison.warnings[0]
