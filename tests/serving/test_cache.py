"""A paged KV cache's kernels as rows, and the phases of a language model."""

import dataclasses
import threading

import numpy as np
import pandas as pd
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.llama import SMALL, Server, decode_bytes, decode_flops
from tests.models import QUICK, kernels, rows, warned
from tvm_roofline_widget.report.rollup_lines import phases_of
from tvm_roofline_widget.report.table import rollup_frame
from tvm_roofline_widget.tvm_glue import kv_cache, provenance
from tvm_roofline_widget.tvm_glue.self_check import self_check

DECODE, PREFILL = "batch_decode_paged_kv_cpu", "batch_prefill_ragged_kv"
BUILTIN = "vm.builtin.attention_kv_cache_attention_with_fused_qkv"
PROMPT, STEPS = 10, 64
CONTEXTS = range(PROMPT + 1, PROMPT + STEPS + 1)


def generate(server, steps=STEPS):
    return [server.prefill(range(PROMPT)), *(server.decode(n % 50) for n in range(steps))]


def served(built, steps=STEPS):
    with rl.record(**QUICK) as recording:
        outputs = generate(Server(*built), steps)
    return recording.report, outputs


@pytest.fixture(scope="module")
def report(built):
    return served(built)[0]


def test_each_of_the_caches_kernels_is_one_row_for_all_steps(report):
    table = kernels(report)
    attention = table[table.layer == "layers_0, layers_1"]
    assert sorted(zip(attention.function, attention.entry, attention.calls, strict=True)) == [
        (DECODE, "decode", 2 * STEPS),
        (PREFILL, "prefill", 2),
        ("fused_rope", "decode", 2 * STEPS),
        ("fused_rope", "prefill", 2),
        ("tir_kv_cache_transpose_append", "decode", 2 * STEPS),
        ("tir_kv_cache_transpose_append", "prefill", 2),
    ]
    assert set(attention.count_quality) == {"exact"}
    assert attention[["time_us", "bytes", "efficiency_pct"]].notna().all(axis=None)
    assert "page_table_indptr" in report.kernel(DECODE).script
    assert report.to_dataframe(by="operator").set_index("operator").calls["attention"] == 6 * 65


def test_a_row_has_mean_counts(report):
    row = kernels(report).loc[DECODE]
    assert row.flops == round(np.mean([decode_flops(context) for context in CONTEXTS]))
    assert row.bytes == round(np.mean([decode_bytes(context) for context in CONTEXTS]))


def test_each_run_has_its_own_counts_and_they_add_up(report):
    runs = report.to_dataframe(by="run").query("entry == 'decode'")
    assert runs.context.tolist() == list(CONTEXTS)
    assert runs.tokens.tolist() == [1] * STEPS
    for column, attention in ("total_flops", decode_flops), ("total_bytes", decode_bytes):
        others = runs[column] - [SMALL.layers * attention(context) for context in CONTEXTS]
        assert others.nunique() == 1
    everything = runs.total_flops.sum() + report.to_dataframe(by="run").total_flops[1]
    for by in ("layer", "operator", "entry"):
        assert report.to_dataframe(by=by).total_flops.sum() == everything
    assert runs.total_roof_time_us.is_monotonic_increasing


def test_a_batch_counts_the_keys_of_each_sequence_apart(built):
    with rl.record(**QUICK) as recording:
        server = Server(*built, sequences=2)
        server.prefill(range(40), 0)
        server.prefill(range(3), 1)
        server.decode()
    assert kernels(recording.report).flops[DECODE] == decode_flops(41) + decode_flops(4)


def test_tokens_a_second_by_phase(report):
    phases = report.to_dataframe(by="entry").set_index("entry").loc[["prefill", "decode"]]
    assert phases.tokens.tolist() == [PROMPT, STEPS]
    for rate, time in (
        ("tokens_per_s", "total_time_us"),
        ("roof_tokens_per_s", "total_roof_time_us"),
    ):
        assert phases[rate].tolist() == pytest.approx(list(1e6 * phases.tokens / phases[time]))
    assert "decode, 64 tokens in 64 runs: " in repr(report)
    assert "wall time, observed" in repr(report)


def test_a_kernels_time_is_not_counted_again_in_the_builtin(built, clock):
    report, _ = served(built, steps=4)
    table = rows(report)
    assert table.kind[BUILTIN] == "vm"
    assert table.time_us["vm.loop"] < clock.READING_NS / 1e3  # The readings are all the hook's.
    # Only readings move this clock. Of the seven in the builtin, three end its kernels, and one is
    # taken off every call.
    assert table.time_us[BUILTIN] == 3 * clock.READING_NS / 1e3


def test_recording_changes_no_result_and_no_state(built):
    for ours, plain in zip(served(built, 20)[1], generate(Server(*built), 20), strict=True):
        np.testing.assert_array_equal(ours, plain)


def test_a_cache_from_an_earlier_block_is_seen_and_logs_nothing_between(built):
    with rl.record(**QUICK):
        server = Server(*built)
    generate(server, 5)
    with rl.record(**QUICK) as recording:
        server.decode()
    row = kernels(recording.report).loc[DECODE]
    assert (row.calls, row.flops) == (2, decode_flops(PROMPT + 6))


def test_a_cache_that_was_made_unseen_says_what_to_do(built):
    server = Server(*built)
    with rl.record(**QUICK) as recording:
        generate(server, 2)
    assert rows(recording.report).query("function == @BUILTIN").kind.unique().tolist() == ["extern"]
    assert warned(recording.report, "then the cache after `%load_ext")
    assert recording.report.to_dataframe(by="entry").total_roof_time_us.isna().all()


def test_a_cache_without_saved_tir_gives_times(built, monkeypatch):
    monkeypatch.setattr(provenance.BUILDS, "_entries", {})
    report, _ = served(built, steps=1)
    row = rows(report).loc["kv_cache_decode"]
    assert (row.kind, row.calls) == ("extern", 2)
    assert row.time_us > 0
    assert pd.isna(row.flops)


def test_the_users_instrument_hears_only_of_the_vms_calls(built):
    def names(server):
        heard = []
        server.vm.set_instrument(lambda _, name, *__: heard.append(name) or 0)
        generate(server, 1)
        return heard

    with rl.record(**QUICK) as recording:
        recorded = names(Server(*built))
    assert recorded == names(Server(*built))
    assert kernels(recording.report).calls[DECODE] == 2


@pytest.mark.latest_only
def test_nested_recordings_both_see_the_kernels(built):
    with rl.record(**QUICK) as outer:
        server = Server(*built)
        generate(server, 1)
        with rl.record(**QUICK) as inner:
            server.decode()
    assert [kernels(r.report).calls[DECODE] for r in (outer, inner)] == [4, 2]


@pytest.mark.latest_only
def test_each_thread_logs_its_own_cache(built):
    with rl.record(**QUICK) as recording:
        servers = [Server(*built) for _ in range(3)]
        threads = [threading.Thread(target=generate, args=(server, 20)) for server in servers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    row = kernels(recording.report).loc[DECODE]
    assert row.calls == 3 * 20 * 2
    assert row.flops == round(np.mean([decode_flops(context) for context in CONTEXTS[:20]]))


def test_the_python_hook_gives_the_same_counts(built, monkeypatch):
    columns = ["calls", "flops", "bytes", "count_quality"]
    native = kernels(served(built, 8)[0])[columns].sort_index()
    found = dataclasses.replace(self_check(), native=None)
    monkeypatch.setattr("tvm_roofline_widget.tvm_glue.watched_vm.self_check", lambda: found)
    monkeypatch.setattr(kv_cache, "self_check", lambda: found)
    pd.testing.assert_frame_equal(kernels(served(built, 8)[0])[columns].sort_index(), native)


@pytest.mark.latest_only
def test_too_many_distinct_calls_are_unknown_and_say_so(built, monkeypatch):
    monkeypatch.setattr("tvm_roofline_widget.measure.capture.variants.MOST_VARIANTS", 5)
    report, _ = served(built, 8)
    row = kernels(report).loc[DECODE]
    assert (row.calls, row.count_quality) == (16, "unknown")
    assert pd.isna(row.flops)
    assert warned(report, "more distinct integer inputs")


def test_a_failed_step_leaves_no_hook_for_the_cache(built):
    with rl.record(**QUICK) as recording:
        server = Server(*built)
        with pytest.raises(ValueError, match="ndim"):
            server.vm["decode"](tvm.runtime.tensor(np.ones(3, "int32")), server.cache, built[1])
        generate(server, 1)
    assert kv_cache.relay_to(None) is None
    assert kernels(recording.report).calls[DECODE] == 2
    assert recording.report.wall_time_us is None


@pytest.mark.latest_only
def test_a_saved_report_keeps_its_phases_and_true_totals(report, tmp_path):
    report.save(tmp_path / "served.json")
    loaded = rl.load(tmp_path / "served.json")
    for by in ("layer", "entry", "run"):
        pd.testing.assert_frame_equal(loaded.to_dataframe(by=by), report.to_dataframe(by=by))
    assert repr(loaded) == repr(report)


def test_the_pages_are_in_the_peak_memory(report):
    pages = report.memory().query("name == 'KV cache: pages'")
    assert set(pages.kind) == {"cache"}
    # TVM keeps a page more than the 256 tokens need.
    assert pages.bytes.tolist() == [(256 + 16) * 2 * SMALL.kv_heads * SMALL.head_size * 4] * 2


@pytest.mark.latest_only
def test_an_attention_kernel_is_tried_on_a_real_page_table(report):
    kernel = report.kernel(DECODE)
    trial = kernel.profile(kernel.prim_func, budget=0.05)
    assert trial._data.after.rows[0].flops == decode_flops(CONTEXTS[-1])


def test_tvms_maker_of_caches_is_put_back(built):
    create = tvm.get_global_func("vm.builtin.paged_attention_kv_cache_create")
    with rl.record(**QUICK):
        relax.VirtualMachine(built[0], tvm.cpu())
    assert tvm.get_global_func("vm.builtin.paged_attention_kv_cache_create").same_as(create)


def test_there_is_no_rate_where_a_kernel_has_no_time(report):
    def untimed(row):
        return dataclasses.replace(row, time_us=None) if row.name == DECODE else row

    data = dataclasses.replace(report._data, rows=tuple(map(untimed, report._data.rows)))
    phases = rollup_frame(data, "entry").set_index("entry")
    assert phases.loc["decode", ["runs_per_s", "tokens_per_s"]].isna().all()
    assert phases.roof_tokens_per_s["decode"] > 0
    assert phases.tokens_per_s["prefill"] > 0
    assert phases_of(data)["decode"].tokens_per_s is None
