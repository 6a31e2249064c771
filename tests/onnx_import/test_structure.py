"""Branches, functions and narrow floats."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from tvm.relax.frontend.onnx import from_onnx

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels
from tests.networks import RESNET50_FILE
from tests.onnx_import.graphs import assert_agrees, calls, compiled, fixed, model_of, normal
from tvm_roofline_widget.tvm_glue.batch_norms import decompose_norms


def branch(condition, then, otherwise, outputs="y"):
    """Each arm computes the outputs' names with its own letter in front."""
    arms = [
        f"{arm} () => ({', '.join(letter + name for name in outputs.split(', '))}) {{ {nodes} }}"
        for arm, letter, nodes in (("a", "t", then), ("b", "e", otherwise))
    ]
    return f"{outputs} = If({condition}) <then_branch = {arms[0]}, else_branch = {arms[1]}>"


@pytest.mark.parametrize("fused", [False, True])
def test_nested_branches_on_data_and_on_sizes(fused):
    inner = branch("long", "tty = Slice(r, #[0], #[3])", "ety = Concat<axis=0>(r, r)", "ty")
    outer = branch("flag", f"{inner} tz = Neg(r)", "ey = Sin(r) ez = Identity(x)", "y, z")
    nodes = f"r = Abs(x) n = Size(x) long = Greater(n, #4) {outer} sum = Add(z, x)"
    model = model_of("float[n] x, bool flag", "y, sum", nodes)
    samples = [(normal(n), np.array(flag)) for n in (6, 2) for flag in (True, False)]
    assert_agrees(model, *samples, fused=fused, also_fixed=not fused)


def test_the_arms_share_no_storage_and_keep_their_layers():
    """TVM would have the second arm use the storage that the first allocates."""
    arms = "a = Neg(x) b = Exp(a) ty = Sin(b)", "c = Abs(x) d = Tanh(c) ey = Cos(d)"
    model = model_of(
        "float[6] x, bool flag", "z", f"{branch('flag', *arms)} q = Relu(y) z = Sqrt(q)"
    )
    samples = [(normal(6), np.array(flag)) for flag in (False, True)]
    module = assert_agrees(model, *samples, also_fixed=False)
    layers = set(kernels(rl.estimate(module, MACHINE)).layer)
    assert layers == {"a", "b", "ty", "c", "d", "ey", "q", "z"}


def test_only_the_branch_that_is_taken_is_checked():
    lookup = "ids = Range(#0, n, #1) ty = Gather(#[1.0,2.0,3.0], ids)"
    nodes = f"n = Size(x) short = Less(n, #4) {branch('short', lookup, 'ey = Neg(x)')}"
    assert_agrees(model_of("float[n] x", "y", nodes), (normal(6),), (normal(3),))


def test_a_branch_that_sizes_decide_is_gone_once_they_are_fixed():
    choice = branch("one", "ty = Squeeze(x, #[0])", "ey = Identity(x)")
    nodes = f"n = Shape<end=1>(x) one = Equal(n, #[1]) {choice} z = Softmax(y)"
    model = model_of("float[batch,3] x", "z", nodes)
    assert calls(fixed(model, normal(1, 3))) == ["squeeze", "nn.softmax"]
    assert calls(fixed(model, normal(2, 3))) == ["nn.softmax"]
    with pytest.raises(rl.RooflineError, match="give batch with shapes="):
        rl.import_model(model)


FUNCTIONS = """<domain: "my", opset_import: ["" : 18]>
    Gelu <slope: float = 0.5> (a, w) => (b) { [fc] m = MatMul(a, w)
                                              [act] b = LeakyRelu<alpha: float = @slope>(m) }
    <domain: "my", opset_import: ["" : 18, "my" : 1]>
    Block <tilt> (a, w) => (b) { [inner] b = my.Gelu<slope: float = @tilt>(a, w) }"""


def test_functions_are_inlined_under_their_callers_names():
    nodes = "[first] h = my.Gelu(x, w) [second] y = my.Block<tilt=0.25>(h, w)"
    model = model_of("float[2,4] x", "y", nodes, functions=FUNCTIONS, w=normal(4, 4))
    module = rl.import_model(model)
    h = (x := normal(2, 4)) @ normal(4, 4)
    y = np.where(h < 0, h / 2, h) @ normal(4, 4)
    np.testing.assert_allclose(compiled(module)(x)[0], np.where(y < 0, y / 4, y), atol=1e-5)
    layers = ", ".join(kernels(rl.estimate(module, MACHINE)).layer).split(", ")
    assert set(layers) == {"first/fc", "first/act", "second/inner/fc", "second/inner/act"}


NARROW_FLOATS = pytest.mark.parametrize(
    ("name", "dtype"), [("float16", "float16"), ("bfloat16", ml_dtypes.bfloat16)]
)


@NARROW_FLOATS
def test_narrow_floats_are_summed_in_float32(name, dtype):
    """In their own type, a sum of ones stops growing at 2,048 or at 256."""
    nodes = "y = MatMul(x, w) s = ReduceSum(x) p = Softmax(x)"
    model = model_of(f"{name}[1,4096] x", "y, s, p", nodes, w=np.ones((4096, 1), dtype))
    y, s, p = compiled(rl.import_model(model))(np.ones((1, 4096), dtype))
    assert y.dtype == s.dtype == p.dtype == dtype
    assert float(y[0, 0]) == float(s[0, 0]) == 1 / float(p[0, 0]) == 4096


@NARROW_FLOATS
@pytest.mark.parametrize(
    "operator",
    ["Attention<q_num_heads=1, kv_num_heads=1>", "com.microsoft.MultiHeadAttention<num_heads=1>"],
)
def test_the_scores_of_attention_are_not_rounded_to_narrow_floats(name, dtype, operator):
    """They are near 500, where the types' steps are 1/4 and 2, and only their differences count."""
    q, k = np.full((1, 2, 24), 10, dtype), (10 + normal(1, 6, 24) / 9).astype(dtype)
    v = normal(1, 6, 24).astype(dtype)
    inputs = f"{name}[1,2,24] q, {name}[1,6,24] k, {name}[1,6,24] v"
    model = model_of(inputs, "y", f"y = {operator}(q, k, v)", opset=23)
    (y,) = compiled(rl.import_model(model))(q, k, v)
    scores = q[0].astype(float) @ k[0].astype(float).T / 24**0.5
    weights = np.exp(scores - scores.max())
    expected = weights / weights.sum(1, keepdims=True) @ v[0].astype(float)
    assert y.dtype == dtype
    np.testing.assert_allclose(y[0].astype(float), expected, atol=2 * ml_dtypes.finfo(dtype).eps)


def test_the_default_exporters_nodes_are_named_after_their_modules():
    model = model_of("float[2] x", "y", "[node_relu_3] r = Relu(x) [node_neg] y = Neg(r)")
    for node, path in zip(model.graph.node, (["", "h", "h.0", "relu_3"], ["", "neg"]), strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(path))
    assert set(kernels(rl.estimate(model, MACHINE)).layer) == {"h.0/node_relu_3", "node_neg"}


@pytest.mark.filterwarnings("ignore:Field 'type'")
def test_a_plain_model_is_what_tvms_importer_makes_of_it():
    """So a script of `optimize` fits either."""
    nodes = """a = Conv<pads=[1,1,1,1]>(x, k, b) r = Relu(a) c = Conv(r, k, b) s = Sigmoid(c)
        m = Mul(c, s) p = MaxPool<kernel_shape=[2,2]>(m) g = GlobalAveragePool(p) f = Flatten(g)
        h = Gemm<transB=1>(f, w, b) t = Tanh(h) y = Gemm(t, w, b)"""
    weights = {"k": normal(4, 4, 3, 3), "b": normal(4), "w": normal(4, 4)}
    model = model_of("float[1,4,8,8] x", "y", nodes, **weights)
    tvm.ir.assert_structural_equal(rl.import_model(model), from_onnx(model))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.latest_only
@pytest.mark.parametrize("name", ["squeezenet", "resnet50"])
def test_so_is_a_network_with_dropout_sums_and_batch_norms(name):
    model = onnx.load(RESNET50_FILE.with_name(f"light_{name}.onnx"))
    tvm.ir.assert_structural_equal(rl.import_model(model), decompose_norms(from_onnx(model)))
