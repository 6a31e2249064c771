import functools

import pytest

from tests.cuda.stand_in.process import StandIn, compile_libraries


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    return compile_libraries(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def stand_in(libraries, tmp_path):
    """Makes a process of the test's own. A library in `tmp_path` hides the stand-in of its name."""
    return functools.partial(StandIn, libraries, tmp_path)


# Not for the whole session: a later recording would warn of a worker process.
@pytest.fixture(scope="package")
def gpus(libraries, tmp_path_factory):
    """An Ampere as cuda:0, and a Hopper as cuda:1."""
    with StandIn(libraries, tmp_path_factory.mktemp("gpus"), "80,90") as process:
        yield process
