import itertools

import pytest

from tests.optimize.helpers import dictate
from tvm_roofline_widget.optimizer import kernel_queue as optimize_kernels


@pytest.fixture
def dictated(monkeypatch):
    """Each kernel gets one schedule, and it wins."""

    def first(*arguments, real=optimize_kernels.rule_proposals):
        return itertools.islice(real(*arguments), 1)

    dictate(monkeypatch)
    monkeypatch.setattr(optimize_kernels, "rule_proposals", first)
