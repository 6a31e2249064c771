"""How long counting takes: beside compiling, as shapes grow, and as kernels get longer."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tvm

from tvm_roofline_widget import count
from tvm_roofline_widget.counting.analysis import KernelAnalysis
from tvm_roofline_widget.counting.signature import bind_arguments
from tvm_roofline_widget.tvm_glue.lowering import lower

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests import networks
from tests.counting.kernels import long_body, long_sum, matmul


def seconds(work: Callable[[], Any], repeats: int) -> float:
    """The least processor time of several runs, which other programs hardly disturb."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def ratio(label: str, time_taken: float, reference: float, target: float) -> bool:
    figure = time_taken / reference
    verdict = "met" if figure <= target else "MISSED"
    times = f"{1000 * time_taken:.1f} ms against {1000 * reference:.1f} ms"
    print(f"{label}: {figure:.3f} ({times}); target at most {target}: {verdict}")
    return figure <= target


def resnet50() -> bool:
    module, kernels = networks.resnet50(), {}

    @tvm.instrument.pass_instrument
    class Keep:
        def run_before_pass(self, current: Any, info: Any) -> None:
            if info.name == "tirx.FlattenBuffer":
                kernels.update({name.name_hint: f for name, f in current.functions.items()})

    compiling = seconds(lambda: tvm.compile(module, "llvm"), 1)
    with tvm.transform.PassContext(instruments=[Keep()]):
        tvm.compile(module, "llvm")
    calls = [(func, bind_arguments(func)) for func in kernels.values()]
    counting = seconds(lambda: [KernelAnalysis(f, kernels).evaluate(a) for f, a in calls], 3)
    return ratio(f"ResNet-50's {len(calls)} kernels, over compiling", counting, compiling, 0.1)


def tiled_matmul(size: Any) -> Any:
    """Tiles of 24 divide neither size, so every loop has a guard."""
    sch = tvm.s_tir.Schedule(matmul(size))
    block = sch.get_sblock("C")
    outer, inner = zip(*(sch.split(loop, [None, 24]) for loop in sch.get_loops(block)), strict=True)
    sch.reorder(*outer, *inner)
    sch.decompose_reduction(block, outer[2])
    return sch.mod["main"]


def sizes(label: str, build: Callable[[int], Any]) -> bool:
    small, large = build(128), build(16384)
    times = seconds(lambda: count(large), 20), seconds(lambda: count(small), 20)
    return ratio(f"{label} 16384³ matmul, over 128³", *times, 2)


def new_shape() -> bool:
    func = tiled_matmul(tvm.tirx.Var("n", "int64"))
    analysis, arguments = KernelAnalysis(lower(func)), bind_arguments(func, {"n": 1000})
    again = seconds(lambda: analysis.evaluate(arguments), 20)
    return ratio(
        "A new shape, over the first", again, seconds(lambda: count(func, {"n": 99}), 20), 0.5
    )


def length(label: str, build: Callable[[int], Any], size: int) -> bool:
    short, long = build(size // 10), build(size)
    times = seconds(lambda: count(long), 2), seconds(lambda: count(short), 5)
    return ratio(f"{size:,} {label}, over a tenth as many", *times, 15)


def main() -> int:
    verdicts = [
        sizes("A plain", matmul),
        sizes("A tiled", tiled_matmul),
        new_shape(),
        length("terms", long_sum, 5000),
        length("statements", long_body, 10_000),
        resnet50(),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
