"""Each rewrite of the graph: what it leaves, and that the result is NumPy's."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax import const, op

from tests.models import module_of
from tests.optimize.helpers import run
from tests.rewrites.helpers import (
    assert_gives,
    assert_left_alone,
    convolved,
    floats,
    operators,
    rewritten,
    taking,
)
from tvm_roofline_widget.optimizer.rewrites.calls import all_calls, is_constant, value_of
from tvm_roofline_widget.optimizer.rewrites.constants import fold_constants
from tvm_roofline_widget.optimizer.rewrites.fusion import fuse
from tvm_roofline_widget.optimizer.rewrites.narrowing import narrow_weights
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES
from tvm_roofline_widget.optimizer.rewrites.stacks import unstack_sums
from tvm_roofline_widget.optimizer.rewrites.transposes import drop_transposes

X, W = floats(5, 7), floats(3, 7)
IMAGE, FILTERS = floats(1, 3, 9, 8), floats(6, 3, 3, 3)


def test_work_on_constants_is_done_once():
    def build(x):
        weight = op.sqrt(op.add(op.multiply(const(W), const(W)), const(1.0)))
        weight = op.exp(op.reshape(op.subtract(const(2.0), op.permute_dims(weight)), (7, 3)))
        return op.matmul(x, op.divide(weight, const(3.0)))

    module = fold_constants(taking(build, X))
    assert operators(module) == {"matmul": 1}
    assert_gives(module, [X], X @ (np.exp(2 - np.sqrt(W * W + 1).T) / 3))


def test_a_constant_that_is_only_reshaped_at_run_time_stays():
    rows = tvm.tirx.Var("rows", "int64")
    module = module_of(
        lambda x: op.add(x, op.reshape(const(X), (rows, 7))), x=((rows, 7), "float32")
    )
    assert_gives(fold_constants(module), [X], 2 * X)


def test_dropout_goes():
    module = fold_constants(taking(lambda x: op.nn.relu(op.nn.dropout(x)[0]), X))
    assert operators(module) == {"nn.relu": 1}
    assert_gives(module, [X], np.maximum(X, 0))


@pytest.mark.parametrize(("reduce", "left"), [("sum", {"add": 2}), ("max", {"maximum": 3})])
def test_a_sum_of_tensors_needs_no_stack(reduce, left):
    inputs = [X, 2 - X, X[0]]

    def build(*terms):
        stack = op.stack([op.broadcast_to(term, X.shape) for term in terms], axis=0)
        return getattr(op, reduce)(stack, axis=0)

    module = unstack_sums(taking(build, *inputs))
    assert operators(module) == {**left, "broadcast_to": 1}
    assert_gives(module, inputs, getattr(np, reduce)(np.broadcast_arrays(*inputs), axis=0))


@pytest.mark.parametrize(("stacked", "summed"), [(0, 1), (1, 0), (0, None)])
def test_a_sum_across_a_stack_stays(stacked, summed):
    module = taking(lambda x: op.sum(op.stack([x, x], axis=stacked), axis=summed), X)
    assert_left_alone(unstack_sums, module)


@pytest.mark.parametrize(
    ("least", "most", "dtype"),
    [(-128, 127, "int8"), (0, 255, "uint8"), (-255, 255, "int16"), (0, 1 << 15, "int32")],
)
def test_quantised_weights_take_the_least_room(least, most, dtype):
    x = np.linspace(0, 255, 35).astype("uint8").reshape(5, 7)
    weight = np.linspace(least, most, 21).astype("int32").reshape(7, 3)
    module = narrow_weights(taking(lambda x: op.matmul(op.astype(x, "int32"), const(weight)), x))
    (call,) = all_calls(module)
    assert is_constant(call.args[1])
    assert value_of(call.args[1]).dtype == dtype
    np.testing.assert_array_equal(run(module, x), x.astype("int32") @ weight, strict=True)


def test_a_zero_point_is_folded_into_the_narrow_weight():
    """As TVM's ONNX importer spells MatMulInteger."""
    x, weight = np.arange(35, dtype="uint8").reshape(5, 7), np.eye(7, 3, dtype="int8") * 100

    def build(x):
        wide, zero_point = (op.astype(const(v, "int8"), "int32") for v in (weight, -3))
        return op.matmul(op.astype(x, "int32"), op.subtract(wide, zero_point))

    module = rewritten(taking(build, x), fold_constants, narrow_weights)
    (call,) = all_calls(module)
    assert value_of(call.args[1]).dtype == "int8"
    np.testing.assert_array_equal(run(module, x), x.astype("int32") @ (weight + 3))


def test_floats_that_are_rounded_to_integers_stay_so():
    def build(x, w):
        return op.matmul(op.astype(x, "int32"), op.astype(w, "int32"))

    assert_left_alone(narrow_weights, taking(build, X, W.T))


@pytest.mark.parametrize("x", [X, X[0], floats(2, 5, 7)], ids=["matrix", "vector", "batch"])
@pytest.mark.parametrize("axes", [None, [1, 0], [-1, -2]])
def test_matmuls_read_a_weight_that_they_share_as_it_lies(x, axes):
    def build(x, w):
        turned = relax.BlockBuilder.current().emit(op.permute_dims(w, axes))
        return op.add(op.matmul(x, turned), op.matmul(op.abs(x), turned))

    module = drop_transposes(taking(build, x, W))
    assert "permute_dims" not in operators(module)
    assert_gives(module, [x, W], x @ W.T + abs(x) @ W.T)


@pytest.mark.parametrize("axes", [[0, 1], [-2, -1]])
def test_a_permutation_that_turns_nothing_is_no_transpose(axes):
    module = taking(lambda x, w: op.matmul(x, op.permute_dims(w, axes)), X, W.T)
    assert_left_alone(drop_transposes, module)


def test_fusion_passes_over_a_kernel_that_the_user_has_scheduled():
    module = relax.transform.LegalizeOps()(taking(lambda x: op.abs(op.exp(op.negative(x))), X))
    assert operators(fuse(module)) == {"call_tir": 1}
    (name,) = (var.name_hint for var in module.get_global_vars() if "abs" in var.name_hint)
    sch = tvm.s_tir.Schedule(module[name])
    sch.vectorize(sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])[-1])
    module[name] = sch.mod["main"].without_attr("global_symbol")
    fused = fuse(module)
    assert operators(fused) == {"call_tir": 2}
    assert tvm_ffi.structural_equal(fused[name].body, module[name].body, map_free_vars=True)
    assert_gives(fused, [X], np.exp(-X))


@pytest.mark.parametrize("on_cpu", [True, False])
def test_all_together_with_a_free_batch_size(on_cpu):
    head = floats(4, 6)

    def build(x):
        y = op.multiply(op.add(op.nn.conv2d(x, const(FILTERS)), const(1.0)), const(0.5))
        return op.matmul(op.mean(op.tanh(y), [2, 3]), op.permute_dims(const(head)))

    module = module_of(build, x=((tvm.tirx.Var("n", "int64"), 3, 9, 8), "float32"))
    before = module.script()
    faster = rewritten(module, *(r for r in REWRITES.values() if on_cpu or not r.cpu_only))
    assert module.script() == before
    for images in (IMAGE, floats(3, 3, 9, 8)):
        expected = np.tanh((convolved(images, FILTERS) + 1) / 2).mean((2, 3)) @ head.T
        assert_gives(faster, [images], expected)
