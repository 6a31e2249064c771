"""`tvm-roofline model.so`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tvm

import tvm_roofline_widget as rl
from tests.libraries.helpers import expected, has_times_only, layer_flops
from tests.models import double, kernels, rows
from tests.workloads.onnx_models import FAST, F, node, write
from tvm_roofline_widget.cli import main

pytestmark = pytest.mark.latest_only


@pytest.mark.usefixtures("shell")
def test_a_new_process_prints_the_layers():
    script = Path(sys.executable).with_name("tvm-roofline")
    flags = ["--csv", "layers.csv", "--by", "layer", "--shape", "n=5", *FAST]
    assert "down" in subprocess.check_output([script, "model.so", *flags], encoding="utf-8")
    assert pd.read_csv("layers.csv", index_col="layer").total_flops["down"] == expected(5)["down"]


def test_an_onnx_models_inputs_and_layers_keep_their_names(shell):
    nodes = [node("MatMul", "in:0 w", name="/dense/MatMul")]
    rl.export(write(nodes, {"in:0": (F, ["batch", 8])}, {"w": np.ones((8, 4), F)}), "m.so")
    np.savez("x.npz", **{"in:0": np.ones((3, 8))})
    for flags in ("--shape in:0=3,8", "--shape batch=3", "--inputs x.npz"):
        assert layer_flops(shell.report(f"m.so {flags}")) == {"/dense/MatMul": 2 * 3 * 8 * 4}


def test_kernels_take_an_entry_and_inputs_with_or_without_their_tir(shell):
    named = double.with_attr("global_symbol", "double")
    rl.export(named, "k.so")
    tvm.compile(named, "llvm").export_library("b.so")
    np.savez("x.npz", np.ones(64, F), np.ones(64, F))
    assert kernels(shell.report("k.so --entry double --inputs x.npz")).flops["double"] == 64
    assert rows(shell.report("b.so --entry double --inputs x.npz")).time_us.notna()["double"]


def test_a_bare_model_has_times(shell):
    np.savez("x.npz", x=np.ones((3, 8)))
    assert has_times_only(shell.report("bare.so --inputs x.npz"))


def test_two_libraries_are_compared(shell, capfd):
    assert main(["compare", "model.so", "wide.so", "--shape", "n=2", *FAST]) == 0
    assert "wide.so" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.so --fuse", "--fuse is for a model"),
        ("model.so --estimate", "not estimated"),
        ("model.so --optimize", "not estimated or optimized"),
        ("model.so --json model.so.tir.json", "would replace the input"),
        ("model.so --entry f", "It has 'forward'"),
        ("wide.so --shape n=1", "another library, which was exported as 'model.so'"),
    ],
)
def test_refusals(shell, line, message):
    shutil.copy("model.so.tir.json", "wide.so.tir.json")
    assert message in shell.refusal(line)
