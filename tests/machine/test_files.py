import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tvm_roofline_widget import RooflineError
from tvm_roofline_widget.api.machine import machine_of, roofs_of
from tvm_roofline_widget.core.roofs import LEVELS, ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.report.files.machine_file import machine_from_dict, machine_to_dict

pytestmark = pytest.mark.latest_only

SAMPLE = Path(__file__).parents[1] / "samples" / "machine-v1.json"
SHORT = '{\n"name": "Büro",\n"peak_gflop_per_s": 90,\n"peak_gbyte_per_s": 20.5\n}\n'

rates = st.floats(1e-9, 1e12)
counts = st.none() | st.integers(1, 2**40)
accesses = st.sampled_from(["read", "read+write"])
machines = st.builds(
    Roofs,
    st.text(),
    counts,
    st.lists(st.builds(ComputeRoof, st.text(), st.text(), rates, st.booleans(), st.booleans())).map(
        tuple
    ),
    st.lists(st.builds(MemoryRoof, st.sampled_from(LEVELS), accesses, rates, counts)).map(tuple),
    st.sampled_from(["measured", "data sheet", "given"]),
    st.sampled_from(["cpu", "gpu"]),
    counts,
    counts,
    st.none() | st.text(),
    st.lists(st.text()).map(tuple),
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "board.json"
        content = json.dumps(content) if isinstance(content, dict) else content
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return machine_of(roofs_of(file))

    return read


@settings(max_examples=40, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(machines)
def test_any_machine_survives_json(machine):
    assert machine_from_dict(json.loads(json.dumps(machine_to_dict(machine)))) == machine


def test_the_first_format_still_loads_and_is_what_we_write(tmp_path):
    machine = machine_of(roofs_of(str(SAMPLE)))
    assert (machine.name, machine.threads) == ("Example CPU", 2)
    assert machine.peak_gflop_per_s() == machine.peak_gflop_per_s(np.float32) == 200.5
    assert (machine.peak_gbyte_per_s(), machine.peak_gbyte_per_s("l2")) == (35.25, 190)
    machine.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(SAMPLE.read_text())


def test_the_short_form_with_sizes_still_loads():
    roofs = roofs_of(SAMPLE.with_name("machine-short.json"))
    assert (roofs.name, roofs.threads, roofs.memory_bytes) == ("Example board", 1, 8 * 10**9)
    assert {r.name: r.gflop_per_s for r in roofs.compute} == {"float32": 96.5, "int8": 380}
    levels = {(r.level, r.gbyte_per_s, r.capacity_bytes) for r in roofs.memory}
    assert levels == {("L2", 120, 2**20), ("DRAM", 12.8, 8 * 10**9)}


def test_a_missing_roof_lists_those_that_exist():
    machine = machine_of(roofs_of(SAMPLE))
    with pytest.raises(RooflineError, match=r"'float64'.*float32, int8 tensor\.$"):
        machine.peak_gflop_per_s("float64")
    with pytest.raises(RooflineError, match=r"'L3'.*L2, DRAM"):
        machine.peak_gbyte_per_s("L3")


def test_a_machine_prints_as_a_table():
    lines = [" ".join(line.split()) for line in repr(machine_of(roofs_of(SAMPLE))).splitlines()]
    assert lines[:3] == [
        "Machine 'Example CPU', 2 threads, measured",
        "float32 200.5 GFLOP/s",
        "int8 tensor 800.0 GOP/s",
    ]
    assert lines[-1] == "The machine was busy."


@pytest.mark.parametrize(
    ("name", "float32", "float16", "int8", "bandwidth"),
    [
        ("h100-sxm", 66.9, 989.4, 1978.9, 3350),
        ("A100 80GB SXM", 19.5, 312, 624, 2039),
        ("rtx_4090", 82.6, 165.2, 660.6, 1008),
        ("t4", 8.1, 65, 130, 320),
        ("mi300x", 163.4, 1307.4, 2614.9, 5300),
    ],
)
def test_presets_hold_the_data_sheets_teraflops(name, float32, float16, int8, bandwidth):
    machine = machine_of(roofs_of(name))
    peaks = [
        machine.peak_gflop_per_s(roof) for roof in ("float32", "float16 tensor", "int8 tensor")
    ]
    assert peaks == pytest.approx([1000 * float32, 1000 * float16, 1000 * int8])
    assert machine.peak_gbyte_per_s() == bandwidth
    assert (roofs_of(machine).source, roofs_of(machine).kind) == ("data sheet", "gpu")
    assert "data sheet" in machine.name


@pytest.mark.parametrize("given", ["h100", "", "nothing.json", "a\0b", "~nobody-at-all/x", 7, "."])
def test_an_unknown_machine_lists_the_presets(given):
    with pytest.raises(RooflineError, match="h100-sxm, a100-80gb-sxm, rtx-4090, t4, mi300x"):
        machine_of(roofs_of(given))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_typed_file_loads_from_any_editor(read, encoding, newline):
    machine = read(SHORT.replace("\n", newline).encode(encoding))
    assert (machine.name, roofs_of(machine).source) == ("Büro", "given")
    assert (machine.peak_gflop_per_s(), machine.peak_gbyte_per_s()) == (90, 20.5)
    assert roofs_of(machine).memory_roof("DRAM", "read+write").gbyte_per_s == 20.5


def test_a_typed_file_can_give_types_levels_and_a_target(read):
    machine = read(
        {
            "peak_gflop_per_s": {"FP32": 90, "float16 tensor": 700},
            "peak_gbyte_per_s": {"dram": 20, "L2": 100},
            "capacity_bytes": {"L2": 1e6},
            "target": {"kind": "llvm"},
        }
    )
    assert (machine.name, json.loads(roofs_of(machine).target)) == ("board", {"kind": "llvm"})
    assert roofs_of(machine).compute_roof("float16", tensor=True).gflop_per_s == 700
    assert roofs_of(machine).memory[0] == MemoryRoof("L2", "read", 100, 1_000_000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peak_gflop_per_s": None}, "`peak_gflop_per_s` is missing"),
        ({"peak_gflop_per_s": {}}, "`peak_gflop_per_s` is empty"),
        (
            {"peak_gflop_per_s": "90 GFLOP/s"},
            "`peak_gflop_per_s.float32` is '90 GFLOP/s', but must be a valid number",
        ),
        ({"peak_gflop_per_s": {"float32": -1}}, "float32` is -1, but must be greater than 0"),
        ({"peak_gflop_per_s": {"float32": 10**400}}, "`peak_gflop_per_s.float32` is 100.*must be"),
        ({"peak_gflop_per_s": {"flaot32": 1}}, "`peak_gflop_per_s.flaot32` must name a type"),
        ({"peak_gflop_per_s": {"fp32": 1, "float32": 2}}, "must name a type, once"),
        (
            {"peak_gbyte_per_s": float("nan")},
            "`peak_gbyte_per_s.DRAM` is nan, but must be a finite",
        ),
        ({"peak_gbyte_per_s": True}, "`peak_gbyte_per_s.DRAM` is True, but must be a valid number"),
        ({"peak_gbyte_per_s": {"HBM": 1}}, "`peak_gbyte_per_s.HBM` is unknown"),
        ({"peak_gbyte_per_s": {"L1": 1}}, "`peak_gbyte_per_s.DRAM` is missing"),
        ({"peak_gbyte_per_s": {"DRAM": 1, "L1": 9}}, "`capacity_bytes.L1` is missing"),
        ({"thread": 2}, "Did you mean 'threads'"),
        ({"threads": 1.5}, "`threads` is 1.5, but must be a valid integer"),
        ({"format_version": 2}, "Upgrade"),
        ({"format": "other"}, "`format` is 'other', but must be"),
    ],
)
def test_a_bad_typed_file_names_its_field(read, change, message):
    with pytest.raises(RooflineError, match=rf"board\.json.*{message}"):
        read(json.loads(SHORT) | change)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("35.25", '"fast"', r"`memory\[2\].gbyte_per_s` is 'fast', but must be a valid number"),
        ('"L2"', '"L9"', r"`memory\[0\].level` is 'L9', but must be 'L1', 'L2'"),
        ('"ceiling"', '"cieling"', r"`compute\[0\].cieling` is unknown"),
        ('"memory"', '"memroy"', "Did you mean 'memory'"),
        ('"format_version": 1', '"format_version": 2, "new": 1', "Upgrade"),
    ],
)
def test_a_badly_edited_saved_file_names_its_field(read, old, new, message):
    with pytest.raises(RooflineError, match=message):
        read(SAMPLE.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "empty", id="empty"),
        pytest.param(SHORT[:-4], "not valid JSON at line 4", id="cut"),
        pytest.param(b"\x89PNG\r\n\x1a\n\xff", "not valid JSON", id="binary"),
        pytest.param("[1]", "must be a JSON object", id="list"),
        pytest.param("[" * 200_000, "nested too deeply", id="deep"),
        pytest.param(" " * 2_000_000, "limit of 1 MiB", id="large"),
        pytest.param('{"name": "a", "name": "b"}', "`name` is given twice", id="twice"),
        pytest.param('{"rows": [], "machine": {}}', "saved report", id="report"),
    ],
)
def test_what_is_no_machine_file_is_refused(read, content, message):
    with pytest.raises(RooflineError, match=message):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("name", ["€x", "Ωmega™", "板卡", "ÀÉÎ"])
def test_an_odd_name_is_read_as_it_was_typed(tmp_path, name, encoding):
    (tmp_path / "m.json").write_bytes(SHORT.replace("Büro", name).encode(encoding))
    assert roofs_of(tmp_path / "m.json").name == name
