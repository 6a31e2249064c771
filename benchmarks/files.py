"""Do the time and memory of `save` and `load` grow linearly to 50,000 rows?

    python benchmarks/files.py

Compares the cost of a row at 50,000 rows with that at 5,000, in about two minutes.
"""

from __future__ import annotations

import gc
import random
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import tvm_roofline_widget as rl
from tvm_roofline_widget.core.rows import Detail, ReportData, Row
from tvm_roofline_widget.report.files.presets import PRESETS

SMALL, LARGE = 5_000, 50_000
TARGET = 1.5
"""Linear growth gives 1, and quadratic growth 10."""
ROWS_PER_SCRIPT = 10


def report(size: int) -> rl.Report:
    """A report with every column filled, and a 2 KB script for every ten rows."""
    rng = random.Random(0)
    times = sorted((rng.lognormvariate(4, 1) for _ in range(size)), reverse=True)
    total = sum(times)
    rows = []
    for index, time_us in enumerate(times):
        flops, nbytes = rng.randrange(10**6, 10**7), rng.randrange(10**5, 10**6)
        function = f"fused_matmul{index // ROWS_PER_SCRIPT}_add_relu"
        shape = f"float32[{index}, 384]"
        roof_us = nbytes / 320e3
        rows.append(
            Row(
                *(f"{function}#{index}", function, f"{shape}, {shape}", 1, "kernel"),
                *(time_us, time_us / 30, 20, time_us, 100 * time_us / total, "in_model"),
                *(flops, 0, 0, nbytes, 0, 8 * flops, "exact", "float32", flops / nbytes),
                *(flops / time_us / 1e3, nbytes / time_us / 1e3, "float32", 8100.0),
                *("DRAM read", 320.0, "memory", roof_us, 100 * roof_us / time_us),
                recoverable_us=max(0.0, time_us - roof_us),
                advice="No loop is parallel or vectorised: schedule it.",
                detail=Detail(f"# {function}\n" + "C[i] = A[i] + B[i]\n" * 100, None, (shape,)),
            )
        )
    return rl.Report(ReportData(tuple(rows), PRESETS["t4"], sequence=tuple(range(size))))


def seconds(step: Callable[[], object], repeats: int) -> float:
    best = float("inf")
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        step()
        best = min(best, time.process_time() - start)
    return best


def peak_mb(step: Callable[[], object]) -> float:
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def costs(size: int, folder: Path) -> dict[str, float]:
    subject = report(size)
    steps: dict[str, Callable[[], object]] = {
        "save": lambda: subject.save(folder / "report.json"),
        "load JSON": lambda: rl.load(folder / "report.json"),
        "to_csv": lambda: subject.to_csv(folder / "report.csv"),
        "load CSV": lambda: rl.load(folder / "report.csv"),
    }
    found = {
        f"{name} (s)": seconds(step, 3 if size == SMALL else 2) for name, step in steps.items()
    }
    return found | {f"{name} (MB)": peak_mb(step) for name, step in steps.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (costs(size, Path(folder)) for size in (SMALL, LARGE))
        print(f"{LARGE:,} rows take {(Path(folder) / 'report.json').stat().st_size / 1e6:.0f} MB")
    print(f"{'':16}{SMALL:>9,}{LARGE:>9,}  cost of a row, large over small")
    growth = {name: large[name] / LARGE / (small[name] / SMALL) for name in small}
    for name, ratio in growth.items():
        verdict = "met" if ratio <= TARGET else "MISSED"
        print(f"{name:16}{small[name]:9.2f}{large[name]:9.2f}  {ratio:.2f} <= {TARGET}: {verdict}")
    return int(max(growth.values()) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
