"""Are the roofs right? Checks them against likwid-bench, ordinary kernels and the clock.

    python benchmarks/roofs.py [--threads N] [time] [likwid] [bounds]

Without arguments it runs all three at 1 and 2 threads, in about five minutes.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import roofs_kernels

from tvm_roofline_widget import measure_machine
from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.core.roofs import Roofs
from tvm_roofline_widget.measure.machine.compute_roofs import cpu_plans
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.machine.measure import measure_roofs
from tvm_roofline_widget.measure.machine.memory_roofs import Arena
from tvm_roofline_widget.measure.machine.probes.cpu_kernels import memset, readers
from tvm_roofline_widget.measure.machine.probes.runner import ProbeRunner
from tvm_roofline_widget.measure.machine.probes.sampling import Sampler

LIKWID_ROUNDS = 5
Figure = tuple[str, float, str, float]
"""Name, value, "<=" or ">=", target."""


def timing() -> Iterator[Figure]:
    for name, limit in (("first measurement, all 12 types (s)", 8.0), ("a later one (s)", 0.05)):
        start = time.perf_counter()
        measure_machine()
        yield name, time.perf_counter() - start, "<=", limit
    script = (
        "import time; from tvm_roofline_widget import measure_machine; "
        "t = time.perf_counter(); measure_machine(); print(time.perf_counter() - t)"
    )
    yield (
        "a later one, in a new process (s)",
        float(output(sys.executable, "-c", script)),
        "<=",
        0.05,
    )


def likwid() -> Iterator[Figure]:
    """likwid-bench gives the mean rate of a long run, so our probes are run in the same way.

    Both get the same threads and working set, and runs of equal length, interleaved. Each side's
    figure is the median of its rounds. A roof is a best sample, and so lies above this mean.
    """
    if not shutil.which("likwid-bench"):
        sys.exit("likwid-bench is not installed: apt install likwid")
    machine = fresh_roofs()
    for name, roof, samplers, test, nbytes in likwid_cases(machine):
        theirs, ours = [], [[] for _ in samplers]
        for _ in range(LIKWID_ROUNDS):
            rate, seconds = run_likwid(test, nbytes, machine.threads or 1)
            theirs.append(rate)
            for sampler, rates in zip(samplers, ours, strict=True):
                steps = math.ceil(rate * 1e9 * seconds / sampler.work)
                rates.append(sampler.work * steps / sampler.run(steps, 1)[0] / 1e9)
        probe, reference = max(map(statistics.median, ours)), statistics.median(theirs)
        label = f"{name}, roof {roof:.0f}: {probe:.1f} over likwid's {reference:.1f}"
        yield label, probe / reference, ">=", 0.95


def likwid_cases(machine: Roofs) -> Iterator[tuple[str, float, list[Sampler], str, int]]:
    """A roof's name and value, our probes for it, likwid's test, and the working set."""
    device, threads, bits = Device.of(None), machine.threads or 1, machine.vector_bits
    runner, native = ProbeRunner(device, threads), device.info.native
    vectors = {512: "avx512", 256: "avx"}.get(bits or 0, "sse")
    fused = "" if vectors == "sse" else "_fma"
    reads = [roof for roof in machine.memory if roof.access == "read"]
    small = (reads[0].capacity_bytes or 32768) // 2
    for dtype, test in (("float32", "peakflops_sp"), ("float64", "peakflops")):
        probes = cpu_plans(dtype, native, None, threads)[0].probes
        peak = machine_of(machine).peak_gflop_per_s(dtype)
        samplers = list(map(runner.compute_sampler, probes))
        yield dtype, peak, samplers, f"{test}_{vectors}{fused}", small
    runner.load([*readers(bits), memset()], native)
    for roof in reads:
        share = 8 if roof.level == "L3" else 2
        nbytes = 512 << 20 if roof.level == "DRAM" else roof.capacity_bytes // share
        arena = Arena(runner, nbytes, memset())
        samplers = [arena.sampler(roof.name, kernel, nbytes) for kernel in readers(bits)]
        yield roof.name, roof.gbyte_per_s, samplers, f"load_{vectors}", nbytes


def run_likwid(test: str, nbytes: int, threads: int) -> tuple[float, float]:
    """Its rate in 10⁹ a second, and the seconds that it ran for."""
    passes = max(4, (8 << 30) * threads // nbytes // (8 if "peak" in test else 1))
    text = output("likwid-bench", "-t", test, "-W", f"N:{nbytes}B:{threads}", "-i", str(passes))
    unit = "MFlops/s" if "peak" in test else "MByte/s"
    rate, seconds = (float(re.findall(rf"{key}:\s+(\S+)", text)[0]) for key in (unit, "Time"))
    return rate / 1000, seconds


def bounds() -> Iterator[Figure]:
    """What a virtual machine gets of its host drifts, so each kernel has roofs taken beside it."""
    before = fresh_roofs()
    for name in roofs_kernels.STREAMS:
        runs = roofs_kernels.time_stream(name, before.threads or 1)
        after = fresh_roofs()
        shares = [min(run.share_of_roof(before), run.share_of_roof(after)) for run in runs]
        worst = runs[shares.index(max(shares))].working_set
        yield f"{name}, highest % of roof (at {worst >> 10} KiB)", max(shares), "<=", 105
        if name.endswith("reduction"):
            yield f"{name} of 256 to 512 MiB, % of roof", max(shares[-3:]), ">=", 75
        before = after
    matmul = roofs_kernels.matmul_share(before)
    yield "scheduled matmul, % of roof", matmul, ">=", 75
    yield "scheduled matmul, % of roof", matmul, "<=", 105


def fresh_roofs() -> Roofs:
    return measure_roofs(Device.of(None), None, ["float32", "float64"], refresh=True)


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main() -> int:
    parts = {"time": timing, "likwid": likwid, "bounds": bounds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if args.threads is None:
        # TVM sizes its thread pool once in a process.
        runs = [[sys.executable, __file__, *args.parts, "--threads", n] for n in ("1", "2")]
        return max(subprocess.run(run, check=False).returncode for run in runs)
    os.environ["TVM_NUM_THREADS"] = str(args.threads)
    missed = False
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TVM_ROOFLINE_CACHE_DIR"] = cache
        for part in args.parts or parts:
            for name, value, sign, target in parts[part]():
                met = value <= target if sign == "<=" else value >= target
                missed |= not met
                verdict = "met" if met else "MISSED"
                print(f"{args.threads} thr  {name:<52}{value:8.3f}  {sign} {target:<6} {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
