"""Whole networks, against what ONNX's own shape inference says of each node."""

import functools
import math

import onnx
import pytest
from huggingface_hub import hf_hub_download

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tests.layers.helpers import assert_roll_ups_sum, estimate, product_flops, share_with_a_layer
from tests.networks import RESNET50_FILE, fused_pipeline
from tvm_roofline_widget.api.machine import machine_of

pytestmark = pytest.mark.slow
TOKENS = 8


@functools.cache
def network(name):
    if name != "minilm":
        return onnx.load(RESNET50_FILE.with_name(f"light_{name}.onnx"))
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, (1, TOKENS), strict=True):
            dim.dim_value = size
    return model


@pytest.fixture(scope="module")
def imported():
    """Each network's module, which is imported once."""
    modules = functools.cache(lambda name: rl.import_model(network(name)))
    yield modules
    modules.cache_clear()


def minilm_products(graph):
    """ONNX cannot infer its shapes, so they come from its weights and its architecture."""
    weights = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    return {
        node.name: 2 * TOKENS * weights.get(node.input[1], TOKENS * 384)
        for node in graph.node
        if node.op_type == "MatMul"
    }


def convolutional_products(model):
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = (*graph.value_info, *graph.input, *graph.output)
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
    return {
        node.input[1].removesuffix("_w_0"): (
            2 * math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        )
        for node in graph.node
        if node.op_type in ("Conv", "Gemm")
    }


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("squeezenet", 26),
        pytest.param("resnet50", 54, marks=pytest.mark.latest_only),
        pytest.param("minilm", 48, marks=pytest.mark.latest_only),
    ],
)
def test_every_product_is_in_its_own_layer(imported, name, count, fused):
    model = network(name)
    expected = minilm_products(model.graph) if name == "minilm" else convolutional_products(model)
    assert len(expected) == count
    report = estimate(imported(name), fused_pipeline() if fused else None)
    found = product_flops(report)
    assert found.keys() == expected.keys()
    if fused:  # A kernel's bias, normalisation and activation are in its count.
        assert all(flops <= found[layer] <= 1.15 * flops for layer, flops in expected.items())
    else:
        assert found == expected
    assert share_with_a_layer(report, "total_roof_time_us") == pytest.approx(1)
    assert_roll_ups_sum(report)


@pytest.mark.parametrize("name", ["squeezenet", "minilm"])
@pytest.mark.latest_only
def test_all_of_a_runs_kernel_time_has_a_layer(imported, name):
    report = rl.profile(imported(name), machine=machine_of(CPU), budget=0)
    assert share_with_a_layer(report, "total_time_us") >= 0.95
    assert_roll_ups_sum(report)
