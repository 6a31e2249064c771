import dataclasses
import itertools

import pytest

from tests.optimize.helpers import dictate
from tvm_roofline_widget.measure import output_check
from tvm_roofline_widget.measure import runs as runs_module
from tvm_roofline_widget.measure.child_process import ChildProcess
from tvm_roofline_widget.optimizer import original, search
from tvm_roofline_widget.optimizer.kernels import queue
from tvm_roofline_widget.report.compare import changes


@pytest.fixture
def dictated(monkeypatch):
    """Each kernel gets one schedule, and it wins."""

    def first(*arguments, real=queue.kernel_proposals):
        return itertools.islice(real(*arguments), 1)

    dictate(monkeypatch)
    monkeypatch.setattr(queue, "kernel_proposals", first)


@pytest.fixture
def real_child(dictated, monkeypatch):
    """Whole runs that need a child process get one."""
    monkeypatch.setattr("tvm_roofline_widget.measure.runner.ChildProcess", ChildProcess)


@pytest.fixture
def rules_alone(monkeypatch):
    monkeypatch.setattr("tvm_roofline_widget.optimizer.algorithms.table.ALGORITHMS", [])


@pytest.fixture
def slow(dictated, monkeypatch):
    """Any original counts as slow. Gives a list with an entry for each of its runs."""
    runs = []

    def counted(device, compiled, *rest, real=output_check.run_on_copies):
        names = compiled.build.functions
        runs.extend(["original"] * (not any(name.startswith("fused") for name in names)))
        return real(device, compiled, *rest)

    def calm(*arguments, real=original.measure_with_outputs):
        findings, outputs = real(*arguments)  # Other tests load the machine.
        return dataclasses.replace(findings, waiting_pct=0.0), outputs

    monkeypatch.setattr(original, "SLOW_S", 0)
    monkeypatch.setattr(original, "measure_with_outputs", calm)
    for module in (search, changes):
        monkeypatch.setattr(module, "CLEAR_GAIN", 0)
    monkeypatch.setattr(original.Original, "seconds", 1.0)
    for module in (output_check, runs_module):
        monkeypatch.setattr(module, "run_on_copies", counted)
    return runs
