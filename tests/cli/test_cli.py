"""`tvm-roofline`: its table, files, exit codes and one-line errors."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels
from tvm_roofline_widget.cli import main
from tvm_roofline_widget.core.rows import ReportData, Row
from tvm_roofline_widget.report.files.machine_file import save_machine

FAST = ["--machine", "machine.json", "--budget", "0.05"]


def write_model(file, activation="Relu"):
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["in:0", "w"], ["y"]),
            helper.make_node(activation, ["y"], ["z"]),
        ],
        "dense",
        [helper.make_tensor_value_info("in:0", TensorProto.FLOAT, ["batch", 32])],
        [helper.make_tensor_value_info("z", TensorProto.FLOAT, ["batch", 16])],
        [numpy_helper.from_array(np.ones((32, 16), "float32"), "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), file)


def write_report(file, time_us, spread_us=0.5, samples=100):
    row = Row("k", "k", "", 1, "kernel", time_us, spread_us, samples, time_us, 100.0, "in_model")
    if time_us is None:
        row = dataclasses.replace(row, time_pct=None, timing="none")
    rl.Report(ReportData((row,), MACHINE)).save(file)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_machine(MACHINE, "machine.json")
    write_model("m.onnx")


def test_table_and_files(capfd):
    files = ["--csv", "k.csv", "--html", "k.html", "--json", "k.json"]
    assert main(["m.onnx", "--shape", "in:0=4,32", *files, *FAST]) == 0
    assert "matmul" in capfd.readouterr().out
    assert kernels(rl.load("k.json")).flops.to_dict() == {"matmul": 4096, "relu": 64}
    assert pd.read_csv("k.csv").flops.sum() == 4160
    assert "matmul" in Path("k.html").read_text(encoding="utf-8")


def test_fuse_and_a_dimension_by_name():
    assert main(["m.onnx", "--shape", "batch=8", "--fuse", "--json", "k.json", *FAST]) == 0
    assert kernels(rl.load("k.json")).flops.to_dict() == {"fused_matmul_relu": 2 * 4160}


def test_estimate():
    arguments = [
        "m.onnx",
        "--shape",
        "batch=4",
        "--estimate",
        "--machine",
        "t4",
        "--json",
        "k.json",
    ]
    assert main(arguments) == 0
    table = kernels(rl.load("k.json"))
    assert set(table.timing) == {"none"} and table.flops.sum() >= 4160
    assert table.peak_gbyte_per_s.iloc[0] == 320


def test_an_unwritable_file_costs_nothing_else(capfd):
    assert (
        main(["m.onnx", "--shape", "batch=4", "--json", "no/k.json", "--csv", "k.csv", *FAST]) == 2
    )
    printed = capfd.readouterr()
    assert "matmul" in printed.out and "no/k.json" in printed.err and Path("k.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "MODEL.onnx"),
        (["missing.onnx"], "No such file"),
        (["."], "directory"),
        (["cut.onnx"], "not a whole ONNX model"),
        (["garbled.onnx"], "is not UTF-8 text"),
        (["empty.onnx"], "not a whole ONNX model"),
        (["machine.json"], "Cannot load 'machine.json'"),
        (["bad.csv"], "tvm-roofline: Cannot load 'bad.csv': "),
        (["odd.onnx", "--shape", "batch=1"], "Frobnicate"),
        (["m.onnx"], "unbound dimension batch. Fix its shape, as in --shape in:0=1,32"),
        (["m.onnx", "--shape", "x=1,32"], "no input or dimension 'x'. It has in:0, batch"),
        (["m.onnx", "--shape", "in:0=1,31"], "given as 31, but is 32"),
        (["m.onnx", "--shape", "in:0=1"], "has 2 dimensions"),
        (["m.onnx", "--shape", "batch=1,2"], "one size"),
        (["m.onnx", "--shape", "in:0=1x32"], "not like NAME=1,32"),
        (["m.onnx", "--budget", "-1"], "0 or more"),
        (["m.onnx", "--estimate"], "needs --machine"),
        (["m.onnx", "--estimate", "--machine", "h900"], "h100-sxm"),
        (["compare", "m.onnx", "m.onnx"], "m.onnx"),
        (["compare", "a.json"], "B.json"),
    ],
)
def test_bad_input_is_one_line(capfd, arguments, message):
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:900])
    Path("empty.onnx").touch()
    Path("garbled.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"MatMul", b"Mat\xfful"))
    Path("bad.csv").write_text("a,b\n1,2\n")
    write_model("odd.onnx", "Frobnicate")
    assert main(arguments) == 2
    printed = capfd.readouterr()
    (line,) = printed.err.splitlines()
    assert message in line and printed.out == ""


@pytest.mark.parametrize(
    ("after", "limit", "status"),
    [
        ((1300.0,), "10", 1),
        ((1300.0,), "50", 0),
        ((1300.0,), None, 0),
        ((1050.0,), "10", 0),
        ((500.0,), "10", 0),
        ((1200.0, 900.0, 4), "10", 2),
        ((1050.0, 900.0, 4), "10", 2),
        ((1050.0, 20.0), "10", 2),
        ((1000.0, None, 1), "10", 2),
        ((1300.0, None, 1), "10", 2),
        ((None, None, None), "10", 2),
    ],
)
def test_compare(capfd, after, limit, status):
    write_report("a.json", 1000.0)
    write_report("b.json", *after)
    flags = ["--fail-above", limit] if limit else []
    assert main(["compare", "a.json", "b.json", *flags]) == status
    assert "k" in capfd.readouterr().out


def test_compare_needs_no_tvm():
    write_report("a.json", 1000.0)
    code = (
        "import sys; from tvm_roofline_widget.cli import main; sys.modules['tvm'] = None; "
        "sys.exit(main(['compare', 'a.json', 'a.json']))"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
