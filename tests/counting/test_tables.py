"""Counts from the contents of small integer tensors, against the oracle and in real runs."""

import numpy as np
import pytest
import tvm
from tvm.relax.frontend.nn.llm import kv_cache, position_embedding

import tvm_roofline_widget as rl
from tests.counting.kernels import count_with_tables, kernel
from tests.counting.oracle import Oracle
from tests.models import QUICK, kernels, ones

HEADS, KV_HEADS, SIZE = 4, 2, 4
WHOLE = ("flops", "special_ops", "bytes", "accessed_bytes")

EXPERTS = kernel(
    """
    for expert in range(4):
        for token in range(starts[expert], starts[expert + 1]):
            for i, k in T.grid(8, 16):
                Y[token, i] = Y[token, i] + X[token, k] * W[expert, i, k]
    """,
    starts=((5,), "int32"),
    X=(6, 16),
    W=(4, 8, 16),
    Y=(6, 8),
)
UP_TO_POSITION = kernel(
    """
    for key, d in T.grid(100, 8):
        if key <= position[0]:
            S[key] = S[key] + K[key, d] * Q[d]
    """,
    position=((1,), "int64"),
    K=(100, 8),
    Q=(8,),
    S=(100,),
)


def floats(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def ints(*values):
    return np.array(values, "int32")


def assert_same_as_the_oracle(func, *given):
    func = func.with_attr("global_symbol", "main")
    work, expected = count_with_tables(func, given), Oracle(func, given=given).counts()
    assert work.quality == "exact", work.reason
    assert {name: getattr(work, name) for name in WHOLE} == {name: expected[name] for name in WHOLE}


@pytest.mark.parametrize("rotary", [0, 1])
def test_paged_decode(rotary):
    func = kv_cache._attention_decode_cpu(KV_HEADS, HEADS, SIZE, "float32", False, {})
    # Sequences of 19, 0 and 37 tokens. The last shares its first page with the first.
    pages = floats(6, 2, KV_HEADS, 16, SIZE), ints(0, 2, 2, 5), ints(4, 1, 4, 0, 2), ints(3, 0, 5)
    positions, outputs = (ints(0, 0, 0), ints(18, 0, 36)), (floats(3, 4, SIZE), floats(3, 4))
    scalars = rotary, 1.0, 1e4, 0.5
    assert_same_as_the_oracle(func, floats(3, 4, SIZE), *pages, *positions, *outputs, *scalars)


@pytest.mark.parametrize("causal", [0, 1])
def test_ragged_prefill(causal):
    func = kv_cache._attention_prefill_ragged_cpu(KV_HEADS, HEADS, SIZE, SIZE, "float32", {})
    starts, keys = ints(0, 2, 7), floats(7, KV_HEADS, SIZE)
    given = floats(7, HEADS, SIZE), starts, keys, keys, starts, ints(0, 1, 0, 1, 2, 3, 4)
    outputs = floats(7, HEADS, SIZE), floats(7, HEADS)
    assert_same_as_the_oracle(func, *given, ints(0, 0), *outputs, causal, 0, 1.0, 1e4, 0.5)


def test_append_skips_the_tokens_that_have_no_place():
    func = kv_cache._kv_cache_transpose_append(KV_HEADS, SIZE, "float32")
    new = floats(3, KV_HEADS, SIZE)
    assert_same_as_the_oracle(func, floats(2, 2, KV_HEADS, 16, SIZE), new, new, ints(15, -1, 16))


def test_rotary_embedding():
    func = position_embedding.llama_rope_with_position_map(
        1e4, 1, SIZE, HEADS, KV_HEADS, "float32", {}
    )
    outputs = (floats(3, heads, SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
    assert_same_as_the_oracle(func, floats(3, 8, SIZE), ints(5, 6, 7), *outputs, 1)


def recorded(func, tables, *shapes):
    with rl.record(**QUICK) as recording:
        library = tvm.compile(func, "llvm")
        for table in tables:
            library(tvm.runtime.tensor(table), *(ones(*shape) for shape in shapes))
    return recording.report


def test_only_the_experts_that_have_tokens_are_read():
    report = recorded(
        EXPERTS, [ints(0, 0, 6, 6, 6), ints(0, 1, 2, 2, 6)], (6, 16), (4, 8, 16), (6, 8)
    )
    row = kernels(report).loc["main"]
    assert (row.calls, row.flops, row.count_quality) == (2, 2 * 6 * 8 * 16, "exact")
    others = 5 + 6 * 16 + 2 * 6 * 8
    expected = [4 * (others + experts * 8 * 16) for experts in (1, 3)]
    assert report.to_dataframe(by="run").total_bytes.tolist() == expected
    assert row.bytes == np.mean(expected)


def test_totals_are_true_where_a_mean_is_rounded():
    positions = [np.array([n], "int64") for n in (0, 0, 1)]
    report = recorded(UP_TO_POSITION, positions, (100, 8), (8,), (100,))
    assert kernels(report).flops["main"] == round(16 * 4 / 3)
    assert report.to_dataframe(by="operator").total_flops.tolist() == [16 * 4]


def test_a_large_table_is_not_read():
    func = kernel(
        "for i in range(4097):\n B[i] = A[rows[i]]", rows=((4097,), "int32"), A=(50,), B=(4097,)
    )
    report = recorded(func, [np.zeros(4097, "int32")], (50,), (4097,))
    assert kernels(report).count_quality["main"] == "upper_bound"
