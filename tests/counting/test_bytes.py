"""Compulsory traffic: the distinct bytes read before they are written, and those written."""

import pytest
from tvm import te, topi

from tests.counting.kernels import from_tensor, kernel
from tvm_roofline_widget import count

N = 20_000


def test_a_copy():
    work = count(kernel("for i in range(1000):\n B[i] = A[i]", A=(1000,), B=(1000,)))
    assert (work.flops, work.bytes, work.accessed_bytes, work.quality) == (0, 8000, 8000, "exact")


@pytest.mark.parametrize(
    ("loops", "statement", "read", "written"),
    [
        (f"{N}, {N}", "B[i, j] = A[0, j] + A[i, 0]", 2 * N - 1, N * N),
        (f"{N}, {N}", "A[i, j] = A[i, j] * A[i, j]", N * N, N * N),
        (f"{N}, {N}", "B[i, j] = A[i, j] + A[j, i]", N * N, N * N),
        (f"{N // 2}, {N // 4}", "B[i, j] = A[2 * i, 4 * j + 1]", N * N // 8, N * N // 8),
        (f"{N}, {N}", "if j <= i:\n  B[i, 0] = A[i, j]", N * (N + 1) // 2, N),
        (f"{N}, {N}", "B[i, j] = A[i // 8, j % 5]", N // 8 * 5, N * N),
        (f"{N}, 1", "B[i, 0] = A[i, i] + A[i, 0]", 2 * N - 1, N),
        (
            f"{N - 2}, {N - 2}",
            "B[i, j] = A[i, j + 1] + A[i + 2, j + 1] + A[i + 1, j] + A[i + 1, j + 2]",
            N * N - 4,
            (N - 2) ** 2,
        ),
        (f"{N}, {N}", "if j == 0:\n  B[i, 0] = 0\n B[i, 0] += A[i, j]", N * N, N),
        (f"{N}, {N}", "B[i, 0] += A[i, j]", N * N + N, N),
        (f"{N}, {N}", "if j == 1:\n  B[i, 0] = 0\n B[i, 0] += A[i, j]", N * N + N, N),
        (f"{N}, {N - 1}", "A[i, j + 1] = A[i, j]", N, N * (N - 1)),
        (f"{N}, {N - 1}", "A[i, j] = A[i, j + 1]", N * (N - 1), N * (N - 1)),
        (f"1, {N}", f"A[0, j] = A[0, {N - 1} - j]", N // 2, N),
    ],
)
def test_footprints(loops, statement, read, written):
    work = count(kernel(f"for i, j in T.grid({loops}):\n {statement}", A=(N, N), B=(N, N)))
    assert (work.bytes, work.quality) == (4 * (read + written), "exact")


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ("A[2 * i] + A[2 * i + 1]", 2 * 10**8),
        ("A[4 * i + 1]", 10**8),
        ("A[T.min(T.max(i - 5, 0), 1000)]", 1001),
        ("A[i // 3]", 33_333_334),
    ],
)
def test_long_vectors(value, read):
    work = count(kernel(f"for i in range({10**8}):\n B[i] = {value}", A=(4 * 10**8,), B=(10**8,)))
    assert (work.bytes, work.quality) == (4 * (read + 10**8), "exact")


def test_a_select_reads_nothing_outside_the_buffer():
    body = "for i in range(8):\n B[i] = T.Select(i > 0, A[i - 1], T.float32(0))"
    assert count(kernel(body, A=(8,), B=(8,))).bytes == 4 * (7 + 8)


@pytest.mark.parametrize(("indices", "rows"), [(8, 8), (5000, 1000)])
def test_a_gather_is_charged_the_rows_that_it_can_fetch(indices, rows):
    table, chosen = te.placeholder((1000, 64)), te.placeholder((indices,), "int32")
    work = count(from_tensor(topi.take(table, chosen, 0, mode="clip")))
    assert (work.bytes, work.quality) == (4 * indices + 256 * (rows + indices), "upper_bound")
    assert indices != 8 or work.bytes == 4128


@pytest.mark.parametrize(
    ("body", "elements"),
    [
        ("for i, j in T.grid(8, 64):\n B[i * 64 + j] = A[I[i] * 64 + j]", 8 + 512 + 512),
        ("for i in range(8):\n B[i] = A[I[i]] * A[I[i]]", 8 + 8 + 8),
        ("for i, j in T.grid(8, 9):\n B[j] = A[I[i]]", 8 + 8 + 9),
        ("for i in range(8):\n r = I[i]\n for j in range(4):\n  B[j] = A[r * 4 + j]", 8 + 32 + 4),
        ("for i in range(8):\n B[I[i]] = A[i]", 8 + 8 + 8),
        ("for i in range(8):\n B[I[i]] += A[i]", 8 + 8 + 8 + 8),
        ("for i in range(512):\n B[i] = 0\nfor i in range(8):\n B[I[i]] += A[i]", 8 + 8 + 512),
        ("for i in range(8):\n B[i] = A[I[i] % 2]", 8 + 2 + 8),
        ("p = I[0]\nfor i in range(50):\n p = I[p]\n B[i] = A[p]", 8 + 50 + 50),
    ],
)
def test_gathers_and_scatters(body, elements):
    work = count(kernel(body, A=(64000,), B=(512,), I=((8,), "int32")))
    assert (work.bytes, work.quality) == (4 * elements, "upper_bound")


@pytest.mark.parametrize(
    ("dtype", "size"), [("float16", 32), ("float64", 128), ("int8", 16), ("int4", 8), ("bool", 16)]
)
def test_element_sizes(dtype, size):
    work = count(kernel("for i in range(16):\n B[i] = A[i]", A=((16,), dtype), B=((16,), dtype)))
    assert (work.bytes, work.accessed_bytes) == (2 * size, 2 * size)


def test_packed_weights():
    value = 'T.Cast("float16", (W[i // 8] >> T.Cast("uint32", i % 8 * 4)) & T.uint32(15)) * S[0]'
    types = {"W": ((8,), "uint32"), "S": ((1,), "float16"), "B": ((64,), "float16")}
    work = count(kernel(f"for i in range(64):\n B[i] = {value}", **types))
    assert (work.flops, work.int_ops, work.bytes) == (64, 128, 32 + 2 + 128)


def test_vector_lanes():
    body = "for i in range(4):\n B[T.ramp(i * 4, 1, 4)] = A[T.ramp(i, 8, 4)] * T.broadcast(A[0], 4)"
    work = count(kernel(body, A=(32,), B=(16,)))
    assert (work.flops, work.bytes, work.accessed_bytes) == (16, 128, 144)


def test_two_views_of_one_argument_share_their_bytes():
    body = """
    V = T.decl_buffer((4,), "float32x4", data=A.data)
    H = T.decl_buffer((8,), "uint8", data=A.data, elem_offset=28)
    V[0] = V[1] + V[1]
    B[0] = A[0, 1] + A[1, 0] + T.Cast("float32", H[5])
    """
    work = count(kernel(body, A=(4, 4), B=(1,)))
    assert (work.flops, work.bytes, work.quality) == (6, 16 + 1 + 16 + 4, "exact")


def test_only_global_allocations_are_scratch():
    body = """
    G = T.alloc_buffer((16,), "float32")
    L = T.alloc_buffer((16,), "float32", scope="local")
    for i in range(16):
        G[i] = A[i]
    for i in range(16):
        L[i] = G[15 - i]
    for i in range(16):
        B[i] = L[15 - i]
    """
    work = count(kernel(body, A=(16,), B=(16,)))
    assert (work.bytes, work.scratch_bytes, work.accessed_bytes) == (128, 64, 256)


def test_an_atomic_add_reads_and_writes():
    call = "T.call_intrin('float32', 'tirx.atomic_add', T.address_of(B[i % 2]), A[i])"
    body = f"for i in range(16):\n T.evaluate({call})"
    work = count(kernel(body, A=(16,), B=(8,)))
    assert (work.flops, work.bytes, work.quality) == (16, 4 * (16 + 2 + 2), "exact")
