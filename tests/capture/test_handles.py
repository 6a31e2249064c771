"""No call vanishes, whenever its handle was fetched and wherever that is kept."""

import functools
import gc
import types

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import (
    QUICK,
    Dense,
    calling_out,
    double,
    kernels,
    ones,
    rows,
    vm_of,
    warned,
)
from tvm_roofline_widget.tvm_glue.abi import handle
from tvm_roofline_widget.tvm_glue.weak import weak_reference

X, W = ones(4, 32), ones(32, 16)

KEEPERS = {
    "attribute": lambda f: (lambda net: lambda *a: net.f(*a))(types.SimpleNamespace(f=f)),
    "partial": functools.partial,
    "bound method": lambda f: f.__call__,
    "deep in containers": lambda f: (lambda d: lambda *a: d[0]["f"][0](*a))([{"f": (f,)}]),
}


@pytest.fixture(scope="module")
def built():
    with rl.record(**QUICK):
        return tvm.compile(Dense, "llvm"), tvm.compile(double, "llvm").mod


@pytest.mark.parametrize("keep", KEEPERS.values(), ids=KEEPERS)
def test_earlier_handles(built, keep):
    model = keep(relax.VirtualMachine(built[0], tvm.cpu())["main"])  # Its VM object is gone.
    kernel, out = keep(built[1]["main"]), np.zeros(64, "float32")
    with rl.record(**QUICK) as recording:
        for _ in range(7):
            result = model(X, W)
            kernel(ones(64), tensor := tvm.runtime.tensor(out))
    assert (result.numpy() == 32).all() and (tensor.numpy() == 2).all()
    assert kernels(recording.report).calls.to_dict() == {"matmul": 7, "relu": 7, "double": 7}


def test_earlier_evaluators_and_stateful_calls(built):
    vm = relax.VirtualMachine(built[0], tvm.cpu())
    of_model = vm.time_evaluator("main", tvm.cpu(), number=3, repeat=2)
    of_kernel = built[1].time_evaluator("double", tvm.cpu(), number=5, repeat=4)
    invoke = vm.module["invoke_stateful"]
    vm.set_input("main", X, W)
    with rl.record(**QUICK) as recording:
        assert len(of_model(X, W).results) == 2
        assert len(of_kernel(ones(64), ones(64)).results) == 4
        invoke("main")
    assert kernels(recording.report).calls.to_dict() == {"matmul": 8, "relu": 8, "double": 21}


def test_a_handle_is_itself_again_afterwards_and_raises_its_own_errors(built):
    main = relax.VirtualMachine(built[0], tvm.cpu())["main"]
    before = handle(main)
    with pytest.raises(Exception) as bare:
        main(W, W)
    for _ in range(2):
        with rl.record(**QUICK), pytest.raises(bare.type) as recorded:
            main(W, W)
        assert (handle(main), str(recorded.value)) == (before, str(bare.value))


def test_a_handle_that_the_block_drops_frees_its_vm(built):
    vm = relax.VirtualMachine(built[0], tvm.cpu())
    main, alive = vm["main"], weak_reference(vm.module)
    del vm
    with rl.record(**QUICK) as recording:
        main(X, W)
        del main
        gc.collect()
        assert alive() is None
    assert kernels(recording.report).timing.tolist() == ["in_model"] * 2


def test_an_earlier_handle_of_a_loaded_library(tmp_path):
    functions = {name: double.with_attr("global_symbol", name) for name in ("once", "twice")}
    tvm.compile(tvm.IRModule(functions), "llvm").export_library(str(tmp_path / "k.so"))
    library = tvm.runtime.load_module(str(tmp_path / "k.so"))
    twice, _cached = library["twice"], library.once
    for used in (False, True):
        with rl.record(**QUICK) as recording:
            library.once(ones(64), ones(64))
            if used:
                twice(ones(64), ones(64))
        assert rows(recording.report).calls.to_dict() == {"once": 1}
        assert warned(recording.report, "fetched earlier") == used


@pytest.mark.latest_only
def test_a_recording_inside_another_hides_nothing():
    with rl.record(**QUICK) as outer:
        vm, library = vm_of(Dense), tvm.compile(double, "llvm")

        def work(times):
            for _ in range(times):
                vm["main"](X, W)
                library(ones(64), ones(64))

        work(1)
        with rl.record(**QUICK) as inner:
            work(10)
        work(100)
    assert kernels(inner.report).calls.tolist() == [10] * 3
    assert kernels(outer.report).calls.tolist() == [111] * 3


def test_a_model_that_calls_itself_from_a_callback():
    depth = iter([True, True, False])
    with rl.record(**QUICK) as recording:
        vm = calling_out(lambda x: vm["main"](x) if next(depth) else x)
        result = vm["main"](ones(64))
    assert (result.numpy() == -8).all()
    table = rows(recording.report)
    assert table.calls[["add", "test.callback", "tir_negative"]].tolist() == [3, 3, 3]
