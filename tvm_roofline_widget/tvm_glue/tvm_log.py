"""Keeps TVM's own warnings out of a cell. Its C++ writes to standard error, and has no setting."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .patches import SharedContext

_WARNING = re.compile(rb"\[\d\d:\d\d:\d\d\] \S+\.(?:cc|h):\d+: Warning: .*\n")
_POLL_S = 0.1


def _pass_on(held: BinaryIO, stderr: BinaryIO, done: threading.Event) -> None:
    """Copy all but the warnings as it comes. TVM writes each of those at once."""
    last = False
    while not last:
        last = done.wait(_POLL_S)
        with contextlib.suppress(OSError):
            stderr.write(_WARNING.sub(b"", held.read()))


@contextlib.contextmanager
def _filtered() -> Iterator[None]:
    """A file stands in for standard error, since a full pipe would block TVM."""
    with contextlib.ExitStack() as undo:
        # There may be no standard error, or no room for a file.
        with contextlib.suppress(OSError):
            stderr = undo.enter_context(os.fdopen(os.dup(2), "wb", buffering=0))
            folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
            path = Path(undo.enter_context(folder)) / "stderr"
            written, held = (undo.enter_context(path.open(mode)) for mode in ("ab", "rb"))
            done = threading.Event()
            copier = threading.Thread(target=_pass_on, args=(held, stderr, done), daemon=True)
            copier.start()
            undo.callback(copier.join)
            undo.callback(done.set)
            undo.callback(os.dup2, stderr.fileno(), 2)
            os.dup2(written.fileno(), 2)
        yield


without_tvm_log = SharedContext(_filtered).held
"""Drops the warnings that TVM logs in the block, and nothing else that is written."""
