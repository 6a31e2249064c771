"""The Python side of "Try the fix". js/src/link.ts is the other side."""

import collections
import contextlib
import functools
import signal
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from IPython.core.getipython import get_ipython

from ..core.changes import ComparisonData
from ..core.errors import RooflineError, tvm_cause
from ..core.progress import silenced
from ..core.words import duration, percent, printable
from .changes import shifts
from .marks import mark

_KEPT_FIXERS = 8
_PENDING = ("waiting", "running")
_GONE = "Python no longer holds this report. Profile the model again, and try the fix there."


class Fix(NamedTuple):
    """A schedule that won."""

    comparison: ComparisonData
    saving: str
    """What the whole run would gain, as a sentence."""
    code: str


@dataclass(frozen=True, eq=False)
class Fixer:
    """A report's means to try the fix on its rows."""

    names: Collection[str]
    attempt: Callable[[str, Callable[[str], object]], Fix | None]
    """Takes one of `names`, and a function to tell its progress to."""


_latest: collections.deque[Fixer] = collections.deque(maxlen=_KEPT_FIXERS)
"""Widgets live until the kernel stops. They keep only so many reports that the user has dropped."""


class Trials:
    """One widget's trials. `send` reaches all of its views, in every browser."""

    def __init__(self, fixer: Fixer, send: Callable[[dict[str, Any]], object]) -> None:
        self._fixer, self._send = weakref.ref(fixer), send
        self._states: dict[str, dict[str, Any]] = {}
        self._in_order = threading.Lock()
        if fixer not in _latest:
            _latest.append(fixer)

    def hear(self, message: Any) -> None:
        """Answer a view: {"ask": "state"} as it opens, or {"ask": "try", "name": …} on a click."""
        ask, fixer = message.get("ask") if isinstance(message, dict) else None, self._fixer()
        if ask == "state":
            with self._in_order:
                names = list(fixer.names) if fixer else []
                self._send({"names": names, "trials": dict(self._states)})
        elif ask == "try" and isinstance(name := message.get("name"), str):
            state = self._states.get(name)
            if state and state["stage"] in (*_PENDING, "won"):
                with self._in_order:
                    self._send({"trials": {name: self._states[name]}})
            elif fixer is None:
                self._tell(name, "failed", _GONE)
            elif name in fixer.names:
                self._tell(name, "waiting", "Waiting for Python to finish its other work…")
                _between_cells(functools.partial(self._try, fixer, name))

    def _try(self, fixer: Fixer, name: str) -> None:
        on_progress = functools.partial(self._tell, name, "running")
        try:
            with _interruptible(), silenced():
                on_progress("Building schedules…")
                fix = fixer.attempt(name, on_progress)
            if fix is None:
                self._tell(name, "lost", "No schedule of our rules beat the kernel as it is.")
            else:
                self._tell(name, "won", **_described(fix))
        except KeyboardInterrupt:
            self._tell(name, "failed", "It was interrupted.")
        except RooflineError as error:
            self._tell(name, "failed", str(error))
        except Exception as error:
            self._tell(name, "failed", f"It failed ({type(error).__name__}: {tvm_cause(error)}).")

    def _tell(self, name: str, stage: str, text: str, **more: Any) -> None:
        with self._in_order:
            self._states[name] = state = {"stage": stage, "text": printable(text), **more}
            self._send({"trials": {name: state}})


def _described(fix: Fix) -> dict[str, Any]:
    (old,), (new,) = fix.comparison.before.rows, fix.comparison.after.rows
    share = "" if new.efficiency_pct is None else f", {percent(new.efficiency_pct)} of its roof"
    times = f"Timed alone, a call goes from {duration(old.time_us)} to {duration(new.time_us)}"
    shift, place = shifts(fix.comparison)[0], mark(new)
    return {
        "text": f"{times}{share}. {fix.comparison.trial_verdict} {fix.saving}".strip(),
        "verdict": shift.verdict,
        "tone": shift.tone,
        "warnings": [printable(warning) for warning in fix.comparison.warnings],
        "mark": place and asdict(place),
        "code": fix.code,
    }


def _between_cells(work: Callable[[], object]) -> None:
    """Run `work` on the thread that runs cells, when that is free.

    JupyterLab's messages arrive on a thread of their own, even during a cell. Beside a cell, our
    times would be wrong, and so would those of a `%%roofline` in it.
    """
    loop = getattr(getattr(get_ipython(), "kernel", None), "io_loop", None)
    if loop is None:
        work()
    else:
        loop.add_callback(work)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Let the stop button end the block. Between cells, a Jupyter kernel ignores it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
