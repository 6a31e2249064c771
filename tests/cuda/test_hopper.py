"""wgmma is counted, timed and held to a roof of its own instructions."""

import re

import numpy as np
import pytest
import tvm
from tvm.target import Target

import tvm_roofline_widget as rl
from tests.cuda import hopper
from tests.estimate.helpers import CPU
from tests.models import kernels
from tvm_roofline_widget.measure.machine.compute_roofs import device_notes, gpu_plans
from tvm_roofline_widget.measure.machine.probes import gpu_kernels
from tvm_roofline_widget.measure.machine.probes.sampling import Reading
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes
from tvm_roofline_widget.tvm_glue.cuda_libraries import use_cuda_wheels

H100 = Target("nvidia/nvidia-h100", host="llvm")
MULTIPLIES = 3 * 2 * 5
PROBES = [("float16", None), ("float16", "float32"), ("bfloat16", None), ("float32", None)]
PROBES += [("int8", None)]


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    ("n", "k", "inputs", "sums", "roof"),
    [
        (16, 16, "f16", "f32", "float16 tensor"),
        (32, 16, "f16", "f16", "float16 tensor"),
        (8, 16, "bf16", "f32", "bfloat16 tensor"),
        (16, 8, "tf32", "f32", "float32 tensor"),
        (24, 32, "e4m3", "f32", "float8_e4m3fn tensor"),
    ],
)
def test_it_counts_once_for_each_warpgroup(n, k, inputs, sums, roof, in_registers):
    report = rl.estimate(hopper.product(n, k, inputs, sums, in_registers), "h100-sxm")
    (row,) = kernels(report).to_dict("records")
    assert (row["flops"], row["useful_ops"]) == (MULTIPLIES * 2 * 64 * n * k,) * 2
    assert row["bytes"] == 3 * 4096 + 3 * 2 * 64 * n * (2 if sums == "f16" else 4)
    assert (row["count_quality"], row["compute_roof"]) == ("exact", roof)


def test_work_on_the_sums_is_new_after_each_multiply():
    work = rl.count(hopper.product(after="a[0] = T.Cast('uint32', T.exp(d[1]))"), target=H100)
    assert work.useful_ops == MULTIPLIES * 2 * 64 * 16 * 16 + 3 * 256 * 5


@pytest.mark.slow
@pytest.mark.latest_only
def test_it_is_timed_and_its_roof_is_probed(gpus):
    report = gpus.run(lambda: kernels(rl.profile(hopper.product(), target="cuda:1", budget=0)))
    (row,) = report.to_dict("records")
    assert row["time_us"] == pytest.approx(2000)
    assert row["compute_roof"] == "float16 tensor, float32 sum"
    assert {(1, "wgmma_float16_float32_kernel"), (1, "product_kernel")} <= gpus.events("launch")


@pytest.mark.slow
def test_a_kernel_whose_host_code_makes_a_tensor_map_is_timed(gpus):
    def profile():
        return kernels(rl.profile(hopper.with_a_tensor_map, target="cuda:1", machine=CPU, budget=0))

    (row,) = gpus.run(profile).to_dict("records")
    assert (row["time_us"], row["count_quality"]) == (pytest.approx(2000), "unknown")


@pytest.mark.slow
def test_every_probe_compiles_to_machine_code(gpus):
    def launch():
        use_cuda_wheels()
        probes = [gpu_kernels.wgmma(*types) for types in PROBES]
        module = compile_probes(probes, Target("nvidia/nvidia-h100", host="llvm"))
        for probe in probes:
            module[probe.name](tvm.runtime.empty((probe.elements,), probe.dtype, tvm.cuda(1)), 1, 1)

    gpus.run(launch)
    assert gpus.events("load") == {(1, "sm_90a")}
    assert len(gpus.events("launch")) == len(PROBES)


@pytest.mark.parametrize("types", PROBES, ids=str)
def test_a_probe_holds_the_counted_instructions(types):
    probe = gpu_kernels.wgmma(*types)
    source = compile_probes([probe], H100).imports[0].inspect_source("cuda")
    threads = int(re.findall(r"__launch_bounds__\((\d+)\)", source)[0])
    shapes = np.array(re.findall(r"mma_async\S*\.m(\d+)n(\d+)k(\d+)", source), int)
    assert threads // 128 * 2 * shapes.prod(axis=1).sum() == probe.work


@pytest.mark.parametrize(
    ("arch", "probed", "warned"), [("sm_89", 0, False), ("sm_90a", 1, False), ("sm_100a", 0, True)]
)
def test_only_hopper_is_probed_with_it(arch, probed, warned):
    target = Target({"kind": "cuda", "arch": arch})
    keys = [probe.key for probe in gpu_plans("int8", target, 100)[-1].probes]
    assert keys == ["wmma_int8_int32", *["wgmma_int8_int32"] * probed]
    readings = dict.fromkeys(keys, Reading(1.0))
    assert bool(list(device_notes(["int8"], target, readings))) == warned


def test_a_probe_that_failed_is_warned_of():
    (note,) = device_notes(["float16"], H100, {"wgmma_float16_float16": Reading(0.0)})
    assert "those of wmma instructions" in note


@pytest.mark.gpu
@pytest.mark.parametrize("types", PROBES, ids=str)
def test_a_probe_multiplies_as_often_as_counted(types):
    if not (tvm.cuda().exist and tvm.cuda().compute_version == "9.0"):
        pytest.skip("needs a Hopper GPU")
    probe = gpu_kernels.wgmma(*types)
    sums = tvm.runtime.tensor(np.zeros(2 * probe.elements, probe.dtype), tvm.cuda())
    compile_probes([probe], H100)[probe.name](sums, 2, 3)
    assert 2 * sums.numpy().astype("int64").sum() == 2 * 3 * probe.work  # Each product adds 1.
