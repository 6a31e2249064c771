"""A GPU gets the graph rewrites, dlight and MetaSchedule."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import MACHINE, matmul
from tests.optimize.helpers import (
    X,
    assert_the_script_does_the_same,
    two_layers,
    two_layers_in_numpy,
)
from tvm_roofline_widget.measure.compiling import compile_workload
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.output_check import OutputCheck, check_samples
from tvm_roofline_widget.measure.pair import time_pair
from tvm_roofline_widget.measure.runner import Runner
from tvm_roofline_widget.models.loading import load_workload
from tvm_roofline_widget.models.pairs import SIDES, Pairing
from tvm_roofline_widget.optimizer.graph_search import GraphSearch
from tvm_roofline_widget.optimizer.kernels.proposals import rule_proposals
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES
from tvm_roofline_widget.profiler.compare import comparison_of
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
        assert "threadIdx.x" in proposal.prim_func.script()
        assert_the_script_does_the_same(proposal)
    assert tvm.tirx.build(proposals[0].schedule().mod, A100).imports


def test_the_rewritten_graph_compiles():
    def compiled(_plan, module):
        return compile_workload(load_workload(module), A100)

    search = GraphSearch(two_layers(), compiled, legalize=False)
    plan, _, result = search.choose([name for name, each in REWRITES.items() if each.cpu_only])
    assert len(plan.kernels) == 2
    assert all("threadIdx.x" in result.build.functions[name].script() for name in plan.kernels)


def test_totals_are_interleaved_on_any_device():
    device, workload = (
        pretend_gpu(tvm.target.Target("llvm")),
        load_workload(two_layers(), None, [X]),
    )
    runner = Runner(device)
    compiled = [compile_workload(workload, device.target) for _ in "ab"]
    samples = check_samples(workload, compiled[0], device)
    outputs = OutputCheck(runner, compiled[0], samples).of(compiled[1])
    timed = time_pair(runner, compiled, workload.calls, Pairing(), 0)
    builds = [[each.build] for each in compiled]
    data = comparison_of(timed, builds, outputs, device, Settings(MACHINE), SIDES)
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
