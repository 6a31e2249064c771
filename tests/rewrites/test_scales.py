"""A batch norm goes into the weights before it, unless that would change more than rounding."""

import numpy as np
import pytest
from tvm import relax, topi
from tvm.relax import const, op

import tvm_roofline_widget as rl
from tests.rewrites.helpers import (
    assert_gives,
    assert_left_alone,
    convolved,
    emit,
    floats,
    onnx_model,
    operators,
    rewritten,
    taking,
)
from tvm_roofline_widget.optimizer.rewrites.constants import fold_constants
from tvm_roofline_widget.optimizer.rewrites.scales import fold_scales

X, W = floats(5, 7), floats(7, 12)
IMAGE, FILTERS = floats(2, 3, 9, 8), floats(6, 3, 3, 3)
GAMMA, BETA, MEAN, ROOT = floats(4, 6)


def norm(x, training):
    statistics = map(const, (GAMMA, BETA, MEAN, ROOT * ROOT))
    return op.nn.batch_norm(x, *statistics, axis=1, epsilon=0.01, training=training)[0]


def norm_in_numpy(x, mean, variance):
    normal = (x.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + 0.01)
    return (normal * GAMMA + BETA).transpose(0, 3, 1, 2)


def product(x):
    return op.matmul(x, const(W))


def test_a_batch_norm_becomes_the_bias_of_its_convolution():
    module = taking(lambda x: norm(op.nn.conv2d(x, const(FILTERS)), training=False), IMAGE)
    module = rewritten(module, fold_constants, fold_scales)
    assert operators(module) == {"nn.conv2d": 1, "add": 1}
    assert_gives(module, [IMAGE], norm_in_numpy(convolved(IMAGE, FILTERS), MEAN, ROOT * ROOT))


def test_a_batch_norm_in_training_mode_uses_the_batch():
    module = taking(lambda x: norm(op.nn.conv2d(x, const(FILTERS)), training=True), IMAGE)
    y = convolved(IMAGE, FILTERS)
    expected = norm_in_numpy(y, y.mean((0, 2, 3)), y.var((0, 2, 3)))
    assert_gives(rewritten(module, fold_constants, fold_scales), [IMAGE], expected)


@pytest.mark.parametrize("training", [0, 1])
def test_an_imported_batch_norm_keeps_its_mode(training):
    model = onnx_model(
        "(float[2,6,7,6] x) => (float[2,6,7,6] y)",
        f"y{', m, v' * training} = BatchNormalization<epsilon=0.01, training_mode={training}>"
        "(x, gamma, beta, mean, variance)",
        gamma=GAMMA,
        beta=BETA,
        mean=MEAN,
        variance=ROOT * ROOT,
    )
    x = convolved(IMAGE, FILTERS).copy()
    statistics = (x.mean((0, 2, 3)), x.var((0, 2, 3))) if training else (MEAN, ROOT * ROOT)
    assert_gives(rl.import_model(model), [x], norm_in_numpy(x, *statistics))


@pytest.mark.parametrize("gain", [1.0, -1.2, 0.0])
def test_the_form_does_not_depend_on_the_gain(gain):
    bias = floats(12)
    module = taking(lambda x: op.add(const(bias), op.multiply(const(gain), product(x))), X)
    module = fold_scales(module)
    assert operators(module) == {"matmul": 1, "add": 1}
    assert_gives(module, [X], bias + gain * (X @ W))


def test_a_transposed_convolution_is_scaled_along_its_outputs():
    weight, scale = floats(3, 3, 1, 1), floats(3, 1, 1)
    module = taking(lambda x: op.nn.conv2d_transpose(x, const(weight)) * const(scale), IMAGE)
    module = fold_scales(module)
    assert operators(module) == {"nn.conv2d_transpose": 1}
    assert_gives(module, [IMAGE], np.einsum("nihw,io->nohw", IMAGE, weight[..., 0, 0]) * scale)


def used_twice(x):
    y = emit(product(x))
    return op.maximum(y * const(2.0), y)


def shared_weight(x):
    weight = const(W)
    return op.matmul(x, weight) * const(2.0) + op.matmul(op.abs(x), weight)


def scaled(x):
    return (product(x) - const(10.0)) / const(25.0)


APART = {
    "no product": lambda x: (x - const(10.0)) / const(25.0),
    "cancels": lambda x: (product(x) - const(1.7e6)) / const(3.0),
    "two shifts cancel": lambda x: product(x) * const(2.0) + const(1e8) - const(1e8),
    "a bucket": lambda x: op.floor(scaled(x)),
    "a bucket further on": lambda x: op.round(op.reshape(op.nn.relu(scaled(x)), (60,))),
    "a threshold": lambda x: op.greater(scaled(x), const(0.0)),
    "an index": lambda x: op.argmax(scaled(x), 1),
    "a cast": lambda x: op.astype(scaled(x), "int32"),
    "an unknown kernel": lambda x: relax.BlockBuilder.current().emit_te(topi.abs, emit(scaled(x))),
    "overflows": lambda x: product(x) * const(1e30) * const(1e30),
    "underflows": lambda x: product(x) * const(1e-30) * const(1e-10),
    "divides by zero": lambda x: product(x) / const(0.0),
    "varies by row": lambda x: product(x) * const(floats(5, 1)),
    "broadcasts": lambda x: product(x) * const(floats(2, 1, 12)),
    "constant first": lambda x: op.divide(const(1.0), product(x)),
    "used twice": used_twice,
    "a shared weight": shared_weight,
}


@pytest.mark.parametrize("name", APART)
def test_scales_that_stay_apart(name):
    assert_left_alone(fold_scales, taking(APART[name], X))
