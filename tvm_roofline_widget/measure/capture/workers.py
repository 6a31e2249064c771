"""Warns of calls in other processes, which no recording can see."""

import contextlib
import mmap
import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from ...tvm_glue.patches import Patches

FORKED_NOTE = (
    "A forked worker ran TVM code, and its calls were not seen. Make them in this process, or "
    "put `record()` inside the worker."
)
WORKERS_NOTE = (
    "The block had worker processes. If they ran TVM code, their calls were not seen: make them in "
    "this process, or put `record()` inside the worker."
)


class Workers:
    """Those of one recording."""

    def __init__(self) -> None:
        self.unwatched = bool(multiprocessing.active_children())
        """Some were not forked in the block, so we cannot tell what they ran."""
        self.forked = False
        """This is a forked copy of the recording."""
        self.called = mmap.mmap(-1, 1)  # Forked processes share it.

    def takes_call(self) -> bool:
        """Whether a call is made in a forked process. If so, the parent is told."""
        if self.forked:
            self.called[0] = 1
        return self.forked


_recordings: list[Workers] = []


@contextlib.contextmanager
def watching_workers(note: Callable[[str], None]) -> Iterator[Workers]:
    workers = Workers()
    _recordings.append(workers)
    try:
        with _STARTS.held():
            yield workers
    finally:
        _recordings.remove(workers)
    if workers.called[0]:
        note(FORKED_NOTE)
    elif workers.unwatched:
        note(WORKERS_NOTE)


def _after_fork() -> None:
    for workers in _recordings:
        workers.forked = True


def _wrap_start(original: Callable[..., Any]) -> Callable[..., Any]:
    def start(process: Any) -> None:
        original(process)
        if getattr(process._popen, "method", None) != "fork":
            for workers in _recordings:
                workers.unwatched = True

    return start


_STARTS = Patches((BaseProcess, "start", _wrap_start))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
