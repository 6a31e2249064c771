"""Weights outside an ONNX file: behind links, damaged, or not there at all."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, numpy_helper
from tvm import relax

import tvm_roofline_widget as rl
from tests.workloads.onnx_models import F, flops, node, write

EXTERNAL = {"save_as_external_data": True, "location": "m.data"}
DENSE_FLOPS = 2 * 4 * 64 * 64


def dense(file="m.onnx"):
    weights = {"w": np.full((64, 64), 3, F)}
    return write([node("MatMul", "x w")], {"x": (F, [4, 64])}, weights, file, **EXTERNAL)


def move_behind_a_link(file, to):
    Path(to).parent.mkdir(exist_ok=True)
    Path(file).rename(to)
    Path(file).symlink_to(Path(to).absolute())


def weight_of(file):
    constants = []
    body = rl.import_model(file)["main"].body
    relax.analysis.post_order_visit(body, constants.append)
    (constant,) = (c for c in constants if type(c) is type(relax.const(0)))
    return (constant.value if hasattr(constant, "value") else constant.data).numpy()


def test_a_model_hubs_links_are_followed(shell):
    dense("snapshot/m.onnx")
    move_behind_a_link("snapshot/m.onnx", "blobs/1")
    move_behind_a_link("snapshot/m.data", "blobs/2")
    assert (weight_of("snapshot/m.onnx") == 3).all()
    assert flops(shell.report("snapshot/m.onnx")) == DENSE_FLOPS
    assert "would replace the input" in shell.refusal("snapshot/m.onnx --csv blobs/2")


def test_a_link_to_the_model_alone_or_to_its_folder(shell):
    dense("real/m.onnx")
    Path("m.onnx").symlink_to("real/m.onnx")
    Path("folder").symlink_to("real")
    assert (weight_of("m.onnx") == 3).all() and (weight_of("folder/m.onnx") == 3).all()
    assert "would replace the input" in shell.refusal("m.onnx --csv real/m.data")
    Path("real/m.data").rename("m.data")
    assert (weight_of("m.onnx") == 3).all()


def test_a_link_that_ends_elsewhere_is_refused(shell):
    dense("snapshot/m.onnx")
    move_behind_a_link("snapshot/m.data", "elsewhere/2")
    message = shell.refusal("snapshot/m.onnx")
    assert "is a link to" in message and "Copy the whole file into the model's folder" in message
    assert flops(shell.report("snapshot/m.onnx --estimate")) == DENSE_FLOPS


@pytest.mark.parametrize("location", ["../m.data", "{cwd}/m.data", "linked/m.data"])
def test_a_path_out_of_the_folder_is_refused(shell, location):
    model = onnx.load(dense(), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(cwd=Path.cwd())
    Path("inner").mkdir()
    Path("inner/linked").symlink_to(Path.cwd())
    Path("inner/m.onnx").write_bytes(model.SerializeToString())
    assert "Cannot read the weights" in shell.refusal("inner/m.onnx")


def test_weights_that_are_cut_short_or_missing_are_named(shell):
    dense()
    Path("m.data").write_bytes(bytes(100))
    assert "from 'm.data'" in shell.refusal("m.onnx")
    Path("m.data").unlink()
    assert "from 'm.data': there is no such file" in shell.refusal("m.onnx")


def block(**options):
    """Weights that the importer folds, two of one shape, one in a node, and a shape."""
    random = np.random.default_rng(0)
    q, k, v = (random.random((512, 512), F) for _ in range(3))
    nodes = [
        node("Transpose", "q.weight", "qt"),
        node("Cast", "k.weight", "kf", to=TensorProto.FLOAT),
        node("Constant", "", "v", value=numpy_helper.from_array(v)),
        *(node("MatMul", f"x {w}", f"x{w}") for w in ("qt", "kf", "v")),
        node("Add", "xqt xkf", "a"),
        node("Add", "a xv", "b"),
        node("Add", "b bias", "c"),
        node("Reshape", "c shape"),
    ]
    weights = {"q.weight": q, "k.weight": k.astype("float16"), "bias": q[0]}
    weights["shape"] = np.array([4, 256])
    return write(
        nodes, {"x": (F, [2, 512])}, weights, **EXTERNAL, convert_attribute=True, **options
    )


@pytest.mark.parametrize("pipeline", [None, "zero", relax.transform.EliminateCommonSubexpr()])
def test_an_estimate_is_the_same_without_the_weights(shell, pipeline):
    expected = rl.estimate(rl.import_model(block()), "machine.json", pipeline=pipeline)
    graph = onnx.load("m.onnx", load_external_data=False)
    Path("m.data").unlink()
    for source in ("m.onnx", graph):
        report = rl.estimate(source, "machine.json", pipeline=pipeline)
        assert flops(report) == 3 * 2 * 2 * 512 * 512 + 3 * 2 * 512
        pd.testing.assert_frame_equal(report.to_dataframe(), expected.to_dataframe())
        pd.testing.assert_frame_equal(report.memory(), expected.memory())


def test_an_external_tensor_that_sets_a_shape_is_read_or_named(shell):
    block(size_threshold=0)
    assert flops(shell.report("m.onnx --estimate")) > 0
    Path("m.data").unlink()
    assert "needs the values of 'shape'" in shell.refusal("m.onnx --estimate")


ESTIMATE_AND_MEASURE = """
import resource, tvm_roofline_widget as rl
from tvm.relax.frontend import onnx
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
before = peak()
report = rl.estimate("m.onnx", "machine.json", pipeline="zero")
print(report.peak_memory_bytes, peak() - before)
"""


@pytest.mark.slow
def test_a_gibibyte_of_weights_takes_no_memory(shell):
    nodes = [node("Transpose", f"w{n}", f"t{n}") for n in range(64)]
    nodes += [node("MatMul", f"x{n} t{n}", f"x{n + 1}") for n in range(64)]
    model = onnx.load(write([*nodes, node("Relu", "x64")], {"x0": (F, [1, 2048])}))
    for n in range(64):
        weight = model.graph.initializer.add(name=f"w{n}", dims=[2048, 2048], data_type=1)
        weight.data_location = TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="absent.data")
    Path("m.onnx").write_bytes(model.SerializeToString())
    printed = subprocess.check_output([sys.executable, "-c", ESTIMATE_AND_MEASURE], text=True)
    estimated, used = map(int, printed.split())
    assert estimated == pytest.approx(1 << 30, rel=0.001) and used < 1 << 29
