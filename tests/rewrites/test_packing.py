"""Constant weights in the layout that a schedule has chosen."""

import numpy as np
import pytest
import tvm
from tvm import relax

from tests.models import module_of
from tests.optimize.helpers import W1, X, run
from tests.rewrites.helpers import constant_bytes
from tests.rules.helpers import AVX2
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.optimizer.replay import put_kernel
from tvm_roofline_widget.optimizer.rewrites.calls import all_calls
from tvm_roofline_widget.optimizer.rewrites.fusion import kernels_for_operators
from tvm_roofline_widget.optimizer.rewrites.packing import (
    Packing,
    constant_parameters,
    pack,
    pack_constants,
)
from tvm_roofline_widget.optimizer.rules.candidates import candidates


def test_panels_follow_each_other_and_zeros_fill_the_last():
    matrix = np.array([[1, 2, 3], [4, 5, 6]])
    assert pack(matrix, Packing(0, 1, 2)).tolist() == [[[1, 2], [4, 5]], [[3, 0], [6, 0]]]
    assert pack(matrix, Packing(0, 0, 2)).tolist() == [[[1, 4], [2, 5], [3, 6]]]


def products(*weights):
    """The sum of `x` times each weight, with one kernel for all. None stands for an argument."""

    def build(x, w):
        first, *rest = (relax.op.matmul(x, w if each is None else each) for each in weights)
        return sum(rest, first)

    return kernels_for_operators(module_of(build, x=(X.shape, "float32"), w=(W1.shape, "float32")))


def test_a_parameter_is_constant_only_if_it_is_in_every_call():
    assert constant_parameters(products(relax.const(W1), relax.const(-W1)))["matmul"] == {1}
    assert constant_parameters(products(relax.const(W1), None))["matmul"] == set()


def test_an_exported_kernel_keeps_its_parameters():
    module = products(relax.const(W1))
    module["matmul"] = module["matmul"].with_attr("global_symbol", "matmul")
    assert "matmul" not in constant_parameters(module)


def test_each_weight_is_packed_once():
    tied = relax.const(W1)
    module = products(tied, relax.const(W1[::-1].copy()), tied)
    arguments = [TensorSpec("float32", shape) for shape in (X.shape, W1.shape, (12, 64))]
    candidate = next(candidates(module["matmul"], arguments, AVX2, {1}))
    assert candidate.packings
    put_kernel(module, "matmul", candidate.schedule.mod["main"])
    module = pack_constants(module, {"matmul": candidate.packings})
    calls = [c for c in all_calls(module) if c.args[0].name_hint == "matmul"]
    assert len(calls) == 3
    assert len({call.args[1].fields[1] for call in calls}) == 2
    expected = X @ (2 * W1 + W1[::-1])
    np.testing.assert_allclose(run(module, X, W1), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [12, tvm.tirx.Var("n", "int64")], ids=["static", "dynamic"])
def test_a_lookup_reads_the_packed_weight_that_it_shares(rows):
    table, ids = relax.const(W1), np.arange(12) * 7 % 32

    def build(x, ids):
        return relax.op.matmul(x, table) + relax.op.take(table, ids, axis=0)

    module = kernels_for_operators(module_of(build, x=(rows, 32), ids=((rows,), "int64")))
    constants = constant_parameters(module)
    assert (constants["matmul"], constants["take"]) == ({1}, set())
    arguments = [TensorSpec("float32", shape) for shape in (X.shape, W1.shape, (12, 64))]
    candidate = next(candidates(module["matmul"], arguments, AVX2, {1}))
    assert candidate.packings
    put_kernel(module, "matmul", candidate.schedule.mod["main"])
    module = pack_constants(module, {"matmul": candidate.packings})
    assert constant_bytes(module) == W1.nbytes
    np.testing.assert_allclose(run(module, X, ids), X @ W1 + W1[ids], rtol=1e-4, atol=1e-4)


def test_a_weight_that_two_products_read_is_packed_by_neither():
    weight = relax.const(W1)

    def build(x, y):
        return relax.op.concat([relax.op.matmul(x, weight), relax.op.matmul(y, weight)])

    constants = constant_parameters(kernels_for_operators(module_of(build, x=(12, 32), y=(3, 32))))
    assert constants["matmul"] == constants["matmul1"] == set()
