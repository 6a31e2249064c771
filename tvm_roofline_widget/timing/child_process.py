"""Calls a function in a new process, where a crash or a hang cannot harm the user's.

Not multiprocessing: a fork hangs in TVM's thread pool, and its spawn runs the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import tvm

from ..base.errors import RooflineError

_Answer = TypeVar("_Answer")
# Tells the parent that the work goes on, and with what: one word.
Heartbeat = Callable[[str], object]

_REQUEST, _ANSWER, _BEATS, _OUTPUT = "job.pickle", "answer.pickle", "beats", "output"
GRACE_S = 20.0
_START_S = 600.0
"""Until the first heartbeat: for importing TVM and compiling."""


class ChildLostError(RooflineError):
    """The child crashed or hung."""

    def __init__(self, failure: str, last_heartbeat: str | None) -> None:
        super().__init__(f"A child process {failure}.")
        self.failure = failure
        """Like "crashed (SIGSEGV)" or "hung for 20 s"."""
        self.last_heartbeat = last_heartbeat


def call_in_child(work: Callable[[Heartbeat], _Answer], limit_s: float) -> _Answer:
    """`work(heartbeat)`. It counts as hung after `limit_s` and a grace of silence.

    A RooflineError there is raised again here.
    """
    with tempfile.TemporaryDirectory(prefix="tvm-roofline-") as name:
        folder = Path(name)
        (folder / _REQUEST).write_bytes(pickle.dumps(work))
        (folder / _BEATS).touch()
        if failure := _run(folder, GRACE_S + limit_s):
            beats = (folder / _BEATS).read_text().split()
            raise ChildLostError(failure, beats[-1] if beats else None)
        answer, error = pickle.loads((folder / _ANSWER).read_bytes())
    if error is not None:
        raise RooflineError(error)
    return cast(_Answer, answer)


def _run(folder: Path, limit_s: float) -> str | None:
    """What went wrong, if anything."""
    threads, path = str(tvm.runtime.num_threads()), os.pathsep.join(map(os.path.abspath, sys.path))
    with (
        (folder / _OUTPUT).open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(folder)],
            cwd=folder,
            env=os.environ | {"TVM_NUM_THREADS": threads, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        ) as child,
    ):
        try:
            heard, deadline = 0, time.monotonic() + _START_S
            while child.poll() is None:
                time.sleep(0.05)
                if (size := (folder / _BEATS).stat().st_size) != heard:
                    heard, deadline = size, time.monotonic() + limit_s
                elif time.monotonic() > deadline:
                    return f"hung for {limit_s if heard else _START_S:.0f} s"
        finally:
            child.kill()
    if child.returncode < 0:
        return f"crashed ({signal.Signals(-child.returncode).name})"
    last_words = (folder / _OUTPUT).read_text(errors="replace").strip().splitlines()[-1:]
    return f"crashed ({' '.join(last_words) or child.returncode})" if child.returncode else None


def _serve(folder: Path) -> None:
    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # The parent holds it open for as long as it lives.
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    work = pickle.loads((folder / _REQUEST).read_bytes())
    answer = error = None
    with (folder / _BEATS).open("w", buffering=1) as beats:
        try:
            answer = work(lambda word: print(word, file=beats))
        except RooflineError as refusal:
            error = str(refusal)
    (folder / _ANSWER).write_bytes(pickle.dumps((answer, error)))
    os._exit(0)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
