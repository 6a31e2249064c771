"""What does tracing layers add to a compile, and does it grow linearly?

    python benchmarks/layers.py

Two compiles differ by more than tracing costs. So this times tracing's own steps inside one
compile, and divides by the rest of it. The chains share a few kernels, which makes the compile
as short as it can be for so many calls. It takes about two minutes.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import onnx
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.measure.capture import build, saved_builds
from tvm_roofline_widget.models.layers import tracing
from tvm_roofline_widget.tvm_glue.patches import PassWatch

TARGET_PCT = 5
TARGET_GROWTH = 1.5
"""The time for a call at 10,000 calls, over that at 1,000."""
GRAPHS = Path(onnx.__file__).parent / "backend/test/data/light"
LLVM = tvm.target.Target("llvm")


def chain(calls: int) -> Any:
    """Dense layers, each a matmul and a relu."""
    builder, square = relax.BlockBuilder(), relax.TensorType((8, 8), "float32")
    x = relax.Var("x", square)
    weights = [relax.Var(f"layers.{n}.weight", square) for n in range(calls // 2)]
    with builder.function("main", [x, *weights], attrs={"num_input": 1}):
        with builder.dataflow():
            for weight in weights:
                x = builder.emit(relax.op.nn.relu(builder.emit(relax.op.matmul(x, weight))))
            x = builder.emit_output(x)
        builder.emit_func_output(x)
    return builder.finalize()


def traced_compile(module: Any, fused: bool) -> tuple[float, float]:
    """The seconds of tracing, and of the rest."""
    spent = 0.0

    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal spent
            start = perf_counter()
            result = step(*arguments)
            spent += perf_counter() - start
            return result

        return call

    follower = tracing.Follower()
    watch = PassWatch(
        "timed", timed(follower.before_pass), timed(follower.after_pass), lambda: None
    )
    pipeline = relax.get_default_pipeline(LLVM) if fused else "default"
    with contextlib.ExitStack() as stack:
        for owner, name, value in (
            (tracing._FOLLOW_PASSES, "instrument", watch.instrument),
            (build, "call_sites", timed(build.call_sites)),
        ):
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(saved_builds.SAVE_BUILDS.held())
        start = perf_counter()
        executable = tvm.compile(module, LLVM, relax_pipeline=pipeline)
        total = perf_counter() - start
    assert all(site.operator for site in saved_builds.builds_of(executable.mod)[0].sites["main"])
    return spent, total - spent


def main() -> int:
    models = {n: rl.import_model(GRAPHS / f"light_{n}.onnx") for n in ("squeezenet", "resnet50")}
    met = True
    for fused in False, True:
        seconds = {}
        for name, module in (models | {f"{n:,} calls": chain(n) for n in (1000, 10_000)}).items():
            seconds[name], rest = traced_compile(module, fused)
            share = 100 * seconds[name] / rest
            met &= share <= TARGET_PCT
            how = "fused" if fused else "plain"
            print(f"{name:14} {how}  {seconds[name]:6.3f} s on {rest:6.1f} s: {share:.1f}%")
        growth = seconds["10,000 calls"] / seconds["1,000 calls"] / 10
        met &= growth <= TARGET_GROWTH
        print(f"A call costs {growth:.2f} times as much at 10,000 as at 1,000.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
