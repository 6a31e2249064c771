"""Works out what changed between two reports."""

import math
from collections.abc import Iterable, Sequence

from ...core.changes import Change, ComparisonData
from ...core.rows import VM_LOOP, ReportData, Row, computes, total_weight_us
from ...core.words import percent
from . import comparability
from .groups import Group, group
from .noise import least_change, significant

_BY_TURNS = (
    "compare by turns: `compare(old_module, new_module)`, or "
    "`tvm-roofline compare old.onnx new.onnx`."
)
_NO_SPREAD = (
    "Over a tenth of the time rests on single samples, whose spread is not known, so it cannot be "
    "said whether the change is significant."
)
_SEEN_BY_TURNS = 0.01
"""A smaller change is not worth a pointer to comparing by turns."""


def compare_data(before: ReportData, after: ReportData) -> tuple[ComparisonData, list[str]]:
    """The comparison, and those of its warnings that say that it is not like for like."""
    # A time at the roofs can stand against another, but never against a measured one.
    mixed = before.is_estimate != after.is_estimate
    groups = group(before, after)
    rows = _like_rows(before, after), _like_rows(after, before)
    old, new = _total(rows[0], mixed), _total(rows[1], mixed)
    speedup = _speedup(old, new)
    runs = comparability.different_runs(before, after, groups, speedup)
    gaps = comparability.missing_rows(before, after)
    alarms = comparability.different_machines(before, after)
    alarms += comparability.different_methods(before, after) + runs + gaps
    busy = comparability.busy_machines(before, after)
    alarms += busy
    notes = comparability.notes(before, after)
    # Measured times owe nothing to the rules of a verdict, but an estimate's rest on them.
    both_estimates = before.is_estimate and after.is_estimate
    (alarms if both_estimates else notes).extend(comparability.different_rules(before, after))

    verdict = doubt = None
    waiting = before.waiting_pct, after.waiting_pct
    if speedup is not None and not runs and not gaps:
        verdict = significant(*rows, waiting_pct=waiting)
        if not verdict and not before.is_estimate:
            noise, stateful = least_change(*rows), after.wall_observed
            doubt = _doubt(noise, speedup, busy=bool(busy), stateful=stateful)
    changes = longest_first(_change(found, mixed, not runs, waiting) for found in groups)
    warnings = (*alarms, *notes, *filter(None, [doubt]))
    return ComparisonData(before, after, changes, speedup, verdict, warnings, doubt=doubt), alarms


def _like_rows(report: ReportData, other: ReportData) -> Sequence[Row]:
    """Without the VM's loop, if the other is a saved report of a VM that has no row for it."""
    timed = {row.function for row in other.rows if row.kind == "vm" and row.timing != "none"}
    lacks_loop = timed and VM_LOOP not in timed
    return [row for row in report.rows if not (lacks_loop and row.function == VM_LOOP)]


def longest_first(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda c: -max(c.before_us or 0.0, c.after_us or 0.0)))


def _doubt(noise: float | None, speedup: float, *, busy: bool, stateful: bool) -> str | None:
    """Runs that hold state can be neither repeated nor run by turns."""
    if noise is None:
        more = f"Profile with a larger budget, or {_BY_TURNS}"
        return f"{_NO_SPREAD} {'Record more runs of each entry.' if stateful else more}"
    if busy:
        return (
            "There is no verdict, as the busy machine could have made this change, or hidden one. "
            f"Profile again when it is quiet{'.' if stateful else f', or {_BY_TURNS}'}"
        )
    if abs(math.log(speedup)) < _SEEN_BY_TURNS:
        return None
    limit = f"These two profiles cannot tell a change under {percent(100 * noise)} from noise."
    return limit if stateful else f"{limit} For a verdict on a smaller one, {_BY_TURNS}"


def _change(
    found: Group, mixed: bool, like_runs: bool, waiting_pct: Sequence[float | None]
) -> Change:
    before, after = found.rows
    old, new = _total(before, mixed), _total(after, mixed)
    whole = all(row.weight_us is not None for row in (*before, *after) if computes(row.kind))
    timed = whole and old is not None and new is not None
    like_calls = like_runs or sum(r.calls for r in before) == sum(r.calls for r in after)
    verdict = None
    if timed and like_calls:
        verdict = significant(before, after, found.misplaced_us, waiting_pct)
    old_names, new_names = (tuple(row.name for row in rows) for rows in found.rows)
    return Change(old_names, new_names, old, new, _speedup(old, new) if timed else None, verdict)


def _total(rows: Sequence[Row], measured_only: bool) -> float | None:
    return total_weight_us(row for row in rows if not (measured_only and row.timing == "none"))


def _speedup(before_us: float | None, after_us: float | None) -> float | None:
    """None for a time of 0 too, which only says that it was too short to measure."""
    ratio = before_us / after_us if before_us and after_us else 0.0
    return ratio if 0 < ratio < math.inf else None
