"""Puts each algorithm's kernel into a model, and holds the model against NumPy."""

import numpy as np
import tvm
from tvm import relax

from tests.rewrites.helpers import rewritten
from tests.rules.helpers import AVX2
from tvm_roofline_widget.measure.machine.targets import host_target
from tvm_roofline_widget.optimizer.algorithms.table import algorithm_proposals
from tvm_roofline_widget.optimizer.algorithms.variant import Setting
from tvm_roofline_widget.optimizer.kernels.proposals import freedoms_in
from tvm_roofline_widget.optimizer.plan import Plan
from tvm_roofline_widget.optimizer.replay import kernels_in
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES


def size(name):
    return tvm.tirx.Var(name, "int64")


def proposals(module, algorithm, cpu=AVX2, skip=()):
    """The rewritten model, a kernel's name and an implementation, for each variant of that."""
    module = rewritten(module, *(each for name, each in REWRITES.items() if name not in skip))
    freedoms = freedoms_in(module, ())
    for name, func in kernels_in(module).items():
        setting = Setting(cpu, freedoms[name].constants, freedoms[name].small_sums)
        for found in algorithm_proposals(func, setting):
            if found.origin.startswith(algorithm):
                yield module, name, found


def versions(module, algorithm, cpu=AVX2, skip=()):
    """The model once for each variant of that algorithm. It runs here, whatever `cpu` is."""
    for each, name, found in proposals(module, algorithm, cpu, skip):
        yield Plan(kernels=kernels_in(each), implementations={name: found}).implement(each)


def assert_all_give(module, algorithm, cases, cpu=AVX2, skip=(), tolerance=2e-5):
    """`cases` are pairs of inputs and the right output."""
    found = list(versions(module, algorithm, cpu, skip))
    assert found, f"{algorithm} does not fit"
    for version in found:
        main = relax.VirtualMachine(tvm.compile(version, host_target()), tvm.cpu())["main"]
        for inputs, expected in cases:
            result = main(*map(tvm.runtime.tensor, inputs)).numpy()
            typical = np.sqrt(np.nanmean(np.square(expected))) if expected.size else 0
            assert result.shape == expected.shape
            np.testing.assert_allclose(result, expected, tolerance, tolerance * typical)


def windows(image, taps, stride=1, pads=(0, 0, 0, 0), dilation=1, fill=0.0):
    """Of NCHW images in float64: (image, channel, y, x, tap down, tap across)."""
    around = (0, 0), (0, 0), pads[::2], pads[1::2]
    padded = np.pad(image.astype("float64"), around, constant_values=fill)
    spans = [dilation * (n - 1) + 1 for n in taps]
    found = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return found[:, :, ::stride, ::stride, ::dilation, ::dilation]


def convolution(image, weight, **window):
    return np.einsum("ncyxhw,ochw->noyx", windows(image, weight.shape[2:], **window), weight)
