"""ONNX Runtime's own operators, held against it with open sizes."""

import numpy as np
import pytest
from onnx import helper

import tvm_roofline_widget as rl
from tvm_roofline_widget.models.builder.builder import array_of
from tvm_roofline_widget.tvm_glue.relax_reader import bindings, operands

from .operator_cases import Nodes, drawn

pytestmark = pytest.mark.latest_only

STEPS = {"n": 2, "s": 5, "p": 3, "t": 8, "m": 4}, {"n": 1, "s": 1, "p": 4, "t": 5, "m": 2}
"""The batch, new tokens, the past, their sum, and twice the batch."""
WEIGHTS = {
    "w": drawn(8, 8),
    "b": drawn(8),
    "qkv": drawn(8, 24, scale=0.5),
    "qkv_bias": drawn(24),
    "bytes": drawn(8, 24, dtype="int8") // 2,
    "zero": np.array(121, "uint8"),
    "signed": np.array(2, "int8"),
    "cos": drawn(16, 8),
    "sin": drawn(17, 8)[1:],
    "scales": drawn(6, 3, scale=0.05),
    "packed4": drawn(6, 3, 8, dtype="uint8"),
    "packed8": drawn(6, 3, 16, dtype="uint8"),
    "zeros4": drawn(6, 2, dtype="uint8"),
    "zeros8": drawn(6, 3, dtype="uint8"),
    "table": drawn(6, 24, dtype="uint8"),
    "kernel": drawn(2, 2, 3, 3),
}
VALUES = {
    "ids": lambda shape, _: drawn(*shape, dtype="int32") % 6,
    "mask": lambda shape, _: np.arange(shape[1]) <= np.arange(shape[0])[:, None] + 1,
    "lengths": lambda shape, sizes: sizes["s"] - 2 * np.arange(shape[0]),
    "bounds": lambda _, sizes: [sizes["s"]] * sizes["n"] + list(range(sizes["n"])),
    "pairs": lambda shape, _: (drawn(*shape) > 0) | (np.arange(shape[2]) == 0),
    "lasts": lambda shape, sizes: sizes["t"] - 1 - np.arange(shape[0]),
    "total": lambda _, sizes: sizes["t"],
    "first": lambda *_: 3,
    "places": lambda shape, _: drawn(*shape, dtype="int64") % 9,
}


def case(inputs, nodes, sizes=STEPS):
    return Nodes(inputs, nodes, sizes, 16, WEIGHTS, VALUES, 1e-3)


CASES = {
    "fusions": case(
        "float[n,s,8] x, float[n,8] rows, float[n,2,s,4] c, int32[n,s] ids, int32[n,s] mask",
        """ms.FusedMatMul<alpha=0.5, transB=1>(x, x)
        ms.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(c, c)
        ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(rows, w, b)
        ms.FusedConv<activation="Clip", activation_params=[-0.5,1.0], pads=[1,1,1,1]>
        | (c, kernel, , c)
        ms.BiasGelu(x, b)
        ms.FastGelu(x)
        ms.QuickGelu(x)
        a, _mean, _inverse, d = ms.SkipLayerNormalization<epsilon=0.1>(x, x, b, b, b)
        ms.SkipSimplifiedLayerNormalization(x, x, b)
        SimplifiedLayerNormalization<epsilon=0.1>(x, b)
        e, f, g = ms.EmbedLayerNormalization(ids, mask, w, w, w, b, b, mask)""",
    ),
    "attention": case(
        "float[n,s,8] x, int32[n] lengths, int32[m] bounds, float[2,n,2,p,4] past, int32[n,t] mask",
        """ms.Attention<num_heads=2>(x, qkv, qkv_bias, lengths)
        ms.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.3>(x, qkv, qkv_bias, bounds)
        a, present = ms.Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias, mask, past)""",
    ),
    "multi-head attention": case(
        "float[n,s,8] x, float[n,2,p,4] past, int32[n,s,t] pairs, float[1,2,s,t] bias",
        "a, k, v = ms.MultiHeadAttention<num_heads=2>(x, x, x, qkv_bias, pairs, bias, past, past)",
    ),
    "grouped queries": case(
        "float[n,s,64] q, float[n,s,32] k, float[n,s,128] all, float[n,2,p,16] past, "
        "int32[n] lasts, int32[1] total, int64[1] first, int64[n,s] places",
        """a, b1, b2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, smooth_softmax=1>
        | (q, k, k, past, past, lasts, total)
        c, d1, d2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1,
        | local_window_size=2, softcap=3.0>(all, , , past, past, lasts, total, cos, sin)
        e, f1, f2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>
        | (q, k, k, past, past, lasts, total, cos, sin, places)
        ms.RotaryEmbedding<interleaved=1>(q, first, cos, sin)""",
        (
            {"n": 2, "s": 4, "p": 0, "t": 4},
            {"n": 1, "s": 3, "p": 2, "t": 5},
            {"n": 2, "s": 1, "p": 8, "t": 4},  # a cache with room to spare
        ),
    ),
    "int8": case(
        "float[n,s,8] x, uint8[n,s,8] a, uint8[n,8] rows, int32[n] lengths",
        """ms.DynamicQuantizeMatMul(x, bytes, qkv_bias, , qkv_bias)
        ms.MatMulIntegerToFloat(a, bytes, #0.1, #0.01, zero, signed)
        ms.QAttention<num_heads=2>(a, bytes, qkv_bias, #0.01, #0.01, lengths, zero, signed)
        ms.QGemm<alpha=0.5>(rows, #0.02, zero, bytes, #0.013, signed, , #0.1, zero)
        ms.QLinearAdd(a, #0.0213, zero, a, #0.0171, zero, #0.0433, zero)
        ms.QLinearGlobalAveragePool<channels_last=1>(a, #0.0213, zero, #0.0171, zero)""",
    ),
    "blocks of bits": case(
        "float[n,s,40] x, int32[n,s] ids",
        """ms.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, packed4, scales)
        ms.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, packed4, scales, zeros4)
        ms.MatMulNBits<K=40, N=6, bits=8, block_size=16>(x, packed8, scales, zeros8)
        ms.GatherBlockQuantized<block_size=16>(table, ids, scales, zeros4)""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_open_sizes(name):
    assert CASES[name].fault() is None


def test_weights_of_4_bits_stay_packed():
    blocks = CASES["blocks of bits"]
    body = rl.import_model(blocks.model(blocks.lines()[:1]))["main"].body
    arrays = (array_of(x) for _, value in bindings(body) for x in operands(value))
    held = sum(array.nbytes for array in arrays if array is not None)
    assert held == WEIGHTS["packed4"].nbytes + WEIGHTS["scales"].nbytes


def test_what_is_not_honoured_is_refused_by_name():
    nodes = """ms.Attention<num_heads=2, do_rotary=1>(x, qkv, qkv_bias)
        ms.Attention<num_heads=2>(x, qkv, qkv_bias, , , , lengths)
        ms.FusedGemm<activation="ScaledTanh">(w, w)
        ms.QuickGelu<beta=1.0>(x)
        ms.nchwc.ReorderInput(x)"""
    model = case("float[1,2,8] x, int32[1] lengths", nodes).model()
    model.opset_import.append(helper.make_opsetid("com.microsoft.nchwc", 1))
    with pytest.raises(rl.RooflineError) as raised:
        rl.import_model(model)
    for words in ("do_rotary=1", "'past_sequence_length'", "ScaledTanh", "beta=1.0", "EXTENDED"):
        assert words in str(raised.value)
