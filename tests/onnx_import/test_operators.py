"""Standard operators against ONNX Runtime, with the sizes and values that ONNX's suite lacks."""

import numpy as np
import pytest
import tvm

import tvm_roofline_widget as rl

from .graphs import calls
from .operator_cases import Nodes, drawn
from .verdicts import compiled

IMAGES = {"n": 2, "h": 7, "w": 6}, {"n": 1, "h": 4, "w": 9}
RECURRENT = {
    f"{name}{directions}{gates}": drawn(directions, *shape, scale=0.5)
    for directions in (1, 2)
    for gates in (1, 3, 4)
    for name, shape in {"w": (gates * 4, 3), "r": (gates * 4, 4), "b": (gates * 8,)}.items()
}
CASES = {
    "special values": Nodes(
        "float[8] x, float[2,3] m",
        """Clip(x, #-1.0, #1.0)
        Max(x, #0.0)
        _n = Neg(x)
        Min(x, _n)
        Mul(x, #0.0)
        Div(#0.0, x)
        Div(x, #0.0)
        Sign(x)
        HardSigmoid(x)
        infinite = IsInf<detect_negative=0>(x)
        _nan = IsNaN(x)
        Equal(infinite, _nan)
        ReduceMax(m, #[1])
        ArgMax<axis=1>(m)""",
        values={
            "x": lambda *_: [0, 0.5, -2.5, 30, -1e20, np.inf, -np.inf, np.nan],
            "m": lambda *_: [[-np.inf] * 3, [1, 2, -np.inf]],
        },
    ),
    "float16": Nodes(
        "float16[n,4] x",
        "\n".join(
            f"{name}(x)"
            for name in ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Cosh", "Sinh", "Mish"]
        )
        + "\nElu(x)\nSelu(x)\nThresholdedRelu(x)\nPow(x, #2)\nReduceL2(x)",
        ({"n": 3},),
    ),
    "an empty axis": Nodes(
        "float[n,3] x",
        "\n".join(
            f"Reduce{kind}(x, #[0])" for kind in ["Sum", "Prod", "Max", "Min", "L1", "LogSumExp"]
        )
        + "\nMean(x, #[1.0], x)\nNonZero(x)\nCumSum(x, #1)\nPad(x, #[1,0,0,1])",
        ({"n": 0}, {"n": 2}),
    ),
    "opset 9": Nodes(
        "float[n,2,h,w] x",
        """Upsample<mode="linear">(x, #[1.0,1.0,2.0,1.5])
        Softmax(x)
        Hardmax(x)
        Clip<min=-0.5>(x)
        Pad<pads=[0,0,1,2,0,0,-1,1], mode="reflect">(x)
        ReduceSum<axes=[-1,1], keepdims=0>(x)
        a, b = TopK<k=2>(x)""",
        IMAGES,
        opset=9,
    ),
    "opset 10": Nodes("float[n,2,h,w] x", "Resize(x, #[1.0,1.0,0.6,1.5])", IMAGES, opset=10),
    "pooling": Nodes(
        "float[n,2,h,w] x",
        """MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,2,1], ceil_mode=1>(x)
        AveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)
        AveragePool<kernel_shape=[3,2], pads=[1,0,2,1], dilations=[1,2]>(x)
        AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(x)
        a, b = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1], storage_order=1>(x)""",
        IMAGES,
    ),
    "convolutions": Nodes(
        "float[n,4,h,w] x",
        """Conv<auto_pad="SAME_UPPER", strides=[2,3], group=2>(x, k, b)
        ConvTranspose<strides=[2,2], pads=[1,0,2,1], output_padding=[1,0], group=2>(x, k, b)
        ConvTranspose<strides=[2,2], pads=[3,2,0,3]>(x, k)""",
        IMAGES,
        weights={"k": drawn(4, 2, 3, 2), "b": drawn(4)},
    ),
    "resampling": Nodes(
        "float[n,2,h,w] x, float[n,3,2,2] grid, float[2,4] boxes",
        """Resize<mode="linear">(x, , #[1.0,1.0,0.6,0.6])
        Resize<mode="linear", coordinate_transformation_mode="align_corners">
        | (x, , #[1.0,1.0,2.0,3.0])
        Resize(x, , #[1.0,1.0,0.6,1.5])
        Resize<mode="cubic", axes=[2,3], antialias=1>(x, , , #[3,1])
        GridSample<mode="cubic", padding_mode="reflection">(x, grid)
        RoiAlign<spatial_scale=0.5, output_height=2, output_width=2>(x, boxes, #[0,0])""",
        IMAGES,
        values={"boxes": lambda *_: [[0, 0, 6, 7], [1.5, 2, 3, 2.5]]},
        tolerance=1e-4,
    ),
    "sizes that are data": Nodes(
        "float[n,h,w] x, int64[4] pads, int64[1] k, int64[1] diagonal",
        """Pad<mode="wrap">(x, pads, , #[1,-1])
        a, b = TopK<axis=1, largest=0>(x, k)
        Trilu<upper=0>(x, diagonal)""",
        IMAGES,
        values={"pads": lambda *_: [1, -1, 2, 2], "k": lambda *_: 2, "diagonal": lambda *_: -1},
    ),
    "products and norms": Nodes(
        "float[n,4,h,w] x, float[n,3,2,2] g",
        """Einsum<equation="...ij,...kj">(x, x)
        Einsum<equation="bcii->bi">(g)
        Einsum<equation="bchw,c,bdij->hdb">(x, s, g)
        LayerNormalization<axis=2>(g, #[1.0,2.0])
        GroupNormalization<num_groups=2>(x, s, s)
        PRelu(g, slope)""",
        IMAGES,
        weights={"s": drawn(4), "slope": drawn(3, 1, 1)},
        tolerance=1e-4,
    ),
    "indices": Nodes(
        "float[n,4,w] x, int64[n,2,3] i, float[n,2,3] u, int64[n,2] j, float[n,w] v, int64[w] r",
        """ScatterElements<axis=1, reduction="add">(x, i, u)
        ScatterND(x, j, v)
        _flags = Greater(r, #1)
        Compress<axis=-1>(x, _flags)
        a, b, c, d = Unique<sorted=0>(r)
        OneHot<axis=1>(i, #3, #[0.5,2.0])
        Mod(i, #-3)
        Pow(i, #3)""",
        IMAGES,
        values={
            "i": lambda shape, _: drawn(*shape, dtype="int64") % 8 - 4,
            "j": lambda *_: [-1, 2],
            "r": lambda shape, _: drawn(*shape, dtype="int64") % 4,
        },
    ),
    "sequences": Nodes(
        "float[n,7] x",
        """_none = SequenceEmpty<dtype=7>()
        SequenceLength(_none)
        _parts = SplitToSequence<axis=1>(x, #3)
        _more = SequenceInsert(_parts, x, #-1)
        ConcatFromSequence<axis=1>(_more)
        a, b = Loop<body = step (int64 i, bool go, float[n,7] s) => (go_on, next, seen)
        | { go_on = Identity(go) next = Add(s, x) seen = Neg(s) }>(#3, , x)""",
        IMAGES,
    ),
    "recurrent": Nodes(
        "float[t,n,3] x, int32[n] lengths, float[2,n,4] h",
        """a, b, c = LSTM<hidden_size=4, direction="bidirectional">
        | (x, w24, r24, b24, lengths, h, h, p)
        LSTM<hidden_size=4, clip=0.7, input_forget=1, activations=["HardSigmoid","Relu","Tanh"]>
        | (x, w14, r14)
        d, e = GRU<hidden_size=4, linear_before_reset=1>(x, w13, r13, b13, lengths)
        f, g = GRU<hidden_size=4, direction="reverse">(x, w13, r13, b13, lengths)
        RNN<hidden_size=4>(x, w11, r11, b11)""",
        ({"t": 5, "n": 3}, {"t": 2, "n": 1}),
        weights=RECURRENT | {"p": drawn(2, 12)},
        values={"lengths": lambda shape, sizes: [sizes["t"], 0, 2][: shape[0]]},
    ),
    "quantised": Nodes(
        "float[n,h,8] x, uint8[n,h,8] a, uint8[n,2,h,w] image, float[4] zeros",
        """_ties = Round(x)
        QuantizeLinear(_ties, #2.0, signed)
        b, c, d = DynamicQuantizeLinear(x)
        e, f, g = DynamicQuantizeLinear(zeros)
        DequantizeLinear(a, #0.3, zero)
        MatMulInteger(a, w, zero, signed)
        QLinearMatMul(a, #0.02, zero, w, scales, signed, #0.1, zero)
        QLinearConv<pads=[1,1,1,1]>(image, #0.02, zero, k, scales, signed, #0.1, zero, bias)""",
        IMAGES,
        weights={
            "zero": np.array(121, "uint8"),
            "signed": np.array(-3, "int8"),
            # ONNX Runtime's sums of two products saturate on some CPUs, unless weights have 7 bits.
            "w": drawn(8, 6, dtype="int8") // 2,
            "k": drawn(6, 2, 3, 3, dtype="int8") // 2,
            "scales": abs(drawn(6)) / 50,
            "bias": drawn(6, dtype="int32"),
        },
        values={"zeros": lambda *_: 0},
    ),
    "a decoder's layer": Nodes(
        "float[n,4,s,4] q, float[n,2,s,4] k, float[n,2,p,4] past, bool[n,1,s,t] m, int64[n,s] at",
        """a, b, c = Attention(q, k, k, m, past, past)
        d, e, f = Attention<is_causal=1>(q, k, k, , past, past)
        RotaryEmbedding(q, table, table, at)
        RMSNormalization(q, #[1.0,2.0,3.0,4.0])""",
        ({"n": 2, "s": 5, "p": 3, "t": 8}, {"n": 1, "s": 1, "p": 0, "t": 1}),
        opset=23,
        weights={"table": drawn(256, 2)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_open_sizes(name):
    assert CASES[name].fault() is None


@pytest.mark.latest_only
@pytest.mark.parametrize("name", ["pooling", "resampling"])
def test_fixed_sizes_which_may_take_relaxs_own_operators(name):
    assert CASES[name].fault(fixed=True) is None


def test_a_decoders_layer_has_the_operators_that_the_optimizer_knows():
    found = calls(rl.import_model(CASES["a decoder's layer"].model()))
    assert [found.count(name) for name in ("matmul", "nn.softmax", "nn.rms_norm")] == [4, 2, 1]


@pytest.mark.latest_only
def test_kernels_with_loops_compile_for_a_gpu():
    case = CASES["recurrent"]
    lines = [case.lines()[2], "_at = NonZero(lengths)"]
    lines += ["_to = Transpose(_at)", "_new = GatherND(x, _to)", "y = ScatterND(x, _to, _new)"]
    target = tvm.target.Target("nvidia/nvidia-a100", host="llvm")
    module = tvm.relax.get_default_pipeline(target)(rl.import_model(case.model(lines)))
    for name in ("gru", "nonzero", "scatter"):
        assert "threadIdx.x" in module[name].script()


def test_opset_6_broadcasts_along_the_axis_that_it_names():
    case = Nodes("float[2,2] x", "Sub<broadcast=1, axis=0>(x, #[1.0,2.0])", opset=6)
    (got,) = compiled(rl.import_model(case.model()))(x := drawn(2, 2))
    np.testing.assert_array_equal(got, x - np.float32([[1], [2]]))


def test_a_tile_is_right_in_code_for_this_cpu():
    module = rl.import_model(Nodes("float[2,3,4,5] x", "Tile(x, #[7,6,4,2])").model())
    (got,) = compiled(module, tvm.target.Target.from_device("cpu"))(x := drawn(2, 3, 4, 5))
    np.testing.assert_array_equal(got, np.tile(x, [7, 6, 4, 2]))


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization(x, ones)",
        "InstanceNormalization(x, #[1.0,1.0], #[0.0,0.0])",
        "GroupNormalization<num_groups=2>(x, #[1.0,1.0], #[0.0,0.0])",
    ],
)
def test_a_large_mean_does_not_cancel_a_norms_variance(node):
    case = Nodes("float[1,2,64] x, float[64] ones", node)
    x = 1000 + drawn(1, 2, 64)
    (got,) = compiled(rl.import_model(case.model()))(x, np.ones(64, "f"))
    centred = x.astype("float64") - x.mean(-1, "float64", keepdims=True)
    np.testing.assert_allclose(got, centred / centred.std(-1, keepdims=True), atol=1e-3)


def test_noise_has_its_distribution_and_is_the_same_in_every_run():
    nodes = """RandomNormalLike<mean=1.0, scale=2.0>(x)
        RandomNormalLike<mean=1.0, scale=2.0>(x)
        RandomUniformLike<low=-1.0, high=3.0>(x)"""
    run = compiled(rl.import_model(Nodes("float[n,100] x", nodes).model()))
    first, second, flat = results = run(x := np.zeros((400, 100), "f"))
    np.testing.assert_array_equal(results, run(x))
    shares = [0.0228, 0.1587, 0.5, 0.8413, 0.9772]
    np.testing.assert_allclose(np.quantile(first, shares), [-3, -1, 1, 3, 5], atol=0.1)
    np.testing.assert_allclose(np.histogram(flat, 8, (-1, 3))[0], 5000, rtol=0.05)
    pairs = [(first, second), (first[1:], first[:-1]), (flat[:, 1:], flat[:, :-1])]
    assert all(abs(np.corrcoef(a.flat, b.flat)[0, 1]) < 0.02 for a, b in pairs)


def test_what_is_not_honoured_is_refused_by_name():
    nodes = """Dropout(x, #0.5, yes)
        ScatterElements<reduction="mean">(x, at, x)
        Resize(x, , x)
        Loop<body = step (int64 i, bool go) => (go_on, y) { go_on = Not(go) y = Neg(x) }>
        | (at, yes)"""
    case = Nodes("float[1] x, int64[1] at", nodes, weights={"yes": np.array(True)})
    with pytest.raises(rl.RooflineError) as raised:
        rl.import_model(case.model())
    for words in ("training mode", "reduction='mean'", "'scales' must be", "number of its steps"):
        assert words in str(raised.value)
