import json
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tvm_roofline_widget as rl
from tests.files.helpers import NAMES, SAMPLES, example, named, opened, refusal
from tests.view.samples import kernel, report

pytestmark = pytest.mark.latest_only


def saved(tmp_path, data):
    rl.Report(data).save(tmp_path / "saved.json")
    return (tmp_path / "saved.json").read_text()


@pytest.mark.parametrize("data", [example(), report(), replace(named(NAMES), label=NAMES[0])])
def test_all_of_a_report_comes_back(tmp_path, data):
    assert opened(tmp_path, saved(tmp_path, data))._data == data


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_shell_may_have_changed_the_encoding(tmp_path, encoding):
    text = saved(tmp_path, example()).replace("\n", "\r\n")
    assert opened(tmp_path, text.encode(encoding))._data == example()


def test_a_shared_script_is_stored_once(tmp_path):
    assert saved(tmp_path, named(NAMES)).count("@T.prim_func") == 1


def test_the_json_is_strict_whatever_the_numbers(tmp_path):
    row = kernel("k", 10, 10, 1.0, intensity=math.inf, time_iqr_us=np.float64("nan"))
    text = saved(tmp_path, report(replace(row, flops=np.int64(10), time_us=np.float32(0.5))))
    (entry,) = json.loads(text, parse_constant=pytest.fail)["rows"]
    wanted = {"intensity": None, "time_iqr_us": None, "flops": 10, "time_us": 0.5}
    assert {key: entry[key] for key in wanted} == wanted


def test_what_load_would_refuse_is_not_saved_and_the_old_file_stays(tmp_path, monkeypatch):
    text = saved(tmp_path, example())
    with pytest.raises(rl.RooflineError, match=r"not saved.*rows\[0\]\.time_us"):
        saved(tmp_path, report(kernel("k", 1, 1, -1.0)))
    for module in ("report_json", "load"):
        monkeypatch.setattr(f"tvm_roofline_widget.report.files.{module}.MAX_BYTES", len(text))
    assert opened(tmp_path, saved(tmp_path, example())).label == "Example"
    with pytest.raises(rl.RooflineError, match=r"not saved.*at most"):
        saved(tmp_path, replace(example(), label="Example!"))
    assert (tmp_path / "saved.json").read_text() == text


def test_a_file_cut_anywhere_is_refused_as_truncated(tmp_path):
    text = saved(tmp_path, example()).rstrip()
    for end in range(1, len(text), 7):
        assert "truncated" in refusal(tmp_path, text[:end]), text[:end][-40:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ('{"cells": [], "nbformat": 4}', "not a report"),
        ('[{"a": 1}]', "not a report"),
        ('{"format": "tvm-roofline-machine"}', "a machine"),
        ('{"format": "tvm-roofline-report", "format_version": 3}', "format_version 3.*Upgrade"),
        ('{"a": 1,, "b": 2}', "line 1, column 9"),
        ('{"a":' + "[" * 200_000 + "]" * 200_000 + "}", "nested too deeply"),
        ("[" * 100_000, "nested too deeply"),
        ("[" * 5_000_000, "not a report"),
        ("<!doctype html><p>", "HTML"),
        ('// exported\n{"format": "tvm-roofline-report"}', "text before its JSON"),
        ("x,y\n1,2\n", "not a report"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        (b"\x1f\x8b\x08", "gunzip"),
        (bytes(range(256)) * 4000, "not a report"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_foreign_files_are_refused_with_their_cause(tmp_path, content, cause):
    with pytest.raises(rl.RooflineError, match=cause):
        opened(tmp_path, content)


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as stream:
        stream.truncate(256 * 2**20 + 1)
    with pytest.raises(rl.RooflineError, match="256 MiB"):
        rl.load(tmp_path / "huge")


def test_what_is_no_file_is_refused(tmp_path):
    for file in (tmp_path / "absent", tmp_path, "a\0b", "", None, 3):
        with pytest.raises(rl.RooflineError, match=r"Name a file|takes the path"):
            rl.load(file)


@pytest.mark.parametrize(
    ("place", "value", "field"),
    [
        (("rows", 1, "time_us"), "fast", "rows[1].time_us"),
        (("rows", 1, "time_us"), math.nan, "rows[1].time_us"),
        (("rows", 1, "calls"), True, "rows[1].calls"),
        (("rows", 1, "flops"), 1.5, "rows[1].flops"),
        (("rows", 1, "bytes"), 10**400, "rows[1].bytes"),
        (("rows", 1, "kind"), "kernal", "rows[1].kind"),
        (("rows", 1, "name"), "größe", "rows[1].name"),
        (("rows", 0, "detail", "script"), 1, "rows[0].detail.script"),
        (("rows", 0, "detail", "operators"), [1], "rows[0].detail.operators[0]"),
        (("sequence", 2), 5, "sequence[2]"),
        (("environment", "tvm"), 27, "environment.tvm"),
        (("warnings",), "text", "warnings"),
        (("machine", "compute", 0, "gflop_per_s"), 0, "compute[0].gflop_per_s"),
    ],
)
def test_a_damaged_field_is_named(tmp_path, place, value, field):
    document = json.loads(saved(tmp_path, example()))
    assert field in refusal(tmp_path, changed(document, place, value))


@pytest.mark.parametrize("key", ["time_us", "advice", "detail"])
def test_a_missing_field_is_named_even_if_rows_have_a_default_for_it(tmp_path, key):
    document = json.loads(saved(tmp_path, example()))
    del document["rows"][1][key]
    assert f"`rows[1].{key}` is missing" in refusal(tmp_path, json.dumps(document))


def changed(document, place, value):
    document = node = json.loads(json.dumps(document))
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return json.dumps(document)


def places(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 1)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def test_whatever_opens_can_be_shown_and_compared(tmp_path, recwarn):
    document = json.loads(saved(tmp_path, example()))
    good = rl.Report(example())
    outcomes = set()
    for place in places(document):
        for value in (None, 0, -1, 1e100, 5e-324, "", "\ud800", [], {}):
            try:
                loaded = opened(tmp_path, changed(document, place, value))
            except rl.RooflineError:
                outcomes.add("refused")
                continue
            outcomes.add("opened")
            assert repr(loaded) and repr(rl.compare(loaded, good))
            assert repr(rl.compare(good, loaded))
    assert outcomes == {"refused", "opened"}


def test_loading_saving_and_comparing_do_not_import_tvm(tmp_path):
    script = """
import pathlib, sys
import tvm_roofline_widget as rl
files = [*pathlib.Path(sys.argv[1]).glob("report-*"), *pathlib.Path(sys.argv[1]).glob("old-*")]
for report in map(rl.load, files):
    report.to_dataframe(), report.save("a.json"), report.to_csv("a.csv")
    rl.compare(report, rl.load("a.csv")).to_dataframe()
    report.machine.save("machine.json")
print(len(files), [name for name in sys.modules if name.split(".")[0] in ("tvm", "tvm_ffi")])
"""
    command = [sys.executable, "-c", script, str(SAMPLES)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    count, modules = done.stdout.split(maxsplit=1)
    assert int(count) >= 4
    assert modules.strip() == "[]"


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"wall_time_us": 1e200}, "less than or equal to 1e+100. "),
        ({"rows": [3]}, "`rows[0]` is 3, but must be an object. "),
    ],
)
def test_a_refusal_speaks_of_the_file_and_not_of_our_types(tmp_path, change, says):
    rl.Report(example()).save(tmp_path / "saved.json")
    document = json.loads((tmp_path / "saved.json").read_text()) | change
    assert says in refusal(tmp_path, json.dumps(document))
