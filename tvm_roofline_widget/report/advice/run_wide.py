"""Causes that are common to a run's CPU kernels, and so are said once."""

from __future__ import annotations

from collections.abc import Sequence

from ...data.findings import Findings, Host
from ...data.roofs import Roofs
from .case import NEAR_ROOF_PCT, Case

_WORTH_SCHEDULING_US = 10


def unscheduled(findings: Findings, cases: Sequence[Case]) -> str | None:
    """A lone kernel is told so in its own row."""
    if len(findings.rows) == 1 or any(case.traits.scheduled for case in cases):
        return None
    slow = [
        case
        for case in cases
        if case.efficiency_pct < NEAR_ROOF_PCT / 2
        and case.time_us >= _WORTH_SCHEDULING_US
        and (case.nest.accumulators or case.threads > 1)
    ]
    if not slow or 2 * _total_us(slow) < _total_us(cases):
        return None
    return (
        "Every kernel is unscheduled: no loop is parallel, vectorised or unrolled. Schedule the "
        "slowest by hand, from `report.kernel(name)`, or tune them with MetaSchedule. If you "
        "applied a tuning database, it matched nothing: fuse the module as it was when tuned."
    )


def narrow_target(cases: Sequence[Case], host: Host | None) -> str | None:
    if host is None or not host.vector_bits:
        return None
    widths = {case.finding.tir.vector_bits or host.vector_bits for case in cases}
    narrowest = min(widths, default=host.vector_bits)
    if narrowest >= host.vector_bits:
        return None
    return (
        f"The target is generic: it uses {narrowest}-bit vectors, and the CPU has "
        f'{host.vector_bits}-bit ones. Compile with `tvm.target.Target.from_device("cpu")`, or '
        "name the CPU in the target's `mcpu`."
    )


def idle_cores(cases: Sequence[Case], host: Host | None, machine: Roofs) -> str | None:
    if not cases or host is None or not host.threads or host.name != machine.name:
        return None
    if not machine.cores or host.threads >= machine.cores:
        return None
    return (
        f"TVM uses {host.threads} of the {machine.cores} cores. For parallel loops to use all, "
        f"set TVM_NUM_THREADS={machine.cores} before TVM is imported."
    )


def _total_us(cases: Sequence[Case]) -> float:
    return sum(case.row.calls * case.time_us for case in cases)
