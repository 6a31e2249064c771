"""A model with CUDA graphs has the true calls of its kernels, whenever the graphs were captured."""

import functools
import os
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import kernels, module_of, warned

LAYERS, RUNS = 5, 3
OPTIONS = {"machine": "t4", "budget": 0.05}


def layers(x):
    for _ in range(LAYERS):
        x = relax.op.nn.softmax(x)
    return x


@functools.cache
def executable():
    graphs = tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True})
    with rl.record(**OPTIONS), graphs:
        target = tvm.target.Target.from_device("cuda")
        return tvm.compile(module_of(layers, x=((8, 64), "float32")), target)


def launches():
    """So far, by the stand-in driver's own log."""
    return Path(os.environ["STAND_IN_LOG"]).read_text().count("launch ")


@pytest.mark.parametrize("runs_before", [0, 2])
def test_recorded_runs(gpus, runs_before):
    def there():
        main = relax.VirtualMachine(executable(), tvm.cuda())["main"]
        x = tvm.runtime.tensor(np.ones((8, 64), "float32"), tvm.cuda())

        def launched():
            before = launches()
            assert main(x).shape == (8, 64)
            return launches() - before

        for _ in range(runs_before):
            launched()
        with rl.record(**OPTIONS) as recording:
            inside = [launched() for _ in range(RUNS)]
        report = recording.report
        after = [launched() for _ in range(2)]
        found = kernels(report).calls.tolist(), warned(report, "uses CUDA graphs")
        return *found, report.peak_memory_bytes, inside, after

    calls, says_so, peak_bytes, inside, after = gpus.run(there)
    assert calls == [RUNS * LAYERS] and says_so and inside == [LAYERS] * RUNS
    assert peak_bytes >= 3 * 8 * 64 * 4
    assert after[-1] < LAYERS  # The graph is replayed again.
    assert (after[0] > LAYERS) == (runs_before == 0)  # It is captured only once.
