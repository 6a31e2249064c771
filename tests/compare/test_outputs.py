"""The comparator of outputs, on arrays and through `compare`."""

import math

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from tvm.relax import const, op

import tvm_roofline_widget as rl
from tests.models import MACHINE, module_of
from tests.rewrites.helpers import floats, onnx_model
from tvm_roofline_widget.core.comparator import OutputPair, output_difference
from tvm_roofline_widget.measure import environment

NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def _round_roofs(monkeypatch):
    monkeypatch.setattr(environment, "measure_roofs", lambda *_: MACHINE)


def of(*values, dtype="float32"):
    return [np.array(values, dtype)]


def difference(*sides):
    pairs = zip(sides[::2], sides[1::2], strict=True)
    return output_difference([OutputPair("your inputs", old, new) for old, new in pairs])


@pytest.mark.parametrize(
    ("before", "after", "agrees", "largest", "says"),
    [
        (of(1, 2, NAN, INF), of(1, 2, NAN, INF), True, 0, "identical"),
        (of(4, 0), of(4, 2**-20), True, 2**-20, "agree within rounding"),
        (of(4, 0), of(4, 2**-8), False, 2**-8, "more than rounding, in 1 of the 2"),
        (of(4, 0), of(4, 2**-8, dtype="float16"), True, 2**-8, "agree"),
        (of(4, 0), of(4, 2**-4, dtype=ml_dtypes.bfloat16), True, 2**-4, "agree"),
        (of(4, 0, dtype="d"), of(4, 2**-20, dtype="d"), False, 2**-20, "more than"),
        (of(2**-70, 2**-69), of(2**-70, 0), False, 2**-69, "more than"),
        (of(0), of(1), False, 1, "up to 1, which"),
        (of(1, 2), of(1, NAN), False, INF, "a NaN"),
        (of(1, NAN), of(1, 2), False, INF, "a NaN"),
        (of(1, INF), of(1, -INF), False, INF, "an infinity"),
        (of(1, INF), of(1, NAN), False, INF, "an infinity"),
        (of(2**60, 0, dtype="int64"), of(2**60 + 1, 0, dtype="int64"), False, 1, "more than"),
        (of(True, False, dtype=bool), of(True, True, dtype=bool), False, 1, "1 of the 2"),
        (of(1), of(1, 1), False, None, "float32[1] before and float32[2] after"),
        (of(1), of(1) * 2, False, None, "1 before and 2 after"),
        (of(3.5), of(3.5), True, 0, "identical"),
        (of(1), of(1), None, 0, "is 1 everywhere"),
        (of(0.001, 0.001), of(0.001, 0.001), None, 0, "is 0.001 everywhere"),
        (of(1, 2) + of(0, 0), of(1, 2) + of(0, 0), None, 0, "'output 1' is 0 everywhere"),
        (of(NAN), of(NAN), None, None, "no value of 'output 0' is finite"),
        ([None], [None], None, None, "not a tensor"),
        ([], [], None, None, "there is none"),
    ],
)
def test_the_verdict(before, after, agrees, largest, says):
    found = difference(before, after)
    assert (found.agrees, found.absolute) == (agrees, largest)
    assert says in found.summary


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38, -INF])
@pytest.mark.parametrize("masked", [1, 50, 97])
def test_masks_raise_no_other_elements_tolerance(mask, masked):
    before = floats(100)
    before[:masked] += np.float32(mask)
    close, far = before * np.float32(1 + 1e-6), before.copy()
    far[-1] += 0.01
    assert difference([before], [close]).agrees is True
    assert difference([before], [far]).agrees is False


def test_a_huge_value_among_zeros_excuses_none_of_them():
    assert difference(of(1e9, 0, 0, 0), of(1e9, 0, 0, 5)).agrees is False


def test_an_output_tells_something_only_if_it_moves_with_the_inputs():
    assert difference(*[of(1, 2)] * 4).agrees is None
    assert difference(of(1, 1), of(1, 1), of(2, 2), of(2, 2)).agrees is True
    assert difference(of(1, 2), of(1, 2), of(NAN, NAN), of(NAN, NAN)).agrees is True
    anchors, first, second = of(5, 6), of(1, 2), of(3, 4)
    assert difference(*[first + anchors] * 2, *[second + anchors] * 2).agrees is True


def test_a_step_is_excused_only_where_nearby_inputs_cross_it():
    def agrees(after):
        pair = OutputPair("inputs", of(1, 2, 3, 4, 5), after, lambda: [of(1, 3, 3, 4, 5)])
        return output_difference([pair]).agrees

    assert agrees(of(1, 3, 3, 4, 5)) is True
    assert agrees(of(1, 2, 4, 4, 5)) is False


def test_a_line_for_each_output_under_its_name():
    signature = "(float[2] x) => (float[2] same, float[2] turned, float[2] zeros)"
    common = "same = Abs(x) zeros = Sub(x, x)"
    before = onnx_model(signature, f"{common} turned = Neg(x)")
    after = onnx_model(signature, f"{common} turned = Relu(x)")
    comparison = rl.compare(before, after, np.array([3, -4], "float32"), budget=0)
    expected = {
        "name": pd.array(["same", "turned", "zeros"], "string"),
        "max_abs": pd.array([0, 6, 0], "Float64"),  # (-3, 4) against (3, 0)
        "max_rel": pd.array([0, 6 / 3.5, 0], "Float64"),
        "cosine": pd.array([1, -9 / 15, None], "Float64"),
        "agrees": pd.array([True, False, None], "boolean"),
    }
    pd.testing.assert_frame_equal(comparison.outputs(), pd.DataFrame(expected))
    assert comparison.agrees is False
    assert "'turned'" in comparison.warnings[0]


@pytest.mark.parametrize("given", [(), (floats(4, 3), floats(3))], ids=["synthetic", "given"])
def test_onnx_inputs_and_outputs_pair_by_name(given):
    body = "d = Sub(p, q) m = Mul(p, q)"
    before = onnx_model("(float[4,3] p, float[3] q) => (float[4,3] d, float[4,3] m)", body)
    after = onnx_model("(float[3] q, float[4,3] p) => (float[4,3] m, float[4,3] d)", body)
    comparison = rl.compare(before, after, *given, budget=0)
    assert (comparison.agrees, comparison.output_difference) == (True, 0)
    assert list(comparison.outputs().name) == ["d", "m"]


def test_inputs_of_other_names_pair_in_their_order():
    before = onnx_model("(float[3] a, float[3] b) => (float[3] y)", "y = Sub(a, b)")
    for names, agrees in (("cd", True), ("bc", False)):
        signature = f"(float[3] {names[0]}, float[3] {names[1]}) => (float[3] z)"
        after = onnx_model(signature, f"z = Sub({names[0]}, {names[1]})")
        assert rl.compare(before, after, budget=0).agrees is agrees


@pytest.mark.parametrize(
    "other",
    [op.nn.relu, lambda x: op.minimum(x, const(10.0)), lambda x: op.clip(x, -20, 1e9)],
    ids=["negative", "large", "both"],
)
def test_synthetic_inputs_have_both_signs_and_several_magnitudes(other):
    before, after = (module_of(build, x=(16, 64)) for build in (lambda x: x * const(1.0), other))
    comparison = rl.compare(before, after, budget=0)
    assert comparison.agrees is False
    assert "on synthetic inputs (magnitude" in comparison.warnings[0]


def test_synthetic_indices_reach_all_of_their_table(capfd):
    table = floats(50, 8)
    other = np.concatenate([table[:49], -table[49:]])
    before, after = (
        onnx_model("(int64[256] ids) => (float[256,8] y)", "y = Gather(t, ids)", t=each)
        for each in (table, other)
    )
    comparison = rl.compare(before, after, budget=0)
    assert comparison.agrees is False
    assert comparison.output_difference == pytest.approx(2 * abs(table[49]).max())
    assert "Scope Saving" not in capfd.readouterr().err


def test_a_model_whose_output_is_the_same_everywhere_is_not_called_identical():
    model = module_of(
        lambda x: op.nn.softmax(op.matmul(x, const(np.ones((8, 1000), "f")))), x=(1, 8)
    )
    comparison = rl.compare(model, model, budget=0)
    assert comparison.agrees is None
    assert "0.001 everywhere" in comparison.warnings[0]
    assert "identical" not in repr(comparison)


def test_two_reports_have_no_outputs():
    report = rl.estimate(module_of(op.abs, x=(4,)), MACHINE)
    comparison = rl.compare(report, report)
    assert comparison.agrees is None
    assert comparison.outputs().empty
