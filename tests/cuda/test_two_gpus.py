"""Which GPU code is compiled for, launched on and held to. A launch on GPU n takes n + 1 ms."""

import os
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.cuda import models
from tests.estimate.helpers import CPU
from tests.models import kernels, module_of

pytestmark = pytest.mark.slow
QUICK = {"machine": CPU, "budget": 0}
ARCHS = ("sm_80", "sm_90a")


def ones(index):
    return tvm.runtime.tensor(np.ones((8, 8), "float32"), tvm.cuda(index))


def product():
    return models.product(8, "float32")


def vm_on(index, module):
    target = tvm.target.Target({"kind": "cuda", "arch": ARCHS[index]})
    with target:
        return relax.VirtualMachine(tvm.compile(module, target), tvm.cuda(index))


@pytest.mark.parametrize(
    ("call", "index"),
    [
        (lambda: rl.profile(product(), target="cuda", **QUICK), 0),
        (lambda: rl.profile(product(), target="cuda:1", **QUICK), 1),
        (lambda: rl.profile(product(), ones(1), ones(1), target="cuda", **QUICK), 1),
        (lambda: rl.profile(product(), ones(1), ones(1), target="nvidia/nvidia-h100", **QUICK), 1),
        (lambda: rl.profile(product(), ones(0), ones(0), target="cuda:1", **QUICK), 1),
        (lambda: rl.sweep(models.rows_of_8(), {"n": [8]}, "cuda:1", machine=CPU).reports[0], 1),
    ],
)
def test_code_is_compiled_for_the_gpu_that_runs_it(gpus, call, index):
    table = gpus.run(lambda: kernels(call()))
    assert gpus.events("load") == {(index, ARCHS[index])}
    assert {gpu for gpu, _ in gpus.events("launch")} == {index}
    assert table.time_us.tolist() == [pytest.approx(1000 * (index + 1))]


@pytest.mark.latest_only
def test_the_targets_arch_is_kept_where_the_gpu_runs_it(stand_in):
    with stand_in("86") as process:
        process.run(lambda: kernels(rl.profile(product(), target="nvidia/nvidia-a100", **QUICK)))
        assert process.events("load") == {(0, "sm_80")}


def test_a_target_that_the_gpu_cannot_run_is_refused_before_it_is_compiled(gpus):
    expected = r"target is for sm_90a, but cuda:0 \(Stand-in 80\) is sm_80"
    with pytest.raises(rl.RooflineError, match=expected):
        gpus.run(lambda: rl.profile(product(), target="nvidia/nvidia-h100", **QUICK))
    assert not gpus.events("load")


@pytest.mark.latest_only
def test_a_recorded_run_is_held_to_the_roofs_of_its_own_gpu(gpus):
    def record(index):
        with rl.record(budget=0) as recording:
            vm_on(index, product())["main"](ones(index), ones(index))
        return recording.report.machine.name, kernels(recording.report).compute_roof.item()

    assert gpus.run(lambda: record(1)) == ("Stand-in 90", "float32")
    assert gpus.events("load") == {(1, "sm_90a")}
    assert {(1, "fma_float32_kernel"), (1, "read_kernel")} <= gpus.events("launch")
    assert {gpu for gpu, _ in gpus.events("launch")} == {1}
    assert gpus.run(lambda: record(0)) == ("Stand-in 80", "float32")
    assert (0, "fma_float32_kernel") in gpus.events("launch")


@pytest.mark.latest_only
def test_kernels_on_another_model_of_gpu_keep_their_times_and_get_no_roof(gpus):
    def record():
        with rl.record(budget=0) as recording:
            vm = vm_on(1, product())
            for _ in range(2):
                vm["main"](ones(1), ones(1))
            vm_on(0, module_of(relax.op.exp, x=(8, 8)))["main"](ones(0))
        return kernels(recording.report), recording.report.warnings

    table, warnings = gpus.run(record)
    assert table.time_us.to_dict() == pytest.approx({"matmul": 2000, "tir_exp": 1000})
    assert table.roof_time_us.notna().to_dict() == {"matmul": True, "tir_exp": False}
    assert any("tir_exp on cuda:0 (Stand-in 80) have none" in warning for warning in warnings)


@pytest.mark.latest_only
def test_a_new_version_of_a_kernel_is_tried_where_the_kernel_ran(gpus):
    def attempt():
        kernel = rl.profile(product(), target="cuda:1", **QUICK).kernel("matmul")
        Path(os.environ["STAND_IN_LOG"]).write_text("")
        kernel.profile(kernel.prim_func, budget=0.1)

    with pytest.raises(rl.RooflineError, match="wrote no finite value"):  # No kernel really runs.
        gpus.run(attempt)
    assert gpus.events("load") == {(1, "sm_90a")}
    assert gpus.events("launch") == {(1, "matmul_kernel")}


def test_a_device_and_a_target_that_disagree(gpus):
    with pytest.raises(rl.RooflineError, match="index 1, not for cuda:0"):
        gpus.run(lambda: rl.roofline_analysis(product(), {}, "cuda:1", tvm.cuda(0)))
