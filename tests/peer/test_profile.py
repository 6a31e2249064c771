"""`profile` of ONNX Runtime: its nodes, under the model's layer names and with our counts."""

import numpy as np
import onnx
import pytest

import tvm_roofline_widget as rl
from tests.check.helpers import X, model_of, normal, two_layers
from tests.models import QUICK, kernels, warned
from tests.peer.helpers import BLOCK, HEAD, IMAGE, PIXELS, STEM, network


def profiled(model, *inputs, **options):
    return rl.profile(rl.OnnxRuntime(model), *inputs, **QUICK, **options)


def layers(report):
    return report.to_dataframe(by="layer").set_index("layer")


@pytest.fixture(scope="module")
def report():
    return profiled(network(), IMAGE)


def test_a_fused_node_has_the_name_of_its_heaviest_layer_and_the_work_of_all(report):
    flops, each = layers(report).total_flops, 16 * PIXELS
    assert (flops["stem"], flops["head"]) == (STEM + each, HEAD)
    assert flops["block"] == BLOCK + 2 * each
    assert not {"norm", "act1", "skip", "act2"} & set(flops.index)


def test_its_bytes_are_those_of_its_own_tensors():
    table = kernels(profiled(two_layers(), X)).set_index("layer")
    assert table.bytes["fc2"] == 4 * (5 * 16 + 16 * 4 + 5 * 4)
    assert table.flops["fc2"] == 2 * 5 * 16 * 4


def test_its_kernels_stand_on_the_roofline(report):
    table = kernels(report)
    assert table.function.str.startswith("onnxruntime.").all() and table.advice.isna().all()
    block = table.set_index("layer").loc["block"]
    assert block.efficiency_pct == pytest.approx(100 * block.flops / 1000e3 / block.time_us)
    assert report.label == "ONNX Runtime" and "onnxruntime" in report._data.environment


def test_its_layers_add_up_to_a_run(report):
    assert layers(report).total_time_us.sum() == pytest.approx(report.wall_time_us)


def test_it_is_saved_and_opened_whole(report, tmp_path):
    report.save(tmp_path / "peer.json")
    assert rl.load(tmp_path / "peer.json")._data == report._data


def test_a_file_with_its_weights_beside_it_and_synthetic_inputs(tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    report = profiled(tmp_path / "m.onnx", shapes={"rows": 7})
    assert layers(report).total_flops["fc2"] == 2 * 7 * 16 * 4


def test_nodes_with_no_names_get_the_layers_that_tvm_gives_them():
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, v) }"
    model = model_of(text, w=normal(8, 8), v=normal(8, 8))
    theirs, ours = (
        layers(r).total_flops.dropna() for r in (profiled(model), rl.profile(model, **QUICK))
    )
    assert set(theirs[theirs > 0].index) == set(ours[ours > 0].index)


def test_a_branch_is_one_node():
    text = """g (float[4,8] x, bool c) => (float[4,8] y) {
        [first] a = MatMul(x, w)
        [choice] y = If(c) <then_branch = t () => (float[4,8] p) { p = Tanh(a) },
                            else_branch = e () => (float[4,8] q) { q = Neg(a) }> }"""
    report = profiled(model_of(text, w=normal(8, 8)), normal(4, 8), np.array(True))
    table = layers(report)
    assert table.total_time_us["choice"] > 0
    assert table.total_time_us.sum() == pytest.approx(report.wall_time_us)


def test_a_function_of_the_models_own_is_one_layer():
    text = """g (float[4,8] x) => (float[4,8] y) { [unit] a = local.dense(x, w) [out] y = Neg(a) }
        <domain: "local", opset_import: ["" : 21]>
        dense (p, q) => (r) { s = MatMul(p, q) r = Tanh(s) }"""
    table = layers(profiled(model_of(text, ', "local" : 1', w=normal(8, 8))))
    assert 2 * 4 * 8 * 8 <= table.total_flops["unit"] <= 2 * 4 * 8 * 8 + 4 * 8


def test_an_operator_that_it_runs_in_steps_keeps_its_time_and_its_layer():
    table = layers(profiled(network(last="Mish"), IMAGE))
    assert table.total_time_us[["stem", "block", "head", "last"]].gt(0).all()
    assert table.total_flops["head"] == HEAD


def test_what_tvm_cannot_import_has_times_and_no_counts():
    report = profiled(model_of("g (float[4,8,8] x) => (float[4] y) { [det] y = Det(x) }"))
    (row,) = kernels(report).itertuples()
    assert row.time_us > 0 and row.layer == "det" and kernels(report).flops.isna().all()
    assert warned(report, "The nodes have no counts")


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: rl.OnnxRuntime("model.so"), "a path that ends in .onnx"),
        (lambda: rl.OnnxRuntime(3), "not a int"),
        (lambda: profiled("missing.onnx"), "missing.onnx"),
        (lambda: profiled(two_layers()), "rows"),
        (lambda: profiled(two_layers(), X, X), r"takes 1 inputs \(x\), but got 2"),
        (lambda: profiled(two_layers(), X.T), "ONNX Runtime cannot run the model"),
        (lambda: profiled(two_layers(), X, shapes={"rows": 5}), "not both"),
        (lambda: profiled(two_layers(), X, target="llvm"), "target= is for TVM"),
        (lambda: rl.estimate(rl.OnnxRuntime(two_layers()), "h100-sxm"), "`profile` and `compare`"),
        (lambda: rl.optimize(rl.OnnxRuntime(two_layers()), X), "`profile` and `compare`"),
    ],
)
def test_a_refusal_names_its_cause(call, says):
    with pytest.raises(rl.RooflineError, match=says):
        call()


def test_its_kernels_have_no_tir(report):
    with pytest.raises(rl.RooflineError, match="one of ONNX Runtime's own kernels"):
        report.kernel(kernels(report).index[0])
