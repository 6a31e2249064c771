"""A progress bar for long work."""

import contextlib
import contextvars
import io
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

_SHOW_AFTER_S = 1.0
_silent = contextvars.ContextVar("silent", default=False)


@contextlib.contextmanager
def silenced(silent: bool = True) -> Iterator[None]:
    """Show no progress inside the block."""
    token = _silent.set(silent)
    try:
        yield
    finally:
        _silent.reset(token)


@contextlib.contextmanager
def progress(title: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances a bar, which shows after a second and clears itself."""
    with _bar(title, total, "{desc} {percentage:3.0f}% |{bar:20}|") as bar:
        yield lambda step: bar.update(min(step, total - bar.n))


@contextlib.contextmanager
def waiting(title: str) -> Iterator[None]:
    """Show the time that passes, for work that cannot say how far it is."""
    done = threading.Event()
    with _bar(title, None, "{desc} {elapsed}") as bar:

        def count_seconds() -> None:
            while not done.wait(_SHOW_AFTER_S):
                bar.update()

        clock = threading.Thread(target=count_seconds, daemon=True)
        clock.start()
        try:
            yield
        finally:
            done.set()
            clock.join()


class _NotebookLine(io.StringIO):
    """A line of output that can be taken back. Text on stderr would leave a red stripe."""

    _handle: Any = None

    def write(self, text: str) -> int:
        from IPython import display

        line = text.strip()
        shown = {"text/plain": line} if line else {}
        if self._handle:
            self._handle.update(shown, raw=True)
        elif line:
            self._handle = display.display(shown, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        return len(text)


def _bar(title: str, total: float | None, layout: str) -> Any:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    style: dict[str, Any] = {"file": _NotebookLine(), "ascii": False} if in_notebook else {}
    style |= {"delay": _SHOW_AFTER_S, "mininterval": 0.25, "leave": False, "bar_format": layout}
    shown = (in_notebook or sys.stderr.isatty()) and not _silent.get()  # not in logs and pipes
    return tqdm(desc=title, total=total, disable=not shown, **style)
