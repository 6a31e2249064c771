"""A GPU gets the graph rewrites, dlight and MetaSchedule."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import MACHINE, matmul
from tests.optimize.helpers import X, two_layers, two_layers_in_numpy
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.output_check import OutputCheck, more_samples
from tvm_roofline_widget.models.inputs import subject_and_calls
from tvm_roofline_widget.models.workload import as_subject
from tvm_roofline_widget.optimizer.graph_search import GraphSearch
from tvm_roofline_widget.optimizer.proposals import rule_proposals
from tvm_roofline_widget.optimizer.rewrites.registry import FOR_A_CPU
from tvm_roofline_widget.profiler import model_runs
from tvm_roofline_widget.profiler.profile import compile_subject
from tvm_roofline_widget.profiler.reporting import Settings

A100 = tvm.target.Target("nvidia/nvidia-a100")


def pretend_gpu(target):
    device = Device.of(None)
    device.target, device.is_gpu = target, True
    return device


def test_a_kernel_gets_the_schedules_of_dlight_and_they_compile():
    proposals = list(rule_proposals([matmul(64, 64, 64)], (), pretend_gpu(A100)))
    assert proposals[0].origin == "dlight's Matmul"
    for proposal in proposals:
        assert proposal.origin.startswith("dlight's")
        assert "threadIdx.x" in proposal.schedule.mod.script()
    assert tvm.tirx.build(proposals[0].schedule.mod, A100).imports


def test_the_rewritten_graph_compiles():
    def compiled(recipe):
        return compile_subject(as_subject(recipe.rewritten), A100, Settings())

    search = GraphSearch(as_subject(two_layers()), compiled, legalize=False)
    recipe, (_, build) = search.choose(FOR_A_CPU)
    names = {var.name_hint for var in recipe.rewritten.get_global_vars()} - {"main"}
    assert len(names) == 2
    assert all("threadIdx.x" in build.functions[name].script() for name in names)


def test_totals_are_timed_by_turns_on_any_device():
    device, settings = pretend_gpu(tvm.target.Target("llvm")), Settings(MACHINE, 0)
    subject, calls = subject_and_calls(two_layers(), None, (X,), None)
    compiled = [compile_subject(subject, device.target, settings) for _ in "ab"]
    samples = more_samples(subject, calls, compiled[0][1], device)
    outputs = OutputCheck(compiled[0], samples, device).of(compiled[1])
    data = model_runs.compare_versions(compiled, calls, outputs, device, settings)
    assert (data.turns, data.outputs.absolute, data.outputs.agrees) == (4, 0, True)


def test_a_gpu_that_is_absent_is_an_error(monkeypatch):
    monkeypatch.setattr(
        "tvm_roofline_widget.measure.machine.device_info.attribute", lambda *_: None
    )
    with pytest.raises(rl.RooflineError, match="There is no cuda device on this machine"):
        rl.optimize(two_layers(), target=A100)


@pytest.mark.gpu
def test_on_a_real_gpu():
    if not tvm.cuda().exist:
        pytest.skip("needs a CUDA device")
    target = tvm.target.Target.from_device("cuda")
    result = rl.optimize(two_layers(), X, target=target, budget=300, trials=2)
    vm = relax.VirtualMachine(tvm.compile(result.mod, target), tvm.cuda())
    output = vm["main"](tvm.runtime.tensor(X, tvm.cuda())).numpy()
    np.testing.assert_allclose(output, two_layers_in_numpy(X), rtol=1e-4, atol=1e-3)
    assert "Kernels: " in repr(result)
    assert "Nothing more was tried" not in repr(result)
