"""What a model would take at a lower precision, against sums on paper."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from tvm.relax.frontend import nn

import tvm_roofline_widget as rl
from tests.models import matmul, warned
from tests.onnx_import.graphs import model_of
from tvm_roofline_widget.cli import main

N, WIDTH = 2048, 1024
OPERATIONS = 2 * N * WIDTH * WIDTH
CPU = {"float32": 100, "int32": 100, "int8 dot product": 400, "bfloat16 dot product": 200}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Pair(nn.Module):
    def __init__(self, dtype):
        self.up, self.down = (nn.Linear(WIDTH, WIDTH, False, dtype) for _ in range(2))

    def forward(self, x):
        return self.down(nn.relu(self.up(x)))


def pair(dtype="float32", mode="plain"):
    spec = {"x": nn.spec.Tensor([N, WIDTH], dtype), "$": {"param_mode": mode}}
    return Pair(dtype).export_tvm({"forward": spec})[0]


def cpu(roofs=CPU):
    """A machine file, as a user would type it."""
    file = Path("machine.json")
    file.write_text(
        json.dumps({"kind": "cpu", "peak_gflop_per_s": roofs, "peak_gbyte_per_s": 1000})
    )
    return file


def products(report):
    table = report.to_dataframe()
    return table[table.function.str.contains("matmul")]


def weight_bytes(report):
    memory = report.memory()
    return memory[memory.kind == "weight"].bytes.sum()


@pytest.mark.parametrize("mode", ["plain", "packed"])
@pytest.mark.parametrize(("precision", "width"), [("int8", 1), ("bfloat16", 2)])
def test_products_meet_the_higher_roof_and_the_weights_shrink(precision, width, mode):
    report = rl.estimate(pair(mode=mode), cpu(), precision=precision)
    (row,) = products(report).itertuples()
    roof = f"{precision} dot product"
    assert (row.calls, row.compute_roof, row.layer) == (2, roof, "up, down")
    assert row.roof_time_us == pytest.approx(OPERATIONS / CPU[roof] / 1e3)
    assert weight_bytes(report) == pytest.approx(2 * width * WIDTH**2, rel=0.03)
    assert warned(report, f"2 of its 2 layers with weights in {precision}")


def test_a_preset():
    """NVIDIA gives 989 TFLOP/s for float16 and 1979 for int8."""
    half, byte = (rl.estimate(pair("float16"), "h100-sxm", precision=p) for p in (None, "int8"))
    assert products(byte).peak_gflop_per_s.unique().tolist() == [pytest.approx(1979e3, rel=1e-3)]
    assert weight_bytes(byte) == pytest.approx(weight_bytes(half) / 2, rel=0.03)
    assert warned(rl.estimate(pair("float16"), "h100-sxm", precision="bfloat16"), "none changes")


def test_the_one_int8_peak_of_a_typed_machine_is_that_of_its_products():
    report = rl.estimate(pair(), cpu({"float32": 48, "int8": 190}), precision="int8")
    assert products(report).peak_gflop_per_s.tolist() == [190]


def test_a_machine_without_the_instruction_saves_only_bytes():
    report = rl.estimate(pair(), cpu({"float32": 100}), precision="bfloat16")
    assert products(report).compute_roof.tolist() == ["float32"]
    assert warned(report, "no roof for products of bfloat16")


def test_an_onnx_model_whose_weights_are_not_there(tmp_path, capfd):
    weights = {"w": np.ones((512, 256, 3, 3), "float32"), "d": np.ones((512, 1, 3, 3), "float32")}
    nodes = "[dense] a = Conv<pads=[1,1,1,1]>(x, w) [depthwise] y = Conv<group=512>(a, d)"
    model, file = (
        model_of("float[1,256,14,14] x", "float[] y", nodes, **weights),
        tmp_path / "m.onnx",
    )
    onnx.save(model, file, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    report = rl.estimate(file, cpu(), precision="int8")
    table = report.to_dataframe()
    roofs = table[table.function.str.contains("conv")].set_index("layer").compute_roof
    assert roofs.to_dict() == {"dense": "int8 dot product", "depthwise": "float32"}
    assert weight_bytes(report) == pytest.approx(512 * 9 * (256 + 4), rel=0.01)
    assert main([str(file), "--estimate", "--machine", "h100-sxm", "--precision", "int8"]) == 0
    assert "1 of its 2 layers" in " ".join(capfd.readouterr().out.split())


def test_kernels_and_unknown_types_are_refused():
    with pytest.raises(rl.RooflineError, match="is for a model"):
        rl.estimate(matmul(8, 8, 8), cpu(), precision="int8")
    with pytest.raises(rl.RooflineError, match="Did you mean 'int8'"):
        rl.estimate(pair(), cpu(), precision="Int8")
