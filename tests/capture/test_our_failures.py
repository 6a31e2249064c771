"""Nothing that goes wrong in our own steps comes out of the user's block, or loses the report."""

import signal

import pytest
import tvm

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, Dense, double, module_of, ones, rows, vm_of, warned
from tvm_roofline_widget.measure.capture import backlog
from tvm_roofline_widget.tvm_glue.hook import log


def fail(*_, **__):
    raise MemoryError("none left")


@pytest.mark.parametrize(
    ("step", "counted", "judged"),
    [
        ("measure.capture.saved_arguments.copy_of", True, True),
        ("measure.timing.repeats.why_not_repeatable", True, True),
        ("measure.timing.repeats.ModelRepeater", True, True),
        ("measure.timing.repeats.kernel_sampler", True, True),
        ("measure.findings.time_gpu_rows", True, True),
        ("profiler.record.measure_run", True, True),
        ("measure.capture.build.Build.dependence", True, True),
        ("measure.capture.build.Build.count", False, False),
        ("measure.capture.build.Build.tir_facts", False, False),
        ("measure.timing.measurements.reuse_of", False, False),
        ("measure.environment.measure_roofs", True, False),
        ("report.assemble.advise", False, False),
    ],
)
@pytest.mark.latest_only
def test_the_report_keeps_its_times(monkeypatch, step, counted, judged, clock):
    monkeypatch.setattr(f"tvm_roofline_widget.{step}", fail)
    machine = None if "roofs" in step else MACHINE
    with rl.record(machine=machine, budget=0.05) as recording:
        result = vm_of(Dense)["main"](ones(4, 32), ones(32, 16))
        tvm.compile(double, "llvm")(ones(64), ones(64))
    assert (result.numpy() == 32).all()
    report = recording.report
    table = rows(report).loc[["matmul", "relu", "double"]]
    assert table.calls.tolist() == [1, 1, 1] and (table.time_us > 0).all()
    assert table.flops.notna().all() == counted and table.efficiency_pct.notna().all() == judged
    assert warned(report, "none left")
    assert "matmul" in str(report)


def test_a_log_that_cannot_be_read_does_not_stop_the_run(monkeypatch):
    monkeypatch.setattr(log, "_CALL_LIMIT", 4)
    monkeypatch.setattr(backlog, "summed", fail)
    with rl.record(**QUICK) as recording:
        result = vm_of(Dense)["main"](ones(4, 32), ones(32, 16))
    assert (result.numpy() == 32).all()
    with pytest.raises(rl.RooflineError, match="reading our log failed: none left"):
        _ = recording.report


@pytest.mark.parametrize("use", [rl.profile, rl.estimate])
@pytest.mark.parametrize("how", ["signal", "raised", "swallowed"])
def test_ctrl_c_in_a_relax_pass(use, how, sigint):
    @tvm.transform.module_pass(opt_level=0)
    def pressed(module, _context):
        if how == "raised":
            raise KeyboardInterrupt
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if how != "swallowed":  # as FoldConstant does with any error of a build
                raise
        return module

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        use(module_of(tvm.relax.op.exp, x=(8,)), pipeline=pressed, machine=MACHINE)
    assert signal.getsignal(signal.SIGINT) is handler
