"""The kernels before a concatenation write into its result."""

import numpy as np
import pytest
import tvm
from tvm import relax, te
from tvm.relax import op

import tvm_roofline_widget as rl
from tests.algorithms.helpers import convolution, size
from tests.models import MACHINE, module_of
from tests.optimize.conftest import dictated  # noqa: F401
from tests.optimize.helpers import applied, outcomes, run, said
from tests.rewrites.helpers import emit, floats, onnx_model, runner, taking
from tvm_roofline_widget.optimizer.plan import Plan
from tvm_roofline_widget.optimizer.replay import kernels_in
from tvm_roofline_widget.optimizer.rewrites import joins
from tvm_roofline_widget.optimizer.rewrites.fusion import kernels_for_operators


def joined(module):
    return Plan(joins=True).implement(kernels_for_operators(module))


def copies(module):
    return any(name.startswith("concat") for name in kernels_in(module))


@pytest.mark.parametrize("seed", range(6))
def test_drawn_parts_along_any_axis(seed):
    random = np.random.default_rng(seed)
    shape, count = random.integers(1, 9, random.integers(1, 5)), random.integers(2, 5)
    axis = int(random.integers(len(shape)))
    sizes = [[*shape[:axis], n, *shape[axis + 1 :]] for n in random.integers(1, 12, count)]
    inputs = [floats(*map(int, each), seed=at) for at, each in enumerate(sizes)]

    def build(*parts):
        made = [emit(op.abs(x) if at % 2 else op.negative(x)) for at, x in enumerate(parts)]
        return op.concat(made[::-1], axis)  # The first to run is the last part.

    module = joined(taking(build, *inputs))
    assert not copies(module)
    expected = [abs(x) if at % 2 else -x for at, x in enumerate(inputs)]
    call = runner(module)
    for _ in range(2):
        np.testing.assert_array_equal(call(*inputs)[0], np.concatenate(expected[::-1], axis))


def test_an_open_batch():
    def build(x):
        return op.exp(op.concat([op.abs(x), op.negative(x)], 1))

    module = joined(module_of(build, x=(size("n"), 5)))
    assert not copies(module)
    for x in (floats(1, 5), floats(7, 5)):
        np.testing.assert_allclose(runner(module)(x)[0], np.exp(np.hstack([abs(x), -x])), 1e-6)


X = floats(3, 5)


def backwards(x, y):
    """It has the name and the shape of a concatenation."""
    return te.compute((3, 10), lambda i, j: tvm.tirx.if_then_else(j < 5, y[i, j], x[i, j - 5]))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: op.concat([op.abs(x), x], 1), [np.hstack([abs(X), X])]),
        (lambda x: op.concat([y := emit(op.abs(x)), y], 1), [np.hstack([abs(X)] * 2)]),
        (
            lambda x: relax.Tuple([emit(op.concat([y := emit(op.abs(x)), op.negative(x)], 1)), y]),
            [np.hstack([abs(X), -X]), abs(X)],
        ),
        (
            lambda x: relax.BlockBuilder.current().call_te(
                backwards, emit(op.abs(x)), emit(op.negative(x)), primfunc_name_hint="concatenate"
            ),
            [np.hstack([-X, abs(X)])],
        ),
    ],
    ids=["an input", "twice", "read elsewhere", "another order"],
)
def test_what_must_be_copied(build, expected):
    module = joined(taking(build, X))
    assert copies(module)
    np.testing.assert_equal(runner(module)(X), expected)


def test_one_concatenation_in_another():
    def build(x):
        return op.concat([op.concat([op.abs(x), op.negative(x)], 1), op.square(x)], 1)

    np.testing.assert_array_equal(
        runner(joined(taking(build, X)))(X)[0], np.hstack([abs(X), -X, X * X])
    )


def test_each_of_several_functions():
    builder = relax.BlockBuilder()
    for name, first in (("b", op.abs), ("main", op.square), ("a", op.sign)):
        with builder.function(name, [x := relax.Var("x", relax.TensorType(X.shape, "float32"))]):
            builder.emit_func_output(builder.emit(op.concat([first(x), op.negative(x)], 0)))
    module = joined(builder.get())
    assert not copies(module)
    for name, first in (("a", np.sign), ("b", abs), ("main", np.square)):
        np.testing.assert_array_equal(run(module, X, entry=name), np.vstack([first(X), -X]))


IMAGE, SQUEEZE, WIDE = floats(1, 16, 12, 12), floats(20, 16, 1, 1), floats(24, 16, 3, 3)
AFTER = floats(8, 44, 1, 1)


def fire():
    return onnx_model(
        "(float[1,16,12,12] x) => (float[1,8,12,12] y)",
        """[left] a = Conv(x, squeeze) [right] b = Conv<pads=[1,1,1,1]>(x, wide)
        c = Relu(b) d = Concat<axis=1>(a, c) [last] y = Conv(d, after)""",
        squeeze=SQUEEZE,
        wide=WIDE,
        after=AFTER,
    )


def assert_fires(module):
    parts = convolution(IMAGE, SQUEEZE), np.maximum(convolution(IMAGE, WIDE, pads=(1,) * 4), 0)
    np.testing.assert_allclose(run(module, IMAGE), convolution(np.hstack(parts), AFTER), atol=5e-3)


@pytest.mark.usefixtures("dictated")
@pytest.mark.parametrize("algorithms", [True, False], ids=["algorithms", "schedules"])
def test_in_optimize_and_its_script(monkeypatch, algorithms):
    if not algorithms:
        monkeypatch.setattr("tvm_roofline_widget.optimizer.algorithms.table.ALGORITHMS", [])
    result = rl.optimize(fire(), IMAGE)
    assert {"join_in_place": "kept", "concatenate": "skipped"}.items() <= outcomes(result).items()
    assert not copies(result.mod)
    assert_fires(result.mod)
    tvm.ir.assert_structural_equal(applied(result.script, rl.import_model(fire())), result.mod)
    rows = [row for row in result._data.after.rows if row.function.endswith(joins.SUFFIX)]
    read_and_written = 144 * 16 + 16 * 20 + 144 * 20
    assert len(rows) == 2
    assert min(row.bytes for row in rows) / 4 == pytest.approx(read_and_written, rel=0.05)
    layers = rl.estimate(result.mod, MACHINE).to_dataframe(by="layer").layer
    assert all(layers.str.contains(name).any() for name in ("left", "right", "last"))


@pytest.mark.latest_only
@pytest.mark.usefixtures("dictated")
def test_it_can_be_skipped_and_is_dropped_alone_if_wrong(monkeypatch):
    assert copies(rl.optimize(fire(), IMAGE, skip="join_in_place").mod)
    real = joins._writing_into
    monkeypatch.setattr(joins, "_writing_into", lambda func, axis, _, n: real(func, axis, 0, n))
    result = rl.optimize(fire(), IMAGE, skip="winograd")
    assert outcomes(result)["join_in_place"] == "dropped", said(result)
    assert "product, " in " ".join(result.steps().reason)
    assert_fires(result.mod)
