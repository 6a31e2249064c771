"""An estimate holds a shared weight as often as a real run does."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

import tvm_roofline_widget as rl
from tests.models import MACHINE
from tvm_roofline_widget.tvm_glue.patches import global_function

USES = 2


def model_of(step, side, weights="w"):
    """`step` takes h{i} to h{j}. Weights of one name but for a digit are equal."""
    steps = " ".join(step.format(i=i, j=i + 1, odd=i % 2) for i in range(USES))
    signature = f"g (float[1,{side}] h0) => (float[1,{side}] h{USES})"
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {signature} {{{steps}}}')
    for name in weights.split():
        values = np.random.default_rng(ord(name[0])).random((side, side), "float32") / side
        if name == "last":  # It differs from w in its last element alone.
            values = numpy_helper.to_array(model.graph.initializer[0]).copy()
            values[-1, -1] = 1
        values = values.astype("float16" if "half" in name else "float32")
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def weights_held(report, side):
    memory = report.memory()
    return memory[memory.kind == "weight"].bytes.sum() / (4 * side * side)


GEMM = "h{j} = Gemm<transB=1>(h{i}, w)"
TRANSPOSE = "t{i} = Transpose(w) h{j} = MatMul(h{i}, t{i})"
CAST = "t{i} = Cast<to=1>(half) h{j} = Gemm<transB=1>(h{i}, t{i})"
BOTH_WAYS = "m{i} = MatMul(h{i}, w) h{j} = Gemm<transB=1>(m{i}, w)"
TWO = "m{i} = Gemm<transB=1>(h{i}, w) h{j} = Gemm<transB=1>(m{i}, v)"
BOTH_ROUTES = "t{i} = Transpose(w) m{i} = MatMul(h{i}, t{i}) h{j} = Gemm<transB=1>(m{i}, w)"
SHARED = [
    (GEMM, "w", 1),
    (TRANSPOSE, "w", 1),
    (CAST, "half", 1),
    (BOTH_WAYS, "w", 2),
    (BOTH_ROUTES, "w", 1),
    (TWO, "w v", 2),
]
EQUAL = [
    ("h{j} = Gemm<transB=1>(h{i}, w{odd})", "w0 w1", 1),
    ("h{j} = MatMul(h{i}, w{odd})", "w0 w1", 1),
    (TWO.replace(", v)", ", last)"), "w last", 2),
    ("m{i} = MatMul(h{i}, w) h{j} = MatMul(m{i}, last)", "w last", 2),
]


@pytest.mark.parametrize(
    ("step", "weights", "held", "side"),
    [*((*case, 512) for case in SHARED + EQUAL), (GEMM, "w", 1, 64), (TWO, "w v", 2, 64)],
)
def test_an_estimate_holds_what_a_run_holds(step, weights, held, side):
    module = rl.import_model(model_of(step, side, weights))
    estimated = rl.estimate(module, MACHINE, pipeline="zero")
    run = rl.profile(module, machine=MACHINE, pipeline="zero", budget=0)
    assert weights_held(estimated, side) == weights_held(run, side) == held
    assert estimated.peak_memory_bytes == run.peak_memory_bytes


@pytest.mark.parametrize("side", [pytest.param(64, marks=pytest.mark.latest_only), 512])
@pytest.mark.parametrize(("step", "weights", "held"), SHARED)
def test_without_the_weights(tmp_path, step, weights, held, side):
    file = tmp_path / "m.onnx"
    onnx.save(model_of(step, side, weights), file, save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    assert weights_held(rl.estimate(file, MACHINE, pipeline="zero"), side) == held


@pytest.mark.parametrize("side", [64, 512])
def test_one_kernel_folds_all_the_weights_of_a_shape(side):
    builds = []

    def build(original, *arguments):
        builds.append(arguments)
        return original(*arguments)

    with global_function("tirx.build", build):
        report = rl.estimate(model_of(TWO, side, "w v"), MACHINE, pipeline="zero")
    assert len(builds) == 1 and weights_held(report, side) == 2


def test_on_a_gpu():
    assert weights_held(rl.estimate(model_of(BOTH_WAYS, 512), "t4"), 512) == 2


def test_two_weights_that_are_the_same_bytes_of_a_file():
    model = model_of(TWO, 512, "w v")
    for weight in model.graph.initializer:
        onnx.external_data_helper.set_external_data(weight, "absent.data", 4096, 4 * 512 * 512)
        weight.ClearField("raw_data")
    assert weights_held(rl.estimate(model, MACHINE, pipeline="zero"), 512) == 1


@pytest.mark.parametrize("side", [64, 512])
def test_the_parts_of_an_absent_weight_are_not_taken_for_equal(tmp_path, side):
    text = f"""<ir_version: 9, opset_import: ["" : 18]>
    g (float[1,{side}] x) => (float[1,{side}] y) {{
        q, k, v = Split<num_outputs=3>(w) a = MatMul(x, q) b = MatMul(a, k) y = MatMul(b, v) }}"""
    model, file = parser.parse_model(text), tmp_path / "m.onnx"
    model.graph.initializer.append(numpy_helper.from_array(np.ones((3 * side, side), "f"), "w"))
    onnx.save(model, file, save_as_external_data=True, location="m.data")
    assert weights_held(rl.estimate(file, MACHINE, pipeline="zero"), side) == 3
