"""Spares TVM a minute of searching when it first schedules a kernel for tensor cores."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
from collections.abc import Iterator

_WITHOUT_A_FILE = (
    "<ast>",
    "<frozen importlib._bootstrap>",
    "<frozen importlib._bootstrap_external>",
)


@contextlib.contextmanager
def quick_tvmscript() -> Iterator[None]:
    """Tell `inspect` in advance which frames belong to no module.

    dlight imports hundreds of intrinsics, and `T.prim_func` calls `inspect.stack()` for each. For
    every frame with no file, that goes through all loaded modules, finds none, and forgets.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = [
        frame.f_code.co_filename
        for frame in frames
        if frame.f_code.co_filename != frame.f_globals.get("__file__")
    ]
    known = getattr(inspect, "modulesbyfile", {})
    added = {name: "" for name in (*_WITHOUT_A_FILE, *ours) if name not in known}
    known.update(added)
    try:
        yield
    finally:
        for name in added:
            known.pop(name, None)
