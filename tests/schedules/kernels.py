"""Small kernels, and the way to get them out of a report."""

import pytest
from tvm import te

import tvm_roofline_widget as rl
from tests.advice.fixed import cpu


def kernel_of(subject, *inputs, **options):
    report = rl.profile(subject, *inputs, machine=cpu(), budget=0, **options)
    table = report.to_dataframe()
    return report.kernel(table[table["kind"] == "kernel"]["name"].iloc[0])


def mapping(element, dtype="float32", shape=(16, 64)):
    """Y[i, j] = element(X, i, j)."""
    x = te.placeholder(shape, dtype, name="X")
    return te.create_prim_func([x, te.compute(shape, lambda i, j: element(x, i, j), name="Y")])


def product(dtype="float32", rows=8, depth=512, terms=None):
    a = te.placeholder((rows, depth), dtype, name="A")
    b = te.placeholder((depth, rows), dtype, name="B")
    k = te.reduce_axis((0, terms or depth), "k")
    c = te.compute((rows, rows), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")
    return te.create_prim_func([a, b, c])


def lookup(pick):
    table, index = te.placeholder((100, 16), name="T"), te.placeholder((32,), "int64", name="I")
    rows = te.compute((32, 16), lambda i, j: table[pick(index, i), j], name="Y")
    return te.create_prim_func([table, index, rows])


def assert_accepted(trial):
    """The outputs matched in a check that could have failed, and both versions were timed."""
    assert repr(trial).startswith("The outputs match.")
    assert not [warning for warning in trial.warnings if "check is weak" in warning]
    (change,) = trial.to_dataframe().itertuples()
    assert trial.speedup == pytest.approx(change.before_us / change.after_us)
