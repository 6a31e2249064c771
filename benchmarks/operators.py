"""Is the time at the roof a true least time, for Relax's stock operators?

    python benchmarks/operators.py [OPERATOR ...] [--part 1/3] [--sizes L1 L2] [--csv FILE]

Each operator is profiled and estimated in both layouts and in each of float32, float16 and int8
that it takes, alone and fused, at a size for each level of memory. No row with an exact count may
read above 110% of its roof, and no estimate may exceed the measured time.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tvm
from operators_stock import CHANNELS, OPERATORS, SIDE, module_of
from tvm import relax

import tvm_roofline_widget as rl
from tvm_roofline_widget.core.rows import IMPLAUSIBLE_PCT
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.tvm_glue.tensors import spec_bytes, view_as

INPUT_BYTES = {"L1": 8 << 10, "L2": 128 << 10, "L3": 2 << 20, "DRAM": 64 << 20}
"""Those of one image input. The output, and any other input, add as much again each."""
SLOWEST_US = 100e3
"""A larger size is left out if it would take longer: at that pace it is far under any roof."""
LEAST_BUDGET_S, BUDGET_RUNS, FIRST_TOUCH_S_PER_BYTE = 0.01, 4, 2e-9
"""Enough repeats for a median, after the runs that fault the outputs' pages in."""
TARGET = tvm.target.Target.from_device("cpu")


class Case(NamedTuple):
    operator: str
    layout: str
    dtype: str
    fused: bool
    size: str


@functools.cache
def pool(dtype: str, number: int) -> Any:
    """Values from 1 to 3, for the input in this position: valid indices, roots and divisors."""
    some = np.random.default_rng(number).uniform(1, 3, 4099).astype(dtype)
    return tvm.runtime.tensor(np.resize(some, max(INPUT_BYTES.values()) // some.itemsize))


def measure(case: Case, expected_us: float) -> dict[str, Any]:
    image_bytes = spec_bytes(TensorSpec(case.dtype, (CHANNELS, SIDE, SIDE)))
    batch = INPUT_BYTES[case.size] // image_bytes
    module = module_of(case.operator, batch, case.layout, case.dtype, case.fused)
    specs = [
        TensorSpec(str(p.ty.dtype), tuple(map(int, p.ty.shape))) for p in module["main"].params
    ]
    inputs = [view_as(pool(spec.dtype, number % 3), spec) for number, spec in enumerate(specs)]
    pipeline = relax.get_default_pipeline(TARGET) if case.fused else None
    budget = LEAST_BUDGET_S + BUDGET_RUNS * expected_us / 1e6
    budget += FIRST_TOUCH_S_PER_BYTE * INPUT_BYTES[case.size]
    report = rl.profile(module, *inputs, target=TARGET, pipeline=pipeline, budget=budget)
    estimate = rl.estimate(module, report.machine, TARGET, pipeline).to_dataframe()
    rows = report.to_dataframe().query("kind == 'kernel'")
    judged = rows.query("count_quality == 'exact'").dropna(subset="efficiency_pct")
    highest = judged.nlargest(1, "efficiency_pct")
    shown = ["name", "efficiency_pct", "bound", "compute_roof", "memory_roof", "time_us", "timing"]
    return {
        **case._asdict(),
        **next(iter(highest[shown].to_dict("records")), {}),
        "rows": len(judged),
        "measured_us": rows.total_time_us.sum(),
        "least_us": (estimate.calls * estimate.roof_time_us).sum(),
    }


def sweep(operators: Sequence[str], sizes: Sequence[str]) -> Iterator[dict[str, Any]]:
    for name in operators:
        started, operator = time.perf_counter(), OPERATORS[name]
        for variant in itertools.product(operator.layouts, operator.dtypes, (False, True)):
            us_per_byte = 0.0
            for size in sizes:
                case, expected_us = Case(name, *variant, size), us_per_byte * INPUT_BYTES[size]
                if expected_us > SLOWEST_US:
                    break
                yield (found := measure(case, expected_us))
                us_per_byte = found["measured_us"] / INPUT_BYTES[size]
        print(f"{name}: {time.perf_counter() - started:.0f} s", end="; ", flush=True)


def violations(table: pd.DataFrame) -> pd.DataFrame:
    return table[(table.efficiency_pct > IMPLAUSIBLE_PCT) | (table.least_us > table.measured_us)]


def summarise(table: pd.DataFrame) -> None:
    sizes = ", ".join(f"{n} at {size}" for size, n in table["size"].value_counts().items())
    print(f"\n\n{table.operator.nunique()} operators, {len(table)} cases ({sizes})")
    above = (table.efficiency_pct > IMPLAUSIBLE_PCT).sum()
    print(
        f"{table.rows.sum()} exact rows: the highest reads {table.efficiency_pct.max():.0f}%; "
        f"{above} cases above {IMPLAUSIBLE_PCT}%; target none: {'MISSED' if above else 'met'}"
    )
    ratios = table.least_us / table.measured_us
    over = (ratios > 1).sum()
    print(
        f"estimate over measured time: at most {ratios.max():.2f}; "
        f"{over} cases above 1; target none: {'MISSED' if over else 'met'}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help=", ".join(OPERATORS))
    parser.add_argument("--part", default="1/1", help="run every Nth operator, as in 2/3")
    parser.add_argument("--sizes", nargs="+", choices=INPUT_BYTES, default=list(INPUT_BYTES))
    parser.add_argument("--csv", help="write a line for each case")
    options = parser.parse_args()
    if unknown := set(options.operators) - set(OPERATORS):
        parser.error(f"no such operator: {', '.join(sorted(unknown))}")
    part, parts = map(int, options.part.split("/"))
    operators = (options.operators or list(OPERATORS))[part - 1 :: parts]
    # These kernels are serial. The roofs of several threads would be too easy to stay under.
    os.environ["TVM_NUM_THREADS"] = "1"
    rl.measure_machine(refresh=True)
    table = pd.DataFrame(sweep(operators, options.sizes))
    if options.csv:
        table.to_csv(options.csv, index=False)
    summarise(table)
    if len(found := violations(table)):
        print(found.to_string(index=False, float_format="{:.4g}".format))
    return 1 if len(found) else 0


if __name__ == "__main__":
    sys.exit(main())
