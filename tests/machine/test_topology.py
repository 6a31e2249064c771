import os
import subprocess
import sys

import pytest

from tvm_roofline_widget.measure.machine import topology

pytestmark = pytest.mark.latest_only
KIB, MIB = 1 << 10, 1 << 20


def two_chiplets(l1="32K"):
    """Eight cores, four to an L3; CPU n + 8 is the second thread of core n."""
    files = {"/proc/self/status": "Cpus_allowed:\tffff\nCpus_allowed_list:\t0-11,12,13-15\n"}
    for cpu in range(16):
        core, home = cpu % 8, f"/sys/devices/system/cpu/cpu{cpu}"
        pair, chiplet = f"{core},{core + 8}", "0-3,8-11" if core < 4 else "4-7,12-15"
        files[f"{home}/topology/thread_siblings_list"] = pair
        caches = [
            (1, "Data", l1, pair),
            (1, "Instruction", "64K", pair),
            (2, "Unified", "512K", pair),
            (3, "Unified", "32768K", chiplet),
        ]
        for index, cache in enumerate(caches):
            for name, value in zip(
                ("level", "type", "size", "shared_cpu_list"), cache, strict=True
            ):
                files[f"{home}/cache/index{index}/{name}"] = f"{value}\n"
    return lambda path: files.get(path, "")


@pytest.mark.parametrize(
    ("threads", "cores", "chiplets"), [(1, 1, 1), (4, 4, 1), (16, 8, 2), (99, 8, 2)]
)
def test_each_cache_in_use_counts_once(threads, cores, chiplets):
    read = two_chiplets()
    allowed = topology.describe_cpu(read).allowed
    assert topology.count_cores(read, allowed) == 8
    assert topology.cache_capacities(read, allowed, threads) == {
        "L1": cores * 32 * KIB,
        "L2": cores * 512 * KIB,
        "L3": chiplets * 32 * MIB,
    }


def test_a_system_that_does_not_tell_gives_nothing():
    assert topology.cache_capacities(two_chiplets(l1=""), (0,), 1) == {}
    assert topology.cache_capacities(lambda path: "", (), 1) == {}
    assert topology.count_cores(lambda path: "", (0,)) is None


@pytest.mark.parametrize(
    "caches",
    [
        {"L1": 32 * KIB, "L2": 512 * KIB, "L3": 32 * MIB},
        {"L1": 3 * MIB, "L2": 96 * MIB, "L3": 1152 * MIB},
        {"L1": 2 * MIB, "L2": 64 * MIB, "L3": 32 * MIB},
        {"L1": 128 * KIB, "L2": MIB},
    ],
)
def test_each_probe_is_in_its_level_and_out_of_the_one_before(caches):
    capacities = topology.effective(caches)
    sizes = topology.probe_sizes(capacities, memory=64 << 30)
    inner = 0
    for level, capacity in capacities.items():
        assert inner < sizes[level] < capacity
        inner = capacity
    assert sizes["DRAM"] >= 4 * inner


def test_a_small_board_keeps_most_of_its_memory():
    assert topology.dram_size(MIB, memory=512 * MIB) == 128 * MIB


@pytest.mark.parametrize(
    "levels",
    [
        {32 * KIB: 200, 512 * KIB: 100, 32 * MIB: 60},
        {64 * KIB: 30, 2 * MIB: 12},
        {},
    ],
)
def test_a_noisy_sweep_finds_the_caches(levels):
    rates = {}
    for number, size in enumerate(topology.sweep_sizes(1, 512 * MIB)):
        rate = next((rate for capacity, rate in levels.items() if size <= capacity), 5)
        rates[size] = rate * (0.5 if number % 7 == 3 else 1 - number % 3 / 50)
    found = topology.capacities_from_sweep(rates)
    assert list(found) == ["L1", "L2", "L3"][: len(levels)]
    assert list(found.values()) == pytest.approx(list(levels), rel=0.3)


def test_tvms_pinning_of_the_main_thread_hides_no_cpu():
    script = """
import os, tvm
free = len(os.sched_getaffinity(0))
tvm.runtime.num_threads()
from tvm_roofline_widget.measure.machine.device_info import local_cpu
pinned = os.sched_getaffinity(0)
print(len(local_cpu().cpus) >= free, os.sched_getaffinity(0) == pinned)
"""
    environment = {name: value for name, value in os.environ.items() if name != "TVM_BIND_THREADS"}
    environment["TVM_NUM_THREADS"] = "1"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["True", "True"]
