"""The counting rules, on kernels whose counts can be worked out on paper."""

import pytest
import tvm
from tvm import te, topi
from tvm.s_tir.analysis import estimate_tir_flops
from tvm.s_tir.meta_schedule.testing import te_workload

from tests.counting.kernels import from_tensor, kernel, long_body, long_sum, matmul
from tests.counting.oracle import before_flattening
from tvm_roofline_widget import count

VECTORS = {"A": (16,), "B": (16,), "N": ((16,), "int32"), "M": ((16,), "int32")}


def each(statement, **parameters):
    lines = "".join(f"\n    {line}" for line in statement.splitlines())
    return count(kernel(f"for i in range(16):{lines}", **VECTORS | parameters))


def scheduled_matmul(size, change):
    sch = tvm.s_tir.Schedule(matmul(size))
    block = sch.get_sblock("C")
    change(sch, block, *sch.get_loops(block))
    return sch.mod["main"]


def tiled(sch, block, i, j, k):
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, 8]) for loop in (i, j, k))
    sch.reorder(i0, j0, k0, k1, i1, j1)
    outer = sch.fuse(i0, j0)
    sch.reverse_compute_at(sch.cache_write(block, 0, "global"), outer)
    sch.compute_at(sch.cache_read(block, 1, "global"), k0)
    sch.parallel(outer)
    sch.vectorize(j1)
    sch.unroll(k1)
    sch.decompose_reduction(block, k0)


SCHEDULES = {
    "none": lambda sch, block, i, j, k: None,
    "split": lambda sch, block, *loops: [sch.split(loop, [None, 8]) for loop in loops],
    "uneven split": lambda sch, block, *loops: [sch.split(loop, [None, 3, 7]) for loop in loops],
    "fuse and split": lambda sch, block, *loops: sch.split(sch.fuse(*loops), [None, 11, 48]),
    "reorder": lambda sch, block, i, j, k: sch.reorder(k, j, i),
    "decompose": lambda sch, block, i, j, k: sch.decompose_reduction(block, j),
    "cache_read": lambda sch, block, i, j, k: sch.cache_read(block, 0, "local"),
    "tiled": tiled,
}


@pytest.mark.parametrize("size", [100, 128, 16384])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_changes_neither_flops_nor_bytes(name, size):
    work = count(scheduled_matmul(size, SCHEDULES[name]))
    assert (work.flops, work.bytes, work.quality) == (2 * size**3, 12 * size**2, "exact")


def test_rfactor_adds_the_final_sums():
    func = scheduled_matmul(128, lambda s, b, i, j, k: s.rfactor(s.split(k, [None, 8])[1], 0))
    work = count(func)
    assert (work.flops, work.bytes, work.scratch_bytes) == (4_325_376, 196_608, 8 * 65_536)


def test_padding_is_work():
    work = count(scheduled_matmul(100, lambda sch, block, *_: sch.pad_einsum(block, [8, 8, 8])))
    assert (work.flops, work.bytes, work.quality) == (2_249_728, 120_000, "exact")


@pytest.mark.parametrize("passes", [[], ["FlattenBuffer"], ["FlattenBuffer", "VectorizeLoop"]])
def test_a_lowered_function_counts_the_same(passes):
    func = scheduled_matmul(128, tiled)
    module = tvm.IRModule(before_flattening(func))
    for name in passes:
        module = getattr(tvm.tirx.transform, name)()(module)
    work = count(module["main"])
    assert (work.flops, work.bytes, work.quality) == (4_194_304, 196_608, "exact")


@pytest.mark.parametrize("name", sorted(set(te_workload.CONFIGS) - {"C2D_WIN_NHWC"}))
def test_tvms_estimator_agrees_where_it_is_right(name):
    func = te_workload.create_te_workload(name, 0)
    work = count(func)
    assert work.quality == "exact"
    assert work.flops - work.special_ops == estimate_tir_flops(tvm.IRModule({"main": func}))


@pytest.mark.parametrize(
    ("statement", "flops", "special_ops", "int_ops"),
    [
        ("B[i] = T.max(A[i] * A[i] - B[i], A[i] / B[i])", 4, 0, 0),
        ("B[i] = T.exp(T.sqrt(A[i])) + T.pow(A[i], B[i])", 4, 3, 0),
        ("B[i] = T.abs(T.floor(A[i])) * T.ceil(T.round(A[i]))", 5, 0, 0),
        ('B[i] = T.call_intrin("float32", "tirx.fma", A[i], A[i], B[i])', 2, 0, 0),
        ('B[i] = T.call_pure_extern("float32", "tanhf", A[i])', 1, 1, 0),
        ("B[i] = T.Select(A[i] > B[i], A[i] * A[i], T.exp(B[i]) + A[i])", 3, 1, 0),
        ('B[i] = T.Cast("float32", i * 3 + 1)', 0, 0, 0),
        ('B[i] = A[T.Cast("int32", T.floor(T.Cast("float32", i) * T.float32(0.4)))]', 0, 0, 0),
        ("M[i] = (N[i] >> 2 & 15) * N[i] + i * 3", 0, 0, 4),
        ("M[i] = ~N[i] ^ (N[i] // 3)", 0, 0, 3),
        ("x = A[i] * A[i]\nB[i] = x + x", 2, 0, 0),
        ("x: T.let = A[i] * A[i]\nB[i] = x + T.exp(x)", 3, 1, 0),
        ("j = 15 - i\nB[j] = A[j // 2] + B[j]", 1, 0, 0),
    ],
)
def test_operations(statement, flops, special_ops, int_ops):
    work = each(statement)
    assert (work.flops, work.special_ops, work.int_ops) == (
        16 * flops,
        16 * special_ops,
        16 * int_ops,
    )
    assert work.quality == "exact"


@pytest.mark.parametrize(
    "statement",
    ["B[i] = A[N[i] * 2 + 1]", "j = N[i] * 2\nB[i] = A[j + 1]", "j: T.let = N[i] * 2\nB[i] = A[j]"],
)
def test_arithmetic_that_only_feeds_an_index_is_free(statement):
    work = each(statement)
    assert (work.int_ops, work.quality) == (0, "upper_bound")


def test_an_index_that_is_also_stored_counts():
    assert each("j = N[i] * 2\nB[i] = A[j]\nM[i] = j").int_ops == 16


def test_a_static_branch_counts_the_arm_taken():
    work = each("B[i] = T.if_then_else(i % 4 == 1, A[i] * A[i] + A[i], T.exp(A[0]))")
    assert (work.flops, work.special_ops, work.quality) == (4 * 2 + 12, 12, "exact")
    assert (work.bytes, work.accessed_bytes) == (4 * (5 + 16), 4 * (4 * 3 + 12 + 16))


@pytest.mark.parametrize(
    ("statement", "flops"),
    [
        ("B[i] = T.if_then_else(A[i] > 0, A[i] * A[i] + A[i], A[i] * A[i])", 32),
        ("if N[i] > 0:\n  B[i] = A[i] * A[i]\nelse:\n  for j in range(3):\n    B[i] += A[j]", 48),
        ("if i < 4 and N[i] > 0:\n  B[i] = A[i] * A[i] + A[i]\nelse:\n  B[i] += A[i]", 8 + 12),
        ("if N[i] > 0:\n  B[i] += A[i]\nelif M[i] > 0:\n  B[i] *= A[i]\nelse:\n  B[i] -= A[i]", 16),
        ("for j in range(T.min(N[i], 5)):\n  B[i] += A[j]", 80),
        ("if A[i] > 0:\n  break\nB[i] += A[i]", 16),
    ],
)
def test_a_branch_on_data_counts_the_larger_arm(statement, flops):
    work = each(statement)
    assert (work.flops, work.quality) == (flops, "upper_bound")
    assert work.reason


def test_an_assert_hides_nothing():
    body = 'assert k > 0, "k must be positive"\nfor i in range(16):\n    B[i] = A[i] + A[0]'
    work = count(kernel(body, A=(16,), B=(16,), k="int32"))
    assert (work.flops, work.quality) == (16, "exact")


BIG = 10**6


@pytest.mark.parametrize(
    ("loops", "trips"),
    [
        (["for i in range(8)", "for j in range(i + 8)"], 92),
        (["for i in range(8)", "for j in range(i, 4)"], 10),
        (["for i in T.serial(2, 30, step=4)"], 7),
        ([f"for i in range({BIG})", "for j in range(i + 1)"], BIG * (BIG + 1) // 2),
        (
            [f"for i in range({BIG})", "for j in range(i)", "for k in range(j)"],
            BIG * (BIG - 1) * (BIG - 2) // 6,
        ),
        ([f"for i, j in T.grid({BIG}, {BIG})", "if i - j < 3 and j - i < 3"], 5 * BIG - 6),
        ([f"for i, j in T.grid({BIG}, {BIG})", "if i < 2 or j < 1"], 3 * BIG - 2),
        ([f"for i, j in T.grid({BIG}, {BIG})", "if (i + j) % 4 == 1"], BIG**2 // 4),
        ([f"for i in range({BIG})", "for j in range(i // 2)"], (BIG // 2) * (BIG // 2 - 1)),
        (["for i in range(1000000001)", "if i % 3 == 1"], 333_333_334),
        (["for i, j in T.grid(300, 300)", "if i * j == 12"], 6),
    ],
)
def test_nests_that_are_not_boxes(loops, trips):
    lines = [*(f"{loop}:" for loop in loops), "A[0] = A[0] * A[1]"]
    work = count(kernel("\n".join(" " * n + line for n, line in enumerate(lines)), A=(2,)))
    assert (work.flops, work.quality) == (trips, "exact")


def test_what_is_out_of_reach_is_a_bound():
    body = "for i, j in T.grid(40000, 40000):\n if i * j % 7 == 3:\n  A[0] += A[1]"
    work = count(kernel(body, A=(2,)))
    residues = [len(range(r, 40000, 7)) for r in range(7)]
    true = sum(residues[a] * residues[b] for a in range(7) for b in range(7) if a * b % 7 == 3)
    assert work.quality == "upper_bound"
    assert true <= work.flops <= 40000**2


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("while A[i] > 1:\n  A[i] = A[i] / 2", "while"),
        ("for j in range(N[i]):\n  B[i] += A[j]", "depends on data"),
        ('T.call_packed("my.function", i)', "my.function"),
        ('B[i] = T.call_extern("float32", "mystery", A[i])', "mystery"),
    ],
)
def test_unknown_is_never_zero(statement, name):
    work = each(statement)
    assert (work.quality, work.flops, work.bytes, work.accessed_bytes) == ("unknown", *[None] * 3)
    assert name in work.reason


@pytest.mark.parametrize("operator", [topi.sort, topi.topk, lambda a: topi.searchsorted(a, a)])
def test_sorting_and_searching_are_not_exact(operator):
    assert count(from_tensor(operator(te.placeholder((4, 32))))).quality == "unknown"


def test_a_very_long_expression():
    work = count(long_sum(5000))
    assert (work.flops, work.bytes, work.quality) == (8 * 4999, 4 * (5007 + 8), "exact")


@pytest.mark.latest_only
def test_a_very_long_body():
    work = count(long_body(2000))
    assert (work.flops, work.bytes, work.quality) == (16_000, 4 * (2007 + 16), "exact")
