"""What does a recording cost the program, in time and memory, and are its totals true?

python benchmarks/recording.py [totals] [overhead] [memory]

Takes about five minutes in all. Each bare run alternates with a recorded one. Memory is measured
in fresh processes, and needs 5 GiB.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.measure.capture.saved_arguments import MAX_SETS
from tvm_roofline_widget.tvm_glue.tensors import view_as

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.timing import show
from tests.models import MACHINE, MB, Attend, Dense, double, module_of, ones, put, vm_of

ROUNDS = 5


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def repeat(call: Callable[[], object], times: int) -> None:
    for _ in range(times):
        call()


def total_over_bare(main: Any, calls: list[tuple[Any, ...]]) -> float:
    def loop() -> None:
        for arguments in calls:
            main(*arguments)

    ratios = []
    loop()
    for _ in range(ROUNDS):
        before = seconds(loop)
        with rl.record(machine=MACHINE, budget=0.5) as recording:
            loop()
        total_s = recording.report.to_dataframe().total_time_us.sum() / 1e6
        ratios.append(total_s / statistics.mean((before, seconds(loop))))
    return statistics.median(ratios)


def totals() -> Iterable[bool]:
    def attention(q: Any, k: Any) -> Any:
        return relax.op.sum(relax.BlockBuilder.current().emit(relax.op.matmul(k, q)))

    with rl.record(machine=MACHINE):
        fixed = vm_of(Attend)["main"]
        dynamic = vm_of(module_of(attention, q=(256,), k=(tvm.tirx.Var("n", "int64"), 256)))["main"]
    cache, q, positions = ones(4096, 256), ones(256), range(16, 4096, 16)
    loops = {
        "position in a tensor": (
            fixed,
            [(tvm.runtime.tensor(np.array([n], "int32")), cache) for n in positions],
        ),
        "position in the shapes": (
            dynamic,
            [(q, view_as(cache, TensorSpec("float32", (n, 256)))) for n in positions],
        ),
    }
    for name, (main, calls) in loops.items():
        for way, ordered in (("growing", calls), ("shrinking", calls[::-1])):
            yield show(f"total over bare: {way}, {name}", total_over_bare(main, ordered), 0.9, 1.1)


def added_us(
    work: Callable[[], object], warm_up: Callable[[], object], rounds: int = ROUNDS
) -> tuple[float, int]:
    """What recording adds to `work`, and the calls in its report. `warm_up` makes the copies."""
    added = []
    for _ in range(rounds):
        bare = seconds(work)
        with rl.record(machine=MACHINE, budget=1e-9) as recording:
            warm_up()
            added.append(seconds(work) - bare)
    return 1e6 * statistics.median(added), int(recording.report.to_dataframe().calls.sum())


def vm_calling(calls: int) -> tuple[Any, str]:
    """A VM, and its function that makes about that many calls of a kernel and of builtins."""
    builder = relax.BlockBuilder()
    x, y = (relax.Var(name, relax.TensorType((64,), "float32")) for name in "xy")
    with builder.function("adds", [y]):
        z = y
        for _ in range(30):
            z = builder.emit(z + y)
        callee = builder.emit_func_output(z)
    for level in range(round(math.log10(calls)) - 2):
        x = relax.Var("x", x.ty)
        with builder.function(f"times_10_{level}", [x]):
            z = x
            for _ in range(10):
                z = builder.emit(callee(z))
            callee = builder.emit_func_output(z)
    return vm_of(builder.get()), callee.name_hint


def overhead() -> Iterable[bool]:
    x, y, small, weights = ones(64), ones(64), ones(1, 32), ones(32, 16)
    sizes = [10**power for power in range(2, 7)]
    with rl.record(machine=MACHINE):
        long_runs = [vm_calling(size) for size in sizes]
        vm, library = vm_of(Dense), tvm.compile(double, "llvm")
        counting = tvm.compile(put, "llvm")["put"]
    for vm_of_size, name in long_runs:

        def run(vm: Any = vm_of_size, name: str = name) -> None:
            vm[name](x)

        added, calls = added_us(run, run)
        each = (added - 20) / (calls // 2)
        yield show(f"µs added to each of {calls // 2:,} VM calls in one run, past 20", each, 0, 1)
    earlier, cell, counter = library["double"], ones(4, dtype="int32"), itertools.count()
    ways = {
        "a model": lambda: vm["main"](small, weights),
        "a kernel": lambda: library(x, y),
        "a kernel that is fetched each time": lambda: library["double"](x, y),
        "an earlier handle": lambda: earlier(x, y),
        "a kernel with a counter": lambda: counting(cell, next(counter)),
    }
    for name, call in ways.items():
        for size in sizes[::2]:
            loop, warm_up = (functools.partial(repeat, call, n) for n in (size, MAX_SETS))
            added, calls = added_us(loop, warm_up, ROUNDS if size < 10**6 else 1)
            vm_calls = calls // (size + MAX_SETS) if name == "a model" else 0
            figure = f"µs added to each of {size:,} calls of {name}"
            yield show(
                f"{figure}, past 1 for each VM call" if vm_calls else figure,
                added / size - vm_calls,
                -math.inf,
                20,
            )


def decode_loop() -> None:
    """64 steps, each on a new cache of 47 MiB."""
    rows = tvm.tirx.Var("n", "int64")
    vm = vm_of(module_of(lambda q, k: relax.op.matmul(k, q), q=(1024,), k=(rows, 1024)))
    for step in range(64):
        vm["main"](ones(1024), ones(12000 + step, 1024))


def layers(as_constants: bool, in_child: bool) -> None:
    """512 MiB of weights. A synthetic integer input sends them to a child process."""
    weights = {f"w{n}": tvm.runtime.empty((4096, 4096), "float32") for n in range(8)}
    for n, tensor in enumerate(weights.values()):
        np.from_dlpack(tensor)[:] = n / 4096

    def build(x: Any, *given: Any) -> Any:
        emit = relax.BlockBuilder.current().emit
        x = emit(relax.op.astype(x, "float32"))
        for matrix in given or map(relax.const, weights.values()):
            x = emit(relax.op.matmul(matrix, x))
        return x

    params = {} if as_constants else weights
    module = module_of(build, x=((4096,), "int32"), **dict.fromkeys(params, (4096, 4096)))
    real = {} if in_child else {"x": ones(4096, dtype="int32")}
    rl.roofline_analysis(module, params | real, "llvm", tvm.cpu())


def peak_mib(statement: str) -> float:
    """Of a fresh process and its children together, sampled every 5 ms."""
    code = f"from benchmarks.recording import *\n{statement}"
    process, peak = psutil.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[1]), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, statement)
    return peak / MB


def memory() -> Iterable[bool]:
    recorded = peak_mib("with rl.record(machine=MACHINE): decode_loop()")
    yield show("peak MiB added to a decode loop", recorded - peak_mib("decode_loop()"), 0, 2048)
    rl.measure_machine()
    for name, as_constants in (("arguments", False), ("constants", True)):
        child, here = (peak_mib(f"layers({as_constants}, {c})") for c in (True, False))
        yield show(
            f"peak added by the child process, over the weights as {name}",
            (child - here) / 512,
            0,
            1.5,
        )


if __name__ == "__main__":
    parts = {"totals": totals, "overhead": overhead, "memory": memory}
    met = [met for name in sys.argv[1:] or parts for met in parts[name]()]
    sys.exit(not all(met))
