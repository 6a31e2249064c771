"""Synthetic reports. Their columns are worked out here, from the definitions, without our code."""

import random
from dataclasses import replace

from tvm_roofline_widget.core.changes import Change, ComparisonData
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.core.rows import Detail, Part, ReportData, Row
from tvm_roofline_widget.core.timeline import Block, Event, Timeline

MACHINE = Roofs(
    "Test CPU",
    2,
    (
        ComputeRoof("float32", "float32", 100.0),
        ComputeRoof("float64", "float64", 50.0),
        ComputeRoof("float32 scalar", "float32", 12.5, ceiling=True),
        ComputeRoof("float32 one thread", "float32", 52.0, ceiling=True),
    ),
    tuple(
        MemoryRoof(level, access, peak * factor)
        for level, peak in (("L1", 400.0), ("L2", 200.0), ("L3", 80.0), ("DRAM", 20.0))
        for access, factor in (("read", 1.0), ("read+write", 1.25))
    ),
)
HOSTILE = '</script><b id="x">=1+1 $\\frac$ <!-- \x1b[2J\u202e\n&amp;'
SCRIPT = """@T.prim_func
def matmul(A: T.Buffer((128, 128), "float32"), C: T.Buffer((128, 128), "float32")):
    # i < 128 & <b>not bold</b>
    for i, j, k in T.grid(128, 128, 128):
        C[i, j] = C[i, j] + A[i, k] * 2.5
"""


def kernel(name, flops, size, time_us, calls=1, memory="DRAM read", dtype="float32", **changes):
    compute_peak = next(r.gflop_per_s for r in MACHINE.compute if r.name == dtype)
    memory_peak = next(r.gbyte_per_s for r in MACHINE.memory if r.name == memory)
    compute_us, memory_us = flops / compute_peak / 1e3, size / memory_peak / 1e3
    roof_us = max(compute_us, memory_us)
    row = Row(
        name,
        name.partition("#")[0],
        "float32[128, 128], float32[128, 128]",
        calls,
        "kernel",
        flops=flops,
        special_ops=0,
        int_ops=0,
        bytes=size,
        scratch_bytes=0,
        accessed_bytes=size + 8 * flops,
        count_quality="exact",
        dtype=dtype,
        intensity=flops / size,
        compute_roof=dtype,
        peak_gflop_per_s=compute_peak,
        memory_roof=memory,
        peak_gbyte_per_s=memory_peak,
        bound="compute" if compute_us > memory_us else "memory",
        roof_time_us=roof_us,
        useful_ops=flops,
        roof_bytes=size,
        detail=Detail(script=SCRIPT),
    )
    if time_us is not None:
        row = replace(
            _timed(row, time_us),
            gflop_per_s=flops / time_us / 1e3,
            gbyte_per_s=size / time_us / 1e3,
            efficiency_pct=100 * roof_us / time_us,
            recoverable_us=max(0, calls * (time_us - roof_us)),
            advice="No loop is parallel or vectorised: schedule it.",
        )
    return replace(row, **changes)


def uncounted(name, kind, time_us, calls=1, reason=None):
    return _timed(Row(name, name, "", calls, kind, detail=Detail(count_reason=reason)), time_us)


def _timed(row, time_us):
    return replace(
        row,
        time_us=time_us,
        time_iqr_us=time_us / 50,
        samples=9,
        total_time_us=row.calls * time_us,
        timing="in_model",
    )


def report(*rows, machine=MACHINE, **fields):
    total = sum(row.total_time_us or 0 for row in rows)
    if total:
        rows = [replace(row, time_pct=100 * row.total_time_us / total) for row in rows]
    return ReportData(tuple(sorted(rows, key=lambda r: -(r.total_time_us or 0))), machine, **fields)


def single():
    return report(kernel("matmul", 4_194_304, 196_608, 2000.0))


def mixed():
    """10 ms in all, with a row of every sort. `tuned` is the heaviest, but `matmul` the worst."""
    gathered = Detail(script=SCRIPT, count_reason="its indices depend on data")
    return report(
        kernel("tuned", 360_000_000, 1_000_000, 4000.0, advice="Already at its roof."),
        kernel("matmul", 4_194_304, 196_608, 1500.0, calls=2),
        kernel("add", 1_000_000, 12_000_000, 1000.0),
        kernel("transpose", 0, 4_000_000, 800.0),
        uncounted("sort", "kernel", 500.0, reason="it calls an opaque function"),
        kernel("norm", 600_000, 400_000, 300.0, memory="L2 read", dtype="float64"),
        kernel("take", 20_000, 80_000, 100.0, count_quality="upper_bound", detail=gathered),
        uncounted("alloc_storage", "alloc", 20.0, calls=10),
        uncounted("to_device", "copy", 60.0),
        uncounted("check_tensor", "vm", 4.0, calls=10),
        label="Mixed",
        wall_time_us=10_100.0,
        warnings=("TVM uses 2 threads on 4 cores.",),
    )


def estimate():
    return report(
        kernel("attention", 8_000_000, 16_000_000, None, calls=4),  # 4 x 800 us, memory-bound
        kernel("matmul", 480_000_000, 6_000_000, None),  # 4800 us, compute-bound
        kernel("transpose", 0, 40_000_000, None),  # 2000 us
        Row("sort", "sort", "", 1, "kernel"),
        label="Decoder",
    )


def comparison():
    before = report(
        kernel("matmul", 40_000_000, 2_000_000, 8000.0),
        kernel("add", 1_000_000, 12_000_000, 1500.0),
        kernel("softmax", 3_000_000, 2_000_000, 500.0),
        kernel("pool", 1_000_000, 3_000_000, 700.0),
        kernel("transpose", 0, 4_000_000, 1300.0),
        label="unfused",
    )
    after = report(
        kernel("fused_matmul_add", 41_000_000, 3_000_000, 1900.0),
        kernel("softmax", 3_000_000, 2_000_000, 1250.0),
        kernel("pool", 1_000_000, 3_000_000, 690.0),
        kernel("pack", 0, 1_000_000, 160.0),
        label="fused",
    )
    changes = (
        Change(("matmul", "add"), ("fused_matmul_add",), 9500.0, 1900.0, 5.0, True),
        Change(("transpose",), (), 1300.0, None, None, None),
        Change(("softmax",), ("softmax",), 500.0, 1250.0, 0.4, True),
        Change(("pool",), ("pool",), 700.0, 690.0, 700 / 690, False),
        Change((), ("pack",), None, 160.0, None, None),
    )
    return ComparisonData(before, after, changes, 3.0, True, ("The thread counts differ.",))


def hostile():
    rows = (
        kernel(HOSTILE, 4_000_000, 200_000, 900.0, advice=HOSTILE, shapes=HOSTILE),
        kernel("fused_" + "very_long_" * 40 + "name7", 1_000_000, 4_000_000, 800.0),
        kernel("矩阵", 1_000, 4_000, 1.0),
    )
    label = f"\ud800{HOSTILE}"  # as from a file name that is not UTF-8
    return report(*rows, label=label, warnings=(HOSTILE,), machine=replace(MACHINE, name=label))


def crowded():
    """As in a real network: a column of elementwise kernels, and large dots on one another."""
    column = (kernel(f"add{n}", 10_000, 80_000, 10 * 1.035**n) for n in range(30))
    return report(
        kernel("conv_a", 8_000_000, 500_000, 4000.0, calls=10),
        kernel("conv_b", 8_000_000, 501_000, 4010.0, calls=5),
        kernel("conv_c", 8_000_000, 200_000, 1000.0, calls=12),
        *(kernel(f"relu{n}", 400_000, 400_000, 100.0) for n in range(3)),
        *(kernel(f"copy{n}", 0, 400_000, 100.0 + n) for n in range(2)),
        kernel("pad", 0, 400_000, 5000.0),
        *column,
    )


def nothing_counted():
    return report(uncounted("sort", "kernel", 500.0), machine=Roofs("Unknown", None, (), ()))


def large(count, seed=0):
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        size = int(10 ** rng.uniform(3, 7.5))
        flops = 0 if index % 12 == 11 else int(size * 10 ** rng.gauss(0.3, 0.8)) + 1
        memory = "L2 read" if size < 1e5 else "L3 read" if size < 4e6 else "DRAM read"
        name = f"fused_{rng.choice(['conv2d_add_relu', 'matmul', 'softmax', 'add'])}{index}"
        roof_us = kernel(name, flops, size, None, memory=memory).roof_time_us
        time_us = roof_us * 10 ** rng.uniform(0.05, 2)
        rows.append(kernel(name, flops, size, time_us, rng.randint(1, 4), memory))
    return report(*rows, label=f"{count:,} kernels")


def in_layers(row, *layers):
    """`layers` are pairs of a name and the time of its one call."""
    parts = tuple(Part(layer, None, "main", 1, us) for layer, us in layers)
    names = ", ".join(layer for layer, _ in layers if layer) or None
    return replace(row, layer=names, detail=replace(row.detail, parts=parts))


def layered(stem="stem"):
    """10 ms. Three blocks share `matmul` and `relu`, and the last takes longest over them."""
    dense = [(f"net.{n}.dense", us) for n, us in enumerate((1000.0, 2000.0, 3000.0))]
    acts = [(f"net.{n}.act", 300.0) for n in range(3)]
    data = report(
        in_layers(kernel("matmul", 4_000_000, 200_000, 2000.0, calls=3), *dense),
        in_layers(kernel("conv", 240_000_000, 1_000_000, 3000.0), (stem, 3000.0)),
        in_layers(kernel("relu", 100_000, 800_000, 300.0, calls=3), *acts),
        in_layers(replace(uncounted("alloc", "alloc", 100.0), bytes=3_000_000), (None, 100.0)),
        label="Layered",
    )
    calls = [(3, None, 100.0), (1, stem, 3000.0)]
    calls += [call for d, a in zip(dense, acts, strict=True) for call in ((0, *d), (2, *a))]
    events, now = [], 0.0
    for row, layer, us in calls:
        events.append(Event(row, layer, now, us))
        now += us
    blocks = (
        Block("w", "net.1.dense", "weight", 2_000_000, 0, 7),
        Block("x", None, "input", 1_000_000, 0, 7),
        Block("y", stem, "activation", 3_000_000, 1, 2),
        Block("pad", stem, "scratch", 4_000_000, 1, 1),
    )
    return replace(data, timelines=(Timeline("main", tuple(events), blocks),))


def long_run(calls):
    """The kernels of `large`, called over and over, each with a tensor that outlives it."""
    data, rng = large(200), random.Random(0)
    events, blocks, now = [], [], 0.0
    for index in range(calls):
        row = rng.randrange(len(data.rows))
        events.append(Event(row, f"net.{index % 1000}.op{row % 5}", now, data.rows[row].time_us))
        now += data.rows[row].time_us + 0.2
        kind = ("activation", "scratch", "cache")[index % 3]
        blocks.append(
            Block(None, None, kind, data.rows[row].bytes, index, min(index + 9, calls - 1))
        )
    return replace(data, timelines=(Timeline("main", tuple(events), tuple(blocks)),))


EVERY_SORT = (single, mixed, layered, estimate, comparison, hostile, nothing_counted, report)


def winning_fix(name, on_progress):
    """Stands for a trial that makes the `matmul` of `mixed` 20 times faster."""
    from tvm_roofline_widget.view.trials import Fix

    on_progress("Timing")
    old, new = (report(kernel(name, 4_194_304, 196_608, us)) for us in (1500.0, 75.0))
    change = Change((name,), (name,), 1500.0, 75.0, 20.0, True)
    return Fix(ComparisonData(old, new, (change,), 20.0, True), "", "sch.vectorize(j)  # <b>")
