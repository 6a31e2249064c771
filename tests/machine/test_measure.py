"""Real measurements, of which only what does not depend on speed is asserted."""

import os
import time

import pytest
import tvm
from tvm.target import Target

from tvm_roofline_widget import RooflineError, measure_machine
from tvm_roofline_widget.api.machine import roofs_of
from tvm_roofline_widget.measure.machine import cache, measure, memory_roofs, topology
from tvm_roofline_widget.measure.machine.compute_roofs import compute_roofs, cpu_plans
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.measure.machine.measure import measure_roofs
from tvm_roofline_widget.measure.machine.probes import runner
from tvm_roofline_widget.measure.machine.probes.cpu_kernels import memset
from tvm_roofline_widget.measure.machine.probes.sampling import Reading
from tvm_roofline_widget.measure.machine.probes.tvmscript import compile_probes

ZEN3 = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "znver3"})


@pytest.fixture
def sampled(quick, monkeypatch):
    """For each measurement, the readings that it took. Those in `.spoil` come out disturbed."""

    class Log(list):
        spoil = ()

    log, real = Log(), measure.sampling.measure

    def spy(*args):
        readings = real(*args)
        log.append(set(readings))
        return {key: r._replace(steady=key not in log.spoil) for key, r in readings.items()}

    monkeypatch.setattr(measure.sampling, "measure", spy)
    return log


def here(*dtypes, **options):
    return measure_roofs(Device.of(None), None, dtypes, **options)


def test_every_common_type_and_level_has_a_roof_and_is_measured_once(sampled):
    machine = measure_machine()
    assert machine.threads == tvm.runtime.num_threads()
    for bits in (8, 16, 32, 64):
        assert machine.peak_gflop_per_s(f"int{bits}") == machine.peak_gflop_per_s(f"uint{bits}") > 0
    for half in ("float16", "bfloat16"):
        assert machine.peak_gflop_per_s(half) >= machine.peak_gflop_per_s("float32") > 0
    assert machine.peak_gflop_per_s("float64") > 0
    assert machine.peak_gbyte_per_s("L1") >= machine.peak_gbyte_per_s("DRAM") > 0
    assert str(Target(roofs_of(machine).target)) == str(Device.of(None).target)
    assert measure_machine() == machine
    assert len(sampled) == 1


def test_only_what_is_missing_disturbed_or_refreshed_is_measured(sampled, monkeypatch):
    sampled.spoil = {"DRAM read"}
    first = here("float32")
    assert [note for note in first.notes if "busy" in note and "(DRAM read)" in note]

    second = here("float64", "bool", "float32")
    assert all("float64" in key for key in sampled[1])
    assert second.memory == first.memory
    assert second.compute_roof("float32") == first.compute_roof("float32") is not None
    assert {roof.dtype for roof in second.compute} == {"float32", "float64"}
    assert [note for note in second.notes if note.startswith("bool cannot be probed")]

    sampled.spoil, later = (), time.time() + cache.DISTURBED_LIFE_S + 1
    monkeypatch.setattr(cache.time, "time", lambda: later)
    assert not [note for note in here("float32").notes if "busy" in note]
    assert sampled[2] == {"DRAM read"}

    here("float32", refresh=True)
    assert sampled[3] == sampled[0]


def test_the_users_pass_context_does_not_touch_the_probes():
    seen = []

    @tvm.instrument.pass_instrument
    class Watcher:
        def run_before_pass(self, mod, info):
            seen.append(info.name)

    with tvm.transform.PassContext(instruments=[Watcher()], disabled_pass=["tirx.MakePackedAPI"]):
        module = compile_probes([memset()], Target("llvm"))
    assert "__tvm_ffi_call_memset" in module.inspect_source("ll")
    assert seen == []


def test_a_type_that_does_not_compile_gets_a_note_and_no_roof(quick, monkeypatch):
    real = runner.compile_probes

    def picky(kernels, target):
        if any(kernel.dtype == "float64" for kernel in kernels):
            raise RuntimeError("no such type")
        return real(kernels, target)

    monkeypatch.setattr(runner, "compile_probes", picky)
    machine = here("float32", "float64")
    assert {roof.dtype for roof in machine.compute} == {"float32"}
    assert [note for note in machine.notes if note.startswith("float64 cannot be probed")]


def test_unknown_cache_sizes_come_from_a_sweep(quick, monkeypatch):
    monkeypatch.setattr(topology, "cache_capacities", lambda *args: {})
    machine = here()
    sizes = [roof.capacity_bytes for roof in machine.memory if roof.access == "read"]
    assert sizes == [*sorted(sizes[:-1]), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    assert [note for note in machine.notes if "inferred from bandwidth" in note]


def test_a_foreign_target_is_refused_before_anything_runs(sampled):
    with pytest.raises(RooflineError, match="remote="):
        measure_machine({"kind": "llvm", "mtriple": "riscv64-linux-gnu"})
    with pytest.raises(RooflineError, match="cannot be run"):
        measure_machine("c")
    assert sampled == []


def test_the_thread_count_and_tvm_version_key_the_cache(monkeypatch):
    identities = set()
    for threads, version in ((1, "a"), (2, "a"), (2, "b")):
        monkeypatch.setattr(tvm.runtime, "num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(tvm, "__version__", version)
        identities.add(Device.of(None).identity)
    assert len(identities) == 3


def roofs_at_one_instruction_a_cycle(dtype, target, threads):
    lines = cpu_plans(dtype, ZEN3, target, threads)
    probes = [probe for line in lines for probe in line.probes]
    readings = {probe.key: Reading(probe.kernel.work * probe.tasks / 24) for probe in probes}
    return {
        roof.name: (roof.gflop_per_s, roof.ceiling)
        for roof in compute_roofs(dtype, lines, readings)
    }


def test_ceilings_lie_under_the_whole_machines_roof():
    generic = Target({"kind": "llvm", "mtriple": "x86_64-linux-gnu"})
    assert roofs_at_one_instruction_a_cycle("float32", generic, 4) == {
        "float32": (64, False),
        "float32 one thread": (16, True),
        "float32 scalar": (8, True),
        "float32 128-bit target": (32, True),
    }
    assert list(roofs_at_one_instruction_a_cycle("float32", ZEN3, 1)) == [
        "float32",
        "float32 scalar",
    ]


def test_the_int32_roof_covers_dot_products():
    roofs = roofs_at_one_instruction_a_cycle("int32", None, 1)
    assert (roofs["int32"], roofs["int32 without dot products"]) == ((32, False), (8, True))


def test_no_memory_roof_is_under_one_that_it_must_cover():
    rates = {"L2 read": 18, "L2 read+write": 17, "DRAM read": 20, "DRAM read+write": 15}
    sizes = {"L2 bytes": 64, "L2 probe bytes": 32, "DRAM probe bytes": 999, "L1 probe bytes": 0}
    roofs = memory_roofs.roofs({key: Reading(value) for key, value in (rates | sizes).items()})
    assert [(r.name, r.gbyte_per_s) for r in roofs] == [(name, 20) for name in rates]
