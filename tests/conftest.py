import os
import tempfile

import pytest

# Before any test imports the package: the suite neither reads nor spoils the user's own roofs.
_cache = tempfile.TemporaryDirectory(prefix="roofline-test-cache-")
os.environ["TVM_ROOFLINE_CACHE_DIR"] = _cache.name
os.environ.setdefault("MPLBACKEND", "agg")

_skipped = []


@pytest.fixture
def clock(monkeypatch):
    from tests.clock import FakeClock
    from tvm_roofline_widget.tvm_glue.watched_vm import empty_reading_ns

    empty_reading_ns.cache_clear()
    yield FakeClock(monkeypatch)
    empty_reading_ns.cache_clear()


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail if a test that needs no GPU is skipped"
    )


def pytest_collectreport(report):
    if report.skipped:
        _skipped.append(report.nodeid)


def pytest_runtest_logreport(report):
    if report.skipped and "gpu" not in report.keywords:
        _skipped.append(report.nodeid)


def pytest_sessionfinish(session):
    _cache.cleanup()
    if _skipped and session.config.getoption("--no-skips"):
        print("\nSkipped, which --no-skips forbids:", *_skipped, sep="\n  ")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
