"""`import_model`, and the routes that take a model as their subject."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import tvm
from onnx import helper
from tvm import relax

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tests.layers.helpers import (
    WEIGHTS_OF_TWO_BLOCKS,
    estimate,
    onnx_model,
    product_flops,
    two_blocks,
)
from tests.models import MACHINE, kernels
from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.profiler.record import record_cell
from tvm_roofline_widget.profiler.reporting import Settings


def flops_of_two_blocks(batch):
    each = {"Conv": 2 * 4 * 64 * 4 * 9, "Short": 2 * 4 * 64 * 4, "head": 2 * 4 * 10}
    return {layer: batch * each[layer.split("/")[-1]] for layer in WEIGHTS_OF_TWO_BLOCKS}


def test_a_file_is_profiled_at_the_shapes_of_its_inputs(tmp_path):
    onnx.save(two_blocks("batch"), tmp_path / "model.onnx")
    x = np.ones((3, 4, 8, 8), "float32")
    report = rl.profile(tmp_path / "model.onnx", x, machine=machine_of(CPU), budget=0)
    assert product_flops(report) == flops_of_two_blocks(3)


@pytest.mark.parametrize("shapes", [{"x": (2, 4, 8, 8)}, {"batch": (2,)}])
def test_shapes_go_by_the_models_own_names(shapes):
    assert product_flops(estimate(two_blocks("batch"), shapes=shapes)) == flops_of_two_blocks(2)


def test_a_dimension_that_is_not_fixed_stays_symbolic():
    module = rl.import_model(two_blocks("batch"))
    assert product_flops(estimate(module, shapes={"x": (5, 4, 8, 8)})) == flops_of_two_blocks(5)
    with pytest.raises(rl.RooflineError, match="unbound dimension batch"):
        estimate(two_blocks("batch"))


def test_a_recording_of_the_users_own_compile():
    with rl.record(machine=machine_of(CPU), budget=0) as recording:
        executable = tvm.compile(rl.import_model(two_blocks()), "llvm")
        x = tvm.runtime.tensor(np.ones((1, 4, 8, 8), "float32"))
        relax.VirtualMachine(executable, tvm.cpu())["main"](x)
    assert product_flops(recording.report) == flops_of_two_blocks(1)


def test_a_cell_that_ends_in_a_model():
    profile, _ = record_cell(two_blocks, Settings(CPU, 0))
    assert {layer for row in profile.data.rows for layer in row.layers} > {*WEIGHTS_OF_TWO_BLOCKS}


@pytest.mark.latest_only
def test_layers_come_back_from_a_child_process():
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"], "/embed")]
    model = onnx_model(nodes, {"ids": (4,)}, {"table": (16, 8)})
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    table = rl.profile(model, machine=machine_of(CPU), budget=0).to_dataframe()
    assert set(table.query("kind == 'kernel'")["layer"]) == {"/embed"}


def test_nodes_with_no_name_in_both_arms_of_an_if():
    def arm(weight):
        node = helper.make_node("MatMul", ["x", weight], [f"by_{weight}"])
        result = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, (2, 8))
        return helper.make_graph([node], weight, [], [result])

    nodes = [
        helper.make_node("If", ["c"], ["z"], then_branch=arm("a.w"), else_branch=arm("b.w")),
        helper.make_node("Softmax", ["z"], ["y"]),
    ]
    model = onnx_model(nodes, {"x": (2, 8), "c": ()}, {"a.w": (8, 8), "b.w": (8, 8)})
    model.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.BOOL
    assert sorted(", ".join(kernels(rl.estimate(model, MACHINE)).layer).split(", ")) == [
        "a",
        "b",
        "y",
    ]


@pytest.mark.parametrize(
    ("source", "shapes", "words"),
    [
        (3, None, "cannot be imported"),
        ("no such file.onnx", None, "Cannot read 'no such file.onnx'"),
        (onnx.ModelProto(), None, "not a whole ONNX model"),
        (two_blocks(), {"z": (1,)}, "no input or dimension 'z'"),
        (two_blocks(), {"x": (2, 4, 8, 8)}, "given as 2, but is 1"),
        (two_blocks(), [1, 4, 8, 8], "maps input names to shapes"),
    ],
    ids=range(6),
)
def test_bad_input(source, shapes, words):
    with pytest.raises(rl.RooflineError, match=words):
        rl.import_model(source, shapes)


def test_the_users_model_is_left_as_it_was():
    model = two_blocks("batch")
    rl.import_model(model, {"batch": (2,)})
    assert model == two_blocks("batch")


@pytest.mark.latest_only
def test_telling_a_model_from_other_values_imports_no_framework():
    code = (
        "import sys, tvm\nbefore = set(sys.modules)\n"
        "from tvm_roofline_widget.models.loading import is_workload_source as is_source\n"
        "assert not is_source(3) and not {'torch', 'onnx'} & (set(sys.modules) - before)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
