"""A file of each format version, as a release wrote it, must open whole for ever.

They hold one profile of permute_dims(relu(x[64, 128] @ w[128, 32] + b[32])). Those with layers hold
two fused runs of relu(relu(x[32, 64] @ w0[64, 64]) @ w1[64, 64]). That of serving
holds one layer of tests/llama.py: a prompt of 3 tokens, and 2 steps. Never rewrite them.
"""

import csv
import json
from dataclasses import astuple

import pandas as pd
import pytest

import tvm_roofline_widget as rl
from tests.files.helpers import SAMPLES, opened


@pytest.mark.parametrize("file", ["report-v1.json", "report-v2.json"])
def test_every_value_of_the_json_is_kept(file, tmp_path):
    report = rl.load(SAMPLES / file)
    report.save(tmp_path / "again.json")
    old, new = (json.loads(path.read_bytes()) for path in (SAMPLES / file, tmp_path / "again.json"))
    assert new["device"] == old.get("device")
    for key in ("label", "wall_time_us", "warnings", "environment", "sequence", "scripts"):
        assert new[key] == old[key]
    for key in ("name", "threads", "compute", "memory"):
        assert new["machine"][key] == old["machine"][key]
    for old_row, new_row in zip(old["rows"], new["rows"], strict=True):
        assert old_row.items() <= new_row.items()
    rows = report._data.rows
    assert [rows[i].name for i in report._data.sequence] == ["matmul", "add", "relu", "transpose"]
    assert "T.prim_func" in rows[0].detail.script
    assert report.label == "Dense layer"


@pytest.mark.parametrize(
    ("name", "version", "device"),
    [
        ("report-v1.csv", 1, None),
        ("report-v2.csv", 2, "AMD EPYC (znver3)"),
        ("report-v2-layers.csv", 2, "Intel(R) Xeon(R) Processor @ 2.60GHz (icelake-server)"),
    ],
)
def test_every_cell_of_the_csv_is_kept(name, version, device):
    file = SAMPLES / name
    report = rl.load(file)
    assert report.warnings == []
    with file.open(encoding="utf-8", newline="") as stream:
        lines = list(csv.DictReader(stream))
    for line, row in zip(lines, report._data.rows, strict=True):
        assert line.pop("format_version") == str(version)
        assert line.pop("device", None) == device == getattr(report._data.device, "name", None)
        values = {title: getattr(row, title) for title in line}
        assert {title: "" if v is None else str(v) for title, v in values.items()} == line


@pytest.mark.parametrize("form", ["json", "csv"])
def test_version_1_has_no_new_columns_and_keeps_its_verdicts_through_version_2(form, tmp_path):
    old = rl.load(SAMPLES / f"report-v1.{form}")
    assert old.to_dataframe()[["useful_ops", "roof_bytes"]].isna().all(axis=None)
    matmul = old._data.rows[0]
    (level,) = map(astuple, matmul.crossings)
    assert level == (matmul.memory_roof, matmul.bytes, matmul.peak_gbyte_per_s)
    assert max(matmul.compute_pct, matmul.memory_pct) == pytest.approx(matmul.efficiency_pct)
    (old.save if form == "json" else old.to_csv)(tmp_path / "again")
    assert rl.load(tmp_path / "again")._data == old._data


@pytest.mark.parametrize("column", ["useful_ops", "roof_bytes"])
def test_version_2_may_lack_a_column_that_follows_advice(column, tmp_path):
    document = json.loads((SAMPLES / "report-v2.json").read_bytes())
    for row in document["rows"]:
        del row[column]
    table = pd.read_csv(SAMPLES / "report-v2.csv", dtype=str).drop(columns=column)
    whole = rl.load(SAMPLES / "report-v2.json").to_dataframe()
    for text in (json.dumps(document), table.to_csv(index=False)):
        loaded = opened(tmp_path, text).to_dataframe()
        assert loaded.pop(column).isna().all()
        pd.testing.assert_frame_equal(loaded, whole.drop(columns=column))


@pytest.mark.parametrize(
    "file", [f"report-v{n}.{form}" for n in (1, 2) for form in ("json", "csv")]
)
def test_it_holds_the_matmul_and_can_be_drawn(file):
    report = rl.load(SAMPLES / file)
    matmul = report.to_dataframe().iloc[0]
    assert (matmul.function, matmul.flops) == ("matmul", 2 * 64 * 128 * 32)
    assert matmul.bytes == 4 * (64 * 128 + 128 * 32 + 64 * 32)
    assert report.machine.peak_gflop_per_s("float32") == matmul.peak_gflop_per_s
    assert "matmul" in repr(report)
    assert report.plot().collections


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("layers", ("waiting_pct", "runs", "timelines")),
        ("serving", ("run_tokens", "wall_observed")),
    ],
)
def test_every_value_of_the_json_with_runs_is_kept(name, keys, tmp_path):
    file = SAMPLES / f"report-v2-{name}.json"
    rl.load(file).save(tmp_path / "again.json")
    old, new = (json.loads(path.read_bytes()) for path in (file, tmp_path / "again.json"))
    for old_row, new_row in zip(old.pop("rows"), new.pop("rows"), strict=True):
        assert old_row.pop("detail").items() <= new_row["detail"].items()
        assert old_row.items() <= new_row.items()
    assert old.items() <= new.items()
    assert all(old[key] for key in keys)


def test_its_steps_have_their_own_tokens_and_counts():
    report = rl.load(SAMPLES / "report-v2-serving.json")
    runs = report.to_dataframe(by="run")
    assert runs[["tokens", "context"]].values.tolist() == [[3, 3], [1, 4], [1, 5]]
    assert runs.total_flops[2] - runs.total_flops[1] == 4 * (5 * 8 + 13)  # one more key, 4 heads
    assert "wall time, observed" in repr(report)


@pytest.mark.parametrize("key", ["run_tokens", "part_amounts"])
def test_a_list_that_does_not_pair_up_is_refused(key, tmp_path):
    document = json.loads((SAMPLES / "report-v2-serving.json").read_bytes())
    holder = next(d for d in (document, *(r["detail"] for r in document["rows"])) if key in d)
    holder[key] *= 2
    with pytest.raises(rl.RooflineError, match=key):
        opened(tmp_path, json.dumps(document))


def test_a_missing_amount_is_not_taken_for_0(tmp_path):
    document = json.loads((SAMPLES / "report-v2-serving.json").read_bytes())
    detail = next(row["detail"] for row in document["rows"] if "part_amounts" in row["detail"])
    detail["part_amounts"][0].pop()
    with pytest.raises(rl.RooflineError, match=r"part_amounts\[0\]\[2\]` is missing"):
        opened(tmp_path, json.dumps(document))


def test_its_layers_runs_and_memory_are_those_of_the_model(tmp_path):
    report, each = rl.load(SAMPLES / "report-v2-layers.json"), 2 * 32 * 64 * 64 + 32 * 64
    layers = report.to_dataframe(by="layer").set_index("layer").total_flops.dropna()
    assert layers.to_dict() == {"/block.0/MatMul": 2 * each, "/block.1/MatMul": 2 * each}
    assert report.to_dataframe(by="run").total_flops.tolist() == [2 * each] * 2
    weight, tensor = 4 * 64 * 64, 4 * 32 * 64
    held = {"weight": 2 * weight, "input": tensor, "activation": 2 * tensor, "scratch": tensor}
    assert report.memory().groupby("kind").bytes.sum().to_dict() == held
    assert report.peak_memory_bytes == sum(held.values())
    report.to_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert sum(event["name"] == "fused_matmul_relu" for event in events) == 2


def test_the_csv_with_layers_has_the_table_of_the_json():
    tables = (rl.load(SAMPLES / f"report-v2-layers.{f}").to_dataframe() for f in ("json", "csv"))
    pd.testing.assert_frame_equal(*tables)


def test_a_kernel_that_reads_only_weights_is_known_as_one():
    """An estimate of x[8, 512] @ permute_dims(w[256, 512]), where w is a weight."""
    rows = rl.load(SAMPLES / "report-v2-weights.json")._data.rows
    assert {r.name for r in rows if r.detail.only_weights} == {"transpose"}


def test_the_inside_of_a_kernel_and_the_fused_layers_are_kept(tmp_path):
    """A fused profile of the network of tests/peer/helpers.py, with a look inside its stem."""
    report = rl.load(file := SAMPLES / "report-v2-inside.json")
    report.save(again := tmp_path / "again.json")
    old, new = (json.loads(path.read_bytes()) for path in (file, again))
    assert new["fused_layers"] == old["fused_layers"] and new["fused_layers"]["skip"] == "block"
    for old_row, new_row in zip(old["rows"], new["rows"], strict=True):
        assert old_row["detail"].items() <= new_row["detail"].items()
    inside = report.kernel("fused_conv2d_subtract_divide_multiply_add1").inspect()
    stages = inside.to_dataframe(by="stage").set_index("stage")
    assert stages.flops["conv2d_nchw"] == 2 * 16 * 3 * 9 * 16 * 16
    assert stages.time_pct.idxmax() == "conv2d_nchw" and "vfmadd" in inside.assembly
