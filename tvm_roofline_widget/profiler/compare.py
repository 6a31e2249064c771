"""From two subjects to a comparison, by running them by turns."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.changes import Change, ComparisonData, OutputDifference
from ..core.comparator import Output
from ..core.errors import RooflineError
from ..core.findings import Finding, Findings
from ..core.paired import PairedSamples, drift_factors
from ..core.progress import waiting
from ..measure.capture.saved_builds import forget_abandoned
from ..measure.child_process import Heartbeat
from ..measure.findings import findings_of
from ..measure.isolation import loss_explained, needs_child, note_synthetic, run_in_child
from ..measure.machine.device import Device
from ..measure.machine.targets import resolve_target
from ..measure.output_check import Compiled, OutputCheck, calls_to_check, more_samples
from ..measure.timing.measurements import Measurements
from ..measure.timing.side_by_side import TimedSide, time_side_by_side
from ..models.check_samples import first_sample
from ..models.inputs import ON_THE_COMMAND_LINE, Invocation
from ..models.library import OpenLibrary
from ..models.pairs import SIDES, Pairing, about, subject_pair
from ..models.relax_specs import Shapes
from ..report.assemble import row_names
from ..report.compare.interleaved import RowTurns, compare_interleaved
from ..tvm_glue.call_patches import unwatched
from ..tvm_glue.self_check import require_watching
from .libraries import opened
from .profile import lower_and_compile
from .reporting import Settings, make_profile

_ASK = f"Pass real inputs: `compare(before, after, *inputs)` {ON_THE_COMMAND_LINE}."
_ON_A_GPU = (
    "Subjects are compared by turns on this CPU only: on a GPU, a kernel cannot be timed inside "
    "its run. Compare two profiles, or two versions of a kernel with `kernel.profile(schedule)`, "
    "which takes turns on a GPU or a remote device too."
)


class _Timed(NamedTuple):
    """All that the turns found, in a form that can leave a child process."""

    findings: list[Findings]
    rows_us: list[RowTurns]
    turns: PairedSamples
    outputs: list[list[Output]]


@unwatched()
def compare_subjects(
    values: Sequence[Any],
    entry: str | None,
    inputs: Sequence[Any],
    shapes: Shapes | None,
    target: Any,
    settings: Settings,
    labels: Sequence[str] = SIDES,
) -> ComparisonData:
    values = [opened(value, entry, inputs, pipeline=settings.pipeline) for value in values]
    targets = [target, *(value.target for value in values if isinstance(value, OpenLibrary))]
    if any(t is not None and resolve_target(t).kind.name != "llvm" for t in targets):
        raise RooflineError(_ON_A_GPU)
    device = Device.of(target)
    subjects, call, pairing = subject_pair(values, entry, inputs, shapes)
    require_watching()
    compiled: list[Compiled] = []
    try:
        for side, subject in zip(SIDES, subjects, strict=True):
            with about(side):
                ready = lower_and_compile(subject, device.target, settings)
                if not compiled:
                    (call,) = calls_to_check(ready, [call], device, _ASK)
                compiled.append(ready[:2])
                del ready

        def judge(old: list[Output], new: list[Output]) -> OutputDifference:
            samples = [first_sample([call])]
            if call.synthetic:
                samples += more_samples(
                    subjects[0], [call], compiled[0][1], device, keep_given=True
                )
            check = OutputCheck(compiled[0], samples, device, pairing.output_names, old)
            return check.of(compiled[1], new, pairing)

        return compare_compiled(compiled, call, pairing, judge, device, settings, labels)
    finally:
        compiled.clear()
        forget_abandoned()


@unwatched()
def compare_compiled(
    compiled: Sequence[Compiled],
    call: Invocation,
    pairing: Pairing,
    judge: Callable[[list[Output], list[Output]], OutputDifference],
    device: Device,
    settings: Settings,
    labels: Sequence[str] = SIDES,
) -> ComparisonData:
    """Two results of `compile_subject`. `judge` is given their outputs."""
    work, calls = functools.partial(_time, pairing, settings.budget), [call]
    if any(needs_child(build, calls) for _, build in compiled):
        with loss_explained(_ASK, names_side=True), waiting("Running in a child process"):
            timed = run_in_child(work, compiled, calls, _ASK)
    else:
        timed = work([module for module, _ in compiled], calls, lambda _: None)
    outputs = judge(*timed.outputs)

    def compared(findings: Sequence[Findings]) -> ComparisonData:
        before, after = (
            make_profile(found, [build], device, replace(settings, label=label)).data
            for found, (_, build), label in zip(findings, compiled, labels, strict=True)
        )
        return compare_interleaved(before, after, timed.turns, timed.rows_us, outputs)

    with waiting("Counting"):
        changes = compared(timed.findings).changes  # Only now are the groups known.
        return compared([_without_drift(timed.findings[side], side, changes) for side in (0, 1)])


def _without_drift(findings: Findings, side: int, changes: Sequence[Change]) -> Findings:
    """So that each group's two times have its speedup as their ratio. The wall time follows."""
    factors = {
        name: drift_factors(change.before_us, change.after_us, change.speedup)[side]
        for change in changes
        if change.before_us and change.after_us and change.speedup
        for name in (change.before, change.after)[side]
    }
    names = row_names([row.function for row in findings.rows])
    named = zip(names, findings.rows, strict=True)
    rows = tuple(_scaled(row, factors.get(name, 1)) for name, row in named)
    old_us, new_us = (
        sum(row.calls * row.times.time_us for row in each if row.times)
        for each in (findings.rows, rows)
    )
    wall_us = findings.wall_time_us and findings.wall_time_us * new_us / old_us
    return replace(findings, rows=rows, wall_time_us=wall_us)


def _scaled(row: Finding, factor: float) -> Finding:
    if row.times is None:
        return row
    parts = tuple(p._replace(time_us=p.time_us and p.time_us * factor) for p in row.parts)
    return replace(row, times=replace(row.times, time_us=row.times.time_us * factor), parts=parts)


def _time(
    pairing: Pairing,
    budget: float,
    compiled: list[Any],
    calls: list[Invocation],
    heartbeat: Heartbeat,
) -> _Timed:
    sides, turns = time_side_by_side(compiled, calls[0], pairing, budget, heartbeat)
    findings = []
    for side in sides:
        note_synthetic(side.run, calls)
        findings.append(findings_of(side.run, Measurements({side.entry: side.repeats})))
    outputs = [side.outputs for side in sides]
    return _Timed(findings, [_row_turns(side, turns) for side in sides], turns, outputs)


def _row_turns(side: TimedSide, turns: PairedSamples) -> RowTurns:
    rows, repeats = side.run.rows, side.repeats
    names = row_names([stats.function for stats in rows])
    return {
        name: [repeats.calls[stats] * sample for sample in repeats.samples_us[stats]]
        for name, stats in zip(names, rows, strict=True)
        if len(repeats.samples_us.get(stats, ())) == len(turns.blocks)
    }
