import numpy as np
from onnx import numpy_helper, parser
from tvm import relax

from tvm_roofline_widget.models.onnx.node import Operator
from tvm_roofline_widget.models.onnx.operators.table import OPERATORS

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def model_of(text, domains="", **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21{domains}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


X, W1, W2 = normal(5, 8), normal(8, 16), normal(16, 4)


def two_layers():
    text = """g (float[rows,8] x) => (float[rows,4] y) {
        [fc1] a = MatMul(x, w1)  [act] b = Relu(a)  [fc2] c = MatMul(b, w2)  [head] y = Tanh(c) }"""
    return model_of(text, w1=W1, w2=W2 / 20)


def import_wrongly(monkeypatch, operator="Relu", convert=relax.op.abs):
    """Give an operator a converter that computes something else."""
    row = Operator(lambda _, node: convert(*node.inputs))
    monkeypatch.setitem(OPERATORS, ("", operator), row)
