"""Calls that TVM or a C++ engine makes are recorded, or else the report says what it missed."""

import gc
import subprocess
import threading
from pathlib import Path

import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm_ffi import libinfo

import tvm_roofline_widget as rl
from tests.models import (
    MACHINE,
    QUICK,
    Dense,
    calling_out,
    double,
    kernels,
    module_of,
    ones,
    rows,
    warned,
)
from tvm_roofline_widget.measure import environment
from tvm_roofline_widget.tvm_glue import diversion
from tvm_roofline_widget.tvm_glue.weak import weak_reference

X, W = ones(4, 32), ones(32, 16)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    library = tmp_path_factory.mktemp("engine") / "engine.so"
    includes = (f"-I{libinfo.find_include_path()}", f"-I{libinfo.find_dlpack_include_path()}")
    source = Path(__file__).with_name("engine.c")
    command = ["cc", "-shared", "-fPIC", "-pthread", *includes, source, libinfo.find_libtvm_ffi()]
    subprocess.run([*command, "-o", library], check=True)
    return _Engine(tvm_ffi.load_module(str(library)))


class _Engine:
    """Its functions are no kernels, so they are called as a binding would: through a closure."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return lambda *given: tvm_ffi._ffi_api.ModuleGetFunction(self._module, name, False)(*given)


@pytest.fixture(scope="module")
def built():
    with rl.record(**QUICK):
        return tvm.compile(Dense, "llvm"), tvm.compile(double, "llvm").mod


@pytest.fixture(autouse=True)
def _nothing_stays_registered():
    yield
    for name in tvm_ffi.registry.list_global_func_names():
        if name.startswith("test.held") or name == "test.callback":
            tvm_ffi.remove_global_func(name)


def main_of(executable):
    return relax.VirtualMachine(executable, tvm.cpu())["main"]


def registered(function):
    tvm.register_global_func(name := f"test.held.{id(function)}.{function.__chandle__()}", function)
    return lambda: tvm.get_global_func(name)


def inside(container, *path):
    def fetch():
        found = container
        for key in path:
            found = found[key]
        return found

    return fetch


HOLDERS = {
    "global function": registered,
    "Array": lambda f: inside(tvm_ffi.Array(["first", 1, f]), 2),
    "Map of lists": lambda f: inside(tvm_ffi.convert({"a": [[f]], "b": 2}), "a", 0, 0),
    "List": lambda f: inside(tvm_ffi.List([f]), 0),
    "Dict in an Array": lambda f: inside(tvm_ffi.Array([tvm_ffi.Dict({"f": f})]), 0, "f"),
}


def missed(report):
    return [warning for warning in report.warnings if "missed" in warning]


@pytest.mark.parametrize("when", ["before", "inside"])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_handle_that_only_tvm_holds(built, hold, when, clock):
    def both():
        kernel = tvm_ffi._ffi_api.ModuleGetFunction(built[1], "double", False)
        return hold(main_of(built[0])), hold(kernel if when == "before" else built[1]["double"])

    held, out = both() if when == "before" else None, ones(64)
    with rl.record(**QUICK) as recording:
        model, kernel = held or both()
        for _ in range(5):
            result = model()(X, W)
        for _ in range(3):
            kernel()(ones(64), out)
    assert (result.numpy() == 32).all() and (out.numpy() == 2).all()
    table = kernels(recording.report)
    assert table.calls.to_dict() == {"matmul": 5, "relu": 5, "double": 3}
    assert table.flops["matmul"] == 2 * 4 * 32 * 16
    assert table.timing["matmul"] == "in_model", recording.report.warnings
    assert not missed(recording.report)
    assert (model()(X, W).numpy() == 32).all()


@pytest.mark.parametrize("when", ["before", "inside"])
@pytest.mark.latest_only
def test_each_call_counts_once_whoever_makes_it(built, engine, when):
    main = main_of(built[0]) if when == "before" else None
    for _ in range(2):
        with rl.record(**QUICK) as outer, rl.record(**QUICK) as inner:
            main = main or main_of(built[0])
            main(X, W)
            engine.apply(main, X, W)
            tvm_ffi.Array([main])[0](X, W)
        for recording in outer, inner:
            assert kernels(recording.report).calls.tolist() == [3, 3]
            assert not missed(recording.report)


@pytest.mark.parametrize("when", ["before", "inside"])
@pytest.mark.latest_only
def test_a_model_that_is_the_callback_of_another(when):
    with rl.record(**QUICK):
        inner = tvm.compile(module_of(relax.op.exp, x=(64,)), "llvm")
    outer = calling_out(main_of(inner)) if when == "before" else None
    with rl.record(**QUICK) as recording:
        outer = outer or calling_out(main_of(inner))
        for _ in range(4):
            outer["main"](ones(64))
    assert rows(recording.report).calls[["add", "test.callback", "tir_exp"]].tolist() == [4] * 3
    assert not missed(recording.report)


def test_its_errors_are_its_own(built, engine):
    fetch = registered(main_of(built[0]))
    with pytest.raises(Exception) as bare:
        fetch()(W, W)
    with rl.record(**QUICK):
        for call in fetch(), lambda *given: engine.apply(fetch(), *given):
            with pytest.raises(bare.type) as recorded:
                call(W, W)
            assert str(recorded.value) == str(bare.value)
    with pytest.raises(bare.type):
        fetch()(W, W)


def test_its_vm_is_not_kept(built):
    vm = relax.VirtualMachine(built[0], tvm.cpu())
    held, alive = tvm_ffi.Array([vm["main"]]), weak_reference(vm.module)
    del vm
    with rl.record(**QUICK):
        held[0](X, W)
    del held
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("when", ["before", "inside"])
def test_an_engine_with_its_own_vm_is_named_beside_what_was_seen(built, engine, when):
    vm = engine.load(built[0].mod) if when == "before" else None
    with rl.record(**QUICK) as recording:
        vm = engine.load(built[0].mod) if vm is None else vm
        for _ in range(7):
            result = engine.run(vm, X, W)
        built[1]["double"](ones(64), ones(64))
    assert (result.numpy() == 32).all()
    assert kernels(recording.report).calls.to_dict() == {"double": 1}
    (warning,) = missed(recording.report)
    assert "7 runs of 'main'" in warning and "C++" in warning
    with rl.record(**QUICK) as recording:
        built[1]["double"](ones(64), ones(64))
    assert not missed(recording.report)


def of_a_pair():
    pair = relax.Var("pair", relax.TupleType([relax.TensorType((64,), "float32")] * 2))
    builder = relax.BlockBuilder()
    with builder.function("main", [pair]):
        builder.emit_func_output(builder.emit(relax.op.add(pair[0], pair[1])))
    return builder.get()


@pytest.mark.parametrize(
    ("module", "inputs", "words"),
    [
        (lambda: Dense, (X, W), "missed 2 runs of 'main'"),
        (of_a_pair, ((ones(64), ones(64)),), "missed runs of 'main'"),
        (lambda: module_of(lambda: relax.op.ones((64,), "float32")), (), "calls of a Relax VM"),
    ],
    ids=["tensors", "a tuple", "no inputs"],
)
def test_an_engine_alone_is_not_called_nothing(engine, module, inputs, words):
    executable = tvm.compile(module(), "llvm")
    with rl.record(**QUICK) as recording:
        for _ in range(2):
            engine.run(engine.load(executable.mod), *inputs)
    with pytest.raises(rl.RooflineError, match=words) as error:
        _ = recording.report
    assert "No TVM kernel ran" not in str(error.value)


def test_a_thread_that_python_does_not_know(built, engine):
    out = ones(64)
    with rl.record(**QUICK) as recording:
        kernel = built[1]["double"]
        kernel(ones(64), ones(64))
        for _ in range(3):
            engine.apply_on_a_thread(kernel, ones(64), out)
    assert (out.numpy() == 2).all() and kernels(recording.report).calls.tolist() == [1]
    (warning,) = missed(recording.report)
    assert "3 calls that C++ made on a thread of its own" in warning


def test_no_alarm_on_an_ordinary_block(built, engine, monkeypatch):
    monkeypatch.setattr(environment, "measure_roofs", lambda *_, **__: MACHINE)
    idle = engine.load(built[0].mod), registered(main_of(built[0]))
    with rl.record(**QUICK) as recording:
        vm = relax.VirtualMachine(built[0], tvm.cpu())
        thread = threading.Thread(target=vm["main"], args=(X, W))
        thread.start()
        thread.join()
        vm.time_evaluator("main", tvm.cpu(), number=2, repeat=1)(X, W)
        vm.set_input("main", X, W)
        vm.invoke_stateful("main")
        vm.save_function("main", "saved", X, W)
        vm["saved"]()
        rl.profile(Dense, X, W, **QUICK)
        rl.compare(Dense, Dense, X, W, budget=0.05)
        with rl.record(**QUICK):
            vm["main"](X, W)
    assert idle and kernels(recording.report).calls.tolist() == [7, 7]
    assert not missed(recording.report)


def test_where_nothing_can_be_diverted_a_global_function_is_named(built, monkeypatch):
    monkeypatch.setattr(diversion, "_diversion", lambda: None)
    fetch = registered(main_of(built[0]))
    with rl.record(**QUICK) as recording:
        fetch()(X, W)
        built[1]["double"](ones(64), ones(64))
    assert warned(recording.report, "registered as a global")
