"""Arithmetic on sizes, and the operators that take sizes, agree with ONNX Runtime."""

import itertools

import numpy as np
import pytest

import tvm_roofline_widget as rl
from tests.onnx_import.graphs import assert_agrees, calls, compiled, ints, model_of, normal

SIZES = "shape = Shape(x) b = Gather(shape, #0) n = Gather(shape, #-1) v = Unsqueeze(n, #[0])"
X = "float[batch,seq] x"
SAMPLES = [(normal(*shape),) for shape in ((2, 7), (1, 1), (3, 12))]
LAST = 2**63 - 1


def test_arithmetic_on_sizes_is_an_output():
    steps = {
        "sum": "Add(n, b)",
        "less": "Sub(n, #8)",
        "toward_zero": "Div(less, #3)",
        "by_size": "Div(less, b)",
        "rest": "Mod(less, #3)",
        "c_rest": "Mod<fmod=1>(less, #3)",
        "least": "Min(n, b, #2)",
        "most": "Max(less, #0)",
        "size": "Abs(less)",
        "count": "Size(x)",
        "all": "ReduceProd<keepdims=0>(shape)",
        "real": "Cast<to=1>(n)",
        "third": "Div(real, #3.0)",
        "up": "Ceil(third)",
        "scaled": "Mul(real, #0.7)",
        "down": "Floor(scaled)",
        "half": "Mul(real, #0.5)",
        "whole": "Cast<to=7>(half)",
        "root": "Sqrt(real)",
        "long": "Greater(n, #7)",
        "one": "Equal(b, #1)",
        "either": "Xor(long, one)",
        "flag": "Cast<to=7>(either)",
        "chosen": "Where(long, sum, less)",
    }
    nodes = " ".join(f"{name} = {step}" for name, step in steps.items())
    floats = ("real", "third", "up", "scaled", "down", "half", "root")
    for name in steps:
        nodes += f" v_{name} = Reshape({name}, #[1])"
    kinds = {"long": "bools", "one": "bools", "either": "bools"} | dict.fromkeys(floats, "floats")
    for kind in ("ints", "floats", "bools"):
        parts = ", ".join(f"v_{name}" for name in steps if kinds.get(name, "ints") == kind)
        nodes += f" {kind} = Concat<axis=0>({parts})"
    module = assert_agrees(model_of(X, "ints, floats, bools", f"{SIZES} {nodes}"), *SAMPLES)
    assert len(calls(module)) == 3


@pytest.mark.parametrize("opset", [11, 18])
def test_the_sizes_that_torchscript_computes_take_no_kernel(opset):
    unsqueeze = "Unsqueeze<axes=[0]>({})" if opset == 11 else "Unsqueeze({}, #[0])"
    nodes = f"""shape = Shape(x) b = Gather(shape, #0) n = Gather(shape, #1)
        bs = {unsqueeze.format("b")} ns = {unsqueeze.format("n")}
        heads = Concat<axis=0>(bs, ns, #[-1], #[2]) split = Reshape(x, heads)
        wanted = Concat<axis=0>(#[3], bs, #[-1], #[-1], #[-1]) flat = Reshape(wanted, #[-1])
        rank = Shape(flat) ones = ConstantOfShape<value=int64[1] {{1}}>(rank)
        minus = Mul(ones, #-1) kept = Equal(flat, minus) target = Where(kept, ones, flat)
        y = Expand(split, target)"""
    model = model_of("float[batch,seq,6] x", "y", nodes, opset)
    assert calls(assert_agrees(model, (normal(2, 5, 6),), (normal(1, 1, 6),))) == [
        "reshape",
        "broadcast_to",
    ]


def test_operators_that_take_sizes():
    nodes = f"""{SIZES} steps = Range(#0, n, #1) back = Range(n, #2, #-2)
        real = Cast<to=1>(n) halves = Range(#0.0, real, #0.5)
        flat = Reshape(x, #[-1]) same = Reshape(x, #[0,1,-1]) rows = Flatten<axis=2>(x)
        pair = Concat<axis=0>(v, #[2]) filled = ConstantOfShape<value=float[1] {{3}}>(pair)
        tiled = Tile(x, pair) wide = Unsqueeze(x, #[-1,0]) narrow = Squeeze(wide, #[-1])
        last = Gather<axis=1>(x, #[-1,0]) first = Sub(v, #[1]) parts = Concat<axis=0>(first, #[1])
        head, tail = Split<axis=1>(x, parts) twice = Concat<axis=1>(x, tail, x)
        left, right = Split<axis=1, num_outputs=2>(twice)"""
    outputs = (
        "steps, back, halves, flat, same, rows, filled, tiled, narrow, last, head, left, right"
    )
    assert_agrees(model_of(X, outputs, nodes), *SAMPLES)


def test_slices_are_clamped():
    bounds = [
        *(("#[1]", f"#[{LAST}]", 1), ("#[0]", "#[-1]", 1), ("#[-3]", "#[9]", 2)),
        *(("#[-1]", f"#[{-LAST}]", -1), ("#[9]", "#[2]", -3), ("#[5]", "#[3]", 1)),
        *(("#[-9]", f"#[{-LAST}]", -1), ("#[2]", f"#[{LAST}]", -1), ("#[0]", "far", 1)),
        *(("less", "v", 1), ("#[0]", "less", 2), ("v", "less", -1), ("#[-1]", f"#[{LAST}]", 1)),
    ]
    nodes = " ".join(
        f"y{at} = Slice(x, {start}, {end}, #[1], #[{step}])"
        for at, (start, end, step) in enumerate(bounds)
    )
    outputs = ", ".join(f"y{at}" for at in range(len(bounds)))
    ends = "less = Sub(v, #[9]) f = Cast<to=1>(less) g = Div(f, #1.5) far = Cast<to=7>(g)"
    assert_agrees(model_of(X, outputs, f"{SIZES} {ends} {nodes}"), *SAMPLES)


@pytest.mark.parametrize("fused", [False, True])
def test_sizes_that_depend_on_data(fused):
    """The sum starts before the size is known, and FuseOps would move the range up to it."""
    nodes = """early = Sin(scale) most = ReduceMax<keepdims=0>(lengths) steps = Range(#0, most, #1)
        real = Cast<to=1>(steps) ramp = Add(early, real)
        cut = Slice(x, starts, lengths, #[0,1])
        rows = Gather(lengths, #[0]) shape = Concat<axis=0>(rows, #[-1], #[2]) z = Reshape(x, shape)
        filled = ConstantOfShape(lengths)"""
    inputs = "float[4,n] x, int64[2] starts, int64[2] lengths, float[1] scale"
    samples = [
        (normal(4, 6), ints(0, -4), ints(2, 5), normal(1)),
        (normal(4, 2), ints(3, 1), ints(4, 0), normal(1)),
    ]
    model = model_of(inputs, "ramp, cut, z, filled", nodes)
    module = assert_agrees(model, *samples, fused=fused, also_fixed=False)
    assert module["main"].ret_ty.fields[2].ndim == 3


def test_a_cache_whose_sizes_are_declared_apart():
    inputs = "float[b,seq,4] x, float[b,past,4] keys, float[c,other,4] values, float[d,1,all] mask"
    nodes = """k = Concat<axis=1>(keys, x) v = Concat<axis=1>(values, x)
        t = Transpose<perm=[0,2,1]>(k)
        scores = MatMul(x, t) masked = Add(scores, mask) weights = Softmax(masked)
        y = MatMul(weights, v)"""
    samples = [
        (normal(b, seq, 4), normal(b, past, 4), -normal(b, past, 4), normal(b, 1, past + seq))
        for b, seq, past in ((2, 3, 0), (1, 1, 0), (2, 1, 5))
    ]
    run = compiled(assert_agrees(model_of(inputs, "y, k", nodes), *samples))
    with pytest.raises(RuntimeError):
        run(normal(1, 1, 4), normal(1, 3, 4), normal(1, 2, 4), normal(1, 1, 4))


def test_either_of_two_symbols_may_stretch():
    nodes = "y = Add(a, b) first = Slice(a, #[0], #[1]) z = Mul(a, first)"
    model = model_of("float[n] a, float[m] b", "y, z", nodes)
    samples = [(normal(n), -normal(m)) for n, m in itertools.product((3, 1), repeat=2)]
    run = compiled(assert_agrees(model, *samples))
    with pytest.raises(RuntimeError, match=r"at 'y': the sizes n and m must be equal"):
        run(normal(2), normal(3))


def test_any_tensor_can_be_an_output():
    nodes = f"{SIZES} k = Constant<value_floats=[1.0, 2.0]>() same = Identity(x) y = Relu(x)"
    assert_agrees(model_of(X, "x, w, k, same, n, v, y", nodes, w=normal(2)), *SAMPLES[:2])


def test_nodes_out_of_order_and_unused_ones():
    model = model_of(X, "y", "y = Neg(r) r = Relu(x) unused = my.Unknown(x)")
    given = model.SerializeToString()
    (y,) = compiled(rl.import_model(model))(x := normal(2, 3))
    np.testing.assert_array_equal(y, -np.maximum(x, 0))
    assert model.SerializeToString() == given


def test_constants_are_folded_as_onnx_computes_them():
    nodes = """q = Div(#[-7,7], #[2,-2]) u = Unsqueeze<axes=[2,0]>(q) t = Transpose<perm=[1,0,2]>(u)
        s = Slice(#[1,2,3], #[-9], #[-9], #[0], #[-1]) m = Mod(q, #2) c = Cast<to=6>(#[-1.7,2.9])"""
    module = assert_agrees(model_of(X, "t, s, m, c", nodes, 11), SAMPLES[0], also_fixed=False)
    assert not calls(module)
