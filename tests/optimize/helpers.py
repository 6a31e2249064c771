"""Small models, schedules that misbehave, and a search whose times the test dictates."""

import math
from dataclasses import replace

import numpy as np
import tvm
from tvm import relax

from tests.models import MACHINE, module_of
from tvm_roofline_widget.api import optimizing
from tvm_roofline_widget.core.changes import Interval
from tvm_roofline_widget.core.paired import Speedup
from tvm_roofline_widget.optimizer import graph_search as optimize_graph
from tvm_roofline_widget.optimizer import kernel_queue as optimize_kernels
from tvm_roofline_widget.optimizer import notes as optimize_notes
from tvm_roofline_widget.optimizer import runner, search
from tvm_roofline_widget.optimizer.proposals import Proposal
from tvm_roofline_widget.profiler import optimize, reporting

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((12, 32), np.float32)
W1, W2 = (RANDOM.standard_normal(shape, np.float32) for shape in ((32, 64), (64, 16)))


def two_layers(rows=12, first=W1, activation=relax.op.nn.relu):
    def build(x):
        hidden = activation(relax.op.matmul(x, relax.const(first)))
        return relax.op.matmul(hidden, relax.const(W2))

    return module_of(build, x=((rows, 32), "float32"))


def two_layers_in_numpy(x, first=W1):
    return np.maximum(x @ first, 0) @ W2


def run(module, *inputs, entry="main"):
    vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return vm[entry](*map(tvm.runtime.tensor, inputs)).numpy()


def assert_computes_two_layers(module, x=X, first=W1):
    np.testing.assert_allclose(run(module, x), two_layers_in_numpy(x, first), rtol=1e-4, atol=1e-3)


def applied(script, subject):
    names = {}
    exec(script, names)
    return names["apply"](subject)


def said(result):
    return " ".join(repr(result).split())


def scheduled(module):
    return sorted(
        v.name_hint for v, f in module.functions_items() if "tirx.is_scheduled" in f.attrs
    )


def outcomes(result):
    return result.steps().set_index("name").outcome.to_dict()


def use_rewrites(monkeypatch, **rewrites):
    for module in (optimize_graph, optimize_notes):
        monkeypatch.setattr(module, "REWRITES", rewrites)


def replacement(func, origin):
    """A "schedule" that is another function altogether."""
    return Proposal(origin, func, ())


class InProcess:
    """Stands for the child, which takes seconds to start, where no kernel crashes."""

    def __init__(self, setup):
        self._setup, self._state = setup, None

    def start(self):
        self._state = self._state or self._setup(str)

    def stop(self):
        self._state = None

    def call(self, request, limit_s, deadline):
        self.start()
        return request(self._state)


def dictate(monkeypatch, kernel_gain=2.0, model_gain=3.0):
    """All is really run and checked, but each schedule and the whole model gain this much."""

    def compare_versions(*arguments, real=optimize.compare_versions):
        return replace(real(*arguments), speedup=model_gain, significant=True)

    gain = Speedup(kernel_gain, Interval(kernel_gain, kernel_gain))
    monkeypatch.setattr(search, "ChildProcess", InProcess)
    monkeypatch.setattr(runner, "total_speedup", lambda _: gain)
    monkeypatch.setattr(runner, "LONG_CALL_US", math.inf)
    monkeypatch.setattr(runner, "_TURNS_S", 0)
    monkeypatch.setattr(optimize_kernels, "_NEGLIGIBLE", -math.inf)
    monkeypatch.setattr(optimize, "compare_versions", compare_versions)
    monkeypatch.setattr(optimizing, "DEFAULT_TURNS_S", 0)
    monkeypatch.setattr("tvm_roofline_widget.profiler.model_runs._REPEATS_S", 0)
    monkeypatch.setattr(reporting, "measured_roofs", lambda *_: MACHINE)
