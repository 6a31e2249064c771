"""The cap holds for all that a recording keeps alive."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import MACHINE, MB, Dense, kernels, module_of, ones, vm_of, warned, writable_view
from tvm_roofline_widget.core.gc_pause import gc_paused
from tvm_roofline_widget.measure.capture import saved_arguments
from tvm_roofline_widget.tvm_glue.weak import weak_reference

SETTINGS = {"machine": MACHINE, "budget": 1}
W = ones(32, 16)


@pytest.fixture(autouse=True)
def small_cap(monkeypatch, clock):
    """3.5 MiB in all, and no float is copied."""
    monkeypatch.setattr(saved_arguments, "MAX_BYTES", saved_arguments.LOG_BYTES + 7 * MB // 2)
    monkeypatch.setattr(saved_arguments, "_FLOAT_BYTES_PER_RUN", 0)
    monkeypatch.setattr("tvm_roofline_widget.measure.timing.repeats._ENOUGH_REPEATS", 2)


def mebibytes(size, extra_rows=0):
    return ones(size * MB // 128 + extra_rows, 32)


def timings(report):
    table = kernels(report)
    return table[table.function == "matmul"].sort_index().timing.tolist()


def test_what_the_user_has_dropped_goes_first_and_oldest_first():
    alive = []
    with rl.record(**SETTINGS) as recording:
        vm, held = vm_of(Dense), mebibytes(1)
        vm["main"](held, W)
        for step in range(1, 7):
            x = mebibytes(1, step)
            alive.append(weak_reference(x))
            vm["main"](x, W)
            del x
            assert sum(reference() is not None for reference in alive) <= 2
        del held
    assert timings(recording.report) == ["in_model", *["observed"] * 4, "in_model", "in_model"]
    assert warned(recording.report, "2 GiB in all")


@pytest.mark.parametrize("kind", ["tvm", "numpy"])
@pytest.mark.parametrize("dropped", [False, True])
def test_an_argument_over_the_cap_is_used_for_as_long_as_the_user_keeps_it(kind, dropped):
    x = mebibytes(4)
    x, refer = (x, weak_reference) if kind == "tvm" else (writable_view(x), weakref.ref)
    alive = refer(x)
    with rl.record(**SETTINGS) as recording:
        vm_of(Dense)["main"](x, W)
        if dropped:
            del x
            assert alive() is None
    assert timings(recording.report) == ["observed" if dropped else "in_model"]


def test_the_constants_of_models_count():
    alive = []
    with rl.record(**SETTINGS) as recording:
        for _ in range(4):
            weights = relax.const(np.ones((32, 3 * MB // 256), "float32"))
            module = module_of(lambda x, w=weights: relax.op.matmul(x, w), x=(1, 32))
            executable = tvm.compile(module, "llvm")
            alive.append(weak_reference(executable.mod))
            relax.VirtualMachine(executable, tvm.cpu())["main"](ones(1, 32))
            del executable
        gc.collect()
        assert [reference() is not None for reference in alive] == [False, False, True, True]
    assert timings(recording.report) == ["observed"] * 2 + ["in_model"] * 2


def test_a_weak_reference_neither_keeps_nor_loses_its_object():
    tensor = ones(4)
    reference, box = weak_reference(tensor), tvm.runtime.convert([tensor])
    del tensor
    assert reference().numpy().tolist() == [1] * 4
    del box
    assert reference() is None


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_kept_after_the_block(fails):
    x = mebibytes(1)
    alive = weak_reference(x)
    with gc_paused():
        with contextlib.suppress(ZeroDivisionError), rl.record(**SETTINGS):
            vm_of(Dense)["main"](x, W)
            del x
            assert alive() is not None
            _ = 1 / (not fails)
        assert alive() is None
