"""Do the layers of a comparison with ONNX Runtime add up, on each side, to a run without us?

    TVM_NUM_THREADS=1 python benchmarks/peer.py
    TVM_NUM_THREADS=2 python benchmarks/peer.py

Each network is optimized, and compared with ONNX Runtime by layer. Before and after that, a plain
session and a plain VM are timed with Python's clock. It downloads MiniLM, and takes five minutes.
"""

from __future__ import annotations

import itertools
import statistics
import sys
from collections.abc import Callable
from time import perf_counter, sleep

import onnxruntime
import tvm
from optimize_models import Model, image_network, minilm
from tvm import relax

import tvm_roofline_widget as rl

NETWORKS: dict[str, Callable[[], Model]] = {
    "SqueezeNet": lambda: image_network("squeezenet"),
    "ResNet-50": lambda: image_network("resnet50"),
    "MiniLM": minilm,
}
WITHIN = 0.05
BUDGET_S, PLAIN_S, SPIN_S = 30, 2.0, 0.3


def samples_us(run: Callable[[], object]) -> list[float]:
    sleep(SPIN_S)  # The other runtime's threads fall asleep.
    run()
    clock = [perf_counter()]
    while clock[-1] < clock[0] + PLAIN_S:
        run()
        clock.append(perf_counter())
    return [1e6 * (end - start) for start, end in itertools.pairwise(clock)]


def ratios(network: Model) -> list[float]:
    """The sum of the layers over the plain run: ONNX Runtime's, and then TVM's."""
    model, feeds = network
    module = rl.optimize(model, *feeds.values(), budget=BUDGET_S).mod
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tvm.runtime.num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    library = tvm.compile(module, tvm.target.Target.from_device("cpu"))
    function = relax.VirtualMachine(library, tvm.cpu())["main"]
    tensors = list(map(tvm.runtime.tensor, feeds.values()))
    runs = lambda: session.run(None, feeds), lambda: function(*tensors)
    first = list(map(samples_us, runs))
    layers = rl.compare(rl.OnnxRuntime(model), module, *feeds.values()).to_dataframe(by="layer")
    plain_us = (
        statistics.median(own + samples_us(run)) for own, run in zip(first, runs, strict=True)
    )
    sums_us = layers.before_us.sum(), layers.after_us.sum()
    return [total / plain for total, plain in zip(sums_us, plain_us, strict=True)]


def main() -> bool:
    print(
        f"Layers over a plain run, on {tvm.runtime.num_threads()} thread(s). Target: 1 ± {WITHIN}"
    )
    met = True
    for name, network in NETWORKS.items():
        peer, ours = ratios(network())
        ok = max(abs(peer - 1), abs(ours - 1)) <= WITHIN
        print(
            f"{name:<12} ONNX Runtime {peer:.3f}   TVM {ours:.3f}",
            "" if ok else "MISSED",
            flush=True,
        )
        met &= ok
    return met


if __name__ == "__main__":
    sys.exit(not main())
