"""Are the roofs right? Checks them against likwid-bench, ordinary kernels and the clock.

    python benchmarks/roofs.py [--threads N] [time] [likwid] [bounds]

Without arguments it runs all three at 1 and 2 threads, in about three minutes.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import roofs_kernels

from tvm_roofline_widget import measure_machine
from tvm_roofline_widget.api.machine import machine_of
from tvm_roofline_widget.data.roofs import Roofs
from tvm_roofline_widget.machine.device import Device
from tvm_roofline_widget.machine.measure import measure_roofs

LIKWID_ROUNDS = 3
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
    """Each round takes our roofs afresh, then likwid's; the best runs of both are compared."""
    if not shutil.which("likwid-bench"):
        sys.exit("likwid-bench is not installed: apt install likwid")
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    for _ in range(LIKWID_ROUNDS):
        machine = fresh_roofs()
        for name, roof, test, nbytes in likwid_cases(machine):
            ours[name] = max(ours.get(name, 0), roof)
            theirs[name] = max(theirs.get(name, 0), run_likwid(test, nbytes, machine.threads or 1))
    for name, roof in ours.items():
        yield (
            f"{name} over likwid ({roof:.1f} / {theirs[name]:.1f})",
            roof / theirs[name],
            ">=",
            0.95,
        )


def likwid_cases(machine: Roofs) -> Iterator[tuple[str, float, str, int]]:
    vectors = {512: "avx512", 256: "avx"}.get(machine.vector_bits or 0, "sse")
    fused = "" if vectors == "sse" else "_fma"
    reads = [roof for roof in machine.memory if roof.access == "read"]
    peak = machine_of(machine).peak_gflop_per_s
    small = (reads[0].capacity_bytes or 32768) // 2
    yield "float32", peak("float32"), f"peakflops_sp_{vectors}{fused}", small
    yield "float64", peak("float64"), f"peakflops_{vectors}{fused}", small
    for roof in reads:
        share = 8 if roof.level == "L3" else 2
        nbytes = roof.capacity_bytes // share if roof.capacity_bytes else 512 << 20
        yield roof.name, roof.gbyte_per_s, f"load_{vectors}", nbytes


def run_likwid(test: str, nbytes: int, threads: int) -> float:
    """It reports a mean, which a short run keeps closest to its best."""
    passes = max(4, (1 << 30) * threads // nbytes // (8 if "peak" in test else 1))
    text = output("likwid-bench", "-t", test, "-W", f"N:{nbytes}B:{threads}", "-i", str(passes))
    unit = "MFlops/s" if "peak" in test else "MByte/s"
    return float(re.findall(rf"{unit}:\s+([\d.]+)", text)[0]) / 1000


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
