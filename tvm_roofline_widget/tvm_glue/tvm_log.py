"""Keeps TVM's own log out of a cell. Its C++ writes to standard error, and has no setting."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator

from .patches import SharedContext

_LOG_LINE = re.compile(rb"\[\d\d:\d\d:\d\d\] \S+\.(?:cc|h):\d+: .*\n")


@contextlib.contextmanager
def _filtered() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):  # There is no standard error, or no room for a file.
            stderr = undo.enter_context(os.fdopen(os.dup(2), "wb"))
            held = undo.enter_context(tempfile.TemporaryFile())

            @undo.callback
            def pass_on_the_rest() -> None:
                os.dup2(stderr.fileno(), 2)
                held.seek(0)
                stderr.write(_LOG_LINE.sub(b"", held.read()))

            os.dup2(held.fileno(), 2)
        yield


without_tvm_log = SharedContext(_filtered).held
"""Drops the lines that TVM logs in the block. Whatever else is written follows at its end."""
