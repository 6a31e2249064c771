import pandas as pd

from tests.models import rows
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs

CPU = Roofs(
    "test CPU",
    1,
    (ComputeRoof("float32", "float32", 100.0),),
    (
        MemoryRoof("L1", "read", 200.0, 32 << 10),
        MemoryRoof("L2", "read", 80.0, 1 << 20),
        MemoryRoof("DRAM", "read", 10.0),
    ),
    "given",
)
COUNTED = (
    *("function", "shapes", "calls", "kind", "flops", "special_ops", "int_ops", "bytes"),
    *("scratch_bytes", "accessed_bytes", "count_quality", "dtype"),
)
MEASURED = (
    *("time_us", "time_iqr_us", "samples", "total_time_us", "time_pct", "gflop_per_s"),
    *("gbyte_per_s", "efficiency_pct", "recoverable_us"),
)


def assert_same_calls_and_counts(first, second, but=()):
    """Of every row, the VM's own bookkeeping included. Its loop is no call, and is left out."""
    tables = (rows(r)[list(COUNTED)].drop(index=list(but)).sort_index() for r in (first, second))
    tables = (table[table.function != "vm.loop"] for table in tables)
    pd.testing.assert_frame_equal(*tables)
