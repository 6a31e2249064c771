"""From a block of the user's own code to a report."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..base.errors import NothingRanError
from ..capture.build import SAVE_BUILDS, forget_abandoned, forget_all
from ..capture.recorder import Recorder
from ..machine.device import Device
from ..subjects.inputs import invocations
from ..subjects.subject import as_subject, is_subject
from ..tvm_glue.call_patches import intercepted, unwatched
from ..tvm_glue.self_check import require_watching
from .profile import profile_subject
from .reporting import Profile, Settings, findings_of, make_profile, measure_run


@contextlib.contextmanager
def record_block(
    settings: Settings, deliver: Callable[[Profile | NothingRanError], object]
) -> Iterator[Recorder]:
    """Watch the builds and runs in the block. If it succeeds, repeat them, and deliver."""
    require_watching()
    recorder = Recorder(keep_arguments=settings.budget > 0)
    try:
        with SAVE_BUILDS.held(), contextlib.closing(recorder), intercepted(recorder):
            yield recorder
        deliver(_outcome(recorder, settings))
    finally:
        recorder.take_run()
        forget_abandoned()


@unwatched()
def _outcome(recorder: Recorder, settings: Settings) -> Profile | NothingRanError:
    run = recorder.take_run()
    if not run.rows:
        return NothingRanError(*run.notes)
    findings, builds = findings_of(run, measure_run(run, settings.budget)), run.builds
    del run  # Its tensors make room for the probes.
    return make_profile(findings, builds, None, settings)


def record_cell(
    run_cell: Callable[[], Any], warnings: Callable[[bool], Iterable[str]], settings: Settings
) -> tuple[Profile | NothingRanError, Any]:
    """The outcome of a cell, and the value to show for it.

    A cell that ran no kernel and ends in a subject has that profiled instead. `warnings` is
    called after the cell, and told whether a VM ran through a handle from before it.
    """
    outcomes: list[Profile | NothingRanError] = []
    with record_block(settings, outcomes.append) as recorder:
        value = run_cell()
        recorder.record_unseen()
        for warning in warnings(recorder.saw_earlier_handle):
            recorder.note(warning)
    if isinstance(outcomes[0], Profile) or not is_subject(value):
        return outcomes[0], value
    subject = as_subject(value)
    return profile_subject(subject, invocations(subject), Device.of(None), settings), None


def save_builds() -> contextlib.ExitStack:
    """Save the TIR of every build from now on, until the stack is closed."""
    undo = contextlib.ExitStack()
    undo.callback(forget_all)
    undo.enter_context(SAVE_BUILDS.held())
    return undo
