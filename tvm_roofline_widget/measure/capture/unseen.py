"""Says which calls a recording could not see, and why."""

from ...core.words import listed, plural
from ...tvm_glue.diversion import Unseen, can_divert
from ...tvm_glue.held_handles import registered_handles
from .run import Run

_REGISTERED = (
    "is a compiled function that is registered as a global one. On this platform, calls through "
    '`tvm.get_global_func` are not seen: call it by its own handle, as in `vm["main"](x)`.'
)


def note_unseen(run: Run, unseen: Unseen) -> None:
    if unseen.foreign_calls:
        run.note(
            f"We missed {plural(unseen.foreign_calls, 'call')} that C++ made on a thread of its "
            "own. Recording there would wait for Python, which may be waiting for that thread. "
            "Make such calls on a thread that Python started."
        )
    if unseen.builtin_calls:
        runs = [
            f"{plural(n, 'run') if n else 'runs'} of {name!r}" for name, n in unseen.runs.items()
        ]
        run.note(
            f"We missed {listed(runs) if runs else 'the calls of a Relax VM'}, whose kernels "
            "have no rows. We cannot hook a VM that C++ runs by itself, as an engine does, or a "
            "run that began before the block. To profile the model, call it from Python: "
            '`relax.VirtualMachine(executable, device)["main"](x)`.'
        )
    if not can_divert():
        called = {stats.function for stats in run.rows}
        run.note_about([name for name in registered_handles() if name not in called], _REGISTERED)
