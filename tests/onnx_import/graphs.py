"""Small ONNX graphs from text, and their results here and in ONNX Runtime."""

import ast
import re

import numpy as np
import onnxruntime
import tvm
from onnx import numpy_helper, parser
from tvm import relax

import tvm_roofline_widget as rl


def model_of(inputs, outputs, nodes, opset=18, functions="", **weights):
    """In `nodes`, `#3`, `#0.5` and `#[1,2]` are constants of int64 or float32."""

    def named(match):
        values = np.array(ast.literal_eval(match[1]))
        name = f"literal{len(weights)}"
        weights[name] = values.astype("float32" if values.dtype.kind == "f" else "int64")
        return name

    nodes = re.sub(r"#(\[.*?\]|-?[\d.]+)", named, nodes)
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>'
    model = parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {nodes} }} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype("float32")


def ints(*values):
    return np.array(values, "int64")


def compiled(module, fused=False):
    """A function from arrays to a list of arrays."""
    module = relax.get_pipeline("zero")(module) if fused else module
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]

    def run(*inputs):
        results = main(*map(tvm.runtime.tensor, inputs))
        is_one = isinstance(results, tvm.runtime.Tensor)
        return [result.numpy() for result in ([results] if is_one else results)]

    return run


def reference(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), inputs, strict=True)})


def fixed(model, *inputs):
    """The import of a model at the shapes of those inputs."""
    pairs = zip(model.graph.input, inputs, strict=True)
    return rl.import_model(model, {info.name: x.shape for info, x in pairs})


def assert_agrees(model, *samples, fused=False, also_fixed=True):
    """Hold a model against ONNX Runtime: with open sizes at each sample, and fixed at the first."""
    module = rl.import_model(model)
    run = compiled(module, fused)
    runs = [(run, sample) for sample in samples]
    if also_fixed:
        runs.append((compiled(fixed(model, *samples[0]), fused), samples[0]))
    for function, sample in runs:
        results = zip(model.graph.output, function(*sample), reference(model, *sample), strict=True)
        for info, got, expected in results:
            where = f"{info.name} at {[x.shape for x in sample]}"
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), where
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5, err_msg=where)
    return module


def calls(module):
    """The names of the operators and kernels that `main` calls."""
    text = module["main"].script()
    return re.findall(r"= R\.(?:call_tir\()?((?!null_value|call_pure|match_cast)[a-z_.\d]+)", text)
