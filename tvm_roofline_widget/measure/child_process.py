"""Calls functions in a new process, where a crash or a hang cannot harm the user's.

Not multiprocessing: a fork hangs in TVM's thread pool, and its spawn runs the user's script again.
"""

import contextlib
import io
import math
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, cast

import tvm

from ..core.errors import RooflineError
from ..core.work import TensorSpec
from ..core.writing import require_room, scratch_folder
from ..tvm_glue.cuda_libraries import use_cuda_wheels
from ..tvm_glue.tensors import address_of, memory_at
from ..tvm_glue.type_hash import mend_type_hash

_Answer = TypeVar("_Answer")
_Server = TypeVar("_Server")
# Tells the parent that the work goes on, and with what: one word.
Heartbeat = Callable[[str], object]

_ANSWER, _BEATS, _OUTPUT = "answer.pickle", "beats", "output"
GRACE_S = 20.0
_START_S = 600.0
"""Until the first heartbeat: for importing TVM and compiling."""
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.002, 0.05
_ROOM_BYTES = 1 << 20
# Nothing in a kernel sends SIGKILL. The system does, when memory runs out.
_OUT_OF_MEMORY = re.compile("SIGKILL|bad_alloc|MemoryError")
_NO_MEMORY = (
    "A child process {}, which points to a lack of memory: it needs its own copy of the weights "
    "and inputs. Free some memory, or pass real inputs, so that it all runs in this process."
)


class ChildLostError(RooflineError):
    """The child crashed or hung."""

    def __init__(self, failure: str, last_heartbeat: str | None) -> None:
        super().__init__(f"A child process {failure}.")
        self.failure = failure
        """Like "crashed (SIGSEGV)" or "hung for 20 s"."""
        self.last_heartbeat = last_heartbeat


class OutOfTimeError(Exception):
    """The caller's deadline came before the answer."""


@dataclass(frozen=True, eq=False)
class Streamed:
    """A tensor that goes down the pipe as it lies in memory, and becomes a TVM tensor there."""

    spec: TensorSpec
    address: int
    owner: object
    """What keeps that memory."""


class ChildProcess(Generic[_Server]):
    """Serves one request after another, by the object that `setup(heartbeat)` makes there.

    Once it is stopped or lost, the next request starts a new process, with a new such object.
    """

    def __init__(self, setup: Callable[[Heartbeat], _Server]) -> None:
        self._setup = setup
        self._resources = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Let it import TVM while this process does other work."""
        if self._process is not None:
            return
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        settings = {"TVM_NUM_THREADS": str(tvm.runtime.num_threads()), "PYTHONPATH": path}
        with contextlib.ExitStack() as resources:
            self._folder = folder = resources.enter_context(scratch_folder())
            (folder / _BEATS).touch()
            with (folder / _OUTPUT).open("wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", __name__, str(folder)],
                    cwd=folder,
                    env=os.environ | settings,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                )
            resources.callback(self._kill, self._process)
            self._resources = resources.pop_all()

    def stop(self) -> None:
        self._resources.close()

    def call(
        self, request: Callable[[_Server], _Answer], limit_s: float, deadline: float = math.inf
    ) -> _Answer:
        """`request(that object)`. It counts as hung after `limit_s` and a grace of silence.

        A RooflineError there is raised again here. `deadline` is by `time.monotonic`.
        """
        self.start()
        try:
            answer, error = self._exchange(request, GRACE_S + limit_s, deadline)
        except BaseException:
            with self._resources:  # The scratch folder explains an OSError.
                raise
        if error is not None:
            starved = _OUT_OF_MEMORY.search(error)
            raise RooflineError(_NO_MEMORY.format(f"failed ({starved[0]})") if starved else error)
        return cast(_Answer, answer)

    def _exchange(self, request: object, limit_s: float, deadline: float) -> tuple[Any, str | None]:
        folder = self._folder
        if failure := self._wait_for(request, limit_s, deadline):
            require_room(folder, _ROOM_BYTES)  # Else that is the cause.
            if _OUT_OF_MEMORY.search(failure):
                raise RooflineError(_NO_MEMORY.format(failure))
            beats = (folder / _BEATS).read_text().split()
            raise ChildLostError(failure, beats[-1] if beats else None)
        answer, error = pickle.loads((folder / _ANSWER).read_bytes())
        (folder / _ANSWER).unlink()
        if error is not None:
            require_room(folder, _ROOM_BYTES)
        return answer, error

    def _wait_for(self, request: object, limit_s: float, deadline: float) -> str | None:
        """What went wrong, if anything."""
        child, folder = self._process, self._folder
        assert child is not None and child.stdin is not None
        heard = (folder / _BEATS).stat().st_size
        with contextlib.suppress(BrokenPipeError):  # Its exit status says why.
            _send((self._setup, request), child.stdin)
        allowed_s = limit_s if heard else _START_S
        sent = last_heard = time.monotonic()
        while not (folder / _ANSWER).exists():
            now = time.monotonic()
            if child.poll() is not None:
                return _crash(child.returncode, (folder / _OUTPUT).read_text(errors="replace"))
            if now > deadline:
                raise OutOfTimeError
            if (size := (folder / _BEATS).stat().st_size) != heard:
                heard, last_heard, allowed_s = size, now, limit_s
            elif now > last_heard + allowed_s:
                return f"hung for {allowed_s:.0f} s"
            time.sleep(min(_SHORTEST_POLL_S + (now - sent) / 10, _LONGEST_POLL_S))
        return None

    def _kill(self, child: "subprocess.Popen[bytes]") -> None:
        self._process = None
        child.kill()
        assert child.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()
        child.wait()


def call_in_child(work: Callable[[Heartbeat], _Answer], limit_s: float) -> _Answer:
    """`work(heartbeat)`, in a process of its own."""
    child = ChildProcess(_heartbeat_alone)
    try:
        return child.call(work, limit_s)
    finally:
        child.stop()


def _heartbeat_alone(heartbeat: Heartbeat) -> Heartbeat:
    return heartbeat


def _send(work: object, pipe: IO[bytes]) -> None:
    """The pickle, and then the bytes of its tensors, of which no copy is made."""
    tensors: dict[Streamed, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: object) -> object:
            if not isinstance(obj, Streamed):
                return None
            return tensors.setdefault(obj, len(tensors)), obj.spec

    Pickler(pipe).dump(work)
    for tensor in tensors:
        pipe.write(memory_at(tensor.address, tensor.spec))
    pipe.flush()


def _receive(pipe: io.BufferedIOBase) -> Any:
    tensors: dict[int, tuple[Any, TensorSpec]] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Any:
            number, spec = pid
            if number not in tensors:
                tensors[number] = tvm.runtime.empty(spec.shape, spec.dtype), spec
            return tensors[number][0]

    work = Unpickler(pipe).load()
    for tensor, spec in tensors.values():
        pipe.readinto(memory_at(address_of(tensor), spec))
    return work


def _crash(status: int, output: str) -> str:
    last_words = " ".join(output.strip().splitlines()[-1:])
    if status < 0 and not _OUT_OF_MEMORY.search(last_words):
        return f"crashed ({signal.Signals(-status).name})"
    return f"crashed ({last_words or status})"


def _serve(folder: Path) -> None:
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """The parent holds the pipe open for as long as it lives, so this ends a hung call too."""
        try:
            with os.fdopen(sys.stdin.fileno(), "rb", closefd=False) as pipe:
                while True:
                    requests.put(_receive(pipe))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    mend_type_hash()
    use_cuda_wheels()
    threading.Thread(target=listen, daemon=True).start()
    server = None
    with (folder / _BEATS).open("w", buffering=1) as beats:
        while True:
            setup, request = requests.get()
            answer = error = None
            try:
                server = server or setup(lambda word: print(word, file=beats))
                answer = request(server)
            except RooflineError as refusal:
                error = str(refusal)
            draft = folder / "draft"
            draft.write_bytes(pickle.dumps((answer, error)))
            draft.replace(folder / _ANSWER)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
