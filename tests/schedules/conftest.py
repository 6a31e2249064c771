import pytest

from tvm_roofline_widget.profiler import try_schedule


@pytest.fixture
def in_process(monkeypatch):
    """For kernels that are known to be harmless: a child takes seconds to start."""
    monkeypatch.setattr(try_schedule, "call_in_child", lambda work, _: work(str))
