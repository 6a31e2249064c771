"""Builds small modules, and looks at what a rewrite has made of them."""

from collections import Counter

import numpy as np
import onnx.parser
import tvm
from tvm import relax

from tests.models import module_of
from tests.optimize.helpers import run
from tvm_roofline_widget.optimizer.rewrites.calls import all_calls, operator_of


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def taking(build, *inputs):
    return module_of(build, **{f"x{n}": (x.shape, str(x.dtype)) for n, x in enumerate(inputs)})


def onnx_model(signature, body, **weights):
    """From ONNX's text form."""
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")
    for name, value in weights.items():
        array = np.asarray(value, "float32" if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def emit(value):
    return relax.BlockBuilder.current().emit(value)


def rewritten(module, *rewrites):
    for rewrite in rewrites:
        module = rewrite(module)
    return module


def operators(module):
    return Counter(map(operator_of, all_calls(module)))


def runner(module):
    """It gives a list of arrays."""
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]

    def call(*inputs):
        result = main(*map(tvm.runtime.tensor, inputs))
        return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]

    return call


def constant_bytes(module):
    """Each tensor that the module holds counts once."""
    found = {}

    def note(expr):
        for tensor in (getattr(expr, name, None) for name in ("value", "data")):
            if isinstance(tensor, tvm.runtime.Tensor):
                found[tensor.data_ptr()] = tensor.numpy().nbytes

    for func in module.functions.values():
        if isinstance(func, relax.Function):
            relax.analysis.post_order_visit(func, note)
    return sum(found.values())


def assert_gives(module, inputs, expected):
    np.testing.assert_allclose(run(module, *inputs), expected, rtol=1e-4, atol=1e-5)


def assert_left_alone(rewrite, module):
    tvm.ir.assert_structural_equal(rewrite(module), module)


def convolved(image, weight):
    windows = np.lib.stride_tricks.sliding_window_view(image, weight.shape[2:], (2, 3))
    return np.einsum("ncyxhw,ochw->noyx", windows, weight)
