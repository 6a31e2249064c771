"""Advice on a kernel that several layers share speaks of them all."""

import pytest
from tvm import relax

from tests.advice.fixed import advice, profile

pytestmark = pytest.mark.latest_only


def dense_layers(names):
    builder = relax.BlockBuilder()
    x, *weights = (relax.Var(n, relax.TensorType((128, 128), "float32")) for n in ("x", *names))
    with builder.function("main", [x, *weights], attrs={"num_input": 1}):
        with builder.dataflow():
            for weight in weights:
                x = builder.emit(relax.op.nn.relu(relax.op.matmul(x, weight)))
            x = builder.emit_output(x)
        builder.emit_func_output(x)
    return builder.finalize()


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["fc1_weight"], "through `fc1_weight`:"),
        (["fc1_weight", "fc2_weight"], "through `fc1_weight`, `fc2_weight` in turn:"),
    ],
)
def test_it_names_the_weight_of_each_layer(names, words):
    assert words in advice(profile(dense_layers(names), 4000, pipeline="zero"))
