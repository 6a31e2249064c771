"""Converted layers, against NumPy, and against the bounds that their rounding has."""

import math

import numpy as np
import pytest
import tvm
from tvm import relax, te

from tests.algorithms.helpers import convolution, size
from tests.models import module_of
from tests.optimize.helpers import run
from tests.rewrites.helpers import emit, floats, operators, rewritten, taking
from tvm_roofline_widget.optimizer.precision.calibration import InputStatistics, calibrate
from tvm_roofline_widget.optimizer.rewrites.conversion import Calibration, Conversion
from tvm_roofline_widget.optimizer.rewrites.fast_math import use_fast_math
from tvm_roofline_widget.optimizer.rewrites.fusion import fuse
from tvm_roofline_widget.optimizer.rewrites.packing import has_small_sums
from tvm_roofline_widget.optimizer.rewrites.rounding import nearest_bfloat16, quantised_by_channel
from tvm_roofline_widget.optimizer.rewrites.weight_layers import weight_layers
from tvm_roofline_widget.optimizer.rewrites.weights import weight_bytes, weights_of

op, const = relax.op, relax.const
W, X = floats(64, 48), floats(9, 64)


def converted(module, precision="int8", calibration=Calibration()):  # noqa: B008
    layers = dict.fromkeys(range(len(weight_layers(module["main"]))), calibration)
    return fuse(Conversion(precision, "main", layers)(module))


def dense(x=X, weight=W):
    return taking(lambda x: op.matmul(x, const(weight)), x)


def error(result, expected):
    return np.sqrt(np.mean((result - expected) ** 2) / np.mean(expected**2))


def calibrated(*samples, axis=1, is_convolution=False):
    seen = [InputStatistics.of(x, axis) for x in samples]
    return calibrate(seen, is_convolution=is_convolution, shares_weights=False)


@pytest.mark.parametrize("seed", range(4))
def test_weights_are_within_half_a_step_and_cannot_saturate(seed):
    values = floats(3, 3, 21, 10, seed=seed) * np.logspace(-8, 8, 10, dtype="float32") + seed
    values[..., 0] = 0
    integers, scales = quantised_by_channel(values, 3, 2)
    assert (abs(integers * scales - values) <= 0.5001 * scales).all()
    assert has_small_sums(integers, 3) and abs(integers[..., 1:]).max((0, 1, 2)).min() >= 63


def test_each_row_has_its_own_scale_and_one_that_is_not_finite_stays_so():
    x = X * np.logspace(-12, 12, 9, dtype="float32")[:, None]
    x[0], x[1, 5], x[2, 7] = 0, np.nan, np.inf
    result = run(converted(dense()), x)
    assert not result[0].any() and not np.isfinite(result[1:3]).any()
    assert max(map(error, result[3:], x[3:].astype("float64") @ W)) < 0.015


@pytest.mark.parametrize("step", [None, 0.03])
def test_a_convolution_is_padded_with_zeros_and_its_images_stay_apart(step):
    x, weight = floats(2, 12, 6, 5).clip(-2.9, 2.9), floats(32, 12, 3, 3)
    x[1] *= 1 if step else 1e-4
    module = taking(lambda x: op.nn.conv2d(x, const(weight), padding=(1, 2, 0, 1)), x)
    result = run(converted(module, calibration=Calibration(100 if step else 128, step)), x)
    assert max(map(error, result, convolution(x, weight, pads=(1, 2, 0, 1)))) < 0.015


def test_calibration_evens_out_the_channels():
    loud = np.where(np.arange(64) < 2, 60, 1).astype("float32")
    x, weight = floats(200, 64) * loud, W / loud[:, None]
    plain, evened = (
        error(run(converted(dense(x, weight), calibration=each), x), x @ weight)
        for each in (Calibration(), calibrated(floats(500, 64) * loud))
    )
    assert plain > 0.15 and evened < plain / 4


def test_calibration_takes_off_what_rounded_weights_make_of_the_mean():
    x = floats(200, 64) / 100 + np.float32(5)
    module = dense(x)
    shifts = [
        abs((run(converted(module, calibration=each), x) - x @ W).mean(0)).mean()
        for each in (Calibration(), Calibration(means=calibrated(x).means))
    ]
    assert shifts[1] < shifts[0] / 2


def test_only_a_bounded_input_of_a_convolution_gets_a_fixed_step():
    images = [8 * floats(1, 4, 8, 8, seed=seed) for seed in range(4)]
    bounded = [x.clip(0, 6) for x in images]
    assert calibrated(*bounded, is_convolution=True)[:2] == (0, 6 / 255)
    assert (
        calibrated(*bounded)[:2] == calibrated(*bounded[:2], is_convolution=True)[:2] == (0, None)
    )
    assert calibrated(*images, is_convolution=True)[:2] == (128, None)
    assert calibrated(*(abs(x) + 1 for x in images)).zero == 128  # Nothing says that it stays so.
    assert calibrated(images[0] * np.nan) is None


@pytest.mark.parametrize(
    ("precision", "width", "most"), [("int8", 1, 0.02), ("bfloat16", 2, 0.005)]
)
def test_a_tied_table_is_stored_once(precision, width, most):
    table, ids = floats(300, 64), np.array([[0, 299, 7]])
    shared = const(table)

    def build(ids):
        return op.matmul(emit(op.take(shared, ids, 0, "clip")), emit(op.permute_dims(shared)))

    module = converted(module_of(build, ids=((1, size("n")), "int64")), precision)
    assert [weight_bytes(each.ty) for each in weights_of(module).values()] == [width * table.size]
    assert error(run(module, ids), table[ids] @ table.T) < most


def test_an_index_out_of_range_still_gives_nans():
    module = taking(lambda ids: op.take(const(W), ids, 0, "nan"), ids := np.array([3, 64]))
    result = run(converted(module), ids)
    assert error(result[0], W[3]) < 0.015 and np.isnan(result[1]).all()


def test_layers_with_one_input_quantise_it_once():
    module = taking(lambda x: op.matmul(x, const(W)) + op.matmul(x, const(W + 1)), X)
    both = Conversion("int8", "main", dict.fromkeys((0, 1), Calibration()))(module)
    assert operators(both)["call_tir"] == 4  # its steps, its bytes, and each layer's rescaling


@pytest.mark.parametrize(
    ("operator", "exact"),
    [(op.erf, math.erf), (op.nn.gelu, lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)],
)
def test_rough_math_has_four_digits_and_the_right_limits(operator, exact):
    x = np.float32([*np.linspace(-6, 6, 2001), -1e30, 1e30, np.nan])
    result = run(Conversion("int8", "main", {}, rough_math=True)(taking(operator, x)), x)
    expected = np.float32([exact(float(each)) for each in x])
    assert 1e-5 < abs(result - expected)[:-3].max() < 3e-4
    np.testing.assert_array_equal(result[-3:], expected[-3:])


def test_bfloat16_rounds_as_numpy_does():
    bits = np.random.default_rng(0).integers(0, 1 << 32, 4096, "uint32")
    bits[:6] = 0x3F808000, 0x3F818000, 0x7F800001, 0xFFFFFFFF, 0x7F7FFFFF, 0xFF800000
    x, given = bits.view("float32"), te.placeholder((4096,), "float32")
    result = tvm.runtime.empty((4096,), "bfloat16")
    tvm.compile(te.create_prim_func([given, nearest_bfloat16(given)]))(
        tvm.runtime.tensor(x), result
    )
    with np.errstate(invalid="ignore"):
        expected = x.astype("bfloat16").astype("float32")
    np.testing.assert_array_equal(result.numpy().astype("float32"), expected)


def test_bfloat16_sums_in_float32_and_keeps_fast_math():
    module = taking(lambda x: op.matmul(op.tanh(x), const(W)), X)
    module = rewritten(module, Conversion("bfloat16", "main", {0: Calibration()}), use_fast_math)
    assert "tanh" not in operators(module)
    left, right = (x.astype("bfloat16").astype("float64") for x in (np.tanh(X), W))
    np.testing.assert_allclose(run(fuse(module), X), left @ right, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("shape", "groups", "gains"),
    [
        ((64, 64, 1, 1), 1, True),
        ((64, 3, 7, 7), 1, True),
        ((8, 64, 1, 1), 1, False),
        ((64, 1, 3, 3), 64, False),
        ((64, 1, 5, 5), 1, False),
    ],
)
def test_thin_and_depthwise_layers_would_not_gain(shape, groups, gains):
    image, weight = (1, shape[1] * groups, 8, 8), const(floats(*shape))
    module = module_of(lambda x: op.nn.conv2d(x, weight, groups=groups), x=image)
    assert [layer.gains for layer in weight_layers(module["main"])] == [gains]
