"""Seeded random kernels against an interpreter: exact counts equal it, bounds are not under it."""

import itertools
from random import Random

import numpy as np
import pytest

from tests.counting.kernels import RandomNest, matmul, random_operator, random_schedule
from tests.counting.oracle import Oracle, assert_agrees
from tvm_roofline_widget import count
from tvm_roofline_widget.counting.sets import domain, points, reindex
from tvm_roofline_widget.counting.sets.algebra import nonnegative
from tvm_roofline_widget.counting.sets.points import count_polytope
from tvm_roofline_widget.counting.sets.terms import Var, combine


@pytest.fixture(params=range(40))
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
    assert_agrees(count(func), func, seeds=(0, 1))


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
