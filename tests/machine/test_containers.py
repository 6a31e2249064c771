"""Control groups, as the files that Docker, Kubernetes and systemd give a process."""

import re
import time

import pytest

from tests.machine.test_topology import MIB, two_chiplets
from tests.remote import servers
from tvm_roofline_widget import RooflineError
from tvm_roofline_widget.measure.machine import (
    cache,
    cgroups,
    device,
    device_info,
    memory_roofs,
    topology,
)
from tvm_roofline_widget.measure.machine.cgroups import Limits
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.machine.measure import measure_roofs
from tvm_roofline_widget.measure.machine.probes import runner
from tvm_roofline_widget.measure.machine.topology import dram_size

pytestmark = pytest.mark.latest_only
GIB = 1 << 30
V1_UNLIMITED = 9223372036854771712


def group(membership, files):
    texts = {f"/sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    return {"/proc/self/cgroup": f"{membership}\n", **texts}


def reader(files):
    return lambda path: files.get(path, "")


POD = group(
    "0::/",
    {
        "memory.max": 2 * GIB,
        "memory.high": "max",
        "memory.current": 1800 * MIB,
        "memory.stat": f"anon 1\nfile 1\ninactive_file {700 * MIB}\nactive_file {76 * MIB}",
        "cpu.max": "250000 100000",
        "cpuset.cpus.effective": "2-5",
    },
)
DOCKER_V1 = group(
    "5:cpuset:/docker/1f\n4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/system.slice",
    {
        "memory/memory.limit_in_bytes": 2 * GIB,
        "memory/memory.usage_in_bytes": 1800 * MIB,
        "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {776 * MIB}",
        "cpu/cpu.cfs_quota_us": 125000,
        "cpu/cpu.cfs_period_us": 50000,
        "cpuset/cpuset.effective_cpus": "2-5",
    },
)
NESTED = group(
    "0::/jobs/job:7/step",
    {
        "cpuset.cpus.effective": "0-63",
        "jobs/memory.max": 64 * GIB,
        "jobs/memory.current": 63 * GIB,
        "jobs/cpu.max": "250000 100000",
        "jobs/job:7/memory.max": 3 * GIB,
        "jobs/job:7/memory.high": 2 * GIB,
        "jobs/job:7/cpu.max": "800000 100000",
        "jobs/job:7/cpuset.cpus.effective": "2-5",
        "jobs/job:7/step/memory.max": "max",
        "jobs/job:7/step/cpu.max": "max 100000",
    },
)


@pytest.mark.parametrize("files", [POD, DOCKER_V1, NESTED])
def test_the_tightest_limits_hold(files):
    assert cgroups.read_limits(reader(files)) == Limits(2 * GIB, 2.5)
    assert cgroups.free_bytes(reader(files)) == GIB
    assert cgroups.granted_cpus(reader(files)) == (2, 3, 4, 5)


@pytest.mark.parametrize(
    "files",
    [
        {},
        group("0::/", {"memory.max": "max", "memory.current": 5, "cpu.max": "max 100000"}),
        group(
            "4:memory:/\n1:cpu:/",
            {
                "memory/memory.limit_in_bytes": V1_UNLIMITED,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
        ),
    ],
)
def test_no_limit(files):
    assert cgroups.read_limits(reader(files)) == Limits(None, None)
    assert cgroups.free_bytes(reader(files)) is None


def test_no_probe_outgrows_a_small_container_on_a_large_host():
    caches = {"L1": 3 * MIB, "L2": 96 * MIB, "L3": 768 * MIB}
    assert max(topology.probe_sizes(caches, 1024 * GIB).values()) == 3 * GIB
    assert max(topology.probe_sizes(caches, 512 * MIB).values()) == 128 * MIB


@pytest.fixture
def contained(quick, monkeypatch):
    """Measures for real, in a fake container on eight cores. `.arenas` is what it allocated."""
    host, allocate = two_chiplets(), runner.ProbeRunner.arena

    def arena(self, nbytes):
        measured.arenas.append(nbytes)
        return allocate(self, nbytes)

    def measured(limits):
        files = group("0::/", limits)
        for module in (device, device_info):
            monkeypatch.setattr(module, "read_local", lambda path: files.get(path) or host(path))
        device_info.local_cpu.cache_clear()
        return measure_roofs(Device.of(None), None, ["float32"])

    measured.arenas = []
    monkeypatch.setattr(runner.ProbeRunner, "arena", arena)
    monkeypatch.setattr(topology, "dram_size", dram_size)
    monkeypatch.setattr(device_info, "_unpinned_cpus", lambda: tuple(range(16)))
    yield measured
    device_info.local_cpu.cache_clear()


def test_a_container_is_measured_within_its_limits_and_cached_apart(contained):
    small = contained({"memory.max": 128 * MIB, "cpu.max": "350000 100000"})
    assert (small.memory_bytes, small.cores) == (128 * MIB, 3)
    assert [note for note in small.notes if "too little memory" in note]
    larger = contained({"memory.max": 192 * MIB})
    assert (larger.memory_bytes, larger.cores) == (192 * MIB, 8)
    assert contained.arenas == pytest.approx([32 * MIB, 48 * MIB], rel=0.01)


def test_a_nearly_full_container_is_measured_on_what_is_left_and_again_soon(contained, monkeypatch):
    with pytest.raises(RooflineError, match=r"only 8 MiB of its memory left.*machine="):
        contained({"memory.max": 256 * MIB, "memory.current": 248 * MIB})
    contained({"memory.max": 256 * MIB, "memory.current": 216 * MIB})
    later = time.time() + cache.DISTURBED_LIFE_S + 1
    monkeypatch.setattr(cache.time, "time", lambda: later)
    assert not memory_roofs.is_complete(cache.Cache(Device.of(None).identity).read())
    contained({"memory.max": 256 * MIB})
    assert contained.arenas == pytest.approx([20 * MIB, 64 * MIB], rel=0.01)


@pytest.mark.parametrize(
    ("threads", "quota", "said"),
    [
        (4, 250000, "4 threads, but the process may keep only 2.5 CPUs busy.*TVM_NUM_THREADS=2 "),
        (1, 50000, r"1 thread, but the process may keep only 0.5 CPUs busy.*bursts\.$"),
        (2, 200000, None),
    ],
)
def test_more_threads_than_the_quota_are_warned_of(contained, monkeypatch, threads, quota, said):
    monkeypatch.setattr(Device, "threads", threads)
    notes = contained({"memory.max": 64 * MIB, "cpu.max": f"{quota} 100000"}).notes
    found = [note for note in notes if "TVM uses" in note]
    assert [bool(re.search(said, note)) for note in found] == [True] * bool(said)


def test_a_remote_session_that_is_pinned_hides_no_cpu():
    with servers.session(threads=1) as session:
        session.get_function("runtime.NumThreads")()
        info = Device.of(None, session).info
    assert info.cpus == device_info._unpinned_cpus()
    assert info.limits == device_info.local_cpu().limits
