"""A kernel is held to the cache level that its data comes from. L2 holds 2 MB here, L3 8 MB."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels, module_of, ones, vm_of
from tvm_roofline_widget.api.machine import roofs_of

SIDE = 512  # a weight of 1 MB


def _chain(weights, products):
    def build(x, *w):
        for step in range(products):
            x = relax.BlockBuilder.current().emit(relax.op.matmul(w[step % weights], x))
        return x

    return module_of(build, x=(SIDE,), **{f"w{n}": (SIDE, SIDE) for n in range(weights)})


@pytest.mark.parametrize("budget", [0, 0.2], ids=["observed", "in_model"])
@pytest.mark.parametrize(("weights", "level"), [(1, "L2"), (4, "L3"), (16, "DRAM")])
@pytest.mark.latest_only
def test_chain_of_products(weights, level, budget):
    report = rl.profile(_chain(weights, 16), machine=MACHINE, budget=budget)
    assert kernels(report).memory_roof.tolist() == [f"{level} read"]


@pytest.mark.slow
@pytest.mark.latest_only
def test_weights_of_four_times_this_machines_largest_cache():
    machine = roofs_of(rl.measure_machine())
    caches = [roof.capacity_bytes for roof in machine.memory if roof.level != "DRAM"]
    count = max(256, 4 * max(caches) >> 20)

    def from_dram(weights, products):
        """Which level binds would depend on the measured speeds. These bytes do not."""
        report = rl.profile(_chain(weights, products), budget=0)
        (row,) = (row for row in report._data.rows if row.name == "matmul")
        return sum(level.bytes for level in row.crossings if level.roof.startswith("DRAM"))

    assert from_dram(count, count) == pytest.approx(4 * SIDE * SIDE, rel=0.01)
    assert from_dram(1, 256) == 0


@pytest.mark.latest_only
def test_observed_runs_that_go_round_many_weights():
    weights = [ones(SIDE, SIDE) for _ in range(16)]
    with rl.record(machine=MACHINE, budget=0) as recording:
        main = vm_of(_chain(1, 1))["main"]
        for weight in weights:
            main(ones(SIDE), weight)
    assert kernels(recording.report).memory_roof.tolist() == ["DRAM read"]


@pytest.mark.parametrize(("scratch", "level"), [(1 << 10, "L1"), (1 << 22, "DRAM")])
def test_scratch_is_in_the_working_set(scratch, level):
    @T.prim_func(s_tir=True)
    def spread(a: T.Buffer((1024,), "float32"), b: T.Buffer((1024,), "float32")):
        wide = T.sblock_alloc_buffer((scratch,), "float32")
        for i in range(scratch):
            wide[i] = a[i % 1024] * T.float32(2)
        for i in range(scratch):
            b[i % 1024] = wide[scratch - 1 - i]

    row = kernels(rl.profile(spread, machine=MACHINE, budget=0)).loc["spread"]
    assert (row.bytes, row.scratch_bytes) == (8192, 4 * scratch)
    assert row.memory_roof == f"{level} read"


@pytest.mark.latest_only
def test_a_fresh_intermediate_is_nearer_than_the_weights():
    def build(x, w):
        return relax.op.nn.relu(relax.BlockBuilder.current().emit(relax.op.matmul(w, x)))

    module = module_of(build, x=(8 * SIDE,), w=(2 * SIDE, 8 * SIDE))
    weights = tvm.runtime.tensor(np.ones((2 * SIDE, 8 * SIDE), "float32"))
    table = kernels(rl.profile(module, ones(8 * SIDE), weights, machine=MACHINE, budget=0))
    # The relu reads 4 kB from L1, and writes 4 kB that were last used 16 MB ago: an L3 of half
    # that size keeps a third of them.
    assert table.memory_roof.to_dict() == {"matmul": "DRAM read", "relu": "DRAM read"}
    assert (table.bytes["relu"], table.roof_bytes["relu"]) == (8192, pytest.approx(2731, rel=0.01))


@pytest.mark.latest_only
def test_only_the_weights_of_a_chain_cross_dram():
    def build(x, *weights):
        for weight in weights:
            x = relax.BlockBuilder.current().emit(relax.op.multiply(x, weight))
        return x

    module = module_of(build, **{f"x{n}": (2**17,) for n in range(101)})  # 512 kB each
    row = kernels(rl.estimate(module, MACHINE)).iloc[0]
    assert (row.bytes, row.memory_roof) == (3 * 2**19, "DRAM read")
    # The first input, and the first use of each temporary, add a few hundredths.
    assert 1 <= row.roof_bytes / 2**19 < 1.05
    assert row.roof_time_us == pytest.approx(row.roof_bytes / 1000 / 1e3)


def test_what_a_call_may_touch_pushes_nothing_out_of_a_cache():
    """An opaque call gets a 64 MB table, of which it may read one element."""
    tvm.register_global_func("tests.peek", lambda table: None, override=True)

    def build(x, w, table):
        emit = relax.BlockBuilder.current().emit
        emit(relax.op.call_pure_packed("tests.peek", table, ty_args=relax.TupleType([])))
        return relax.op.matmul(w, x)

    module = module_of(build, x=(SIDE,), w=(SIDE, SIDE), table=(2**24,))
    report = rl.profile(module, machine=MACHINE, budget=0)
    assert "tests.peek" in set(report.to_dataframe().function)
    assert kernels(report).memory_roof.tolist() == ["L2 read"]
