"""Nothing that we choose to run kills the user's process."""

import numpy as np
import pytest
from tvm import relax
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import QUICK, kernels, module_of
from tvm_roofline_widget.pipeline import child

LOOKUP = module_of(
    lambda table, ids: relax.op.take(table, ids, axis=0), table=(1000, 64), ids=((8,), "int32")
)


@T.prim_func(s_tir=True)
def wild_index(at: T.Buffer((1,), "int64"), a: T.Buffer((8,), "float32")):
    a[at[0] * T.int64(1 << 44)] = T.float32(1)


@T.prim_func(s_tir=True)
def wild_cast(x: T.Buffer((1,), "float32"), a: T.Buffer((8,), "float32")):
    a[T.Cast("int64", x[0] * T.float32(1 << 44))] = T.float32(1)


@T.prim_func(s_tir=True)
def endless(n: T.Buffer((2,), "int32"), a: T.Buffer((1,), "float32")):
    while a[0] < T.Cast("float32", n[0]) * T.float32(1e30):
        a[0] = a[0] + T.float32(1)


def test_made_up_indices_are_timed_like_any_run():
    report = rl.profile(LOOKUP, **QUICK)
    row = kernels(report).loc["take"]
    assert (row.bytes, row.count_quality, row.timing) == (4128, "upper_bound", "in_model")
    assert report.wall_time_us > 0
    assert any("made up" in warning for warning in report.warnings)


@pytest.mark.parametrize("kernel", [wild_index, wild_cast], ids=["index", "cast"])
def test_a_crash_asks_for_real_inputs(kernel):
    with pytest.raises(rl.RooflineError, match=r"crashed \(SIG.*real inputs"):
        rl.profile(kernel, **QUICK)


def test_a_hang_asks_for_real_inputs(monkeypatch):
    monkeypatch.setattr("tvm_roofline_widget.timing.child_process.GRACE_S", 1)
    monkeypatch.setattr("tvm_roofline_widget.timing.hang_limit._UNCOUNTED_S", 0)
    with pytest.raises(rl.RooflineError, match=r"hung.*real inputs"):
        rl.profile(endless, **QUICK)


def test_real_inputs_run_here(monkeypatch):
    monkeypatch.delattr(child, "call_in_child")
    inputs = np.zeros(1, "int64"), np.zeros(8, "float32")
    assert kernels(rl.profile(wild_index, *inputs, **QUICK)).timing["wild_index"] == "isolated"


def test_a_target_that_this_cpu_cannot_run_is_refused():
    foreign = {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}
    with pytest.raises(rl.RooflineError, match="riscv64"):
        rl.profile(LOOKUP, target=foreign, **QUICK)
