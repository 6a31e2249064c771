"""`useful_ops`, worked out on paper."""

import pytest
from tvm import te, topi

from tests.counting.kernels import analyse, from_tensor, kernel
from tvm_roofline_widget import Work, count

pytestmark = pytest.mark.latest_only
N, M = 6, 10
GRID = f"for i, j in T.grid({N}, {M}):"


def useful(body, **sizes):
    work = analyse(kernel(body, A=(N, M), B=(N, M), U=(N + M,), V=(M,)), **sizes).work
    assert work.quality == "exact"
    return work.useful_ops


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["B[i, j] = (A[i, j] + V[j]) * (A[i, j] + V[j])"], 2 * N * M),
        (["B[i, j] = A[i, j] * T.exp(U[i])"], N * M + N),
        (["B[i, j] = A[i, j] * T.exp(V[j])"], N * M + M),
        (["B[i, j] = A[i, j] * T.exp(V[0])"], N * M + 1),
        (["B[i, j] = T.exp(U[i + j])"], N * M),
        (["B[i, j] = T.exp(V[j])", "A[i, j] = T.exp(V[j])"], M),
        # What the loops write may differ each time, and after each store.
        (["V[0] = V[0] * T.float32(2)"], N * M),
        (["B[i, j] = T.exp(V[j])", "V[j] = A[i, j]", "A[i, j] = T.exp(V[j])"], 2 * N * M),
        # Only the values at which it runs count.
        (["if j < i:", " B[i, j] = T.exp(V[j])"], N - 1),
        (["if j < i:", " B[i, j] = T.exp(V[j])", "if j > 7:", " A[i, j] = T.exp(V[j])"], N + 1),
        (["x = T.exp(V[j])", "B[i, j] = x * x + A[i, j]"], 2 * M + N * M),
        (["x: T.let = T.exp(V[j])", "B[i, j] = x * T.exp(V[j])"], 2 * M),
    ],
)
def test_an_operation_counts_once_for_each_value_of_its_loops(statements, expected):
    assert useful("\n ".join([GRID, *statements])) == expected


def test_sizes_may_be_symbolic_and_huge():
    body = "for i, j in T.grid(n, m):\n if j <= i:\n  B[i, j] = T.exp(U[i]) * T.exp(V[j])"
    func, n = kernel(body, B=("n", "m"), U=("n",), V=("m",)), 30_000
    work = count(func, {"n": n, "m": n})
    assert (work.useful_ops, work.quality) == (n * (n + 1) // 2 + 2 * n, "exact")


def test_bicubic_weights_count_once_for_a_row_or_a_column():
    """An output takes 5 sums of 4 products. A weight's polynomial depends on one loop."""
    image = te.placeholder((1, 32, 32, 32))
    resized = topi.image.resize2d(image, (0.0,) * 4, (64, 64), "NHWC", "cubic")
    work, outputs = count(from_tensor(resized)), 64 * 64 * 32
    assert work.flops == 1055 * outputs
    assert 35 * outputs < work.useful_ops < 35 * outputs + 2 * 64 * 30


def test_fast_exp_reduces_its_argument_once():
    """2 to clamp, 3 and 2 to split off a power of two, 2 to build it, 14 for the polynomial, and a
    product and a maximum."""
    work = count(from_tensor(topi.fast_exp(te.placeholder((64,)))))
    assert work.useful_ops == 64 * (2 + 3 + 2 + 2 + 14 + 2)
    assert work.flops > 3 * work.useful_ops


def test_the_type_is_that_of_the_useful_work():
    scale = "T.Cast('float16', T.exp(T.exp(T.exp(S[0]))))"
    body = f"for i in range(64):\n H[i] = H[i] * {scale}"
    assert analyse(kernel(body, H=((64,), "float16"), S=(1,))).traits.dtype == "float16"


def test_what_a_compiler_cannot_hoist_is_told_apart():
    def recomputed(index):
        body = f"{GRID}\n B[i, j] = B[i, j] * T.exp(U[{index}])"
        return analyse(kernel(body, B=(N, M), U=(M,))).traits.recomputed_ops

    assert (recomputed("i"), recomputed("j")) == (0, N * M - M)


def test_it_is_unknown_where_the_operations_are():
    work = count(kernel("while A[0] > T.float32(1):\n A[0] = A[0] * T.float32(0.5)", A=(1,)))
    assert (work.quality, work.useful_ops) == ("unknown", None)
    assert Work(3, 0, 4, 8, 0, 8, "exact").useful_ops == 7
