"""The helpers that every error message is built from."""

import pytest

from tvm_roofline_widget.core.errors import tvm_cause
from tvm_roofline_widget.core.words import did_you_mean

pytestmark = pytest.mark.latest_only


def test_a_long_tvm_error_keeps_a_cause_at_either_end():
    noise = "\n".join(f"  {n}: tvm::relax::ExprMutator::VisitExpr" for n in range(200))
    after_a_trace = tvm_cause(RuntimeError(f"{noise}\nCheck failed: cannot broadcast 3 and 5."))
    before_a_dump = tvm_cause(RuntimeError(f"Cannot bind the loop i0.\n{noise}"))
    assert after_a_trace.endswith("Check failed: cannot broadcast 3 and 5")
    assert before_a_dump.startswith("Cannot bind the loop i0.")
    assert all(len(text) < 520 and "\n" not in text for text in (after_a_trace, before_a_dump))


def test_an_error_with_no_text_is_named_by_its_type():
    assert tvm_cause(MemoryError()) == "MemoryError"


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("sofmax", "Did you mean 'softmax'? "),
        ("RELU", "Did you mean 'fused_conv2d_add_relu'? "),
        ("fused_c…relu", "Did you mean 'fused_conv2d_add_relu'? "),
        ("zzz", ""),
        ("", ""),
    ],
)
def test_did_you_mean(typed, hint):
    assert did_you_mean(typed, ["softmax", "fused_conv2d_add_relu", "take"]) == hint
