"""Each rewrite against the unrewritten graph, on small drawn graphs and inputs with edge values."""

import functools
from unittest import mock

import numpy as np
import pytest
import tvm_ffi
from tvm import relax
from tvm.relax import const, op

from tests.rewrites.helpers import constant_bytes, emit, runner, taking
from tests.rules.helpers import AVX2
from tvm_roofline_widget.optimizer.algorithms.table import algorithm_proposals
from tvm_roofline_widget.optimizer.algorithms.variant import Setting
from tvm_roofline_widget.optimizer.plan import Plan
from tvm_roofline_widget.optimizer.replay import kernels_in
from tvm_roofline_widget.optimizer.rewrites.packing import constant_parameters
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES
from tvm_roofline_widget.tvm_glue import interchange

SHAPE = (2, 6, 6, 6)
SEEDS = range(8)
EDGES = [0.0, -0.0, 1, -1, 10, 35, 60, 88.5, -88.5, -100, 1.7e6, 1e-30, np.inf, -np.inf, np.nan]


def steps_of(random):
    """Each keeps the shape. All but the products work on exact values, or on one rounding."""

    def weight(*shape):
        return const(random.normal(0, 0.4, shape).astype("float32"))

    def number():
        return const(float(random.choice([1, 0.1, -3, 10, 25, 1.7e6])))

    def norm(x):
        statistics = weight(6), weight(6), weight(6), op.abs(weight(6))
        return op.nn.batch_norm(x, *statistics, axis=1, training=False)[0]

    def tied(x):
        values = random.normal(0, 0.4, (12, 6)).astype("float32")
        return op.matmul(op.matmul(x, const(values.T.copy())), const(values))

    def quantised(x):
        stored = random.integers(-9, 9, (6, 6))
        small = op.astype(op.astype(op.greater(x, const(0.0)), "int8"), "int32")
        one, other = (op.astype(const(stored.astype(t), t), "int32") for t in ("int8", "int16"))
        return op.astype(op.matmul(op.matmul(small, one), other), "float32")

    products = [
        lambda x: op.nn.conv2d(x, weight(6, 6, 3, 3), padding=1),
        lambda x: norm(op.nn.conv2d(x, weight(6, 2, 1, 1), groups=3)),
        lambda x: op.nn.conv2d_transpose(x, weight(6, 6, 1, 1)) * weight(6, 1, 1),
        lambda x: (op.matmul(x, op.permute_dims(weight(6, 6))) - number()) / number(),
        tied,
        lambda x: op.matmul(op.nn.softmax(op.matmul(y := emit(op.tanh(x)), y)), y),
    ]
    exact = [
        quantised,
        lambda x: op.floor((x - number()) / number()),
        lambda x: (x - number()) / number(),
        lambda x: op.nn.max_pool2d(x, 3, padding=1),
        lambda x: op.max(op.stack([x, op.negative(x)]), 0),
        lambda x: op.min(op.stack([x, x * number()]), 0),
        lambda x: op.sum(op.stack([x, op.abs(x)]), 0),
        lambda x: op.concat([emit(op.split(x, 2, 1))[n] for n in (1, 0)], 1),
        lambda x: op.nn.dropout(x)[0],
        op.nn.relu,
    ]
    functions = [
        *(op.exp, op.tanh, op.erf, op.sigmoid, op.nn.silu, op.nn.gelu, op.nn.gelu_tanh),
        lambda x: op.log(op.nn.softmax(x, int(random.integers(4)))),
        lambda x: op.power(x, const(3.0)),
    ]
    return products, exact, functions


def drawn_graph(seed):
    """Several short chains from one input. A step never follows what may round differently."""
    random = np.random.default_rng(seed)
    products, exact, functions = steps_of(random)

    def build(x):
        outputs = []
        for last in (products, products, functions, exact):
            y = x
            for steps in (exact, last):
                y = emit(steps[random.integers(len(steps))](y))
            outputs.append(y)
        return relax.Tuple(outputs)

    return taking(build, np.zeros(SHAPE, "float32"))


def drawn_inputs(seed):
    random = np.random.default_rng(seed)
    normal = random.normal(size=SHAPE)
    sparse = np.where(random.random(SHAPE) < 0.02, random.choice(EDGES, SHAPE), normal)
    for values in (normal, random.integers(0, 500, SHAPE), sparse, random.choice(EDGES, SHAPE)):
        yield values.astype("float32")


def assert_same(got, wanted, is_product, what):
    """A sum's rounding goes by its largest term, and anything else's by its own size."""
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(got[~finite], wanted[~finite], what)
    floor = 1e-5 * abs(wanted[finite]).max(initial=0) if is_product else 1e-6
    np.testing.assert_allclose(got[finite], wanted[finite], 1e-5, floor, err_msg=what)


@functools.cache
def versions_of(seed):
    """The drawn graph, and by name what each rewrite that changes it has made of it, in turn."""
    original = module = drawn_graph(seed)
    versions = {}
    for name, rewrite in REWRITES.items():
        with mock.patch.object(interchange, "LEAST_STEPS", 0):
            before, module = module, rewrite(module)
        if not tvm_ffi.structural_equal(before, module):
            versions[name] = module
    return original, versions


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.latest_only] * (n not in (0, 2, 4))) for n in SEEDS]
)
def test_each_rewrite_gives_what_the_graph_gave(seed):
    (original, versions), inputs = versions_of(seed), list(drawn_inputs(seed))
    expected, most_bytes = list(map(runner(original), inputs)), constant_bytes(original)
    for name, module in versions.items():
        assert constant_bytes(module) <= most_bytes + 256, name
        for results, wanted in zip(map(runner(module), inputs), expected, strict=True):
            for at, pair in enumerate(zip(results, wanted, strict=True)):
                assert_same(*pair, at < 2, f"output {at} after {name}")


@pytest.mark.latest_only
def test_the_drawn_graphs_reach_every_rewrite():
    assert {name for seed in SEEDS for name in versions_of(seed)[1]} == set(REWRITES)


def with_algorithms(module):
    """The module with the likeliest algorithm for each kernel that has one, and their names."""
    kernels, constants, found = kernels_in(module), constant_parameters(module), {}
    for name, func in kernels.items():
        if first := next(algorithm_proposals(func, Setting(AVX2, constants.get(name, ()))), None):
            found[name] = first
    names = {each.origin.partition(",")[0] for each in found.values()}
    return Plan(kernels=kernels, implementations=found, joins=True).implement(module), names


@pytest.mark.latest_only
def test_the_algorithms_give_what_the_graph_gave():
    used = set()
    for seed in SEEDS:
        original, versions = versions_of(seed)
        module, names = with_algorithms([*versions.values()][-1])
        new, old, used = runner(module), runner(original), used | names
        for x in drawn_inputs(seed):
            for at, pair in enumerate(zip(new(x), old(x), strict=True)):
                assert_same(*pair, at < 2, f"output {at} of graph {seed}")
    assert used == {"product", "window", "attention"}
