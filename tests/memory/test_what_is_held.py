"""What a run holds at its peak, in modules small enough to work it out."""

import dataclasses

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import tirx as T

import tvm_roofline_widget as rl
from tests.estimate import modules
from tests.models import MACHINE, Dense, calling_out, double, module_of, ones, rows, vm_of, warned
from tvm_roofline_widget.core.roofs import MemoryRoof
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.counting.workspace import Workspace
from tvm_roofline_widget.measure.capture import liveness, recorder
from tvm_roofline_widget.tvm_glue import vm_fields
from tvm_roofline_widget.tvm_glue.lowering import lower

OBSERVED = {"machine": MACHINE, "budget": 0}


def by_kind(report):
    return report.memory().groupby("kind").bytes.sum().to_dict()


def both(module, **options):
    return rl.profile(module, **OBSERVED, **options), rl.estimate(
        module, MACHINE, "llvm", **options
    )


def dense_bytes(n):
    """Its inputs, the product, and the relu of that."""
    return 4 * (n * 32 + 32 * 16 + 2 * n * 16)


def test_weights_inputs_activations_and_scratch():
    kernel = relax.const(np.ones((4, 2, 3, 3), "float32"))
    module = module_of(lambda x: relax.op.nn.conv2d(x, kernel, padding=1), x=(1, 2, 30, 30))
    elements = {"weight": 72, "input": 2 * 900, "activation": 4 * 900, "scratch": 2 * 32 * 32}
    for report in both(module):
        assert by_kind(report) == {kind: 4 * n for kind, n in elements.items()}
        assert list(report.memory().columns) == ["name", "layer", "kind", "bytes"]
        assert report.memory().bytes.is_monotonic_decreasing
        assert report.peak_memory_bytes == 4 * sum(elements.values())


def test_what_is_freed_is_not_held():
    def build(x):
        wide = relax.op.broadcast_to(x, (1000, 64))
        narrow = relax.op.sum(wide, axis=0)
        return relax.op.sum(relax.op.broadcast_to(narrow, (10, 64)), axis=0)

    for report in both(module_of(build, x=(64,))):
        assert by_kind(report) == {"input": 256, "activation": 256_000 + 256}
        (timeline,) = report._data.timelines
        assert timeline.live_bytes()[-1] <= 256 + 2560 + 256


def test_a_view_keeps_its_storage_and_is_counted_once():
    def build(x):
        flat = relax.op.reshape(relax.op.exp(x), (4096,))
        return relax.op.add(flat, relax.op.reshape(x, (4096,)))

    for report in both(module_of(build, x=(64, 64))):
        assert by_kind(report) == {"input": 16384, "activation": 2 * 16384}


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (modules.Plumbing, {"x": (500, 4), "s": (700,)}),
        pytest.param(modules.Plumbing, {"x": (2, 4), "s": (1,)}, marks=pytest.mark.latest_only),
        (modules.Closures, None),
        (modules.InPlace, {"s": (3,)}),
        (modules.Extern, {"x": (3, 8)}),
        (modules.Countdown, {"s": (5,)}),
    ],
    ids=["long arm", "short arm", "closures", "in place", "extern", "recursion"],
)
def test_the_registers_of_a_run_and_the_walk_of_an_estimate_agree(module, shapes):
    run, estimate = (report._data.timelines[0] for report in both(module, shapes=shapes))
    assert run.live_bytes() == estimate.live_bytes()
    assert run.peak_bytes > 0


def test_allocation_rows_have_their_bytes_and_move_none():
    for report in both(Dense, shapes={"x": (10, 32)}):
        storage = rows(report).loc["vm.builtin.alloc_storage"]
        assert (storage.calls, storage.bytes) == (2, 4 * 10 * 16)
        moved = 4 * (10 * 32 + 32 * 16 + 10 * 16) + 4 * 2 * 10 * 16
        assert report.to_dataframe(by="entry").total_bytes.tolist() == [moved]


def test_what_an_extern_returns_is_held():
    vm = calling_out(lambda x: ones(64))
    with rl.record(**OBSERVED) as recording:
        vm["main"](ones(64))
    assert by_kind(recording.report) == {"input": 256, "activation": 2 * 256}
    assert recording.report._data.timelines[0].live_bytes("activation")[-1] == 2 * 256


@pytest.mark.parametrize("sizes", [(4, 900, 30), (900, 4), (4, 4, 900, 900)])
@pytest.mark.latest_only
def test_the_peak_is_that_of_the_largest_run(sizes):
    with rl.record(**OBSERVED) as recording:
        vm = vm_of(Dense)
        for n in sizes:
            vm["main"](ones(n, 32), ones(32, 16))
    assert recording.report.peak_memory_bytes == dense_bytes(900)


def test_a_time_evaluator_gives_one_run():
    with rl.record(**OBSERVED) as recording:
        vm_of(Dense).time_evaluator("main", tvm.cpu(), number=5)(ones(8, 32), ones(32, 16))
    data = recording.report._data
    assert recording.report.peak_memory_bytes == dense_bytes(8)
    called = [data.rows[event.row].name for event in data.timelines[0].events]
    assert [name for name in called if "builtin" not in name] == ["matmul", "relu"]


def test_the_peak_is_unknown_if_the_largest_run_was_not_kept(monkeypatch):
    monkeypatch.setattr(recorder, "_MAX_ENTRIES", 2)
    with rl.record(**OBSERVED) as recording:
        vm = vm_of(Dense)
        for n in range(1, 6):
            vm["main"](ones(n, 32), ones(32, 16))
    assert recording.report.peak_memory_bytes is None
    with pytest.raises(rl.RooflineError, match="had larger tensors"):
        recording.report.memory()


@pytest.mark.parametrize(
    ("module", "name", "value", "says"),
    [
        (liveness, "MOST_CALLS", 12, "more calls than are kept"),
        (vm_fields, "_function_table", lambda: None, "not laid out as we expect"),
    ],
)
def test_a_run_that_cannot_be_followed_has_no_peak(monkeypatch, module, name, value, says):
    monkeypatch.setattr(module, name, value)
    report = rl.profile(Dense, shapes={"x": (8, 32)}, **OBSERVED)
    assert report.peak_memory_bytes is None
    assert report._data.timelines[0].events
    with pytest.raises(rl.RooflineError, match=says):
        report.memory()


@pytest.mark.parametrize("module", [modules.Branch, modules.Unique])
def test_an_estimate_has_no_peak_where_data_decides(module):
    report = rl.estimate(module, MACHINE, "llvm")
    assert report.peak_memory_bytes is None
    assert "Peak memory is not known" in repr(report)
    with pytest.raises(rl.RooflineError, match="only a run can tell"):
        report.memory()


def test_a_bare_kernel_has_no_peak():
    report = rl.profile(double, **OBSERVED)
    assert report.peak_memory_bytes is None
    with pytest.raises(rl.RooflineError, match="Only a Relax model"):
        report.memory()


@pytest.mark.parametrize(
    ("room", "says"), [(2.0, ": fits in"), (1.05, "barely fits"), (0.99, "does not fit")]
)
@pytest.mark.latest_only
def test_an_estimate_says_whether_it_fits(room, says):
    dram = MemoryRoof("DRAM", "read", 1000.0, round(room * dense_bytes(1000)))
    machine = dataclasses.replace(MACHINE, memory=(dram,))
    report = rl.estimate(Dense, machine, "llvm", shapes={"x": (1000, 32)})
    assert says in " ".join(repr(report).split())
    assert warned(report, "128 kB of activations") is (room < 2)


@pytest.mark.latest_only
def test_a_preset_knows_its_memory():
    shapes = {"x": (90_000_000, 32)}
    assert 4 * 90_000_000 * (32 + 16) > 15360 * 2**20
    assert warned(rl.estimate(Dense, "t4", shapes=shapes), "does not fit in the 16.1 GB")
    assert not warned(rl.estimate(Dense, "h100-sxm", shapes=shapes), " fit")


@I.ir_module
class Scratch:
    @T.prim_func(s_tir=True)
    def in_turn(a: T.Buffer((4096,)), d: T.Buffer((4096,))):
        first = T.alloc_buffer((4096,))
        second = T.alloc_buffer((4096,))
        third = T.alloc_buffer((4096,))  # The first is dead by then, so they share storage.
        for i in range(4096):
            first[i] = a[4095 - i]
        for i in range(4096):
            second[i] = first[4095 - i]
        for i in range(4096):
            third[i] = second[4095 - i]
        for i in range(4096):
            d[i] = third[4095 - i]

    @T.prim_func(s_tir=True)
    def per_task(a: T.Buffer((6, 4096)), d: T.Buffer((6, 4096))):
        for task in T.parallel(6):
            own = T.alloc_buffer((4096,), scope="local")
            for i in range(4096):
                own[i] = a[task, i]
            for i in range(4096):
                d[task, i] = own[4095 - i]


@pytest.mark.parametrize(
    ("name", "shape", "threads", "buffers"),
    [("in_turn", (4096,), 4, 2), ("per_task", (6, 4096), 4, 4), ("per_task", (6, 4096), 64, 6)],
)
def test_scratch_is_shared_in_turn_and_held_by_each_thread(name, shape, threads, buffers):
    arguments = [TensorSpec("float32", shape)] * 2
    assert Workspace(lower(Scratch[name])).peak_bytes(arguments, threads) == buffers * 4 * 4096
