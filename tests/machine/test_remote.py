import gc
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tvm

from tests.remote import servers
from tvm_roofline_widget import RooflineError
from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.measure.machine import measure
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.machine.measure import measure_roofs
from tvm_roofline_widget.measure.machine.probes.cpu_kernels import arithmetic
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes
from tvm_roofline_widget.measure.machine.targets import vector_bits
from tvm_roofline_widget.tvm_glue import connection

KERNEL = arithmetic("fma", "int32", 128, 2)
NO_LLVM = ("ffi.Module.load_from_file.ll", "tvm.codegen.llvm.GetHostCPUName")


def ready(device):
    data = device.tensor(np.ones(KERNEL.elements, "int32"))
    return device.timer(
        device.load(compile_probes([KERNEL], device.target)), KERNEL.name, (data, 1, 1)
    ), data


def check_runs(device):
    timer, data = ready(device)
    assert len(timer(number=1, repeat=1)) == 1
    # Two calls, each with two rounds of x * x + x: 1, 2, 6, 42, 1806.
    assert set(device.call(data.numpy)) == {1806}
    assert len(timer(repeat=3)) == 3


def test_a_kernel_runs_here():
    check_runs(Device.of(None))


def test_a_wrong_call_is_explained():
    device = Device.of(None)
    with pytest.raises(RooflineError, match=f"Cannot run {KERNEL.name}"):
        device.timer(compile_probes([KERNEL], device.target), KERNEL.name, ())()


def test_a_device_from_a_tracker_is_measured_there_and_cached_apart(quick, monkeypatch):
    threads = 2 if tvm.runtime.num_threads() == 1 else 1
    # Without a PATH the device has no compiler or linker.
    with servers.tracker(threads=threads, env={"PATH": ""}) as tracker:
        with pytest.raises(RooflineError, match=r"tracker\.request"):
            Device.of(None, tracker)
        device = Device.of(None, tracker.request("board"))
        check_runs(device)
        machine = measure_roofs(device, device.target, ["float32"])
        assert machine.threads == threads
        public = machine_of(machine)
        assert public.peak_gflop_per_s() > 0
        assert public.peak_gbyte_per_s("L1") >= public.peak_gbyte_per_s("DRAM") > 0
        assert [file.name[:7] for file in quick.glob("*.json")] == ["remote-"]

        # The server has room for a second session only if we have let go of the first.
        del device
        gc.collect()
        monkeypatch.delattr(measure, "_measure")
        device = Device.of(None, tracker.request("board"))
        assert measure_roofs(device, None, ["float32"]) == machine

        with pytest.raises(RooflineError, match=r"no cuda device at the remote end.*estimate"):
            Device.of("nvidia/nvidia-a100", device.remote, index=99)
        with pytest.raises(RooflineError, match="riscv64"):
            Device.of({"kind": "llvm", "mtriple": "riscv64-linux-gnu"}, device.remote)


def test_a_device_without_llvm_needs_a_target_and_a_linker_on_one_side(monkeypatch):
    with servers.session(without=NO_LLVM, env={"PATH": ""}) as session:
        with pytest.raises(RooflineError, match="Pass a target"):
            Device.of(None, session)
        with monkeypatch.context() as patch:
            for name in ("PATH", "CC", "CXX"):
                patch.setenv(name, "")
            with pytest.raises(RooflineError, match=r"(?s)LLVM IR.*object files.*library"):
                Device.of("llvm", session)
        if shutil.which("g++"):
            device = Device.of("llvm", session)
            check_runs(device)
            assert vector_bits(device.info.native) == vector_bits(None)


def test_what_is_no_session_is_refused():
    with pytest.raises(RooflineError, match=r"tvm\.rpc\.connect"):
        Device.of(None, "127.0.0.1:9090")


def test_unused_tensors_are_freed_and_a_dead_server_is_an_error():
    with servers.server() as server:
        device = Device.of(None, servers.connect(server))
        timer, _ = ready(device)
        for _ in range(20):
            device.empty((8,), "int32")
        assert len(device._connection._kept) <= 4
        assert timer()
        for process in servers.processes(server):
            process.kill()
        for attempt in (timer, lambda: device.threads, lambda: device.tensor(np.ones(3))):
            with pytest.raises(connection.ConnectionLostError, match="connect again"):
                attempt()


@pytest.mark.latest_only
def test_a_silent_server_hangs_neither_the_call_nor_the_exit(pytestconfig):
    code = """
import gc, sys, psutil, tvm.rpc
from tests.machine.test_remote import Device, connection, ready
device = Device.of(None, tvm.rpc.connect("127.0.0.1", int(sys.argv[1])))
timer, data = ready(device)
for child in psutil.Process(int(sys.argv[2])).children():
    child.suspend()
connection.ANSWER_S = 0.5
try:
    device.threads
except connection.ConnectionLostError as error:
    print(error)
del device, timer, data
gc.collect()
"""
    with servers.server() as server:
        command = [
            sys.executable,
            "-c",
            code,
            str(server.port),
            str(servers.processes(server)[0].pid),
        ]
        said = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=90)
    assert "has not answered" in said
