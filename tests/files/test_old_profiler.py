"""The samples are synthetic, in the layout of TVM 0.11, for 100 GFLOP/s and 20 GB/s."""

import csv
import json

import pytest
from pytest import approx

import tvm_roofline_widget as rl
from tests.files.helpers import SAMPLES, joined, opened, refusal

pytestmark = pytest.mark.latest_only

JSON = (SAMPLES / "old-profiler.json").read_text()
CSV = (SAMPLES / "old-profiler.csv").read_text()
FLOPS, LOADED = 2 * 512**3, 33_554_432


def edited(call=lambda call: None, **top):
    document = json.loads(JSON) | top
    for entry in document["calls"]:
        call(entry)
    return json.dumps({key: value for key, value in document.items() if value is not None})


@pytest.mark.parametrize("text", [JSON, CSV, edited(configuration=None)], ids=len)
def test_calls_are_merged_and_columns_keep_their_meaning(tmp_path, text):
    report = opened(tmp_path, text)
    assert "rules of TVM's removed profiler" in report.label
    assert any("accessed_bytes" in warning for warning in report.warnings)
    assert report.wall_time_us is None
    assert report.machine.peak_gflop_per_s("float32") == approx(100, rel=1e-4)
    assert report.machine.peak_gbyte_per_s("DRAM") == approx(20, rel=1e-4)
    assert [(row.name, row.kind, row.calls, row.total_time_us) for row in report._data.rows] == [
        ("vm_mod_fused_nn_dense", "kernel", 3, 15_000),
        ("vm_mod_fused_add", "kernel", 3, 750),
        ("vm_mod_fused_add#2", "kernel", 1, 40),
        ("VM::DeviceCopy", "copy", 1, 30),
        ("VM::AllocStorage", "alloc", 3, 12),
        ("VM::AllocTensor", "alloc", 3, 3),
        ("VM::LoadConst", "vm", 1, 2),
    ]
    assert report._data.sequence == (0, 1, 0, 1, 0, 1, 2)
    assert report.to_dataframe().time_pct.sum() == approx(100)

    dense, add, small, copy, *_ = report._data.rows
    assert (dense.time_us, dense.time_iqr_us, dense.samples) == (5000, 2500, 3)
    assert (dense.flops, dense.accessed_bytes, dense.intensity) == (FLOPS, LOADED, 8)
    assert (dense.bytes, dense.int_ops, dense.special_ops, dense.scratch_bytes) == (None,) * 4
    assert (dense.timing, dense.count_quality, dense.bound) == ("observed", "unknown", "compute")
    assert dense.gflop_per_s == approx(53.6870912)
    assert dense.efficiency_pct == approx(53.6870912, rel=1e-4)
    assert add.bound == "memory"
    assert add.efficiency_pct == approx(100 * 3_145_728 / 250e-6 / 20e9, rel=1e-4)
    assert (small.samples, small.time_iqr_us) == (1, None)
    assert (copy.flops, copy.bound, copy.efficiency_pct) == (None,) * 3


@pytest.mark.parametrize(
    "key",
    ["Estimated Peak FMA FLOP/s", "Estimated Peak FLOP/s", "Estimated Peak FLOP/s (float32 FMA)"],
)
def test_the_peaks_of_every_version_are_found(tmp_path, key):
    peaks = {key: {"ratio": 7e10}, "Estimated Peak Bandwidth (byte/second)": {"ratio": 3e10}}
    text = edited(
        lambda call: call.pop("Percent of Theoretical Optimal", None),
        configuration=peaks | {"Number of threads": {"count": 6}},
    )
    report = opened(tmp_path, text)
    assert (report.machine.peak_gflop_per_s(), report.machine.peak_gbyte_per_s()) == (70, 30)
    assert report.machine.threads == 6
    assert report._data.rows[0].roof_time_us == approx(FLOPS / 70e3)


def test_a_call_keeps_its_own_peak_where_the_file_names_another_type(tmp_path):
    peaks = {"Estimated Peak FLOP/s (float16 FMA)": {"ratio": 3e11}}
    dense = opened(tmp_path, edited(configuration=peaks))._data.rows[0]
    assert (dense.compute_roof, dense.peak_gflop_per_s) == ("float32", approx(100))


@pytest.mark.parametrize("calls", [4, 15])
def test_the_first_version_left_the_time_out_of_its_percent(tmp_path, calls):
    def forget_time(call):
        if call.get("Bound") == {"string": "compute"}:
            call["Percent of Theoretical Optimal"] = {"ratio": 100 * FLOPS / 1e11}

    text = edited(forget_time, configuration=None, calls=json.loads(JSON)["calls"][:calls])
    report = opened(tmp_path, text)
    assert report.machine.peak_gflop_per_s() == approx(100)
    assert report._data.rows[0].efficiency_pct == approx(53.6870912)


@pytest.mark.parametrize("text", [JSON, CSV], ids=len)
@pytest.mark.parametrize("device", ["cuda0", "opencl0", "metal0", "rocm1", "vulkan0", "webgpu0"])
def test_a_gpus_report_is_no_cpus(tmp_path, text, device):
    data = opened(tmp_path, text.replace("cpu0", device))._data
    assert (data.machine.kind, data.machine.threads) == ("gpu", None)
    assert (data.rows[0].bytes, data.rows[0].accessed_bytes) == (LOADED, None)
    assert not [warning for warning in data.warnings if "CPU" in warning]


def test_pinned_memory_is_the_cpus(tmp_path):
    assert opened(tmp_path, CSV.replace("cpu0", "cuda_host0"))._data.machine.kind == "cpu"


def test_a_roof_that_bound_no_call_of_a_csv_stays_unknown(tmp_path):
    text = "".join(line for line in CSV.splitlines(keepends=True) if "dense" not in line)
    add = opened(tmp_path, text)._data.rows[0]
    assert add.peak_gflop_per_s is None
    assert add.peak_gbyte_per_s == approx(20, rel=1e-4)


def test_a_plain_profile_has_times_alone(tmp_path):
    text = 'Count,Device,Duration (us),Name,Percent\n1,"cpu0",12.5,"add",80\n1,"cpu0",1,"NA",8\n'
    rows = opened(tmp_path, text)._data.rows
    assert [(r.name, r.time_us, r.flops) for r in rows] == [("add", 12.5, None), ("NA", 1, None)]


@pytest.mark.parametrize("word", ["nan", "-nan", "inf"])
def test_bare_nan_and_inf_are_unknown(tmp_path, word):
    head, tail = JSON.split('"FLOP/s":{"ratio":', 1)
    text = head + '"FLOP/s":{"ratio":' + word + tail[tail.index("}") :]
    assert opened(tmp_path, text)._data == opened(tmp_path, JSON)._data
    text = CSV.replace("5.36871e+10", word)
    assert text != CSV
    assert opened(tmp_path, text)._data.rows[0].gflop_per_s == approx(53.6870912)


def test_a_spreadsheet_may_have_left_the_points_in_scientific_numbers(tmp_path):
    table = csv.reader(CSV.splitlines())
    table = [[c if "e+" in c else c.replace(".", ",") for c in line] for line in table]
    assert opened(tmp_path, joined(table, delimiter=";"))._data == opened(tmp_path, CSV)._data


def test_damage_is_named(tmp_path):
    text = edited(lambda call: call.update({"Duration (us)": {"microseconds": "x"}}))
    assert "`calls[0].Duration (us)` is 'x'" in refusal(tmp_path, text)
    assert "calls[0].Name" in refusal(tmp_path, edited(lambda call: call.pop("Name")))
    assert "`Name`" in refusal(tmp_path, CSV.replace('"VM::LoadConst"', ""))
    assert "truncated" in refusal(tmp_path, JSON[:-200])
    assert "truncated" in refusal(tmp_path, CSV[:-20])
    assert "line 4: `Duration (us)`" in refusal(tmp_path, CSV.replace(",5000,", ",5 ms,"))


def test_an_old_report_can_be_saved_in_both_of_our_formats(tmp_path):
    old = opened(tmp_path, JSON)
    old.save(tmp_path / "a.json")
    old.to_csv(tmp_path / "a.csv")
    assert rl.load(tmp_path / "a.json")._data == old._data
    assert rl.load(tmp_path / "a.csv").to_dataframe().equals(old.to_dataframe())
