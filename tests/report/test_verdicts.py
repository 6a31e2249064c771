"""The columns that follow from counts, times and roofs, against sums done on paper."""

import dataclasses
import re

import pytest

from tvm_roofline_widget.core.findings import Finding, Findings, Reuse, Times
from tvm_roofline_widget.core.roofline import roof_time_us
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.core.work import Counted, TensorSpec, Traits, Use, Work
from tvm_roofline_widget.report.assemble import assemble
from tvm_roofline_widget.view.text import to_text

pytestmark = pytest.mark.latest_only

MACHINE = Roofs(
    "paper",
    1,
    (
        ComputeRoof("float32 scalar", "float32", 5.0, ceiling=True),
        ComputeRoof("float32", "float32", 100.0),
        ComputeRoof("float16", "float16", 200.0),
        ComputeRoof("float16 tensor", "float16", 1000.0, tensor=True),
    ),
    (
        MemoryRoof("L1", "read", 200.0, 1000),
        MemoryRoof("L1", "read+write", 150.0, 1000),
        MemoryRoof("DRAM", "read", 10.0),
        MemoryRoof("DRAM", "read+write", 20.0),
    ),
)


def kernel(flops, read, written, us, *, distance=10**9, quality="exact", calls=1, **traits):
    size, useful_ops = read + written, traits.pop("useful_ops", flops)
    work = Work(flops, 0, 0, size, 0, size, quality, useful_ops=useful_ops)
    traits = Traits((Use(read, written),), **{"dtype": "float32" if flops else None, **traits})
    return Finding(
        "k",
        "kernel",
        (TensorSpec("float32", (8, 8)), 5),
        calls,
        Times("in_model", us, 0.0, 9),
        Counted(work, traits),
        reuse=(Reuse(read + written, distance, written),),
    )


def judged(*finding, machine=MACHINE):
    data = assemble(Findings(finding), machine, None, {})
    # The optimizer ranks kernels by the same least time, with no report.
    least_us = sorted(roof_time_us(each, machine) or 0 for each in finding)
    assert least_us == sorted(row.roof_time_us or 0 for row in data.rows)
    return data


def test_compute_bound():
    (row,) = judged(kernel(1_000_000, 10_000, 0, 40.0, calls=3)).rows
    assert (row.shapes, row.intensity) == ("float32[8, 8], 5", 100)
    assert (row.gflop_per_s, row.gbyte_per_s) == (25, 0.25)
    assert (row.compute_roof, row.memory_roof, row.bound) == ("float32", "DRAM read", "compute")
    assert (row.roof_time_us, row.efficiency_pct) == (10, 25)
    assert (row.total_time_us, row.recoverable_us, row.time_pct) == (120, 90, 100)


def test_a_copy_is_judged_by_bandwidth():
    (row,) = judged(kernel(0, 4000, 4000, 0.8)).rows
    assert (row.intensity, row.compute_roof, row.bound) == (0, None, "memory")
    assert (row.memory_roof, row.efficiency_pct) == ("DRAM read+write", 50)


@pytest.mark.parametrize(
    ("read", "written", "distance", "roof"),
    [
        (990, 10, 1000, "L1 read"),
        (500, 500, 1000, "L1 read+write"),
        (700, 300, 1000, "L1 read"),
        (700, 300, 4000, "DRAM read+write"),
        (990, 10, 4000, "DRAM read"),
    ],
)
def test_memory_roof(read, written, distance, roof):
    assert judged(kernel(1, read, written, 9.0, distance=distance)).rows[0].memory_roof == roof


@pytest.mark.parametrize(
    ("distance", "from_dram"), [(1000, 0), (1200, 800), (2000, 2400), (4000, 3600), (10**9, 3600)]
)
def test_a_cache_keeps_part_of_what_overflows_it(distance, from_dram):
    (row,) = judged(kernel(1, 3600, 0, 9.0, distance=distance)).rows
    expected = {"L1 read": 3600} | ({"DRAM read": from_dram} if from_dram else {})
    assert {level.roof: level.bytes for level in row.crossings} == expected
    assert row.roof_bytes == (from_dram or 3600)


def test_the_roof_does_not_give_way_to_the_measured_time():
    slow, fast = (judged(kernel(1, 1500, 0, us, distance=2000)).rows[0] for us in (9.0, 0.05))
    assert (slow.memory_roof, slow.roof_time_us) == (fast.memory_roof, fast.roof_time_us)
    assert fast.efficiency_pct == pytest.approx(200)


def mixed(*reuse):
    read, written = (sum(r.size - r.written for r in reuse), sum(r.written for r in reuse))
    return judged(dataclasses.replace(kernel(10, read, written, 100.0), reuse=reuse)).rows[0]


@pytest.mark.parametrize(
    ("far", "roof", "roof_bytes", "us"),
    [
        (10_000, "L1 read", 1_000_000, 5),
        (60_000, "DRAM read", 60_000, 6),  # rounded to L1, it would take 5
        (300_000, "DRAM read", 300_000, 30),  # rounded to DRAM, it would take 100
    ],
)
def test_the_slowest_level_of_a_mix_binds(far, roof, roof_bytes, us):
    row = mixed(Reuse(1_000_000 - far, 500, 0), Reuse(far, 10**9, 0))
    assert (row.memory_roof, row.roof_bytes, row.roof_time_us) == (roof, roof_bytes, us)
    assert (row.bytes, row.gbyte_per_s, row.memory_pct) == (1_000_000, 10, us)
    assert list(map(dataclasses.astuple, row.crossings)) == [
        ("L1 read", 1_000_000, 200),
        ("DRAM read", far, 10),
    ]


def test_each_level_is_held_to_the_roof_of_its_own_reads_and_writes():
    weights = mixed(Reuse(500_000, 500, 500_000), Reuse(500_000, 10**9, 0))
    assert [level.roof for level in weights.crossings] == ["L1 read+write", "DRAM read"]
    output = mixed(Reuse(980_000, 500, 0), Reuse(20_000, 10**9, 20_000))
    assert [level.roof for level in output.crossings] == ["L1 read", "DRAM read+write"]


def test_reuse_over_many_calls_gives_the_bytes_of_one():
    many = dataclasses.replace(
        kernel(1, 9000, 0, 9.0), reuse=(Reuse(600_000, 1, 0), Reuse(300_000, 10**9, 0))
    )
    assert judged(many).rows[0].roof_bytes == 3000


def test_data_of_unknown_age_comes_from_dram():
    (row,) = judged(dataclasses.replace(kernel(1, 500, 0, 9.0), reuse=())).rows
    assert (row.memory_roof, row.roof_bytes) == ("DRAM read", 500)


def test_verdicts_rest_on_useful_operations():
    (row,) = judged(kernel(4_000_000, 200_000, 0, 40.0, useful_ops=1_000_000)).rows
    assert (row.flops, row.useful_ops, row.excess) == (4_000_000, 1_000_000, 4)
    assert (row.intensity, row.gflop_per_s) == (5, 25)
    assert (row.bound, row.roof_time_us, row.efficiency_pct) == ("memory", 20, 50)
    assert (row.compute_pct, row.memory_pct) == (25, 50)


@pytest.mark.parametrize(("flops", "shown"), [(1100, False), (1101, True)])
def test_both_counts_are_shown_beyond_a_tenth(flops, shown):
    text = to_text(judged(kernel(flops, 8, 0, 1.0, useful_ops=1000)))
    assert bool(re.search(rf"useful +executed\nk +1,000 +{flops:,}", text)) == shown


def test_above_the_roof_is_never_clamped_and_warns_unless_an_upper_bound():
    exact, bound = (judged(kernel(10**6, 8, 0, 5.0, quality=q)) for q in ("exact", "upper_bound"))
    assert exact.rows[0].efficiency_pct == bound.rows[0].efficiency_pct == 200
    assert exact.rows[0].recoverable_us == 0
    assert any("above the roof" in warning for warning in exact.warnings)
    assert not any("above the roof" in warning for warning in bound.warnings)


def test_the_tensor_roof_is_for_kernels_that_use_it():
    plain, tensor = (kernel(10**6, 8, 0, 50.0, dtype="float16", tensor_unit=t) for t in (0, 1))
    assert [row.compute_roof for row in judged(plain, tensor).rows] == ["float16", "float16 tensor"]


@pytest.mark.parametrize(("sum_dtype", "peak"), [("float16", 1000), ("float32", 500), (None, 1000)])
def test_the_tensor_roof_follows_the_type_of_the_sum(sum_dtype, peak):
    slower = ComputeRoof("float16 tensor, float32 sum", "float16", 500.0, tensor=True)
    machine = dataclasses.replace(MACHINE, compute=(slower, *MACHINE.compute))
    product = kernel(10**6, 8, 0, 50.0, dtype="float16", tensor_unit=True, sum_dtype=sum_dtype)
    assert judged(product, machine=machine).rows[0].peak_gflop_per_s == peak


def test_an_unsigned_type_takes_the_signed_roof_unless_it_has_its_own():
    roofs = [("int8", 400.0), ("int32", 100.0), ("uint32", 90.0)]
    machine = dataclasses.replace(MACHINE, compute=tuple(ComputeRoof(n, n, r) for n, r in roofs))
    kernels = (kernel(10**6, 8, 0, 50.0, dtype=dtype) for dtype in ("uint8", "uint32"))
    assert [row.compute_roof for row in judged(*kernels, machine=machine).rows] == [
        "int8",
        "uint32",
    ]


def test_with_no_compute_roof_the_memory_time_is_the_least_time():
    data = judged(kernel(10**6, 100_000, 0, 50.0, dtype="float64"))
    (row,) = data.rows
    assert (row.gflop_per_s, row.roof_time_us, row.efficiency_pct) == (20, 10, 20)
    assert row.bound is row.compute_roof is row.compute_pct is None
    assert any("memory alone" in warning and "float64" in warning for warning in data.warnings)
    assert "≥20.0%" in to_text(data)


def test_with_no_memory_roof_the_compute_time_is_the_least_time():
    data = judged(kernel(10**6, 8, 0, 50.0), machine=dataclasses.replace(MACHINE, memory=()))
    (row,) = data.rows
    assert (row.roof_time_us, row.bound, row.roof_bytes) == (10, None, None)
    assert any("no memory roof" in warning for warning in data.warnings)


def test_names_follow_first_calls_and_rows_follow_time():
    alloc = Finding("alloc", "alloc", (), 4, Times("in_model", 5.0, 0.0, 9))
    short, long = kernel(8, 8, 0, 30.0), kernel(8, 8, 0, 50.0)
    data = assemble(Findings((alloc, short, long), sequence=(1, 2, 1)), MACHINE, None, {})
    assert [(row.name, row.time_pct) for row in data.rows] == [
        ("k#2", 50),
        ("k", 30),
        ("alloc", 20),
    ]
    assert data.sequence == (1, 0, 1)


def test_a_host_kernel_is_not_held_to_a_gpus_roofs():
    gpu = dataclasses.replace(MACHINE, kind="gpu")
    (row,) = judged(kernel(10**6, 8, 0, 50.0), machine=gpu).rows
    assert (row.gflop_per_s, row.bound) == (20, None)
