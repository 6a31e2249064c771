"""The columns that follow from counts, times and roofs, against sums done on paper."""

import dataclasses

import pytest

from tvm_roofline_widget.data.findings import Finding, Findings, Times
from tvm_roofline_widget.data.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.data.work import Counted, TensorSpec, Traits, Use, Work
from tvm_roofline_widget.report.assemble import assemble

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
    work = Work(flops, 0, 0, read + written, 0, read + written, quality)
    traits = Traits((Use(read, written),), **{"dtype": "float32" if flops else None, **traits})
    return Finding(
        "k",
        "kernel",
        (TensorSpec("float32", (8, 8)), 5),
        calls,
        Times("in_model", us, 0.0, 9),
        Counted(work, traits),
        reuse=((read + written, distance),),
    )


def judged(*finding, machine=MACHINE):
    return assemble(Findings(finding), machine, None, {})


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
        (700, 300, 1001, "DRAM read+write"),
        (990, 10, 1001, "DRAM read"),
    ],
)
def test_memory_roof(read, written, distance, roof):
    assert judged(kernel(1, read, written, 9.0, distance=distance)).rows[0].memory_roof == roof


def test_a_set_that_just_overflows_a_cache_may_still_be_served_by_it():
    near, far = (judged(kernel(1, 1500, 0, 0.05, distance=d)) for d in (1500, 10**6))
    assert (near.rows[0].memory_roof, near.warnings) == ("L1 read", ())
    assert (far.rows[0].memory_roof, far.rows[0].efficiency_pct) == ("DRAM read", 300)


def test_above_the_roof_is_never_clamped_and_warns_unless_an_upper_bound():
    exact, bound = (judged(kernel(10**6, 8, 0, 5.0, quality=q)) for q in ("exact", "upper_bound"))
    assert exact.rows[0].efficiency_pct == bound.rows[0].efficiency_pct == 200
    assert exact.rows[0].recoverable_us == 0
    assert any("above the roof" in warning for warning in exact.warnings)
    assert not any("above the roof" in warning for warning in bound.warnings)


def test_the_tensor_roof_is_for_kernels_that_use_it():
    plain, tensor = (kernel(10**6, 8, 0, 50.0, dtype="float16", tensor_unit=t) for t in (0, 1))
    assert [row.compute_roof for row in judged(plain, tensor).rows] == ["float16", "float16 tensor"]


def test_no_roof_gives_no_verdict():
    data = judged(kernel(10**6, 8, 0, 50.0, dtype="float64"))
    (row,) = data.rows
    assert row.gflop_per_s == 20
    assert row.bound is row.roof_time_us is row.efficiency_pct is None
    assert any("float64" in warning for warning in data.warnings)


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
