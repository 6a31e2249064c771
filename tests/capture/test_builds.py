"""Every route to a compiled library saves its TIR, and disturbs nothing."""

import gc
import shutil
import sys
import weakref

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm.tirx import build as build_imported_early

import tvm_roofline_widget as rl
from tests.models import QUICK, Dense, double, kernels, matmul, module_of, ones, rows, vm_of
from tvm_roofline_widget.measure.capture import saved_builds
from tvm_roofline_widget.tvm_glue import provenance

RELAX_ROUTES = {
    "compile": lambda: tvm.compile(Dense, "llvm"),
    "no target": lambda: tvm.compile(Dense),
    "relax.build": lambda: relax.build(Dense, "llvm"),
    "default tir pipeline": lambda: relax.build(Dense, "llvm", tir_pipeline=None),
}
TIR_ROUTES = {
    "compile": lambda: tvm.compile(double, "llvm"),
    "tirx.build": lambda: tvm.tirx.build(double, "llvm"),
    "imported early": lambda: build_imported_early(double, "llvm"),
    "tirx pipeline": lambda: tvm.tirx.build(double, "llvm", pipeline="tirx"),
    "c source": lambda: tvm.compile(double, "c"),
}


@pytest.mark.parametrize("route", RELAX_ROUTES)
def test_relax_routes(route):
    with rl.record(**QUICK) as recording:
        vm = relax.VirtualMachine(RELAX_ROUTES[route](), tvm.cpu())
        result = vm["main"](ones(4, 32), ones(32, 16))
    assert (result.numpy() == 32).all()
    assert kernels(recording.report).flops.to_dict() == {"matmul": 2 * 4 * 32 * 16, "relu": 64}


@pytest.mark.parametrize("route", TIR_ROUTES)
def test_tir_routes(route):
    if route == "c source" and not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    with rl.record(**QUICK) as recording:
        TIR_ROUTES[route]()["double"](ones(64), ones(64))
    row = rows(recording.report).loc["double"]
    assert (row.flops, row.bytes, row.timing) == (64, 512, "isolated")


def test_fusing_pipeline():
    pipeline = relax.get_default_pipeline(tvm.target.Target("llvm"))
    with rl.record(**QUICK) as recording:
        vm_of(Dense, relax_pipeline=pipeline)["main"](ones(4, 32), ones(32, 16))
    assert kernels(recording.report).flops.to_dict() == {"fused_matmul_relu": 4096 + 64}


def test_same_names_in_two_models_keep_their_own_tir():
    add = module_of(lambda x: relax.op.add(x, x), x=(8,))
    twice = module_of(lambda x: relax.op.add(relax.op.add(x, x), x), x=(8,))
    with rl.record(**QUICK) as recording:
        first, second = vm_of(add), vm_of(twice)
        second["main"](ones(8))
        first["main"](ones(8))
    assert kernels(recording.report).calls.to_dict() == {"add": 2, "add#2": 1}


def test_a_build_for_another_cpu_is_left_alone():
    with rl.record(**QUICK) as recording:
        target = tvm.target.Target({"kind": "llvm", "mtriple": "riscv64-linux-gnu"})
        foreign = tvm.compile(Dense, target)
        vm_of(Dense)["main"](ones(4, 32), ones(32, 16))
    assert "riscv64" in foreign.mod.imports[0].inspect_source("ll")
    assert len(kernels(recording.report)) == 2


def test_a_kernel_fetched_from_a_models_executable():
    with rl.record(**QUICK) as recording:
        tvm.compile(Dense, "llvm")["relu"](ones(3, 16), ones(3, 16))
    assert rows(recording.report).flops.to_dict() == {"relu": 48}


def _passes_seen(around):
    events = []

    @tvm.instrument.pass_instrument
    class Spy:
        def enter_pass_ctx(self):
            events.append("enter")

        def exit_pass_ctx(self):
            events.append("exit")

        def run_before_pass(self, mod, info):
            events.append(info.name)

    with around, tvm.transform.PassContext(instruments=[Spy()]) as context:
        library = tvm.tirx.build(matmul(8, 8, 8), "llvm")
        library(ones(8, 8), ones(8, 8), ones(8, 8))
        assert len(context.instruments) == 1
    return events


def test_users_instrument_sees_just_what_it_would_without_us():
    plain = _passes_seen(tvm.target.Target("llvm"))
    assert plain.count("tirx.MakePackedAPI") == 1
    assert _passes_seen(rl.record(**QUICK)) == plain


def test_users_settings_hold():
    config = {"tirx.disable_assert": True}
    with rl.record(**QUICK) as recording, tvm.transform.PassContext(config=config):
        unchecked = tvm.tirx.build(double, "llvm")
        unchecked(ones(64), ones(64))
    assert "Mismatched" in tvm.tirx.build(double, "llvm").inspect_source("ll")
    assert "Mismatched" not in unchecked.inspect_source("ll")
    assert rows(recording.report).flops["double"] == 64


def test_a_failed_build_leaves_the_context_as_it_was():
    @tvm.instrument.pass_instrument
    class Fail:
        def run_before_pass(self, mod, info):
            if info.name == "tirx.MakePackedAPI":
                raise ValueError("mine")

    with rl.record(**QUICK), tvm.transform.PassContext(instruments=[Fail()]) as context:
        with pytest.raises(ValueError, match="mine"):
            tvm.tirx.build(double, "llvm")
        assert len(context.instruments) == 1


def test_tvm_is_restored():
    def patched():
        return (
            tvm.tirx.get_tir_pipeline,
            sys.modules["tvm.tirx.build"].tir_to_runtime,
            dict(vars(tvm.runtime.Module)),
            dict(vars(tvm.runtime.Executable)),
            dict(vars(relax.VirtualMachine)),
        )

    before = patched()
    with pytest.raises(ZeroDivisionError), rl.record(), rl.record():
        assert patched() != before
        raise ZeroDivisionError
    assert patched() == before


def test_tir_lives_as_long_as_its_library():
    with rl.record(**QUICK):
        executable = tvm.compile(double, "llvm")
    saved = weakref.ref(saved_builds.builds_of(executable.mod)[0])
    with rl.record(**QUICK) as recording:
        executable(ones(64), ones(64))
    assert rows(recording.report).flops["double"] == 64
    del executable
    gc.collect()
    provenance.forget_abandoned()
    assert saved() is None


class TestSaveLoweredTIR:
    def test_keeps_prim_funcs_as_they_entered(self):
        saved, scripts = rl.SaveLoweredTIR(), {}

        @tvm.instrument.pass_instrument
        class Print:
            def run_before_pass(self, mod, info):
                if info.name == "tirx.BindTarget":
                    scripts.update({v.name_hint: f.script() for v, f in mod.functions_items()})

        with tvm.transform.PassContext(instruments=[saved, Print()]):
            tvm.compile(Dense, "llvm")
        assert isinstance(saved, tvm.instrument.PassInstrument)
        assert {"matmul", "relu"} <= set(saved.functions)
        assert {name: func.script() for name, func in saved.functions.items()} == scripts
        tvm.s_tir.Schedule(saved.functions["matmul"]).get_sblock("matmul")

    def test_lets_go_of_weights(self):
        weights = np.ones((64, 64), "float32")
        alive = weakref.ref(weights)
        constant = relax.const(tvm_ffi.from_dlpack(weights))
        module = module_of(lambda x, w=constant: relax.op.matmul(x, w), x=(1, 64))
        saved = rl.SaveLoweredTIR()
        with tvm.transform.PassContext(instruments=[saved]):
            tvm.compile(module, "llvm")
        del weights, constant
        assert alive() is not None
        del module
        gc.collect()
        assert alive() is None
        assert list(saved.functions) == ["matmul"]

    def test_is_freed(self):
        saved = rl.SaveLoweredTIR()
        functions = weakref.ref(saved.functions)
        with tvm.transform.PassContext(instruments=[saved]):
            tvm.compile(double, "llvm")
        del saved
        gc.collect()
        assert functions() is None
