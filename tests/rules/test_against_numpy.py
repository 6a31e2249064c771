"""Every candidate of every rule, on drawn operators and awkward shapes."""

import pytest
import tvm

from tests.optimize.helpers import assert_the_script_does_the_same
from tests.rules.helpers import AVX2, AVX512, NEON, arguments_of, assert_right
from tests.rules.operators import OPERATORS, Draw
from tvm_roofline_widget.optimizer.implementation import Implementation
from tvm_roofline_widget.optimizer.rules.candidates import candidates, first_suggestion


@pytest.fixture(autouse=True)
def _threads_for_small_kernels(monkeypatch):
    monkeypatch.setattr("tvm_roofline_widget.optimizer.rules.scheduler._WORTH_THREADS", 0)


def draw_and_check(operator, seed):
    cpu, dynamic, packs = (AVX512, AVX2, NEON)[seed % 3], seed % 4 == 2, seed % 2 == 1
    drawn = operator(Draw([OPERATORS.index(operator), seed], dynamic))
    arguments = arguments_of(drawn)
    found = list(candidates(drawn.func, arguments, cpu, drawn.weights if packs else ()))
    assert found
    for candidate in found:
        assert_right(candidate, drawn)
        stored = Implementation.of("", drawn.func, candidate.schedule, (), candidate.narrowed)
        tvm.ir.assert_structural_equal(stored.prim_func, candidate.schedule.mod["main"])
        assert_the_script_does_the_same(stored)
    if not packs:
        assert found[0].suggestion == first_suggestion(drawn.func, arguments, cpu)
        assert not any(candidate.packings for candidate in found)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.__name__)
def test_every_candidate_gives_numpys_result(operator, seed):
    draw_and_check(operator, seed)
