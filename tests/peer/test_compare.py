"""TVM beside ONNX Runtime, by layer."""

import pandas as pd
import pytest

import tvm_roofline_widget as rl
from tests.check.helpers import X, two_layers
from tests.models import MACHINE, QUICK, Dense, double, ones
from tests.optimize.conftest import dictated  # noqa: F401
from tests.peer.helpers import IMAGE, network
from tvm_roofline_widget.api.comparing import compare_models

FUSED_BY_THE_PEER = {"norm", "act1", "skip", "act2"}


def compared(before, after, *inputs, **options):
    return compare_models((before, after), inputs, **QUICK, **options)


def sides(comparison):
    return rl.Report(comparison._data.before), rl.Report(comparison._data.after)


def by_layer(comparison):
    return comparison.to_dataframe(by="layer").set_index("layer")


def assert_layers_pair_up(comparison):
    table = by_layer(comparison)
    assert table.loc[["stem", "block", "pool", "head", "last"]].notna().all(axis=None)
    assert not FUSED_BY_THE_PEER & set(table.index)
    for side, report in zip(("before_us", "after_us"), sides(comparison), strict=True):
        assert table[side].sum() == pytest.approx(report.to_dataframe().total_time_us.sum())


@pytest.fixture(scope="module")
def comparison():
    return compared(rl.OnnxRuntime(network()), network(), IMAGE)


def test_the_same_layers_stand_on_both_sides_and_hold_all_the_time(comparison):
    assert comparison.agrees
    assert [report.label for report in sides(comparison)] == ["ONNX Runtime", "TVM"]
    assert_layers_pair_up(comparison)


def test_a_line_holds_the_kernels_of_all_that_the_other_side_fused(comparison):
    ours = sides(comparison)[1].to_dataframe(by="layer").set_index("layer").total_time_us
    table = by_layer(comparison)
    assert table.after_us["stem"] == pytest.approx(ours[["stem", "norm", "act1"]].sum())
    assert table.after_us["block"] == pytest.approx(ours[["block", "skip", "act2"]].sum())


def test_the_largest_loss_comes_first(comparison):
    table = comparison.to_dataframe(by="layer")
    assert list(table) == ["layer", "before_us", "after_us", "speedup"]
    assert (table.after_us.fillna(0) - table.before_us.fillna(0)).is_monotonic_decreasing
    both = table.dropna()
    assert list(both.speedup) == pytest.approx(list(both.before_us / both.after_us))


def test_the_peers_changes_of_layout_have_a_line_of_their_own(comparison):
    theirs, line = sides(comparison)[0].to_dataframe(), by_layer(comparison).loc["(layout)"]
    reorders = theirs[theirs.function.str.contains("Reorder")]
    assert line.before_us == pytest.approx(reorders.total_time_us.sum()) and len(reorders)
    assert line.after_us is line.speedup is pd.NA


def test_saved_reports_give_the_same_lines(comparison, tmp_path):
    files = tmp_path / "before.json", tmp_path / "after.json"
    for report, file in zip(sides(comparison), files, strict=True):
        report.save(file)
    pd.testing.assert_frame_equal(by_layer(rl.compare(*map(rl.load, files))), by_layer(comparison))


def test_the_peer_may_come_second_and_tvm_may_fuse_too():
    comparison = compared(network(), rl.OnnxRuntime(network()), IMAGE, pipeline="zero")
    assert comparison.agrees and sides(comparison)[1].label == "ONNX Runtime"
    assert_layers_pair_up(comparison)


@pytest.mark.parametrize("second", [network, lambda last: rl.OnnxRuntime(network(last))])
def test_other_outputs_are_said(second):
    comparison = rl.compare(rl.OnnxRuntime(network()), second("Tanh"), budget=0)
    assert comparison.agrees is False and "differ" in repr(comparison)


@pytest.mark.usefixtures("dictated")
def test_optimize_gives_its_time_over_the_peers_and_keeps_the_layers():
    result = rl.optimize(network(), IMAGE)
    assert result.time_over_onnxruntime > 0
    assert "\N{MULTIPLICATION SIGN} ONNX Runtime's time" in repr(result)
    assert_layers_pair_up(compared(rl.OnnxRuntime(network()), result.mod, IMAGE))


@pytest.mark.usefixtures("dictated")
def test_a_model_from_elsewhere_has_no_such_time():
    result = rl.optimize(Dense, ones(4, 32), ones(32, 16), budget=0)
    assert result.time_over_onnxruntime is None and "ONNX Runtime" not in repr(result)


def test_two_of_tvms_are_compared_by_layer_too():
    reports = (rl.estimate(network(), MACHINE, "llvm", pipeline=each) for each in (None, "zero"))
    table = by_layer(rl.compare(*reports))
    assert table.loc[["stem", "block", "head"]].notna().all(axis=None) and "skip" not in table.index


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda peer: compared(peer, double), "only with a model"),
        (lambda peer: rl.compare(peer, two_layers(), X, target="cuda"), "CPU|CUDA|cuda"),
        (
            lambda peer: rl.compare(*[rl.profile(double, **QUICK)] * 2).to_dataframe("layer"),
            "no layers",
        ),
        (lambda peer: compared(peer, peer, X).to_dataframe("entry"), '"layer" only'),
    ],
)
def test_a_refusal_names_its_cause(call, says):
    with pytest.raises(rl.RooflineError, match=says):
        call(rl.OnnxRuntime(two_layers()))
