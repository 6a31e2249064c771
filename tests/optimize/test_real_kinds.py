"""What real models hold, and small ones seldom do, costs `optimize` none of its rewrites."""

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import module_of
from tests.optimize.helpers import X, outcomes, run, said, use_rewrites
from tvm_roofline_widget.optimizer.rewrites.calls import operator_of, replace_calls
from tvm_roofline_widget.optimizer.rewrites.fusion import fuse

op = relax.op
pytestmark = pytest.mark.usefixtures("dictated")


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def const(values):
    return relax.const(tvm.runtime.tensor(values))


def quantised():
    """It looks its activations up, and rounds them to a few steps before each product."""

    def build(ids):
        x = op.take(const(normal(4096, 64)), ids, axis=0)
        for layer in range(6):
            steps = op.round(op.multiply(op.tanh(x), relax.const(127.0)))
            weight = normal(64, 64, seed=layer) / 500
            x = op.add(x, op.matmul(op.astype(op.astype(steps, "int8"), "float32"), const(weight)))
        return x

    return module_of(build, ids=((2048,), "int64"))


def test_a_flipped_step_of_quantisation_drops_no_rewrite():
    result = rl.optimize(quantised(), np.arange(2048), budget=0)
    assert {outcomes(result)[name] for name in ("fast_math", "fuse")} == {"kept"}
    assert result.comparison.agrees
    assert result.comparison.output_difference > 1e-3


def test_the_noise_of_quantisation_hides_no_fault(monkeypatch):
    def a_percent_more(call, _):
        return op.multiply(call, relax.const(1.01)) if operator_of(call) == "tanh" else None

    use_rewrites(monkeypatch, bad=lambda mod: replace_calls(mod, "Bad", a_percent_more), fuse=fuse)
    steps = outcomes(rl.optimize(quantised(), np.arange(2048), budget=0))
    assert (steps["bad"], steps["fuse"]) == ("dropped", "kept")


@pytest.mark.parametrize("inputs", [(), (normal(8, 1024, dtype=ml_dtypes.bfloat16),)])
def test_a_bfloat16_product_is_fused(inputs):
    weight = const((normal(1024, 32, seed=1) / 32).astype(ml_dtypes.bfloat16))
    model = module_of(lambda x: op.nn.relu(op.matmul(x, weight)), x=((8, 1024), "bfloat16"))
    result = rl.optimize(model, *inputs, budget=0)
    assert outcomes(result)["fuse"] == "kept", said(result)


def test_a_model_that_sorts_is_optimized():
    def build(x):
        return op.topk(relax.BlockBuilder.current().emit(op.nn.relu(op.add(x, x))), 3)[0]

    result = rl.optimize(module_of(build, x=X.shape), X, budget=0)
    assert outcomes(result)["fuse"] == "kept"
    np.testing.assert_array_equal(run(result.mod, X), -np.sort(-2 * X)[:, :3])


def test_strided_convolutions_of_dynamic_size_are_fused():
    def build(x):
        for layer in range(3):
            weight = const(normal(4, 4, 3, seed=layer))
            x = op.nn.relu(op.nn.conv1d(x, weight, strides=2, padding=1))
        return x

    model = module_of(build, x=(1, 4, tvm.tirx.Var("length", "int64")))
    result, other = rl.optimize(model, normal(1, 4, 32), budget=0), normal(1, 4, 45)
    assert outcomes(result)["fuse"] == "kept"
    np.testing.assert_allclose(run(result.mod, other), run(model, other), rtol=1e-4, atol=1e-4)


def test_synthetic_ids_stay_inside_a_table_of_one_row():
    """RoBERTa has one type of token. The import gives NaN for any other, and does not crash."""

    def build(ids, types):
        words = op.take(const(normal(50, 8)), ids, axis=0, mode="nan")
        return op.exp(op.add(words, op.take(const(normal(1, 8)), types, axis=0, mode="nan")))

    result = rl.optimize(module_of(build, ids=((9,), "int64"), types=((9,), "int64")), budget=0)
    assert result.comparison.agrees
    assert outcomes(result)["fast_math"] == "kept"


def test_rounding_that_adds_up_drops_no_rewrite():
    """As in speech, its outputs are small differences of large values."""
    weight = normal(32, 64) / 6

    def build(x):
        both = (op.exp(op.sin(op.matmul(x, const(s * weight)))) for s in (1, 1.001))
        return op.subtract(*both)

    result = rl.optimize(module_of(build, x=X.shape), X, budget=0)
    assert outcomes(result)["fast_math"] == "kept", said(result)
    assert result.comparison.outputs().max_rel.max() > 2e-4


def test_a_product_is_scheduled_with_an_activation_that_is_rounded_to_bfloat16():
    weight = const((normal(64, 128) / 8).astype(ml_dtypes.bfloat16))

    def build(x):
        return op.astype(op.erf(op.matmul(x, weight, out_dtype="float32")), "bfloat16")

    result = rl.optimize(module_of(build, x=((17, 64), "bfloat16")))
    assert "Dropped" not in said(result)
    assert result.steps().query("kind == 'kernel'").outcome.tolist() == ["kept"]
