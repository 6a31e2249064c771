"""No rewrite widens a weight, or keeps a second copy of it."""

import numpy as np
import pytest
from tvm.relax import const, op

from tests.rewrites.helpers import (
    assert_left_alone,
    constant_bytes,
    emit,
    floats,
    operators,
    rewritten,
    runner,
    taking,
)
from tvm_roofline_widget.optimizer.rewrites.constants import fold_constants
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES
from tvm_roofline_widget.optimizer.rewrites.sharing import share_weights

X, W, IDS = floats(5, 32), floats(32, 32), np.array([3, 0, 31])
BYTES = np.random.default_rng(0).integers(-127, 128, (32, 32)).astype("int8")
SCALE = abs(floats(32)) / 100


def dequantized(x):
    zero = const(np.zeros(32), "int8")
    return op.matmul(x, op.dequantize(op.permute_dims(const(BYTES)), const(SCALE), zero))


def convolution(x):
    weight = op.astype(const(BYTES.reshape(32, 32, 1, 1)), "float32") * const(0.01)
    return op.reshape(op.nn.conv2d(op.reshape(x, (5, 32, 1, 1)), weight), (5, 32))


def twelve_uses(x):
    weight = const(W / 6)
    for _ in range(12):
        x = op.matmul(x, op.permute_dims(weight))
    return x


def both_ways(x):
    weight = const(W)
    return op.matmul(op.matmul(x, weight), op.permute_dims(weight))


def sliced(x):
    weight = const(W)
    halves = (op.strided_slice(weight, [1], [start], [start + 16]) for start in (0, 16))
    return op.multiply(*(op.matmul(x, half) for half in halves))


def two_scales(x):
    weight = const(W)
    return op.matmul(x, op.exp(weight)) + op.matmul(x, weight * const(2.0))


def with_zero_point(x):
    wide = op.astype(const(BYTES), "int32") - op.astype(const(-100, "int8"), "int32")
    return op.matmul(op.astype(op.astype(x * const(9.0), "int8"), "int32"), wide)


HALVES = W.astype("float16")
MODELS = {
    dequantized: X @ (BYTES.T * SCALE),
    convolution: X @ (BYTES.T * np.float32(0.01)),
    twelve_uses: X @ np.linalg.matrix_power(W.T.astype("float64") / 6, 12),
    both_ways: X @ W @ W.T,
    sliced: (X @ W[:, :16]) * (X @ W[:, 16:]),
    two_scales: X @ np.exp(W) + X @ (2 * W),
    with_zero_point: (X * 9).astype("int32") @ (BYTES.astype("int32") + 100),
    lambda x: op.matmul(x, op.astype(const(HALVES), "float32")): X @ HALVES.astype("float32"),
    lambda x: op.matmul(x, op.broadcast_to(const(W), (4, 32, 32))): np.stack([X @ W] * 4),
}


@pytest.mark.parametrize("build", MODELS, ids=lambda build: build.__name__)
def test_the_weights_take_no_more_room(build):
    module = taking(build, X)
    faster = rewritten(module, *REWRITES.values())
    offsets = 5 * 32 * (build is with_zero_point)  # An int32 for each column, and a column of ones.
    assert constant_bytes(faster) <= constant_bytes(module) + 16 + offsets
    np.testing.assert_allclose(*runner(faster)(X), MODELS[build], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("build", "left"), [(twelve_uses, 12), (sliced, 2)])
def test_what_takes_no_more_room_is_folded(build, left):
    found = operators(fold_constants(taking(build, X)))
    assert (found["matmul"], found["permute_dims"], found["strided_slice"]) == (left, 0, 0)


def test_a_low_rank_update_is_merged_into_its_weight():
    def build(x):
        return op.matmul(x, const(W) + op.matmul(const(W[:, :4].copy()), const(W[:4])))

    assert operators(fold_constants(taking(build, X))) == {"matmul": 1}


@pytest.mark.parametrize("head_first", [False, True])
def test_an_importers_copy_of_a_tied_embedding_goes(head_first):
    def build(x, ids):
        steps = [lambda: op.take(const(W), ids, 0), lambda: op.matmul(x, const(W.T.copy()))]
        return op.concat([emit(step()) for step in steps[:: -1 if head_first else 1]])

    faster = rewritten(taking(build, X, IDS), *REWRITES.values())
    assert constant_bytes(faster) == W.nbytes
    assert not any("transpose" in var.name_hint for var in faster.get_global_vars())
    expected = np.concatenate([W[IDS], X @ W.T][:: -1 if head_first else 1])
    np.testing.assert_allclose(*runner(faster)(X, IDS), expected, rtol=1e-4, atol=1e-5)


def test_weights_that_differ_in_two_places_or_are_placeholders_stay_apart():
    near, ones = W.copy(), np.ones_like(W)
    near[5, 6], near[6, 5] = near[6, 5], near[5, 6]
    for first, second in ((W, near), (ones, ones)):
        module = taking(lambda x, a=first, b=second: op.matmul(op.matmul(x, const(a)), const(b)), X)
        assert_left_alone(share_weights, module)
