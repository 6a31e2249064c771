"""A refusal lists all that is lacking, and an import says nothing else."""

import pytest
from onnx import helper

import tvm_roofline_widget as rl
from tests.onnx_import.graphs import model_of, normal

pytestmark = pytest.mark.latest_only
X = "float[batch,4] x"


def refusal(model):
    with pytest.raises(rl.RooflineError) as raised:
        rl.import_model(model)
    return str(raised.value)


def test_every_lacking_operator_is_listed_with_a_node(capfd):
    arms = "then_branch = a () => (t) { [deep] t = my.Hidden(b) }, else_branch = e () => (c) {}"
    nodes = f"""[one] a = my.Relu(x) [two] b = my.Relu(a) c = Neg(b) [three] d = my.Other(c)
        e = If(flag) <{arms}> y = Add(d, e)"""
    lines = refusal(model_of(f"{X}, bool flag", "y", nodes)).splitlines()
    assert lines[1:-1] == [
        "- my.Relu, at 'one', 'two': this operator is not supported.",
        "- my.Other, at 'three': this operator is not supported.",
        "- my.Hidden, at 'deep': this operator is not supported.",
    ]
    assert "Export the model without these" in lines[-1] and "shapes=" not in lines[-1]
    assert capfd.readouterr() == ("", "")


def test_attributes_that_would_be_ignored_are_named():
    model = model_of(X, "y", "[first] r = Relu(x) [second] y = Softmax<axis=-1>(r)")
    for node in model.graph.node:
        node.attribute.append(helper.make_attribute(f"{node.name}_setting", 2))
    message = refusal(model)
    assert "Relu, at 'first': its attribute first_setting=2 is not supported" in message
    assert "Softmax, at 'second': its attribute second_setting=2 is not supported" in message


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("[fc] y = Softmax<axis=7>(x)", "Softmax, at 'fc': "),
        ("[fc] y = MatMul(x, w)", "MatMul, at 'fc': the sizes 3 and 4 must be equal"),
        ("y = Unsqueeze(x, #[5])", "Unsqueeze, at 'y': it has the axis 5"),
        ("y = Gather<axis=1>(x, #4)", "index 4 among 4 entries"),
        ("y = Neg(missing)", "damaged: nothing in it makes 'missing'"),
        ("y = Neg(z) z = Neg(y)", "damaged: '[yz]' depends on itself"),
        ('y = Constant<value_string="text">()', "the type string is not supported"),
    ],
)
def test_a_node_that_fails_is_named(nodes, words, capfd):
    with pytest.raises(rl.RooflineError, match=words) as raised:
        rl.import_model(model_of(X, "y", nodes, w=normal(3, 3)))
    assert "shapes=" not in str(raised.value) and capfd.readouterr() == ("", "")


def test_a_function_that_calls_itself():
    function = '<domain: "my", opset_import: ["my" : 1]> Again (a) => (b) { b = my.Again(a) }'
    assert "calls itself" in refusal(model_of(X, "y", "y = my.Again(x)", functions=function))
