"""Applies the rules of advice to a run. docs/advice.md lists them."""

from __future__ import annotations

from collections.abc import Sequence

from ...data.findings import Finding, Findings, Host
from ...data.roofs import Roofs
from ...data.rows import Row
from . import loops, run_wide, work
from .case import NEAR_ROOF_PCT, Case


def advise(
    findings: Findings, rows: Sequence[Row], machine: Roofs
) -> tuple[list[str | None], list[str]]:
    """A sentence or None for each row, and the causes that are common to the run."""
    host = _trusted_host(findings, machine)
    pairs = list(zip(findings.rows, rows, strict=True))
    cases = [Case.of(finding, row, machine, host) for finding, row in pairs]
    on_cpu = [case for case in cases if case and case.finding.on_cpu]
    unscheduled = run_wide.unscheduled(findings, on_cpu)
    sentences: list[str | None] = []
    for (finding, row), case in zip(pairs, cases, strict=True):
        fusing = work.worth_fusing(finding, row, _producers(finding, rows), machine.kind == "cpu")
        if case:
            sentences.append(_likeliest(case, fusing, unscheduled_is_said=bool(unscheduled)))
        else:
            sentences.append(fusing if row.timing == "none" else None)
    causes = (
        unscheduled,
        run_wide.narrow_target(on_cpu, host),
        run_wide.idle_cores(on_cpu, host, machine),
    )
    return sentences, [cause for cause in causes if cause]


def _likeliest(case: Case, fusing: str | None, *, unscheduled_is_said: bool) -> str | None:
    if case.efficiency_pct >= NEAR_ROOF_PCT:
        return fusing or work.at_roof(case)
    if small := work.too_small(case):
        return small
    if not case.finding.on_cpu:
        return work.few_gpu_threads(case) or work.large_scratch(case) or fusing
    idle = loops.idle_threads(case)
    # Of the two factors in the gap, idle threads and slow threads, the larger is named. In a run
    # with no schedule at all, the lack of a parallel loop is no news.
    slowness = 100 / case.own_efficiency_pct
    if idle and not unscheduled_is_said and case.threads / case.busy_threads >= slowness:
        return idle
    if case.own_efficiency_pct >= NEAR_ROOF_PCT:
        return fusing or idle
    if heavy := work.math_heavy(case):
        return heavy
    scalar = loops.strided(case) or loops.serial_reduction(case)
    # A reduction in scalar code loses far more than its intermediates cost.
    scratch = None if scalar and case.nest.accumulators else work.large_scratch(case)
    if scalar and not scratch and not case.traits.scheduled and not unscheduled_is_said:
        return f"It is unscheduled, and {scalar[0].lower()}{scalar[1:]}"
    own = scratch or scalar or loops.no_register_tile(case) or loops.not_vectorised(case)
    return own or loops.undecomposed(case) or loops.unpacked_operand(case) or fusing or idle


def _producers(finding: Finding, rows: Sequence[Row]) -> list[Row]:
    return [rows[number] for number in finding.producers if rows[number].kind == "kernel"]


def _trusted_host(findings: Findings, machine: Roofs) -> Host | None:
    """Roofs that were measured on another CPU may mean that the run took place there."""
    host = findings.host
    return None if host and machine.source == "measured" and machine.name != host.name else host
