import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm.target import Target

from tvm_roofline_widget import RooflineError, measure_machine
from tvm_roofline_widget.api.machine import roofs_of
from tvm_roofline_widget.measure.machine.compute_roofs import FLOATS, INTEGERS, gpu_plans
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.machine.probes import gpu_kernels
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes

A100 = Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
STREAMS = ("read", "update", "copy", "fill")
WHERE = ["llvm", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def device(request):
    if request.param == "cuda" and not tvm.cuda().exist:
        pytest.skip("needs a CUDA device")
    return Device.of(request.param)


def run(device, kernel, data, *args):
    """On a CPU, the probe's threads are plain loops."""
    if not device.is_gpu:
        source = re.sub(r'T.thread_binding\((.*), thread=".*"\)', r"range(\1)", kernel.source)
        kernel = replace(kernel, source=source)
    tensor = device.tensor(data)
    compile_probes([kernel], device.info.native)[kernel.name](tensor, *args)
    return tensor.numpy()


def cuda_source(kernels):
    return compile_probes(kernels, A100).imports[0].inspect_source()


@pytest.mark.parametrize("device", WHERE, indirect=True)
def test_multiply_adds_match_their_count(device):
    kernel = gpu_kernels.arithmetic("fma", "float32")
    expected = np.linspace(-0.9, -0.1, 2 * kernel.elements, dtype="float32")
    result = run(device, kernel, expected, 2, 3)
    for _ in range(3 * kernel.work // kernel.elements // 2):
        expected = expected * expected + expected
    np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.parametrize("device", WHERE, indirect=True)
@pytest.mark.parametrize(("kind", "accesses"), [("update", 2), ("copy", 2), ("fill", 1)])
def test_writers_change_the_counted_bytes(device, kind, accesses):
    kernel = gpu_kernels.stream(kind)
    data = np.arange(2, 2 + 4 * kernel.elements, dtype="int32")
    changed = run(device, kernel, data, 1, 1, 3, 0) != data
    assert 4 * accesses * changed.sum() == 3 * kernel.work


@pytest.mark.parametrize("device", WHERE, indirect=True)
def test_the_reader_sees_the_last_counted_element_and_no_more(device):
    kernel = gpu_kernels.stream("read")
    end = 3 * kernel.work // 4
    data = np.zeros(2 * end, "int32")
    data[end - 1], data[end:] = -7, -1
    assert run(device, kernel, data, 1, 2, 3, 0)[0] == -7


def test_each_step_is_one_pass():
    kernel = gpu_kernels.stream("update")
    assert set(
        run(Device.of("llvm"), kernel, np.zeros(3 * kernel.elements, "int32"), 1, 5, 3, 0)
    ) == {5}


@pytest.mark.parametrize(
    ("kernel", "call", "operations"),
    [
        # A warp of 32 threads does one product of 16x16 tiles together.
        (gpu_kernels.tensor_cores("float16"), "wmma::mma_sync(", 2 * 16**3 // 32),
        (gpu_kernels.tensor_cores("int8"), "wmma::mma_sync(", 2 * 16**3 // 32),
        (gpu_kernels.arithmetic("dp4a", "int32"), "__dp4a(", 8),
        (gpu_kernels.arithmetic("paired_float16", "int32"), "fma_f16x2(", 4),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_source_holds_the_counted_instructions(kernel, call, operations):
    source = cuda_source([kernel])
    threads = int(re.findall(r"__launch_bounds__\((\d+)\)", source)[0])
    loop = source.split("step < steps")[1]
    assert threads * loop.count(call) * operations == kernel.work


@pytest.mark.parametrize(
    ("target", "with_tensor_cores"),
    [
        ({"kind": "cuda", "arch": "sm_61"}, set()),
        ("nvidia/nvidia-t4", {"float16", "int8"}),
        ("nvidia/nvidia-h100", {"float16", "bfloat16", "int8", "float32"}),
        ("metal", set()),
    ],
)
def test_tensor_roofs_follow_the_generation(target, with_tensor_cores):
    lines = {dtype: gpu_plans(dtype, Target(target), 40) for dtype in FLOATS + INTEGERS}
    assert {dtype for dtype in lines if lines[dtype][-1].tensor} == with_tensor_cores


def test_every_probe_becomes_cuda_that_compiles(tmp_path):
    lines = [line for dtype in FLOATS + INTEGERS for line in gpu_plans(dtype, A100, 108)]
    kernels = {probe.kernel for line in lines for probe in line.probes}
    kernels |= {gpu_kernels.stream(kind) for kind in STREAMS}
    source = cuda_source(kernels)
    assert set(re.findall(r"\) (\w+)_kernel\(", source)) == {kernel.name for kernel in kernels}
    if shutil.which("nvcc"):
        (tmp_path / "probes.cu").write_text(source)
        for form, file in (("-ptx", "probes.cu"), ("-cubin", "probes.ptx")):
            subprocess.run(["nvcc", "-w", "-arch=sm_80", form, file], cwd=tmp_path, check=True)
        ptx = (tmp_path / "probes.ptx").read_text()
        wanted = ("fma.rn.f32", "fma.rn.f64", "fma.rn.f16x2", "fma.rn.bf16x2", "dp4a", "wmma.mma")
        assert [instruction for instruction in wanted if instruction not in ptx] == []
        assert "ld.local" not in ptx


def test_an_absent_gpu_points_to_estimate():
    with pytest.raises(RooflineError, match=r"no cuda device.*estimate"):
        Device.of("nvidia/nvidia-a100", index=99)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tensor_cores_multiply_as_often_as_counted(device):
    kernel = gpu_kernels.tensor_cores("float16")
    tiles = run(device, kernel, np.zeros(2 * kernel.elements, "float16"), 2, 3).reshape(-1, 4, 256)
    # Tile n starts at n, and each product of ones adds 1 to some element.
    products = (tiles.astype("int64") - np.arange(4)[:, None]).sum()
    assert 2 * products == 2 * 3 * kernel.work


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_gpu_gets_all_its_roofs(device, quick):
    machine = roofs_of(measure_machine(device.target))
    assert (machine.kind, machine.threads) == ("gpu", None)
    assert {"float32", "float64", "float16", "float16 tensor"} <= {r.name for r in machine.compute}
    assert [roof.level for roof in machine.memory] == ["L2", "L2", "DRAM", "DRAM"]
