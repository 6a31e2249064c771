"""One line that says what is being waited for, and for how long."""

import contextlib
import contextvars
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any

_TICK_S = 1.0
_NEARLY_DONE = 0.99


@dataclass
class _Phase:
    title: str
    start: float
    done: float | None = None
    """The share of its work, if it can tell."""


class _StatusLine:
    """Shows the innermost stage. A stage only leaves word here; the line's thread does the rest."""

    def __init__(self, write: Callable[[str], object], watch: Callable[[], str]) -> None:
        self.stages: list[_Phase] = []
        self._write, self._watch = write, watch
        self._closed = threading.Event()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        # A notebook finds the cell that an output belongs to by the context.
        clock = threading.Thread(target=contextvars.copy_context().run, args=[self._tick])
        clock.daemon = True
        token = _line.set(self)
        try:
            clock.start()
            yield
        finally:
            _line.reset(token)
            self._closed.set()
            if clock.is_alive():
                clock.join()

    def _tick(self) -> None:
        began = ticked = monotonic()
        stage = watched = _Phase("", began)
        while not self._closed.wait(_TICK_S):
            # An inner stage's time is its own.
            if (title := self._watch()) != watched.title or stage is not watched:
                watched = _Phase(title, ticked)
            stage, ticked = [watched, *self.stages][-1], monotonic()
            self._write(_describe(stage, ticked, began))
        if watched.title:
            self._write("")


_silent = contextvars.ContextVar("silent", default=False)
_line: contextvars.ContextVar[_StatusLine | None] = contextvars.ContextVar("line", default=None)


@contextlib.contextmanager
def silenced(silent: bool = True) -> Iterator[None]:
    """Show no progress inside the block."""
    token = _silent.set(silent)
    try:
        yield
    finally:
        _silent.reset(token)


@contextlib.contextmanager
def waiting(title: str) -> Iterator[_Phase]:
    """Name a stage of our own work. Stages nest, and share the line of the outermost."""
    stage = _Phase(title, monotonic())
    with contextlib.ExitStack() as stack:
        if not _line.get() and not _silent.get() and (write := _writer()):
            stack.enter_context(_StatusLine(write, lambda: title).shown())
        if line := _line.get():
            line.stages.append(stage)
            stack.callback(line.stages.remove, stage)
        yield stage


@contextlib.contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """A stage that knows how far it is: yields a function that takes each step of `total`."""
    with waiting(title) as stage:

        def advance(step: float) -> None:
            stage.done = min(_NEARLY_DONE, (stage.done or 0) + step / total) if total else None

        yield advance


@contextlib.contextmanager
def watching(title: Callable[[], str]) -> Iterator[None]:
    """Show the line while the user's own code runs; `title` is asked for its stage every second.

    The line takes its place at once, so that it never cuts a line of theirs in two. A terminal has
    no such place, and shows only our own stages.
    """
    if _line.get() or _silent.get() or not _in_notebook():
        yield
        return
    output = _NotebookOutput()
    output.write("")
    with _StatusLine(output.write, title).shown():
        yield


def _describe(stage: _Phase, now: float, began: float) -> str:
    own, whole = round(now - stage.start), round(now - began)
    share = "" if stage.done is None else f", {stage.done:.0%}"
    return f"{stage.title}{share}: {own} s" + (f" ({whole} s in all)" if whole > own else "")


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _writer() -> Callable[[str], object] | None:
    """Choose how to show the line: None in logs and pipes, which get none."""
    if _in_notebook():
        return _NotebookOutput().write
    terminal = sys.stderr
    if not terminal.isatty():
        return None
    return lambda text: print(f"\r\x1b[K{text}", end="", file=terminal, flush=True)


class _NotebookOutput:
    """An output that can be taken back. Text on stderr would leave a red stripe."""

    def __init__(self) -> None:
        from IPython.core.getipython import get_ipython

        # Kept, since `capture_output` in the user's code puts its own in the shell.
        shell: Any = get_ipython()
        self._publish = shell.display_pub.publish
        self._id, self._placed = uuid.uuid4().hex, False

    def write(self, text: str) -> None:
        data = {"text/plain": text}  # Even if empty: nbconvert warns of an output with no data.
        self._publish(data, transient={"display_id": self._id}, update=self._placed)
        self._placed = True
