"""A TVM with other insides, simulated by making one of our assumptions wrong."""

import functools
import weakref

import pytest
import tvm

import tvm_roofline_widget as rl
from tests.models import MACHINE, QUICK, Dense, double, kernels, matmul, ones, vm_of
from tvm_roofline_widget.measure.capture.recorder import PYTHON_HOOK_NOTE
from tvm_roofline_widget.tvm_glue import abi, callees, lowering, provenance, self_check, vm_fields
from tvm_roofline_widget.tvm_glue.hook import native

MATMUL_FLOPS = 2 * 4 * 32 * 16
sound = functools.cache(native.load_native)


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """LLVM IR that no test has spoilt is not compiled again."""
    source, load = native._source, native.load_native
    monkeypatch.setattr(
        self_check, "load_native", lambda: sound() if native._source is source else load()
    )
    self_check.self_check.cache_clear()
    yield
    self_check.self_check.cache_clear()


@pytest.fixture(scope="module", autouse=True)
def _probed():
    """The searches for fields run once in a process, and must not see a simulated fault."""
    recorded()


def recorded():
    with rl.record(**QUICK) as recording:
        vm_of(Dense)["main"](ones(4, 32), ones(32, 16))
    return recording.report


def test_the_supported_releases_pass_and_are_checked_once():
    report, found = recorded(), self_check.self_check()
    assert found.missing_passes == ()
    assert found.type_ids and found.header_size and abi.counts_are_readable()
    assert None not in (found.instrument_offset, found.native)
    assert PYTHON_HOOK_NOTE not in report.warnings
    assert self_check.self_check.cache_info().misses == 1


def another_header(monkeypatch):
    monkeypatch.setattr(abi, "HEADER_BYTES", 16)


def a_hook_that_takes_no_value_for_a_tensor(monkeypatch):
    source = native._source()
    changed = source.replace("i32 70, label %tensor", "i32 99, label %tensor")
    assert changed != source
    monkeypatch.setattr(native, "_source", lambda: changed)


def a_hook_that_does_not_compile(monkeypatch):
    monkeypatch.setattr(native, "_source", lambda: "not LLVM IR")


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
        monkeypatch.setattr(abi, "int32_at", lambda _: 0)
    library, notes, note = tvm.tirx.build(double, "llvm"), provenance.Notes(), set()
    notes.set(abi.twin(library), note)
    kept = weakref.ref(note)
    del note
    notes.forget_abandoned()
    assert kept() is notes.get(library) is not None
    del library
    notes.forget_abandoned()
    assert (kept() is None) is readable


@pytest.mark.parametrize(
    ("module", "name", "says"),
    [
        (vm_fields, "_offsets", "not laid out as we expect"),
        (callees, "_timer_fields", "may not be seen"),
    ],
)
def test_fields_that_are_not_found_cost_only_what_rests_on_them(monkeypatch, module, name, says):
    monkeypatch.setattr(module, name, lambda: None)
    report = recorded()
    assert kernels(report).flops["matmul"] == MATMUL_FLOPS
    assert any(says in warning for warning in report.warnings)
