import numpy as np
import tvm

from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.measure.machine.targets import host_target
from tvm_roofline_widget.optimizer.rewrites.packing import pack
from tvm_roofline_widget.optimizer.rules.cpu import Cpu

NEON, AVX2, AVX512 = Cpu(128, 32, 1 << 19, 4), Cpu(256, 16, 1 << 19, 1), Cpu(512, 32, 1 << 20, 2)


def arguments_of(drawn):
    return [TensorSpec(str(a.dtype), a.shape) for a in (*drawn.inputs, drawn.expected)]


def assert_right(candidate, drawn):
    """On this CPU, whichever CPU it was made for."""
    inputs = list(drawn.inputs)
    for each in candidate.packings:
        inputs[each.parameter] = pack(inputs[each.parameter], each)
    output = tvm.runtime.tensor(np.full_like(drawn.expected, 99))
    library = tvm.tirx.build(candidate.schedule.mod, host_target())
    library(*map(tvm.runtime.tensor, inputs), output)
    tolerance = 2e-4 if output.numpy().dtype.kind == "f" else 0
    np.testing.assert_allclose(
        output.numpy(), drawn.expected, tolerance, tolerance, err_msg=str(candidate.schedule.trace)
    )
