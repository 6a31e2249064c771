"""Interchanged loops give the same bits."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import tirx
from tvm.relax import op

from tests.algorithms.helpers import convolution, size
from tests.models import module_of
from tests.rewrites.helpers import floats, runner, taking
from tvm_roofline_widget.optimizer.replay import kernels_in
from tvm_roofline_widget.optimizer.rewrites.fusion import kernels_for_operators
from tvm_roofline_widget.tvm_glue.formulas import nodes_in
from tvm_roofline_widget.tvm_glue.interchange import interchange_loops


def loop_extents(module):
    """From the outside in."""
    (func,) = kernels_in(module).values()
    return [str(loop.extent) for loop in reversed(nodes_in(func.body, tirx.For))]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_a_matmul_keeps_every_bit(dtype):
    x, w = (9 * floats(96, 200)).astype(dtype), (9 * floats(200, 250)).astype(dtype)
    plain = kernels_for_operators(taking(op.matmul, x, w))
    changed = interchange_loops(plain)
    assert loop_extents(changed) == [f"T.int64({n})" for n in (96, 200, 250)]
    (got,), (wanted,) = (runner(module)(x, w) for module in (changed, plain))
    assert got.tobytes() == wanted.tobytes()


def test_a_convolution_with_an_open_batch():
    image, weight = floats(2, 12, 17, 19), floats(10, 12, 3, 3)
    shapes = {"x": (size("n"), *image.shape[1:]), "w": weight.shape}
    plain = kernels_for_operators(module_of(lambda x, w: op.nn.conv2d(x, w, padding=1), **shapes))
    changed = interchange_loops(plain)
    assert not tvm_ffi.structural_equal(changed, plain)
    (got,) = runner(changed)(image, weight)
    np.testing.assert_allclose(got, convolution(image, weight, pads=(1,) * 4), atol=1e-4)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (op.matmul, {"x": (8, 8), "w": (8, 8)}),
        (op.matmul, {"x": ((256, 256), "float16"), "w": ((256, 256), "float16")}),
        (lambda x: op.sum(x, 1), {"x": (4096, 4096)}),
    ],
    ids=["short", "float16", "along memory"],
)
def test_what_would_not_gain_stays(build, shapes):
    plain = kernels_for_operators(module_of(build, **shapes))
    tvm.ir.assert_structural_equal(interchange_loops(plain), plain)
