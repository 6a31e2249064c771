"""The peak of a run, and of its estimate, is what the C library's allocator saw."""

import numpy as np
import onnx
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests import networks
from tests.memory.allocator import peak_seen
from tests.models import MACHINE, module_of


def convolutions():
    """Fused, most of its memory is the kernels' scratch."""
    random = np.random.default_rng(0)

    def build(x):
        for inputs, outputs in (3, 8), (8, 16), (16, 4):
            kernel = relax.const(random.random((outputs, inputs, 3, 3), "float32"))
            bias = relax.const(random.random((outputs, 1, 1), "float32"))
            x = relax.op.nn.relu(relax.op.nn.conv2d(x, kernel, padding=1) + bias)
        return relax.op.nn.softmax(x)

    return module_of(build, x=(1, 3, 256, 256)), {"x": np.ones((1, 3, 256, 256), "float32")}


def encoder():
    module = networks.encoder(layers=1, hidden=128, inner=256, vocabulary=4000)
    return module, {"ids": np.ones((2, 384), "int64")}


def resnet50():
    """With weights that differ: TVM stores equal constants once, and an estimate does not."""
    model, random = onnx.load(networks.RESNET50_FILE), np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        weight = random.random(shapes[node.input[0]], "float32") / 100
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, node.output[0]))
        model.graph.node.remove(node)
    model.ir_version = 4  # from which initializers need not be inputs
    module = rl.import_model(model)
    return module, {module["main"].params[0].name: np.ones((1, 3, 224, 224), "float32")}


@pytest.mark.parametrize("fused", [False, True], ids=["unfused", "fused"])
@pytest.mark.parametrize(
    "network",
    [
        convolutions,
        pytest.param(encoder, marks=[pytest.mark.slow, pytest.mark.latest_only]),
        pytest.param(resnet50, marks=[pytest.mark.slow, pytest.mark.latest_only]),
    ],
)
def test_the_peak_is_within_5_percent(network, fused, tmp_path):
    module, inputs = network()
    pipeline = networks.fused_pipeline() if fused else "default"
    with rl.record(machine=MACHINE, budget=0) as recording:
        executable = tvm.compile(module, "llvm", relax_pipeline=pipeline)
        relax.VirtualMachine(executable, tvm.cpu())["main"](
            *map(tvm.runtime.tensor, inputs.values())
        )
    seen = peak_seen(executable, inputs.values(), tmp_path)
    shapes = {name: array.shape for name, array in inputs.items()}
    estimate = rl.estimate(module, MACHINE, "llvm", pipeline, shapes)
    for report in recording.report, estimate:
        assert report.peak_memory_bytes == pytest.approx(seen, rel=0.05)
        assert report.memory().bytes.sum() == report.peak_memory_bytes
