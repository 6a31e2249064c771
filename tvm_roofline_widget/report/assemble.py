"""Joins findings and roofs into the contents of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.findings import Finding, Findings, ScheduleRules
from ..core.roofs import Roofs
from ..core.rows import ReportData, Row, RunDevice, heaviest_first, share_pct
from .advice.advise import advise
from .disturbance import disturbance_warnings
from .memory_fit import fit_warnings
from .rollups import runs_of
from .roof_warnings import roof_warnings
from .tensor_cores import tensor_core_warnings
from .timelines import placed
from .verdicts import make_row


def row_names(functions: Sequence[str]) -> list[str]:
    """Each function's name, made unique by #2, #3… in order."""
    seen: Counter[str] = Counter()
    taken = set(functions)
    names = []
    for function in functions:
        seen[function] += 1
        name = function
        if seen[function] > 1:
            while (name := f"{function}#{seen[function]}") in taken:
                seen[function] += 1
            taken.add(name)
        names.append(name)
    return names


def with_shares(rows: Sequence[Row]) -> list[Row]:
    """The rows with their `time_pct`."""
    total_us = sum(row.total_time_us or 0 for row in rows)
    shares = (share_pct(row.total_time_us, total_us) for row in rows)
    return [replace(row, time_pct=share) for row, share in zip(rows, shares, strict=True)]


def assemble(
    findings: Findings,
    machine: Roofs,
    label: str | None,
    environment: Mapping[str, str],
    device: RunDevice | None = None,
    rules: ScheduleRules | None = None,
) -> ReportData:
    names = row_names([finding.function for finding in findings.rows])
    rows = [
        make_row(name, finding, machine if _ran_on(finding, machine) else None)
        for name, finding in zip(names, findings.rows, strict=True)
    ]
    rows = with_shares(rows)
    runs = tuple(runs_of(calls, rows) for calls in findings.runs)
    sentences, causes = advise(findings, rows, machine, rules)
    untensorised = tuple(tensor_core_warnings(findings.rows, rows, machine))
    rows = heaviest_first(replace(r, advice=text) for r, text in zip(rows, sentences, strict=True))
    place = {row.name: position for position, row in enumerate(rows)}
    moved = [place[name] for name in names]
    sequence = tuple(moved[number] for number in findings.sequence)
    timelines = tuple(placed(timeline, moved, rows) for timeline in findings.timelines)
    of_roofs = (*untensorised, *roof_warnings(rows, machine, device))
    busy = disturbance_warnings(findings.waiting_pct)
    warnings = tuple(dict.fromkeys((*busy, *findings.notes, *of_roofs, *causes)))
    data = ReportData(
        tuple(rows),
        machine,
        label,
        findings.wall_time_us,
        warnings,
        environment,
        sequence,
        device,
        runs,
        timelines,
        waiting_pct=findings.waiting_pct,
        wall_observed=findings.wall_observed,
    )
    return replace(data, warnings=(*fit_warnings(data), *data.warnings))


def _ran_on(finding: Finding, machine: Roofs) -> bool:
    """A run on a GPU and its host has the roofs of only one of them."""
    same_kind = finding.on_cpu == (machine.kind == "cpu")
    return machine.source != "measured" or (same_kind and not finding.on_other_gpu)
