"""A TVM with other insides, simulated by making one of our assumptions wrong."""

import ctypes
import gc

import pytest
import tvm

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, Dense, double, kernels, matmul, ones, vm_of
from tvm_roofline_widget.measure.capture.recorder import PYTHON_HOOK_NOTE
from tvm_roofline_widget.tvm_glue import abi, closures, lowering, self_check, vm_fields
from tvm_roofline_widget.tvm_glue.hook import instruments
from tvm_roofline_widget.tvm_glue.watched_vm import WeakHandle

MATMUL_FLOPS = 2 * 4 * 32 * 16


@pytest.fixture(autouse=True)
def unchecked():
    self_check.self_check.cache_clear()
    yield
    self_check.self_check.cache_clear()


def recorded():
    with rl.record(**QUICK) as recording:
        vm_of(Dense)["main"](ones(4, 32), ones(32, 16))
    return recording.report


def test_the_supported_releases_pass_and_are_checked_once():
    report, found = recorded(), self_check.self_check()
    assert found.missing_passes == ()
    assert found.type_ids and found.header_size and found.reference_counts
    assert None not in (found.instrument_offset, found.native)
    assert PYTHON_HOOK_NOTE not in report.warnings
    assert self_check.self_check.cache_info().misses == 1


def another_header(monkeypatch):
    monkeypatch.setattr(abi, "HEADER_BYTES", 16)


def a_hook_that_takes_no_value_for_a_tensor(monkeypatch):
    source = instruments._source()
    changed = source.replace("i32 70, label %tensor", "i32 99, label %tensor")
    assert changed != source
    monkeypatch.setattr(instruments, "_source", lambda: changed)


def a_hook_that_does_not_compile(monkeypatch):
    monkeypatch.setattr(instruments, "_source", lambda: "not LLVM IR")


@pytest.mark.parametrize(
    "fault", [another_header, a_hook_that_takes_no_value_for_a_tensor, a_hook_that_does_not_compile]
)
def test_a_native_hook_that_fails_gives_way_to_the_python_one(monkeypatch, fault):
    fault(monkeypatch)
    report = recorded()
    assert PYTHON_HOOK_NOTE in report.warnings
    row = kernels(report).loc["matmul"]
    assert (row.calls, row.flops, row.timing) == (1, MATMUL_FLOPS, "in_model")


@pytest.mark.parametrize(
    ("module", "name", "value", "says"),
    [
        *((abi, name, 99, "type ids differ") for name in ("TENSOR", "FUNCTION", "INT", "FLOAT")),
        (self_check, "LARGEST_VM_BYTES", 8, "instrument field is not found"),
    ],
)
def test_a_vm_that_cannot_be_hooked_is_refused_and_counting_goes_on(
    monkeypatch, module, name, value, says
):
    monkeypatch.setattr(module, name, value)
    vm = vm_of(Dense)
    inputs = ones(4, 32), ones(32, 16)
    for use in (recorded, lambda: rl.profile(double, **QUICK), lambda: rl.profile_vm(vm, *inputs)):
        with pytest.raises(rl.RooflineError, match=says):
            use()
    assert rl.count(matmul(4, 16, 32)).flops == MATMUL_FLOPS
    assert kernels(rl.estimate(matmul(4, 16, 32), MACHINE)).flops.tolist() == [MATMUL_FLOPS]


@pytest.mark.parametrize("stage", ["SAVED_BEFORE", "COUNTED_BEFORE"])
def test_a_renamed_pass_is_refused_by_name(monkeypatch, stage):
    monkeypatch.setattr(lowering, stage, "tirx.Renamed")
    for use in (recorded, lambda: rl.count(double), lambda: rl.estimate(double, MACHINE)):
        with pytest.raises(rl.RooflineError, match=r"no pass named tirx\.Renamed"):
            use()


@pytest.mark.parametrize("readable", [True, False])
def test_nothing_is_freed_by_a_reference_count_that_cannot_be_read(monkeypatch, readable):
    if not readable:
        monkeypatch.setattr(abi, "strong_count", lambda _: ctypes.c_uint32(0))
    library = tvm.tirx.build(double, "llvm")
    handle = WeakHandle(library)
    assert not handle.abandoned
    del library
    gc.collect()
    assert handle.abandoned is readable


@pytest.mark.parametrize(
    ("module", "name", "says"),
    [
        (vm_fields, "_offsets", "not laid out as we expect"),
        (closures, "_timer_fields", "may not be seen"),
    ],
)
def test_fields_that_are_not_found_cost_only_what_rests_on_them(monkeypatch, module, name, says):
    monkeypatch.setattr(module, name, lambda: None)
    report = recorded()
    assert kernels(report).flops["matmul"] == MATMUL_FLOPS
    assert any(says in warning for warning in report.warnings)
