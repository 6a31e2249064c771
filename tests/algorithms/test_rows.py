import numpy as np
import pytest
from tvm.relax import const, op

from tests.algorithms.helpers import assert_all_give, size, versions
from tests.algorithms.test_attention import softmax
from tests.models import module_of
from tests.rewrites.helpers import floats

LENGTHS = (*range(1, 35), 100)
N = size("n")


def test_a_softmax_at_every_length():
    module = module_of(op.nn.softmax, x=(2, 3, N))
    cases = [((x := floats(2, 3, n),), softmax(x.astype("float64"))) for n in LENGTHS]
    assert_all_give(module, "open rows", cases)


def test_a_log_softmax_which_reads_its_input_three_times():
    module = module_of(op.nn.log_softmax, x=(3, N))
    cases = [((x := floats(3, n),), np.log(softmax(x.astype("float64")))) for n in LENGTHS[1:]]
    assert_all_give(module, "open rows", cases)


def test_elementwise_operators_at_every_length():
    module = module_of(lambda x, y: op.tanh(x) * y, x=(3, N), y=(3, 1))
    cases = [((x := floats(3, n), y := floats(3, 1)), np.tanh(x) * y) for n in LENGTHS]
    assert_all_give(module, "open rows", cases)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1)


def norm(x):
    variance = op.variance(x, -1, keepdims=True) + const(1.0)
    return (x - op.mean(x, -1, keepdims=True)) / op.sqrt(variance)


@pytest.mark.parametrize(
    ("build", "right", "shape"),
    [
        (op.tanh, np.tanh, (N,)),
        (
            lambda x: op.tanh(op.permute_dims(x, [0, 2, 1])),
            lambda x: np.tanh(x.swapaxes(1, 2)),
            (2, N, 5),
        ),
        (lambda x: op.permute_dims(x, [2, 0, 1]), lambda x: x.transpose(2, 0, 1), (2, N, 5)),
        (lambda x: op.max(x - const(9.0), -1), lambda x: x.max(-1) - 9, (3, N)),
        (lambda x: op.mean(x, [1, 2]), lambda x: x.mean((1, 2)), (2, 3, N)),
        (op.sum, np.sum, (N,)),
        (lambda x: op.sum(x, 1), lambda x: x.sum(1), (2, 5, N)),
        (norm, standardised, (2, 3, N)),
        (lambda x: op.nn.softmax(x, 0), lambda x: softmax(x.T).T, (3, N)),
        (lambda x: op.greater(x, const(0.0)), lambda x: x > 0, (3, N)),
        (
            lambda x: op.sum(op.astype(op.greater(x, const(0.0)), "int64"), -1),
            lambda x: (x > 0).sum(-1),
            (3, N),
        ),
    ],
)
def test_any_other_kernel_at_every_length(build, right, shape):
    inputs = (floats(*(n if each is N else each for each in shape)) for n in LENGTHS)
    cases = [((x,), np.asarray(right(x.astype("float64")), "float64")) for x in inputs]
    assert_all_give(module_of(build, x=shape), "open rows", cases, tolerance=1e-4)


def test_it_leaves_fixed_rows_and_products_to_others():
    assert not list(versions(module_of(op.tanh, x=(N, 16)), ""))
    assert not list(versions(module_of(op.matmul, x=(8, 8), w=(8, N)), "open rows"))
