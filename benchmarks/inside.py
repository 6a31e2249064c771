"""Is what `inspect` says true, and how long does it take?

    TVM_NUM_THREADS=1 python benchmarks/inside.py
    TVM_NUM_THREADS=2 python benchmarks/inside.py

Each kernel has stages whose costs are in a known ratio. It is inspected three times, and the worst
of each figure is printed. The plain time is taken apart from ours, with TVM's own timer.
"""

from __future__ import annotations

import statistics
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import tvm

import tvm_roofline_widget as rl

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.inside.kernels import chains

ROWS = [(40, 120, 240), (400, 1200, 2400), (200, 3600, 200), (2000, 2000), (4000, 12_000, 24_000)]
LOOKS = 3
TARGETS = {"share, points": 5, "sampled, %": 5, "plain, %": 5, "seconds": 5}


def plain_us(schedule: Any, rows: tuple[int, ...]) -> float:
    library = tvm.tirx.build(schedule.mod, tvm.target.Target.from_device("cpu"))
    shapes = (max(rows), 512), *rows
    arrays = [tvm.runtime.tensor(np.ones(shape, "float32")) for shape in shapes]
    timer = library.time_evaluator("main", tvm.cpu(), repeat=15, min_repeat_ms=20)
    return 1e6 * timer(*arrays).median


def figures(rows: tuple[int, ...], parallel: range) -> tuple[float, list[float]]:
    """The time of a call, and the worst of each figure in `TARGETS`."""
    schedule = chains(*rows, parallel=parallel)
    report = rl.profile(schedule, budget=0.1)
    looks, times_us = [], []
    for _ in range(LOOKS):
        start = perf_counter()
        inside = report.kernel("main").inspect()
        seconds = perf_counter() - start
        shares = inside.to_dataframe(by="stage").time_pct[: len(rows)]
        points = max(abs(shares - 100 * np.array(rows) / sum(rows)))
        slowed = abs(inside.sampled_time_us / inside.time_us - 1)
        times_us.append(plain_us(schedule, rows))
        looks.append((points, 100 * slowed, 100 * abs(inside.time_us / times_us[-1] - 1), seconds))
    return statistics.median(times_us), list(np.max(looks, axis=0))


def main() -> bool:
    print(f"{'rows of the stages':<34}{'µs':>8}" + "".join(f"{name:>15}" for name in TARGETS))
    print(f"{'target: at most':<42}" + "".join(f"{most:>15}" for most in TARGETS.values()))
    met = True
    threads = tvm.runtime.num_threads()
    for rows in ROWS:
        time_us, worst = figures(rows, range(len(rows) if threads > 1 else 0))
        ok = all(each <= most for each, most in zip(worst, TARGETS.values(), strict=True))
        cells = "".join(f"{each:>15.1f}" for each in worst)
        print(f"{f'{rows}, {threads} thread(s)':<34}{time_us:>8.0f}{cells}", "" if ok else "MISSED")
        met &= ok
    return met


if __name__ == "__main__":
    sys.exit(not main())
