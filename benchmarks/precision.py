"""What do int8 and bfloat16 gain and cost, beside float32 and ONNX Runtime's own int8 model?

    python benchmarks/precision.py [--threads 1 2] [--only NAME ...]

It needs what benchmarks/optimize.py needs, and scikit-image for its photos. It takes about seven
minutes for each number of threads.
"""

from __future__ import annotations

import argparse
import functools
import logging
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tvm
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.measure.machine.instructions import product_instruction
from tvm_roofline_widget.measure.machine.targets import features_of, host_target

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.optimize import by_turns, in_a_process, show
from benchmarks.precision_models import MODELS, PUBLISHED_INT8, Feeds

Runner = Callable[[dict[str, Any]], Callable[[], Any]]
"""For some inputs, a function that runs a model on them."""
MOST_OF_THE_PEER, MOST_OF_THE_WEIGHTS, LEAST_COSINE = 0.9, 0.3, 0.99
LEAST_GAIN, LEAST_GAIN_WITH_VNNI = 1.5, 2.5
TURN_S = 0.6


def in_tvm(module: Any) -> Runner:
    main = relax.VirtualMachine(tvm.compile(module, host_target()), tvm.cpu())["main"]
    return lambda feed: functools.partial(main, *map(tvm.runtime.tensor, feed.values()))


def in_onnxruntime(file: Path) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = tvm.runtime.num_threads(), 3
    session = onnxruntime.InferenceSession(file, options)
    return lambda feed: functools.partial(session.run, None, feed)


def outputs(runner: Runner, feeds: Feeds) -> Any:
    results = (runner(feed)() for feed in feeds)
    return np.concatenate([y.numpy() if hasattr(y, "numpy") else y[0] for y in results])


def quantised_by_onnxruntime(file: Path, given: Feeds, reduce_range: bool) -> Runner:
    """As its manual advises: calibrated for convolutions, and dynamic for transformers."""
    result, options = (
        file.with_stem(f"int8-{reduce_range}"),
        {"per_channel": True, "reduce_range": reduce_range},
    )
    if any(node.op_type == "Conv" for node in onnx.load(file).graph.node):

        class Reader(quantization.CalibrationDataReader):
            get_next = staticmethod(functools.partial(next, iter(given), None))

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(file, result, Reader(), activation_type=unsigned, **options)
    else:
        quantization.quantize_dynamic(file, result, **options)
    return in_onnxruntime(result)


def weight_bytes(module: Any) -> float:
    memory = rl.estimate(module, rl.measure_machine()).memory()
    return float(memory[memory.kind == "weight"].bytes.sum())


def error(result: Any, expected: Any) -> float:
    return float(np.sqrt(np.mean((result - expected) ** 2)) / expected.std())


def agreement(result: Any, expected: Any) -> tuple[str, float]:
    """Of a classifier's choices; or the lowest cosine of a text's embeddings, its tokens' mean."""
    if result.ndim == 2:
        return "same class", float(np.mean(result.argmax(1) == expected.argmax(1)))
    ours, right = (
        each / np.linalg.norm(each, axis=1, keepdims=True)
        for each in (result.mean(1), expected.mean(1))
    )
    return "cosine", float((ours * right).sum(1).min())


def ratio(ours: list[float], theirs: list[float]) -> float:
    return float(statistics.median(np.divide(ours, theirs)))


def measure(name: str, folder: Path) -> bool:
    model, given, unseen = MODELS[name]()
    onnx.save(model, file := folder / "model.onnx")
    samples, features = [tuple(feed.values()) for feed in given], features_of(host_target())
    start = time.perf_counter()
    narrow = rl.optimize(file, samples=samples, precision="int8")
    took_s = time.perf_counter() - start
    print(
        f"  {name}, in {took_s:.0f} s. {narrow._optimized.notes[0].partition(':')[0]}.", flush=True
    )
    wide = rl.optimize(file, *samples[0], budget=60)
    peers = [quantised_by_onnxruntime(file, given, each) for each in (False, True)]
    if name in PUBLISHED_INT8:
        peers.append(in_onnxruntime(Path(hf_hub_download(*PUBLISHED_INT8[name]))))
    runners = [in_tvm(narrow.mod), in_tvm(wide.mod), in_onnxruntime(file), *peers]
    if product_instruction("bfloat16", features):
        runners.append(in_tvm(rl.optimize(file, samples=samples, precision="bfloat16").mod))
    runs = [runner(unseen[0]) for runner in runners]
    ours, in_float32, their_float32, *rest = by_turns(runs, turn_s=TURN_S)
    theirs, met = min(rest[: len(peers)], key=statistics.median), []

    # On several threads, ONNX Runtime can stay a third slower for whole turns after a rest.
    usual, fastest = ratio(ours, theirs), min(ours) / min(theirs)
    figure = (
        f"{1e3 * statistics.median(ours):.1f} ms, {usual:.2f} of ONNX Runtime's int8,"
        f" and {fastest:.2f} in each one's fastest turn"
    )
    is_met = max(usual, fastest) <= MOST_OF_THE_PEER
    met.append(show("time", figure, f"at most {MOST_OF_THE_PEER}", is_met))
    dot, gain = product_instruction("int8", features), ratio(in_float32, ours)
    least = LEAST_GAIN_WITH_VNNI if dot.name == "vpdpbusd" else LEAST_GAIN
    figure = f"{gain:.2f} by {dot.name}; ONNX Runtime gains {ratio(their_float32, theirs):.2f}"
    met.append(show("over float32", figure, f"at least {least}", gain >= least))
    for half in rest[len(peers) :]:
        gain = ratio(in_float32, half)
        met.append(show("bfloat16", f"{gain:.2f}", f"at least {LEAST_GAIN}", gain >= LEAST_GAIN))

    result, expected, *others = (outputs(each, unseen) for each in (runners[0], runners[2], *peers))
    best = min(others, key=lambda each: error(each, expected))
    own, least_error = error(result, expected), error(best, expected)
    met.append(
        show("error", f"{own:.3f}, ONNX Runtime {least_error:.3f}", "no more", own <= least_error)
    )
    (kind, own), (_, other) = (agreement(each, expected) for each in (result, best))
    least = LEAST_COSINE if kind == "cosine" else other
    met.append(
        show(kind, f"{own:.4f}, ONNX Runtime {other:.4f}", f"at least {least:.2f}", own >= least)
    )
    share = weight_bytes(narrow.mod) / weight_bytes(rl.import_model(file))
    met.append(
        show(
            "weights",
            f"{share:.3f}",
            f"at most {MOST_OF_THE_WEIGHTS}",
            share <= MOST_OF_THE_WEIGHTS,
        )
    )
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--threads", nargs="+", default=["1", "2"])
    parser.add_argument("--only", nargs="+", default=list(MODELS))
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        logging.disable(logging.WARNING)
        warnings.simplefilter("ignore")
        name, answer = options.here
        rl.measure_machine()
        Path(answer).write_text(str(measure(name, Path(answer).parent)).lower())
        return 0
    met = True
    for threads in options.threads:
        print(f"{threads} thread(s)", flush=True)
        met &= all([in_a_process(__file__, name, threads) for name in options.only])  # noqa: C419
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
