"""Fast math against float64: its error, range and special values, and the kernels that it makes."""

import ctypes
import functools
import math
import platform
import re

import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.relax import const, op

import tvm_roofline_widget as rl
from tests.models import module_of
from tests.optimize.helpers import run
from tests.rules.helpers import AVX2
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.counting.signature import parameters
from tvm_roofline_widget.measure.machine.targets import host_target
from tvm_roofline_widget.optimizer.rewrites.fast_math import use_fast_math
from tvm_roofline_widget.optimizer.rewrites.fusion import fuse
from tvm_roofline_widget.optimizer.rules.candidates import candidates
from tvm_roofline_widget.optimizer.rules.stages import read_stages

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of edge values.

FLOAT32 = np.finfo("float32")
erf, erfc = (np.vectorize(function, ["float64"]) for function in (math.erf, math.erfc))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * erfc(-x / np.sqrt(2)) / 2


def gelu_tanh(x):
    return x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


def softmax(x, axis=-1):
    shares = np.exp(x - x.max(axis, keepdims=True), dtype="float64")
    return shares / shares.sum(axis, keepdims=True)


def power(exponent):
    return lambda x: op.power(x, const(exponent, "float32")), lambda x: x**exponent


FUNCTIONS = {
    "exp": (op.exp, np.exp),
    "erf": (op.erf, erf),
    "tanh": (op.tanh, np.tanh),
    "sigmoid": (op.sigmoid, sigmoid),
    "silu": (op.nn.silu, lambda x: x * sigmoid(x)),
    "gelu": (op.nn.gelu, gelu),
    "gelu_tanh": (op.nn.gelu_tanh, gelu_tanh),
    **{f"power {exponent}": power(exponent) for exponent in (2, 3, 4)},
}
RANGES = {"erf": (-1, 1), "tanh": (-1, 1), "sigmoid": (0, 1)}


@functools.cache
def samples():
    """Bit patterns at a stride, the span where results move, and the neighbours of each edge."""
    clamps = [4, 10, 10.907, 14.78, 89, 110]
    limits = [FLOAT32.max, FLOAT32.tiny, 2.0**-150]
    edges = [0, FLOAT32.tiny, np.inf, *clamps, *np.abs(np.log(np.array(limits, "float64")))]
    edges += [float(limit) ** (1 / n) for limit in limits for n in (2, 3, 4)]
    edges += [(n + 0.5) * math.log(2) / scale for n in range(160) for scale in (1, 2)]
    near = np.array(edges, "float32").view("uint32")[:, None] + np.arange(-8, 9)
    bits = np.concatenate([np.arange(0, 1 << 31, 65_521), near.ravel()]).astype("uint32")
    spans = [np.linspace(0, most, 20_001, dtype="float32") for most in (1, 15, 112)]
    x = np.concatenate([bits.view("float32"), *spans])
    return np.concatenate([x, -x])


@functools.cache
def exact(name):
    return FUNCTIONS[name][1](samples().astype("float64"))


def assert_within_4_ulp(found, expected):
    rounded = expected.astype("float32")
    ordinary = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~ordinary], rounded[~ordinary])
    found, expected, rounded = found[ordinary], expected[ordinary], rounded[ordinary]
    ulp = 2.0 ** (np.frexp(np.maximum(abs(expected), FLOAT32.tiny))[1] - 24)
    assert (abs(found - expected) / ulp).max() <= 4
    np.testing.assert_array_equal(np.signbit(found), np.signbit(rounded))
    decided = abs(expected) != 2.0**-150  # Float64 cannot tell which way such a tie goes.
    np.testing.assert_array_equal(found[decided] == 0, rounded[decided] == 0)


def kernel_of(build, shape):
    module = fuse(use_fast_math(module_of(build, x=shape)))
    (kernel,) = (func for func in module.functions.values() if isinstance(func, tirx.PrimFunc))
    return kernel.with_attr("global_symbol", "main")


def scheduled(kernel):
    shapes = [TensorSpec("float32", tuple(map(int, p.shape))) for p in parameters(kernel)]
    return next(candidates(kernel, shapes, AVX2)).schedule.mod["main"]


def call(kernel, x, target="llvm"):
    y = tvm.runtime.empty(tuple(map(int, parameters(kernel)[-1].shape)), "float32")
    tirx.build(kernel, target)(tvm.runtime.tensor(x), y)
    return y.numpy()


def versions(build, x):
    """The results of a scalar and a vectorised kernel, for this CPU and for a plain one."""
    kernel = kernel_of(build, x.shape)
    for target in (host_target(), tvm.target.Target("llvm")):
        unvectorised = tvm.target.Target({**target.export(), "opt-level": 1})
        yield from (call(kernel, x, unvectorised), call(scheduled(kernel), x, target))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_range_and_special_values(name):
    least, most = RANGES.get(name, (-np.inf, np.inf))
    for found in versions(FUNCTIONS[name][0], samples()):
        assert_within_4_ulp(found, exact(name))
        assert not ((found < least) | (found > most)).any()


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_tanh"])
def test_infinities_give_what_tvms_operator_gives(name):
    x = np.array([np.inf, -np.inf, np.nan], "float32")
    module = module_of(FUNCTIONS[name][0], x=x.shape)
    np.testing.assert_array_equal(run(use_fast_math(module), x), run(module, x))


def test_a_confident_softmax_keeps_its_smallest_shares():
    """Each row sums to 1 exactly, so the shares are the exp itself."""
    x = np.linspace(-112, -25, 4096 * 16, dtype="float32").reshape(4096, 16)
    x[:, 0] = 0
    for found in versions(op.nn.softmax, x):
        assert_within_4_ulp(found, np.exp(x.astype("float64")))


def test_softmax_treats_masks_infinities_and_nans_as_tvms_does():
    rows = []
    for value in (-np.inf, np.inf, np.nan, -1e9, FLOAT32.min, FLOAT32.max):
        for where in (0, 7, 31, slice(1, None), slice(None, -1), slice(None)):
            rows.append(np.linspace(90, -9, 32, dtype="float32"))
            rows[-1][where] = value
    x = np.stack(rows)
    expected = run(module_of(op.nn.softmax, x=x.shape), x)
    for found in versions(op.nn.softmax, x):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=3e-45)
        np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((3, 5, 9), 0), ((3, 5, 9), -2)])
def test_softmax_along_any_axis(shape, axis):
    x = np.random.default_rng(0).normal(0, 5, shape).astype("float32")
    module = use_fast_math(module_of(lambda x: op.nn.softmax(x, axis), x=shape))
    np.testing.assert_allclose(run(module, x), softmax(x, axis), rtol=1e-6)


def test_free_sizes_and_scalars():
    x = np.random.default_rng(0).normal(0, 2, (3, 5)).astype("float32")
    shape = (tirx.Var("rows", "int64"), tirx.Var("columns", "int64"))
    module = fuse(use_fast_math(module_of(lambda x: op.nn.softmax(op.tanh(x)), x=shape)))
    np.testing.assert_allclose(run(module, x), softmax(np.tanh(x)), rtol=1e-6)
    module = fuse(use_fast_math(module_of(lambda x: op.erf(op.max(x)), x=shape)))
    np.testing.assert_allclose(run(module, x), math.erf(x.max()), rtol=1e-6)


@pytest.mark.skipif(platform.system() != "Linux", reason="It reads the C library's flags.")
@pytest.mark.parametrize("operator", [op.nn.softmax, op.exp, op.sigmoid])
def test_masked_logits_take_no_denormal_arithmetic(operator):
    """Many CPUs take a hundred times as long for an operation that underflows."""
    libm, underflow = ctypes.CDLL("libm.so.6"), 0x10 if platform.machine() == "x86_64" else 0x08
    library = tirx.build(scheduled(kernel_of(operator, (1, 16))), host_target())

    def underflows(masked):
        x, y = (tvm.runtime.tensor(np.array([[1, masked] * 8], "float32")) for _ in range(2))
        libm.feclearexcept(underflow)
        library(x, y)
        return bool(libm.fetestexcept(underflow))

    assert not any(map(underflows, (-1e4, -1e9, FLOAT32.min, -np.inf)))
    assert underflows(-95)


@pytest.mark.parametrize("name", [*FUNCTIONS, "softmax"])
def test_a_matmuls_epilogue_is_vector_code_with_no_call(name):
    operator = op.nn.softmax if name == "softmax" else FUNCTIONS[name][0]
    weight = const(np.ones((32, 64), "float32"))
    module = fuse(use_fast_math(module_of(lambda x: operator(op.matmul(x, weight)), x=(12, 32))))
    for kernel in module.functions.values():
        if isinstance(kernel, tirx.PrimFunc):
            kernel = scheduled(kernel.with_attr("global_symbol", "main"))
            code = tirx.build(kernel, "llvm").inspect_source("ll")
            assert re.search(r"@llvm\.fmuladd\.v\d+f32", code)
            assert not re.search(r"@llvm\.fmuladd\.f32|@(llvm\.)?(exp|erf|tanh|pow|fma)f?\b", code)


def twice(build):
    def used_twice(x):
        return build(relax.BlockBuilder.current().emit(op.tanh(x)))

    return used_twice


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (lambda x: op.tanh(op.erf(op.exp(x))), lambda x: np.tanh(erf(np.exp(x)))),
        (lambda x: op.nn.gelu(op.nn.gelu(op.nn.gelu(x))), lambda x: gelu(gelu(gelu(x)))),
        (lambda x: op.sigmoid(x) * op.sigmoid(-x), lambda x: sigmoid(x) * sigmoid(-x)),
        (twice(lambda y: y * y), lambda x: np.tanh(x) ** 2),
        (
            twice(
                lambda y: op.strided_slice(y, [0], [0], [4]) - op.strided_slice(y, [0], [4], [8])
            ),
            lambda x: np.tanh(x[:4]) - np.tanh(x[4:]),
        ),
    ],
    ids=["three forms", "the longest form thrice", "side by side", "squared", "at two places"],
)
def test_fused_forms_give_a_kernel_that_compiles_and_can_be_scheduled_again(build, reference):
    x = np.random.default_rng(0).normal(0, 5, (8, 64)).astype("float32")
    kernel = tvm.s_tir.Schedule(scheduled(kernel_of(build, x.shape))).mod["main"]
    np.testing.assert_allclose(
        call(kernel, x), reference(x.astype("float64")), rtol=1e-5, atol=5e-7
    )


def test_a_choice_by_value_is_not_taken_for_a_border():
    """The rules peel a loop at a padding's border, and do not inline such a stage as freely."""
    kernel = kernel_of(op.exp, (8, 64))
    (stage,), _ = read_stages(kernel, [TensorSpec("float32", (8, 64))] * 2)
    assert not stage.conditions


def test_each_operation_counts_once():
    """tanh takes 2 for -2|x|, 5 to reduce it, 11 for the polynomial, 3 to scale that, 2 for the
    quotient, and an abs. A shift makes the power of two, and two more operations copy the sign."""
    kernel = kernel_of(op.tanh, (8, 64))
    for work in map(rl.count, (kernel, scheduled(kernel))):
        counts = (work.flops, work.int_ops, work.special_ops, work.useful_ops)
        assert counts == (24 * 512, 3 * 512, 0, 27 * 512)


@pytest.mark.parametrize("exponent", [2.5, 5, 1, 0, -2, np.nan, np.inf, [2, 3]])
def test_other_powers_stay(exponent):
    module = module_of(power(exponent)[0], x=(2,))
    assert use_fast_math(module).script() == module.script()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_stay(dtype):
    module = module_of(lambda x: op.nn.softmax(op.exp(x)), x=((2,), dtype))
    tvm.ir.assert_structural_equal(use_fast_math(module), module)
