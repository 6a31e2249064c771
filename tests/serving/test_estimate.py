"""An estimate of a function that takes a paged KV cache."""

import pandas as pd
import pytest
from tvm import relax

import tvm_roofline_widget as rl
from tests.llama import Config, Server, decode_bytes, decode_flops, llama
from tests.models import MACHINE, QUICK, kernels

DECODE = "batch_decode_paged_kv_cpu"
COUNTS = ["function", "calls", "flops", "bytes", "useful_ops", "count_quality", "layer"]


def estimated(module, entry="decode", **shapes):
    return rl.estimate(module, MACHINE, entry=entry, shapes=shapes, target="llvm")


def counts(report):
    """But for the embedding, whose tokens an estimate does not know."""
    return kernels(report).query("not function.str.startswith('take')")[COUNTS].sort_index()


def test_decode_is_what_a_run_gives(model, built):
    with rl.record(**QUICK):
        server = Server(*built, sequences=3)
    for sequence in range(3):
        server.prefill(range(39), sequence)
    with rl.record(**QUICK) as recording:
        server.decode()
    estimate = estimated(model[0], batch=3, context=40)
    pd.testing.assert_frame_equal(counts(estimate), counts(recording.report))
    assert estimate.to_dataframe(by="run")[["tokens", "context"]].values.tolist() == [[3, 40]]


@pytest.mark.parametrize("earlier", [0, 21])
def test_prefill_is_what_a_run_gives(model, built, earlier):
    with rl.record(**QUICK):
        server = Server(*built)
    if earlier:
        server.prefill(range(earlier))
    with rl.record(**QUICK) as recording:
        server.prefill(range(12))
    estimate = estimated(model[0], "prefill", n=12, batch=1, context=earlier + 12)
    pd.testing.assert_frame_equal(counts(estimate), counts(recording.report))


@pytest.mark.latest_only
def test_a_cache_far_larger_than_this_machines_memory():
    config = Config(layers=1, heads=32, kv_heads=8, head_size=128)
    report = estimated(llama(config)[0], batch=128, context=32768)
    row = kernels(report).loc[DECODE]
    assert row.flops == 128 * decode_flops(32768, config)
    assert row.bytes == 128 * decode_bytes(32768, config) - 4 * 127  # Sequences share boundaries.
    assert report.peak_memory_bytes > 128 * 32768 * 2 * 8 * 128 * 4
    (phase,) = report.to_dataframe(by="entry").itertuples()
    assert phase.roof_tokens_per_s == pytest.approx(128e6 / phase.total_roof_time_us)
    assert pd.isna(phase.tokens_per_s)


@pytest.mark.parametrize(
    ("entry", "shapes", "message"),
    [
        ("decode", {"batch": 1}, r'shapes=\{"batch": 1, "context": 2048\}'),
        ("decode", {"batch": 1 << 12, "context": 1 << 13}, "from 1 to 16,777,216 tokens"),
        ("prefill", {"batch": 1, "context": 8, "n": 9}, "fit in each sequence's context of 8"),
    ],
)
def test_what_cannot_be_estimated_is_named(model, entry, shapes, message):
    with pytest.raises(rl.RooflineError, match=message):
        estimated(model[0], entry, **shapes)


def test_a_module_that_makes_no_cache_is_refused(model):
    module = model[0].clone()
    del module["create"]
    with pytest.raises(rl.RooflineError, match="It makes none"):
        estimated(module, batch=1, context=8)


def test_a_profile_says_how_to_measure_such_a_model():
    x, cache = relax.Var("x", relax.TensorType((1, 1), "int32")), relax.Var("kv", relax.AnyType())
    builder = relax.BlockBuilder()
    with builder.function("decode", [x, cache]):
        builder.emit_func_output((x + x, cache))
    with pytest.raises(rl.RooflineError, match=r"run it inside `record\(\)` or `%%roofline`\.$"):
        rl.profile(builder.get(), entry="decode", shapes={"batch": 1, "context": 8}, **QUICK)
