import pytest

from tests.remote import servers
from tvm_roofline_widget.measure.machine.device import Device


@pytest.fixture(scope="module")
def board():
    """A session with a real server, shared by the tests that leave it alive."""
    with servers.session() as session:
        yield session


@pytest.fixture
def sent(monkeypatch):
    """For each kernel, the arguments that it was timed on, read back from the device."""
    seen, timer = {}, Device.timer

    def spy(device, library, name, arguments, *rest):
        seen[name] = [x.numpy() if hasattr(x, "numpy") else x for x in arguments]
        return timer(device, library, name, arguments, *rest)

    monkeypatch.setattr(Device, "timer", spy)
    return seen
