"""Why two reports may not be comparable."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ...core.roofs import UNNAMED_MACHINE, Roofs
from ...core.rows import ReportData, RunDevice, computes
from ..run_warnings import is_disturbed
from .groups import Group
from .kernel_rows import has_useful_ops, run_ratio, same_work, total_operations

_SAME_ROOF = 0.25
_METHODS = {
    "in_model": "in repeats of the whole run",
    "observed": "in the user's own run",
    "isolated": "each on its own",
}


def different_machines(old_report: ReportData, new_report: ReportData) -> Iterator[str]:
    before, after = _ran_on(old_report), _ran_on(new_report)
    # A CSV names no machine, but its roofs still tell two apart.
    named = UNNAMED_MACHINE not in (before.name, after.name)
    old, new = _peaks(old_report.machine), _peaks(new_report.machine)
    moved = [n for n in old if n in new and not math.isclose(old[n], new[n], rel_tol=_SAME_ROOF)]
    other_name = named and before.name != after.name
    other_threads = before.threads and after.threads and before.threads != after.threads
    if other_name:
        yield (
            f"The reports are from different machines, {before.name} and {after.name}: "
            "the speedup includes that difference."
        )
    if other_threads:
        yield (
            f"The reports have different thread counts, {before.threads} and {after.threads}: "
            "set TVM_NUM_THREADS alike to see the effect of your change alone."
        )
    if moved and not (other_name or other_threads):
        alike = old_report.device and old_report.device.threads and before == after
        yield (
            f"The {moved[0]} roof is {old[moved[0]]:.4g} before and {new[moved[0]]:.4g} after: "
            + (
                "the speedup stands, but the efficiencies cannot be compared."
                if alike and new_report.device
                else "the reports may be from different machines or thread counts."
            )
        )


def busy_machines(before: ReportData, after: ReportData) -> Iterator[str]:
    for side, report in (("before", before), ("after", after)):
        if is_disturbed(report.waiting_pct):
            yield (
                f"The machine was busy during `{side}`: the run waited for a CPU for "
                f"{report.waiting_pct:.0f}% of the time, so its times may be too long."
            )


def _ran_on(report: ReportData) -> RunDevice:
    """The device that ran. Where none is named, as in an estimate, the roofs stand for it."""
    return report.device or RunDevice(report.machine.name, report.machine.threads)


def different_rules(before: ReportData, after: ReportData) -> Iterator[str]:
    """Warn if one report is from a file of format 1, which has the verdicts of its day."""
    side, newer = ("after", before) if has_useful_ops(before) else ("before", after)
    affected = (
        r.excess or r.missing_roof or r.roof_bytes not in (None, r.bytes) for r in newer.rows
    )
    if has_useful_ops(before) != has_useful_ops(after) and any(affected):
        spoilt = "the speedup includes" if newer.is_estimate else "rates and efficiencies include"
        yield (
            f"The report `{side}` has no `useful_ops`, as in a file of format 1: its verdicts rest "
            f"on executed operations and one level of memory, and {spoilt} that difference. Make "
            "it again."
        )


def _peaks(machine: Roofs) -> dict[str, float]:
    compute = {roof.name: roof.gflop_per_s for roof in machine.compute if not roof.ceiling}
    return compute | {r.name: r.gbyte_per_s for r in machine.memory if r.level == "DRAM"}


def different_methods(before: ReportData, after: ReportData) -> Iterator[str]:
    old, new = _method(before), _method(after)
    if before.is_estimate != after.is_estimate:
        side = "before" if before.is_estimate else "after"
        yield (
            f"The report `{side}` is an estimate, with no measured times, so there is no speedup. "
            "Compare two profiles, or two estimates."
        )
    elif old and new and old != new:
        yield (
            f"The reports have different timing methods: kernels were timed {_METHODS[old]} "
            f"({old}) before, and {_METHODS[new]} ({new}) after. That alone can change the time of "
            "a small kernel several times over: profile both in the same way."
        )


def _method(report: ReportData) -> str | None:
    """The timing method that most of the time was measured by."""
    times: Counter[str] = Counter()
    for row in report.rows:
        if row.timing != "none":
            times[row.timing] += round(1e3 * (row.weight_us or 0.0))
    return times.most_common(1)[0][0] if times else None


def different_runs(
    before: ReportData, after: ReportData, groups: Sequence[Group], speedup: float | None
) -> list[str]:
    ratio = run_ratio(before, after)
    if ratio != 1:
        each = f" Run for run, the speedup is {speedup * ratio:.3g}." if speedup else ""
        return [
            f"The reports hold different numbers of runs, {ratio.denominator:,} before to "
            f"{ratio.numerator:,} after, and times are totals over them.{each} "
            "Run both equally often."
        ]
    if same_work(before, after):
        return []
    for found in groups:
        if [len(rows) for rows in found.rows] == [1, 1] and not any(found.misplaced_us):
            (old,), (new,) = found.rows
            same_kernel = old.flops and (old.shapes, old.flops) == (new.shapes, new.flops)
            if same_kernel and old.calls != new.calls:
                return [
                    f"The reports may hold different numbers of runs: {new.name} has "
                    f"{old.calls:,} calls before and {new.calls:,} after, and times are "
                    "totals over them. Run both equally often."
                ]
    return []


def missing_rows(before: ReportData, after: ReportData) -> Iterator[str]:
    """Rows that a report should have and does not."""
    for side, report in (("before", before), ("after", after)):
        shares = [row.time_pct for row in report.rows if row.time_pct is not None]
        if not report.rows:
            yield (f"The report `{side}` has no rows.")
        # Half a point for each row allows for a spreadsheet that rounded them.
        elif shares and sum(shares) < 99 - sum(share % 1 == 0 for share in shares) / 2:
            yield (
                f"The rows of `{side}` hold only {sum(shares):.3g}% of its time: its file was "
                "truncated, or rows were taken out. The overall speedup is not to be trusted."
            )


def notes(before: ReportData, after: ReportData) -> Iterator[str]:
    """What the reader should know of a comparison that is sound."""
    if before.is_estimate and after.is_estimate:
        yield (
            "Both reports are estimates: the times are those at the roofs, not measured, and "
            "real kernels may gain more or less."
        )
    untimed = sum(computes(r.kind) and r.weight_us is None for r in (*before.rows, *after.rows))
    if untimed:
        yield (f"Kernels whose time is not known are left out of the totals: {untimed:,}.")
    old, new = total_operations(before, after), total_operations(after, before)
    counted = all(r.flops is not None for r in (*before.rows, *after.rows) if r.kind == "kernel")
    counted &= not any(row.kind == "extern" for row in (*before.rows, *after.rows))
    if counted and old and new and not math.isclose(old, new, rel_tol=0.25):
        yield (
            f"The reports do different amounts of work: `after` has {new / old:.3g} times the "
            "operations of `before`. The speedup compares times, not rates."
        )
