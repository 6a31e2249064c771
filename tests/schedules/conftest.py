import pytest

from tests.models import InProcess
from tvm_roofline_widget.profiler import trials


@pytest.fixture
def in_process(monkeypatch):
    """For kernels that are known to be harmless."""
    monkeypatch.setattr(trials, "ChildProcess", InProcess)
