"""A module that TVM cannot compile is refused with the layer at which it fails."""

import os

import numpy as np
import pytest
import tvm
from tvm import relax, te

import tvm_roofline_widget as rl
from tests.models import MACHINE

op = relax.op


def model(odd_one, rows=4):
    """Three layers. The second is `odd_one`, and follows a block of its own."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((rows, 8), "float32"))
    weight = relax.const(np.ones((8, 8), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            hidden = builder.emit_output(op.matmul(x, weight), "first")
        with builder.dataflow():
            spare = builder.emit(op.negative(hidden), "beside")
            odd = builder.emit(odd_one(builder, hidden), "second")
            result = builder.emit_output(op.add(op.astype(odd, "float32"), spare), "third")
        builder.emit_func_output(result)
    return builder.get()


def in_the_kernel(builder, x):
    def compute(x):
        return te.compute(
            x.shape, lambda *at: tvm.tirx.call_intrin("float32", "tirx.q_multiply_shift", x(*at))
        )

    return builder.call_te(compute, x, primfunc_name_hint="odd_kernel")


def in_legalising(builder, x):
    return op.bitwise_not(x)


@pytest.mark.parametrize("rows", [4, tvm.tirx.Var("n", "int64")])
@pytest.mark.parametrize("pipeline", [None, "zero"])
def test_a_kernel_that_fails_is_named_with_its_layer(rows, pipeline):
    with pytest.raises(rl.RooflineError) as refusal:
        rl.profile(model(in_the_kernel, rows), shapes={"x": (4, 8)}, pipeline=pipeline)
    assert f"the layer 'second', at `odd_kernel` of float32[{rows}, 8]" in str(refusal.value)
    assert "Write that layer with" in str(refusal.value)
    assert "TVM says: " in str(refusal.value)


def test_an_operator_that_fails_is_named_in_an_estimate_and_by_optimize():
    for call in (rl.optimize, lambda module: rl.estimate(module, MACHINE, "llvm")):
        with pytest.raises(rl.RooflineError, match="the layer 'second', at `bitwise_not`"):
            call(model(in_legalising))


def test_no_layer_is_blamed_for_a_pipeline_that_fails_on_anything():
    def broken(_):
        raise ValueError("It is broken")

    with pytest.raises(rl.RooflineError, match="compile the module: It is broken"):
        rl.profile(model(lambda _, x: op.exp(x)), pipeline=broken)


def test_only_the_warnings_of_tvm_are_kept_out(capfd, tmp_path):
    cube = model(lambda _, x: op.power(x, relax.const(3.0)))
    tvm.compile(cube, "llvm")
    assert "Warning: Detected pow" in capfd.readouterr().err

    def chatty(module):
        os.write(2, b"the user's own\n")
        return module

    rl.profile(cube, pipeline=chatty, budget=0, machine=MACHINE)
    assert capfd.readouterr().err == "the user's own\n"
    rl.estimate(cube, MACHINE, "llvm")
    rl.optimize(cube, budget=0, skip="fast_math")
    rl.export(cube, tmp_path / "model.so")
    assert capfd.readouterr().err == ""
