"""`--inspect`, `--against` and `--sweep threads`."""

from pathlib import Path

import onnx
import pandas as pd
import pytest

import tvm_roofline_widget as rl
from tests.cli.test_cli import FAST, folder, write_model  # noqa: F401
from tests.optimize.conftest import dictated  # noqa: F401
from tests.peer.helpers import network
from tvm_roofline_widget.cli import main

pytestmark = pytest.mark.latest_only

MODEL = ["m.onnx", "--shape", "batch=512", *FAST]
AGAINST = ["--against", "onnxruntime"]


def test_a_look_is_printed_and_saved_and_a_wrong_name_costs_no_other(capfd):
    looks = ["--inspect", "matmul2", "--inspect", "matmul"]
    assert main([*MODEL, *looks, "--json", "k.json"]) == 2
    out, err = capfd.readouterr()
    assert "'matmul2'" in err and out.count("Inside ") == 1
    kept = rl.load("k.json").kernel("matmul").inspect()
    assert kept.to_dataframe().flops[0] == 2 * 512 * 32 * 16 and repr(kept) in out

    assert main(["k.json", "--inspect", "matmul"]) == 0
    assert repr(kept) in capfd.readouterr().out
    assert main(["k.json", "--inspect", "relu"]) == 2


def test_the_layers_are_printed_and_written(capfd):
    onnx.save(network(), "net.onnx")
    assert main(["net.onnx", *AGAINST, "--csv", "k.csv", "--html", "k.html", *FAST]) == 0
    out, table = capfd.readouterr().out, pd.read_csv("k.csv").set_index("layer")
    assert list(table) == ["before_us", "after_us", "speedup"]
    assert table.loc[["stem", "block", "head"]].gt(0).all(axis=None)
    assert all(layer in out for layer in table.index)
    assert "ONNX Runtime" in Path("k.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("dictated")
def test_both_take_the_faster_model_after_optimize(capfd):
    onnx.save(network(), "net.onnx")
    assert main(["net.onnx", "--optimize", *AGAINST, "--inspect", "?", "--machine", FAST[1]]) == 2
    out, err = capfd.readouterr()
    assert "ONNX Runtime's time" in out and "(layout)" in out and "fused" in err


def test_the_gate_holds_outputs_against_onnx_runtimes(capfd):
    write_model("other.onnx", "Neg")
    assert (
        main(["compare", "m.onnx", "other.onnx", *MODEL[1:], *AGAINST, "--fail-above", "1e9"]) == 1
    )
    assert "ONNX Runtime" in capfd.readouterr().out


def test_a_sweep_over_threads_names_each_limit(capfd):
    assert main([*MODEL, "--sweep", "threads=1,2"]) == 0
    assert "no parallel loop" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--against", "openvino"], "invalid choice"),
        ([*AGAINST, "--json", "k.json"], "--json is for a report"),
        ([*AGAINST, "--inspect", "matmul"], "--inspect is for a report"),
        (["--sweep", "threads=1,2", "--inspect", "matmul"], "--inspect is for one report"),
        ([*AGAINST, "--csv", "m.onnx"], "m.onnx"),
    ],
)
def test_a_refusal_names_its_flag(capfd, flags, says):
    assert main([*MODEL, *flags]) == 2
    assert says in capfd.readouterr().err
