"""`shapes={"seq": range(...)}`, and sizes that are open without one."""

import numpy as np
import pytest
import tvm
from tvm.relax import op

import tvm_roofline_widget as rl
from tests.models import vm_of
from tests.optimize.helpers import W1, X, applied, outcomes, said, two_layers, use_rewrites
from tests.optimize.test_checks import relu_unless
from tests.rewrites.helpers import floats, onnx_model
from tvm_roofline_widget.models.open_sizes import other_sizes, tuning_sizes
from tvm_roofline_widget.optimizer import search
from tvm_roofline_widget.optimizer.algorithms import product
from tvm_roofline_widget.optimizer.kernels import queue
from tvm_roofline_widget.optimizer.kernels.proposals import kernel_proposals

pytestmark = pytest.mark.usefixtures("dictated")
POSITIONS = floats(80, 32)


def encoder():
    return onnx_model(
        "(float[batch,seq,32] x) => (float[batch,seq,64] y)",
        """n = Shape<start=1, end=2>(x) p = Slice(positions, zero, n, zero)
        a = Add(x, p) b = MatMul(a, w) y = Relu(b)""",
        positions=POSITIONS,
        zero=[0],
        w=W1,
    )


@pytest.mark.parametrize("inputs", [(), (floats(2, 3, 32),)], ids=["alone", "with inputs"])
def test_a_range_keeps_a_size_of_an_onnx_model_open(inputs):
    result = rl.optimize(encoder(), *inputs, shapes={"seq": range(1, 81)})
    assert "agrees with ONNX Runtime" in said(result)
    tvm.ir.assert_structural_equal(applied(result.script, rl.import_model(encoder())), result.mod)
    main = vm_of(result.mod)["main"]
    for shape in ((1, 1), (3, 17), (2, 80)):
        y = main(tvm.runtime.tensor(x := floats(*shape, 32))).numpy()
        np.testing.assert_allclose(y, np.maximum((x + POSITIONS[: shape[1]]) @ W1, 0), atol=1e-4)


@pytest.mark.latest_only
def test_another_size_can_be_fixed_beside_it():
    result = rl.optimize(encoder(), shapes={"batch": 2, "seq": range(1, 9)})
    assert list(map(str, result.mod["main"].params[0].ty.shape.values))[:2] == ["T.int64(2)", "seq"]


@pytest.mark.latest_only
def test_a_range_that_the_model_does_not_take_is_refused():
    with pytest.raises(rl.RooflineError, match=r"seq = 99"):
        rl.optimize(encoder(), shapes={"seq": range(1, 100)})


@pytest.mark.latest_only
def test_the_end_of_the_range_is_checked(monkeypatch):
    use_rewrites(monkeypatch, bad=relu_unless(lambda rows: rows > 100))
    result = rl.optimize(two_layers(tvm.tirx.Var("n", "int64")), X, shapes={"n": range(1, 200)})
    assert outcomes(result)["bad"] == "dropped"
    assert "(n = 199)" in said(result)


@pytest.mark.latest_only
def test_kernels_are_tuned_at_many_rows_one_image_and_the_middle_of_a_range(monkeypatch):
    found = []
    monkeypatch.setattr(
        search,
        "model_kernels",
        lambda *a, real=search.model_kernels: found.extend(real(*a)) or found,
    )
    rl.optimize(two_layers(tvm.tirx.Var("n", "int64"), activation=op.tanh), X[:1])
    assert [kernel.search.source.arguments[0].shape[0] for kernel in found] == [64, 64]
    found.clear()
    body, weight = "y = Conv(x, w)", floats(8, 3, 3, 3)
    model = onnx_model("(float[batch,3,32,32] x) => (float[batch,8,30,30] y)", body, w=weight)
    rl.optimize(model, shapes={"batch": range(1, 65)})
    assert {kernel.search.source.arguments[0].shape[0] for kernel in found} == {1}
    found.clear()
    model = onnx_model("(float[1,3,h,w0] x) => (float[1,8,a,b] y)", body, w=weight)
    rl.optimize(model, shapes=dict.fromkeys(("h", "w0"), range(16, 257, 16)))
    assert (1, 3, 64, 64) in {kernel.search.source.arguments[0].shape for kernel in found}


@pytest.mark.latest_only
@pytest.mark.parametrize(
    ("shapes", "says"),
    [
        ({"length": range(1, 9)}, "has no 'length'. The open sizes are 'batch', 'seq'"),
        ({"seq": range(9)}, "sizes from 1 up"),
        ({"seq": range(5, 5)}, "sizes from 1 up"),
    ],
)
def test_bad_ranges(shapes, says):
    with pytest.raises(rl.RooflineError, match=says):
        rl.optimize(encoder(), shapes=shapes)


@pytest.mark.latest_only
def test_the_sizes_that_are_chosen_lie_in_their_ranges():
    ranges = {"batch": range(1, 9), "side": range(32, 257, 32)}
    assert tuning_sizes({"batch": 1, "side": 32}, ranges) == {"batch": 1, "side": 64}
    assert tuning_sizes({"batch": 2, "side": 96}, ranges) == {"batch": 2, "side": 96}
    assert tuning_sizes({"batch": 1, "n": 12}, {}) == {"batch": 1, "n": 72}
    assert list(other_sizes({"batch": 1, "side": 128}, ranges)) == [
        *(("batch", 3), ("batch", 8), ("side", 32), ("side", 96), ("side", 256))
    ]


@pytest.mark.latest_only
@pytest.mark.parametrize("works", [True, False])
def test_rules_stand_in_only_for_an_algorithm_that_fails(monkeypatch, works):
    def zeros(*arguments, real=product.multiply):
        return real(*arguments[:6], lambda *_: tvm.tirx.const(0, "float32"))

    monkeypatch.setattr(queue, "kernel_proposals", kernel_proposals)
    monkeypatch.setattr(product, "multiply", product.multiply if works else zeros)
    steps = rl.optimize(two_layers(tvm.tirx.Var("n", "int64")), X, budget=600).steps()
    reasons = steps[steps.kind == "kernel"].reason
    assert reasons.str.match("product.*of 1 schedule" if works else "register_tile").all()
