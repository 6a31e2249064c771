"""Joins findings and roofs into the contents of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.findings import Findings, ScheduleRules
from ..core.roofline import applies_to
from ..core.roofs import Roofs
from ..core.rows import PEER, ReportData, Row, RunDevice, heaviest_first, share_pct
from ..core.timeline import Timeline
from .advice.advise import advise
from .advice.precision import with_what_if
from .rollups import runs_of
from .run_warnings import disturbance_warnings, fit_warnings, roof_warnings
from .tensor_cores import tensor_core_warnings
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
    roofs = (machine if applies_to(finding, machine) else None for finding in findings.rows)
    rows = with_shares(list(map(make_row, names, findings.rows, roofs)))
    rows = [with_what_if(f, row, machine) for f, row in zip(findings.rows, rows, strict=True)]
    sentences, causes = advise(findings, rows, machine, rules)
    if findings.peer_version:
        environment = {**environment, PEER: findings.peer_version}
    ordered = heaviest_first(
        replace(r, advice=text) for r, text in zip(rows, sentences, strict=True)
    )
    place = {row.name: position for position, row in enumerate(ordered)}
    moved = [place[name] for name in names]
    data = ReportData(
        tuple(ordered),
        machine,
        label,
        findings.wall_time_us,
        environment=environment,
        sequence=tuple(moved[number] for number in findings.sequence),
        device=device,
        runs=tuple(runs_of(calls, rows) for calls in findings.runs),
        timelines=tuple(_placed(timeline, moved, ordered) for timeline in findings.timelines),
        waiting_pct=findings.waiting_pct,
        wall_observed=findings.wall_observed,
        fused_layers=findings.fused_layers,
    )
    warnings = (*fit_warnings(data), *disturbance_warnings(data.waiting_pct), *findings.notes)
    warnings += (*tensor_core_warnings(findings.rows, rows, machine), *roof_warnings(data), *causes)
    return replace(data, warnings=tuple(dict.fromkeys(warnings)))


def _placed(timeline: Timeline, moved: Sequence[int], rows: Sequence[Row]) -> Timeline:
    """Point a timeline at the rows' new places. An estimate's gets the times at the roofs."""
    events = [event._replace(row=moved[event.row]) for event in timeline.events]
    if all(row.timing == "none" for row in rows):
        now_us = 0.0
        for at, event in enumerate(events):
            events[at] = event._replace(start_us=now_us, time_us=rows[event.row].roof_time_us)
            now_us += events[at].time_us or 0
    return replace(timeline, events=tuple(events))
