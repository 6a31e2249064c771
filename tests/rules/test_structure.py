"""Which rule takes a kernel, and what it makes of the CPU."""

import re
from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import te, topi
from tvm.script import tirx as T

from tests.models import matmul
from tests.rules.helpers import AVX2, AVX512, NEON, assert_right
from tests.rules.operators import Drawn
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.optimizer.rules.candidates import candidates, first_suggestion


def specs(*shapes):
    return [TensorSpec("float32", shape) for shape in shapes]


def kernel(build, *shapes):
    """The function and its arguments. Every name in it is that of another operator."""
    inputs = [te.placeholder(shape, name="softmax") for shape in shapes]
    output = build(*inputs)
    func = te.create_prim_func([*inputs, output]).with_attr("global_symbol", "conv2d")
    return func, specs(*shapes, tuple(map(int, output.shape)))


def pool(x):
    return topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (0, 0, 0, 0), "max", layout="NHWC")


def convolution(groups):
    return lambda x, w: topi.nn.conv(x, w, 1, 1, 1, groups, "NHWC", "HWIO")


KERNELS = {
    "matmul": ("register_tile", topi.matmul, (64, 96), (96, 128)),
    "convolution": ("register_tile", convolution(1), (1, 14, 14, 32), (3, 3, 32, 64)),
    "depthwise": ("window", convolution(64), (1, 14, 14, 64), (3, 3, 1, 64)),
    "pooling": ("window", pool, (1, 15, 15, 64)),
    "vector times matrix": ("window", topi.matmul, (1, 1024), (1024, 1024)),
    "matrix times vector": ("dot_product", topi.nn.dense, (1, 1024), (1024, 1024)),
    "softmax": ("rows", topi.nn.softmax, (64, 128)),
    "transpose": ("transpose", topi.transpose, (128, 256)),
    "chain": ("elementwise", lambda x: topi.nn.relu(x * 2.0 + 1.0), (64, 128)),
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_structure_chooses_the_rule(name):
    rule, build, *shapes = KERNELS[name]
    assert first_suggestion(*kernel(build, *shapes), AVX2).rule == rule


SQUARES = specs(*[(256, 256)] * 3)


@pytest.mark.parametrize("cpu", [NEON, AVX2, AVX512], ids=["NEON", "AVX2", "AVX-512"])
def test_a_tile_hides_the_latency_and_fits_the_registers(cpu):
    step = first_suggestion(matmul(256, 256, 256), SQUARES, cpu).step
    height, width = map(int, re.search(r"(\d+) by (\d+)", step).groups())
    vectors = width * 32 / cpu.vector_bits
    assert height * vectors >= 8
    assert height * vectors + vectors + 1 <= cpu.registers


@pytest.mark.parametrize(
    ("size", "threads", "parallel"), [(256, 4, True), (256, 1, False), (16, 4, False)]
)
def test_threads_are_woken_only_where_they_pay(size, threads, parallel):
    cpu = replace(AVX2, threads=threads)
    found = list(candidates(matmul(size, size, size), specs(*[(size, size)] * 3), cpu))
    assert {"T.parallel" in each.schedule.mod.script() for each in found} == {parallel}


@pytest.mark.parametrize("cpu", [AVX2, AVX512], ids=["AVX2", "AVX-512"])
def test_groups_of_an_awkward_size_get_whole_vectors(cpu):
    x, w = (np.random.default_rng(0).random(s, "float32") for s in ((1, 7, 5, 24), (1, 1, 8, 102)))
    func, arguments = kernel(
        lambda x, w: topi.nn.conv(x, w, 1, 0, 1, 3, "NHWC", "HWIO") + 1.0, x.shape, w.shape
    )
    expected = np.einsum("nyxgc,cgo->nyxgo", x.reshape(1, 7, 5, 3, 8), w.reshape(8, 3, 34)) + 1
    found = list(candidates(func, arguments, cpu, {1}))
    assert "by 32 outputs" in found[0].suggestion.step
    for candidate in found:
        assert_right(candidate, Drawn(func, [x, w], expected.reshape(1, 7, 5, 102)))


def test_only_constants_are_packed():
    func = matmul(256, 256, 256)
    assert not any(found.packings for found in candidates(func, SQUARES, AVX2))
    assert [p.parameter for p in next(candidates(func, SQUARES, AVX2, {1})).packings] == [1]


def test_a_matrix_times_its_own_transpose():
    x = np.random.default_rng(0).random((40, 24), "float32")
    func, arguments = kernel(lambda x: topi.matmul(x, x, transp_b=True), x.shape)
    found = list(candidates(func, arguments, AVX2, {0}))
    assert found
    for candidate in found:
        assert_right(candidate, Drawn(func, [x], x @ x.T))


def test_loops_that_the_user_has_split_and_reordered_are_put_together_again():
    sch = tvm.s_tir.Schedule(matmul(24, 32, 40))
    i, j, k = sch.get_loops("C")
    outer, inner = sch.split(i, [None, 4])
    sch.reorder(outer, k, j, inner)
    a, b = (np.random.default_rng(0).random(shape, "float32") for shape in ((24, 40), (40, 32)))
    drawn = Drawn(sch.mod["main"], [a, b], a @ b)
    found = list(candidates(drawn.func, specs(a.shape, b.shape, (24, 32)), AVX2))
    assert found[0].suggestion.rule == "register_tile"
    for candidate in found:
        assert_right(candidate, drawn)


@T.prim_func(s_tir=True)
def running_sum(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")):
    for i in range(63):
        with T.sblock("sum"):
            at = T.axis.spatial(63, i)
            Y[at + 1] = Y[at] + X[at]


@T.prim_func(s_tir=True)
def no_blocks(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")):
    for i in range(64):
        Y[i] = X[i]


@pytest.mark.parametrize("func", [running_sum, no_blocks])
def test_no_rule_takes_what_it_cannot_read(func):
    assert first_suggestion(func, specs((64,), (64,)), AVX2) is None
    assert not list(candidates(func, specs((64,), (64,)), AVX2))
