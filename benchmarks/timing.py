"""What does the hook cost, and do the rows add up to the time of a run with no hook?

python benchmarks/timing.py

Runs itself at 1 and 2 threads, in about five minutes. For a part of that, it keeps every core busy.
"""

from __future__ import annotations

import contextlib
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.models.onnx.file import import_onnx
from tvm_roofline_widget.tvm_glue.watched_vm import new_log

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import networks
from tests.models import MACHINE, chain_of_adds, module_of, ones, rows

GRAPHS = Path(onnx.__file__).parent / "backend/test/data/light"
TRIALS = 10


def show(figure: str, value: float, low: float, high: float) -> bool:
    met = low <= value <= high
    print(f"  {figure:60} {value:7.3f}   target {low:g} to {high:g}   {'ok' if met else 'MISSED'}")
    return met


def hook_costs_us() -> tuple[float, float]:
    """What our hook, and the cheapest Python hook that reads the clock, add to each VM call."""
    vm = relax.VirtualMachine(tvm.compile(chain_of_adds(200), "llvm"), tvm.cpu())
    main, x = vm["main"], tvm.runtime.tensor(np.ones(16, "float32"))
    calls: list[int] = []
    log = new_log(lambda segment: calls.append(len(segment.times_ns)))
    readings: list[int] = []

    def python_hook(*_: Any) -> None:
        readings.append(time.perf_counter_ns())

    hooks = (None, log.hook, python_hook)
    seconds: list[list[float]] = [[] for _ in hooks]
    for _ in range(100):
        for hook, samples in zip(hooks, seconds, strict=True):
            vm.set_instrument(hook)
            for _ in range(3):
                start = time.perf_counter()
                main(x)
                samples.append(time.perf_counter() - start)
                log.drain()
            readings.clear()
    bare, native, python = map(statistics.median, seconds)
    return 1e6 * (native - bare) / calls[0], 1e6 * (python - bare) / calls[0]


def rows_over_wall(module: Any, *inputs: Any, **options: Any) -> float:
    return share_of(rl.profile(module, *inputs, **options))


def share_of(report: rl.Report) -> float:
    assert report.wall_time_us
    return float(report.to_dataframe().total_time_us.sum()) / report.wall_time_us


def chain(size: int, dtype: str = "float32") -> Any:
    def build(x: Any) -> Any:
        y = x
        for _ in range(200):
            y = relax.BlockBuilder.current().emit(relax.op.add(y, x))
        return y

    return module_of(build, x=((size,), dtype))


def routes() -> dict[str, Callable[[], list[float]]]:
    """Rows over wall time, by each way to a report of 200 adds of 16 elements."""
    tiny, x, quick = chain(16), ones(16), {"machine": MACHINE, "budget": 0.5}
    with rl.record(**quick):
        vm = relax.VirtualMachine(tvm.compile(tiny, "llvm"), tvm.cpu())

    def recorded(runs: int) -> list[float]:
        with rl.record(**quick) as recording:
            for _ in range(runs):
                vm["main"](x)
        return [share_of(recording.report)]

    def compared() -> list[float]:
        data = rl.compare(tiny, chain(16), x, budget=0.5)._data
        return [
            (s.weight_us or 0) / (s.wall_time_us or math.nan) for s in (data.before, data.after)
        ]

    return {
        "profile": lambda: [rows_over_wall(tiny, x, **quick)],
        "record, one run": lambda: recorded(1),
        "record, 3,000 runs": lambda: recorded(3000),
        "a child process": lambda: [rows_over_wall(chain(16, "int32"), **quick)],
        "an interleaved comparison": compared,
    }


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    spinning = [subprocess.Popen(command) for _ in range(1 + (os.cpu_count() or 1))]
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()


def tiny_kernels(load: str) -> list[bool]:
    met = []
    for name, trial in routes().items():
        shares = [share for _ in range(TRIALS) for share in trial()]
        worst = max(shares, key=lambda share: abs(share - 1))
        met.append(show(f"tiny kernels, {load}, worst of {TRIALS}: {name}", worst, 0.9, 1.1))
    return met


def kernel_over_its_slope(elements: int) -> float:
    """A kernel's row, over what a run with no hook takes more with it than with a tiny one."""
    sizes, run_us, row_us = (16, elements), [], []
    for size in sizes:
        with rl.record(machine=MACHINE, budget=0.5) as recording:
            vm = relax.VirtualMachine(tvm.compile(chain(size), "llvm"), tvm.cpu())
            vm["main"](x := ones(size))
        row_us.append(rows(recording.report).total_time_us["add"])
        run_us.append(1e6 * vm.time_evaluator("main", tvm.cpu(), 10, 200)(x).median)
    return float((row_us[1] - row_us[0]) / (run_us[1] - run_us[0]))


def measure() -> bool:
    native, python = hook_costs_us()
    met = [
        show("native hook, µs for each VM call", native, 0, 0.3),
        show("native hook over Python hook", native / python, 0, 0.1),
    ]
    for elements in 2048, 32768:
        figure = f"an add of {elements:,} elements: its row over TVM's timer"
        met.append(show(figure, kernel_over_its_slope(elements), 0.9, 1.1))
    print("  Rows over wall time:")
    met += tiny_kernels("quiet")
    with busy_machine():
        met += tiny_kernels("busy")
    ids = np.random.default_rng(0).integers(0, 1000, (1, 32))
    models = {
        "ShuffleNet": (import_onnx(GRAPHS / "light_shufflenet.onnx", {})[0],),
        "SqueezeNet": (import_onnx(GRAPHS / "light_squeezenet.onnx", {})[0],),
        "BERT-style encoder": (networks.encoder(), ids),
        "decoder step": (networks.decoder_step(512, 8, 2048, past=128),),
    }
    for name, arguments in models.items():
        ratio = rows_over_wall(*arguments, budget=5)
        met.append(show(name, ratio, 0.95, 1.05))
    return all(met)


def main() -> int:
    if "--here" in sys.argv:
        print(f"{tvm.runtime.num_threads()} thread(s)")
        return not measure()
    command = [sys.executable, __file__, "--here"]
    return max(
        subprocess.run(command, env=os.environ | {"TVM_NUM_THREADS": threads}).returncode
        for threads in "12"
    )


if __name__ == "__main__":
    sys.exit(main())
