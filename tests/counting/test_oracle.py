"""Seeded random kernels against an interpreter: exact counts equal it, bounds are not under it."""

import itertools
from random import Random

import numpy as np
import pytest

from tests.counting.kernels import (
    RandomNest,
    count_with_tables,
    kernel,
    matmul,
    random_operator,
    random_schedule,
    seeds,
)
from tests.counting.oracle import Oracle, assert_agrees
from tvm_roofline_widget import count
from tvm_roofline_widget.counting.sets import domain, points, reindex
from tvm_roofline_widget.counting.sets.algebra import nonnegative
from tvm_roofline_widget.counting.sets.points import count_polytope
from tvm_roofline_widget.counting.sets.terms import Var, combine


@pytest.fixture(params=seeds(40))
def random(request, monkeypatch):
    """With odd seeds, small kernels take the paths that are meant for large ones."""
    if request.param % 2:
        for module in (domain, points, reindex):
            monkeypatch.setattr(module, "FEW_POINTS", 4)
    return Random(request.param)


def test_the_oracle_really_executes():
    oracle = Oracle(matmul(3, 4, 5))
    a, b, c = oracle.arrays()
    np.testing.assert_allclose(c, a @ b, atol=1e-5)
    assert (oracle.counts()["flops"], oracle.counts()["bytes"]) == (120, 4 * (15 + 20 + 12))


def test_scheduled_operators(random):
    func = random_schedule(random_operator(random), random)
    work = count(func)
    assert work.quality == "exact" or "data" in work.reason
    assert_agrees(work, func)


def test_static_nests(random):
    func = RandomNest(random, on_data=False).build()
    work = count(func)
    assert work.quality == "exact"
    assert_agrees(work, func)


def test_nests_that_depend_on_data(random):
    func = RandomNest(random, on_data=True).build()
    oracle = assert_agrees(count(func), func, seeds=(1, 0))

    given = [a.astype(str(p.ty.dtype)) for a, p in zip(oracle.inputs, func.params, strict=True)]
    work, expected = count_with_tables(func, given), oracle.counts()
    assert work.quality != "unknown", work.reason
    for name in ("flops", "special_ops", "bytes", "accessed_bytes"):
        assert getattr(work, name) >= expected[name]
        assert work.quality != "exact" or getattr(work, name) == expected[name]


@pytest.mark.parametrize("on_data", [False, True])
def test_nests_that_repeat_themselves(random, on_data):
    func = RandomNest(random, on_data=on_data, repetitive=True).build()
    work = count(func)
    assert on_data or work.quality == "exact"
    assert_agrees(work, func)


def test_the_oracle_sees_repeats():
    body = "for i, j in T.grid(3, 5):\n B[i, j] = A[j] * A[j] + A[j] * A[j] + B[i, j]"
    counts = Oracle(kernel(body, A=(5,), B=(3, 5))).counts()
    assert (counts["flops"], counts["useful_ops"]) == (4 * 15, 5 + 5 + 15)


def test_the_closed_form_for_polytopes(random):
    variables = [Var(name, 1) for name in "xyz"]
    rows = [[random.choice([-2, -1, -1, 0, 1, 1]) for _ in variables] for _ in range(2)]
    limits = [random.randint(0, 12) for _ in rows]
    ranges = dict.fromkeys(variables, (-2, 8))
    sums = [combine([(v.term, k) for v, k in zip(variables, row, strict=True)]) for row in rows]
    guards = [nonnegative(term + limit, ranges) for term, limit in zip(sums, limits, strict=True)]
    grid = np.array(list(itertools.product(range(-2, 9), repeat=3)))
    expected = (grid @ np.array(rows).T + limits >= 0).all(axis=1).sum()
    assert count_polytope(domain.Domain(ranges).assume(*guards)) == expected
