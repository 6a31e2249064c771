"""A slow original runs once, and its source gives the outputs that a version must match."""

import dataclasses

import numpy as np
import pytest
from tvm.relax import const, op

import tvm_roofline_widget as rl
from tests.algorithms.helpers import convolution
from tests.models import module_of
from tests.optimize.helpers import (
    W1,
    W2,
    X,
    applied,
    assert_computes_two_layers,
    outcomes,
    run,
    said,
    scheduled,
    two_layers,
    use_rewrites,
)
from tests.optimize.test_checks import replacing
from tests.rewrites.helpers import floats, onnx_model
from tvm_roofline_widget.models.onnx.reference import OnnxSource
from tvm_roofline_widget.optimizer import original
from tvm_roofline_widget.optimizer.rewrites.fusion import fuse


def model(first=W1):
    body = "a = MatMul(x, first) b = Relu(a) y = MatMul(b, second)"
    return onnx_model("(float[12,32] x) => (float[12,16] y)", body, first=first, second=W2)


def test_it_runs_once_and_for_other_weights_not_at_all(slow):
    result = rl.optimize(model(), X)
    assert len(slow) == 1
    assert "held against those of ONNX Runtime" in said(result)
    assert result.comparison.agrees
    assert result.comparison.significant
    assert any("timed only once" in warning for warning in result.comparison.warnings)
    assert_computes_two_layers(result.mod)

    again = rl.optimize(model(-W1), X)
    assert len(slow) == 1
    assert any("from an earlier call" in warning for warning in again.comparison.warnings)
    assert again.time_over_onnxruntime == result.time_over_onnxruntime
    assert again._data.before.rows == result._data.before.rows
    assert_computes_two_layers(again.mod, first=-W1)


@pytest.mark.latest_only
@pytest.mark.parametrize("subject", [model, two_layers])
def test_a_bad_rewrite_is_still_dropped_alone(slow, monkeypatch, subject):
    use_rewrites(monkeypatch, bad=replacing("nn.relu", lambda x: op.clip(x, 0, 100)), fuse=fuse)
    result = rl.optimize(subject(), X)
    assert {"bad": "dropped", "fuse": "kept"}.items() <= outcomes(result).items()
    assert "(magnitude 32)" in said(result)
    assert len(scheduled(result.mod)) == 2
    assert_computes_two_layers(result.mod, 32 * X / 7)


@pytest.mark.latest_only
def test_a_wrong_import_is_still_refused(slow, monkeypatch):
    def load(*arguments, real=original.compile_workload):
        object.__setattr__(arguments[0], "module", two_layers(activation=op.abs))
        return real(*arguments)

    monkeypatch.setattr(original, "compile_workload", load)
    with pytest.raises(rl.RooflineError, match="does not compute what ONNX Runtime does"):
        rl.optimize(model(), X)


@pytest.mark.latest_only
def test_the_original_judges_where_the_source_gives_nothing(slow, monkeypatch):
    def only_ours(self, inputs, real=OnnxSource.run):
        return real(self, inputs) if np.array_equal(inputs[0], -X) else 1 / 0

    monkeypatch.setattr(OnnxSource, "run", only_ours)
    assert rl.optimize(model(), -X).comparison.agrees
    assert len(slow) == 4


@pytest.mark.latest_only
def test_a_busy_machine_is_named_and_leaves_no_verdict(slow, monkeypatch):
    def busy(*arguments, real=original.measure_with_outputs):
        findings, outputs = real(*arguments)
        return dataclasses.replace(findings, waiting_pct=60.0), outputs

    monkeypatch.setattr(original, "measure_with_outputs", busy)
    comparison = rl.optimize(model(), X).comparison
    assert any("busy during `before`" in warning for warning in comparison.warnings)
    assert comparison.significant is None


@pytest.mark.latest_only
@pytest.mark.parametrize(("step", "runs"), [("Relu(h)", 0), ("Compress<axis=0>(h, kept)", 1)])
def test_repeated_layers_are_timed_once_each_if_all_calls_are_known(slow, monkeypatch, step, runs):
    monkeypatch.setattr(original, "_WORTH_SAVING_FLOPS", 1)
    body = f"""a = MatMul(x, w) b = MatMul(a, w) c = MatMul(b, w) h = MatMul(c, w)
        s = ReduceSum<keepdims=0>(x, one) kept = Greater(s, zero) y = {step}"""
    weights = {"w": floats(32, 32) / 6, "one": [1], "zero": 0.0}
    result = rl.optimize(onnx_model("(float[12,32] x) => (float[n,32] y)", body, **weights), X)
    assert len(slow) == runs and result.comparison.agrees
    assert any("timed alone" in warning for warning in result.comparison.warnings) == (not runs)
    (product,) = (row for row in result._data.before.rows if "matmul" in row.function)
    assert product.calls == 4 and (product.timing == "isolated") == (not runs)


IMAGE, FILTERS = floats(1, 16, 16, 16), floats(16, 16, 3, 3)


def convolved(weight=FILTERS, after=lambda y: y):
    return module_of(lambda x: after(op.nn.conv2d(x, const(weight), padding=1)), x=IMAGE.shape)


def test_winograd_says_what_it_does_to_the_weights_and_can_be_skipped(dictated):
    result = rl.optimize(subject := convolved(), IMAGE)
    assert outcomes(result)["winograd"] == "kept"
    assert "grows from 9.22 kB to 36.9 kB" in " ".join(result.steps().reason)
    expected = convolution(IMAGE, FILTERS, pads=(1, 1, 1, 1))
    for module in (result.mod, applied(result.script, subject)):
        np.testing.assert_allclose(run(module, IMAGE), expected, atol=5e-4)
    assert "Winograd" not in " ".join(rl.optimize(subject, IMAGE, skip="winograd").steps().reason)


@pytest.mark.latest_only
def test_a_filter_that_counts_stays_exact(dictated):
    ones, cells = np.ones_like(FILTERS), (IMAGE > 1).astype("float32")
    result = rl.optimize(convolved(ones), IMAGE)
    np.testing.assert_array_equal(run(result.mod, cells), convolution(cells, ones, pads=(1,) * 4))


@pytest.mark.latest_only
def test_outputs_that_winograd_changes_cost_only_winograd(dictated):
    """Beside a pixel that is not 0, its tile leaves a trace where a plain sum has none."""
    dot = np.zeros_like(IMAGE)
    dot[0, :, 5, 5] = 1.1
    result = rl.optimize(convolved(after=op.sign), dot)
    assert outcomes(result)["winograd"] == "dropped"
    assert "product, " in " ".join(result.steps().reason)
    expected = np.sign(convolution(dot, FILTERS, pads=(1, 1, 1, 1)))
    np.testing.assert_array_equal(run(result.mod, dot), expected)


@pytest.mark.latest_only
def test_kernels_whose_sizes_depend_on_data_are_tuned_at_those_of_a_run(slow):
    body = """s = ReduceSum<keepdims=0>(x, one) k = Greater(s, zero) r = Compress<axis=0>(x, k)
        a = MatMul(r, first) y = Relu(a)"""
    subject = onnx_model("(float[12,32] x) => (float[n,64] y)", body, first=W1, one=[1], zero=0.0)
    result = rl.optimize(subject, X)
    assert any("matmul" in name for name in scheduled(result.mod)), said(result)
    np.testing.assert_allclose(run(result.mod, X), np.maximum(X[X.sum(1) > 0] @ W1, 0), atol=1e-4)
