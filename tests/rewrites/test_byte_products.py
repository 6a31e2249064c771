"""Models that come quantised, against ONNX's own evaluator. They must get dot products."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tvm_roofline_widget as rl
from tests.algorithms.helpers import assert_all_give
from tests.algorithms.test_dot_products import DOTS, HERE, drawn
from tests.onnx_import.graphs import model_of, normal
from tests.rewrites.helpers import assert_left_alone, rewritten
from tvm_roofline_widget.optimizer.rewrites.byte_products import multiply_bytes
from tvm_roofline_widget.optimizer.rewrites.constants import fold_constants
from tvm_roofline_widget.optimizer.rewrites.weights import weight_bytes, weights_of

IMAGE, ROWS, FILTERS, MATRIX = (2, 10, 7, 6), (2, 5, 37), (19, 10, 3, 2), (37, 19)
SCALES = np.linspace(0.01, 0.03, 19, dtype="float32")
WINDOW = "<pads=[1,0,2,1], strides=[2,1]>"
TYPES = [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8")]


def graph(x, result, nodes, **weights):
    kind = "float" if x.dtype == "float32" else x.dtype
    given = {name: np.asarray(value) for name, value in weights.items()}
    return model_of(f"{kind}{list(x.shape)} x", f"{result}[] y", nodes, 21, **given)


def assert_on_dot_products(model, x, tolerance=0):
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    module = rl.import_model(model)
    assert_all_give(module, DOTS, [([x], expected.astype("float64"))], HERE, (), tolerance)
    stored = weights_of(rewritten(module, fold_constants, multiply_bytes)).values()
    assert max(weight_bytes(each.ty) for each in stored) in (np.prod(FILTERS), np.prod(MATRIX))


def points(left, right):
    return {"xz": drawn(left, 1)[0], "wz": drawn(right, 19)}


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_matmul_integer(left, right):
    x, nodes = drawn(left, *ROWS), "y = MatMulInteger(x, w, xz, wz)"
    model = graph(x, "int32", nodes, w=drawn(right, *MATRIX), **points(left, right))
    assert_on_dot_products(model, x)


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_conv_integer_pads_with_the_zero_point(left, right):
    x, nodes = drawn(left, *IMAGE), f"y = ConvInteger{WINDOW}(x, w, xz, wz)"
    zeros = {"xz": drawn(left, 1)[0], "wz": drawn(right, 2)[1]}
    assert_on_dot_products(graph(x, "int32", nodes, w=drawn(right, *FILTERS), **zeros), x)


def test_qlinear_conv():
    """Powers of two leave no rounding to differ in."""
    x, nodes = drawn("uint8", *IMAGE), f"y = QLinearConv{WINDOW}(x, s, z, w, s, wz, ys, z, b)"
    scales = {"s": np.float32(1 / 64), "ys": np.float32(0.25)}
    given = {"z": np.uint8(120), "wz": np.int8(0), "b": np.arange(19, dtype="int32") * 99}
    assert_on_dot_products(
        graph(x, "uint8", nodes, w=drawn("int8", *FILTERS), **scales, **given), x
    )


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(
    ("shape", "weight", "axis", "product"),
    [
        (IMAGE, FILTERS, 0, f"y = Conv{WINDOW}(a, b)"),
        (ROWS, MATRIX, 1, "y = MatMul(a, b)"),
        ((3, 37, 1, 1), MATRIX[::-1], 0, "flat = Flatten(a) y = Gemm<transB=1>(flat, b)"),
    ],
    ids=["Conv", "MatMul", "Gemm"],
)
def test_qdq(shape, weight, axis, product, left, right):
    nodes = f"a = DequantizeLinear(x, #0.02, xz) b = DequantizeLinear<axis={axis}>(w, ws, wz) "
    x, weights = drawn(left, *shape), {"w": drawn(right, *weight), "ws": SCALES}
    assert_on_dot_products(
        graph(x, "float", nodes + product, **weights, **points(left, right)), x, 2e-5
    )


@pytest.mark.parametrize(
    ("shape", "weight", "product"),
    [(ROWS, MATRIX, "MatMulInteger"), (IMAGE, FILTERS, f"ConvInteger{WINDOW}")],
)
def test_dynamic_quantisation(shape, weight, product):
    nodes = f"q, s, z = DynamicQuantizeLinear(x) y = {product}(q, w, z)"
    x = normal(*shape)
    assert_on_dot_products(graph(x, "int32", nodes, w=drawn("int8", *weight)), x)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = DequantizeLinear(x, #0.5) b = DequantizeLinear<axis=0>(w, along) y = MatMul(a, b)",
        "a = DequantizeLinear<axis=2>(x, along) b = DequantizeLinear(w, #0.5) y = MatMul(a, b)",
        "a = Cast<to=1>(x) b = DequantizeLinear(w, #0.5) y = MatMul(a, b)",
    ],
    ids=["weights scaled along the sum", "inputs scaled along the sum", "floats"],
)
def test_a_product_whose_scales_do_not_come_out_of_the_sum_stays(nodes):
    weights = {"w": drawn("int8", *MATRIX), "along": np.linspace(1, 2, 37, dtype="float32")}
    model = graph(drawn("uint8", *ROWS), "float", nodes, **weights)
    assert_left_alone(multiply_bytes, fold_constants(rl.import_model(model)))
