"""The step that advice names is the one that `suggest` takes first."""

import re

import pytest
from tvm import relax, topi

import tvm_roofline_widget as rl
from tests.advice import cases
from tests.advice.fixed import advice, cpu, profile
from tests.models import kernels, module_of
from tvm_roofline_widget.optimizer.script import schedule_source
from tvm_roofline_widget.profiler import rules_for_advice, trials
from tvm_roofline_widget.tvm_glue.unscheduled import SEE_SCHEDULING

POINTER = "The kernel's `suggest()` tries that."
nn = relax.op.nn


def small_tile():
    with SEE_SCHEDULING.held():
        return cases.tiled(cases.matmul(), 1, 8)


KERNELS = {
    "matmul": cases.matmul,
    "scheduled before": small_tile,
    "matrix-vector": cases.matrix_vector,
    "vector-matrix": lambda: module_of(relax.op.matmul, x=(1, 512), w=(512, 768)),
    "convolution": lambda: module_of(nn.conv2d, x=(1, 16, 34, 34), w=(32, 16, 3, 3)),
    "row sums": cases.row_sums,
    "transpose": lambda: cases.unary(topi.transpose, (1024, 1024)),
    "chain": cases.chain,
}


class FirstProposalError(Exception):
    """Ends a search before anything is compiled."""


@pytest.mark.parametrize("name", KERNELS)
def test_suggest_starts_with_the_advised_step(name, monkeypatch):
    report = profile(KERNELS[name](), 20e3)
    ((row, said),) = kernels(report).advice.items()
    assert said.endswith(POINTER)
    propose = trials.rule_proposals

    def stop_at_the_first(*arguments):
        raise FirstProposalError(next(propose(*arguments)))

    monkeypatch.setattr(trials, "rule_proposals", stop_at_the_first)
    monkeypatch.setattr(rules_for_advice.Cpu, "of", lambda *_: cases.CPU)
    with pytest.raises(FirstProposalError) as stopped:
        report.kernel(row).suggest()
    code, step = "\n".join(schedule_source(stopped.value.args[0])[1]), said.partition(": ")[2]
    named = re.findall(r"`(sch\.\w+)`", step)
    assert named
    assert [primitive for primitive in named if f"{primitive}(" not in code] == []
    factors = re.findall(r"\d+", " ".join(re.findall(r"factors=\[.*?\]", code)))
    sizes = [size for size in re.findall(r"\b\d+\b", re.sub("`.*?`", "", step)) if size != "1"]
    assert set(sizes) <= set(factors)


def test_a_matrix_vector_product_is_not_to_be_reordered():
    """With the rows inside, each step of the sum would stride through the matrix."""
    said = advice(profile(cases.matrix_vector(), 400))
    assert "sch.rfactor" in said
    assert "sch.reorder" not in said


def test_a_schedule_that_lacks_one_step_is_not_started_again():
    with SEE_SCHEDULING.held():
        sch = cases.unrolled(vectorised=True)
    assert advice(profile(sch, 1500)).endswith("with `sch.decompose_reduction`.")


@pytest.mark.parametrize("kernel", [cases.matmul, cases.matrix_vector, small_tile])
def test_a_rule_that_fails_leaves_a_step_with_no_sizes(kernel, monkeypatch):
    monkeypatch.setattr(rules_for_advice, "first_suggestion", lambda *_: 1 / 0)
    step = advice(profile(kernel(), 20e3)).partition(": ")[2]
    assert "`sch." in step
    assert not re.search(r"suggest|\d", step)


def test_the_rules_are_asked_only_where_their_step_is_said(monkeypatch):
    asked = []
    monkeypatch.setattr(rules_for_advice, "first_suggestion", lambda *given: asked.append(given))
    rl.estimate(cases.matmul(), cpu(), target="llvm")
    assert "already at" in advice(profile(cases.matmul(), 400))
    assert "too small" in advice(profile(cases.square(16), 0.3))
    assert asked == []
    profile(cases.matmul(), 20e3)
    assert len(asked) == 1
