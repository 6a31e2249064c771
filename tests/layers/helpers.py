import collections

import numpy as np
import onnx
import pytest
import tvm
from onnx import helper, numpy_helper

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tvm_roofline_widget.measure.capture.saved_builds import SAVE_BUILDS, builds_of
from tvm_roofline_widget.measure.compiling import lower_relax
from tvm_roofline_widget.models.layers.sites import call_sites
from tvm_roofline_widget.models.loading import as_workload

LLVM = tvm.target.Target("llvm")
PRODUCTS = ("conv2d", "matmul")


def sites(module, pipeline=None, function="main"):
    """As `profile` and `estimate` find them."""
    return call_sites(lower_relax(as_workload(module).with_entry(function), LLVM, pipeline))[0][
        function
    ]


def compiled_sites(module, function="main", **options):
    """As a recording finds them."""
    with SAVE_BUILDS.held():
        executable = tvm.compile(module, LLVM, **options)
    return builds_of(executable.mod)[0].sites[function]


def layers(found, operators=PRODUCTS):
    return [site.layer for site in found if site.operator in operators]


def estimate(subject, pipeline=None, **options):
    return rl.estimate(subject, CPU, target="llvm", pipeline=pipeline, **options)


def product_flops(report):
    """For each layer, the FLOPs of its kernels that are a convolution or a matrix product."""
    flops = collections.Counter()
    for row in report._data.rows:
        for part in row.parts:
            if part.operator in PRODUCTS:
                flops[part.layer] += part.calls * row.flops
    return flops


def assert_roll_ups_sum(report):
    """To the table's calls and time; in an estimate, to its time at the roofs."""
    table = report.to_dataframe()
    measured = table.total_time_us.notna().any()
    column = "total_time_us" if measured else "total_roof_time_us"
    total_us = (table.calls * (table.time_us if measured else table.roof_time_us)).sum()
    for by in "layer", "operator", "entry", "run":
        lines = report.to_dataframe(by=by)
        assert lines[column].sum() == pytest.approx(total_us), by
        assert lines.calls.sum() == (1 if by == "entry" else table.calls.sum()), by


def share_with_a_layer(report, column):
    kernels = report.to_dataframe().query("kind == 'kernel'")
    by_layer = report.to_dataframe(by="layer")
    named = by_layer[by_layer["layer"] != "(other)"][column].sum()
    if column == "total_roof_time_us":
        return named / (kernels["calls"] * kernels["roof_time_us"]).sum()
    return named / kernels[column].sum()


def onnx_model(nodes, inputs, weights, output="y"):
    """With float32 inputs and seeded weights, each given by its name and shape."""
    random = np.random.default_rng(0)
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(random.random(s, "float32"), n) for n, s in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def two_blocks(batch=1):
    """Two residual blocks of one shape, which share their kernels, and a head."""
    nodes, weights, x = [], {"head.weight": (10, 4), "head.bias": (10,)}, "x"
    for n in "01":
        weights |= {f"w{n}": (4, 4, 3, 3), f"b{n}": (4,), f"short{n}": (4, 4, 1, 1)}
        nodes += [
            helper.make_node("Conv", [x, f"w{n}", f"b{n}"], [f"c{n}"], f"/b{n}/Conv", pads=[1] * 4),
            helper.make_node("Conv", [x, f"short{n}"], [f"s{n}"], f"/b{n}/Short"),
            helper.make_node("Add", [f"s{n}", f"c{n}"], [f"a{n}"], f"/b{n}/Add"),
            helper.make_node("Relu", [f"a{n}"], [f"r{n}"], f"/b{n}/Relu"),
        ]
        x = f"r{n}"
    nodes += [
        helper.make_node("GlobalAveragePool", [x], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "head.weight", "head.bias"], ["y"], transB=1),
    ]
    return onnx_model(nodes, {"x": (batch, 4, 8, 8)}, weights)


WEIGHTS_OF_TWO_BLOCKS = {
    **{f"/b{n}/Conv": f"w{n}" for n in "01"},
    **{f"/b{n}/Short": f"short{n}" for n in "01"},
    "head": "head.weight",
}
