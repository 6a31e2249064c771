"""Calls functions in a new process, where a crash or a hang cannot harm the user's.

Not multiprocessing: a fork hangs in TVM's thread pool, and its spawn runs the user's script again.
"""

import contextlib
import math
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

import tvm

from ..core.errors import RooflineError
from ..core.writing import require_room, scratch_folder
from ..tvm_glue.builtins import builtin
from ..tvm_glue.cuda_libraries import use_cuda_wheels
from ..tvm_glue.type_hash import mend_type_hash
from .pickling import receive, send

_Answer = TypeVar("_Answer")

_ANSWER, _BEATS, _OUTPUT = "answer.pickle", "beats", "output"
# TVM imports torch wherever it finds it, which takes seconds. No request holds anything of torch's.
_COMMAND = f"import sys; sys.modules['torch'] = None; from {__name__} import serve; serve()"
GRACE_S = 20.0
_START_S = 600.0
"""Until a request's first heartbeat: for importing TVM, and for loading or compiling code."""
_SHORTEST_POLL_S, _LONGEST_POLL_S = 0.002, 0.05
_ROOM_BYTES = 1 << 20
# Nothing in a kernel sends SIGKILL. The system does, when memory runs out.
_OUT_OF_MEMORY = re.compile("SIGKILL|bad_alloc|MemoryError")
_NO_MEMORY = (
    "A child process {}, which points to a lack of memory: it needs its own copy of the weights "
    "and inputs. Free some memory, or pass real inputs, so that it all runs in this process."
)

_beats: IO[str] | None = None
"""Open only in a child process."""


def heartbeat(doing: str = "") -> None:
    """Tell the parent process, if there is one, that the work goes on. `doing` is one word."""
    if _beats is not None:
        print(doing, file=_beats)


class ChildLostError(RooflineError):
    """The child process crashed or hung."""

    def __init__(self, failure: str, doing: str | None, hung: bool) -> None:
        super().__init__(f"A child process {failure}.")
        self.failure = failure
        """Like "crashed (SIGSEGV)" or "hung for 20 s"."""
        self.doing = doing
        """The last word of its heartbeats."""
        self.hung = hung


class OutOfTimeError(Exception):
    """The caller's deadline came before the answer."""


class Resident:
    """An argument of which the child builds its own copy, and keeps it while requests pass it."""

    def pack(self, folder: Path) -> Callable[[], object]:
        """The function that builds that copy. It may leave files in `folder` to read there."""
        return type(self)


class _ResidentSlot(NamedTuple):
    key: int
    build: Callable[[], object] | None
    """None if the child has it already."""


class ChildProcess(contextlib.AbstractContextManager["ChildProcess"]):
    """Serves one request after another. Once it is stopped or lost, the next starts a new one."""

    def __init__(self, threads: int | None = None) -> None:
        """`threads` is the size of its thread pool, by default that of this process."""
        self._threads = threads
        self._resources = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._residents: list[Resident] = []

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Start it now, so that it imports TVM while this process does other work."""
        if self.is_running:
            return
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        threads = self._threads or tvm.runtime.num_threads()
        settings = {"TVM_NUM_THREADS": str(threads), "PYTHONPATH": path}
        with contextlib.ExitStack() as resources:
            self._folder = folder = resources.enter_context(scratch_folder())
            (folder / _BEATS).touch()
            with (folder / _OUTPUT).open("wb") as output:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _COMMAND],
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
        self,
        function: Callable[..., _Answer],
        *arguments: Any,
        limit_s: float,
        deadline: float = math.inf,
    ) -> _Answer:
        """Call `function(*arguments)` there. A RooflineError there is raised again here.

        It counts as hung after `limit_s` and a grace with no heartbeat. `deadline` is by
        `time.monotonic`.
        """
        self.start()
        try:
            request = function, self._with_slots(arguments)
            answer, error = self._exchange(request, GRACE_S + limit_s, deadline)
        except BaseException:
            with self._resources:  # The scratch folder explains an OSError.
                raise
        if error is not None:
            starved = _OUT_OF_MEMORY.search(error)
            raise RooflineError(_NO_MEMORY.format(f"failed ({starved[0]})") if starved else error)
        return cast(_Answer, answer)

    def _with_slots(self, arguments: Sequence[Any]) -> list[Any]:
        def slot(resident: Resident) -> _ResidentSlot:
            if resident in self._residents:
                return _ResidentSlot(id(resident), None)
            return _ResidentSlot(id(resident), resident.pack(Path(tempfile.mkdtemp(dir=folder))))

        folder = self._folder
        sent = [slot(each) if isinstance(each, Resident) else each for each in arguments]
        self._residents = [each for each in arguments if isinstance(each, Resident)]
        return sent

    def _exchange(self, request: object, limit_s: float, deadline: float) -> tuple[Any, str | None]:
        child, folder = self._process, self._folder
        assert child is not None and child.stdin is not None
        heard = earlier = (folder / _BEATS).stat().st_size
        with contextlib.suppress(BrokenPipeError):  # Its exit status says why.
            send(request, child.stdin)
        sent = last_heard = time.monotonic()
        while not (folder / _ANSWER).exists():
            now, allowed_s = time.monotonic(), _START_S if heard == earlier else limit_s
            if child.poll() is not None:
                output = (folder / _OUTPUT).read_text(errors="replace")
                raise self._loss(_crash(child.returncode, output), earlier, hung=False)
            if now > deadline:
                raise OutOfTimeError
            if (size := (folder / _BEATS).stat().st_size) != heard:
                heard, last_heard = size, now
            elif now > last_heard + allowed_s:
                raise self._loss(f"hung for {allowed_s:.0f} s", earlier, hung=True)
            time.sleep(min(_SHORTEST_POLL_S + (now - sent) / 10, _LONGEST_POLL_S))
        answer, error = pickle.loads((folder / _ANSWER).read_bytes())
        (folder / _ANSWER).unlink()
        if error is not None:
            require_room(folder, _ROOM_BYTES)  # Else that is the cause.
        return answer, error

    def _loss(self, failure: str, beats_before: int, *, hung: bool) -> RooflineError:
        require_room(self._folder, _ROOM_BYTES)
        if _OUT_OF_MEMORY.search(failure):
            return RooflineError(_NO_MEMORY.format(failure))
        words = (self._folder / _BEATS).read_bytes()[beats_before:].decode().split()
        return ChildLostError(failure, words[-1] if words else None, hung)

    def _kill(self, child: "subprocess.Popen[bytes]") -> None:
        self._process, self._residents = None, []
        child.kill()
        assert child.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()
        child.wait()


def _crash(status: int, output: str) -> str:
    last_words = " ".join(output.strip().splitlines()[-1:])
    if status < 0 and not _OUT_OF_MEMORY.search(last_words):
        return f"crashed ({signal.Signals(-status).name})"
    return f"crashed ({last_words or status})"


def serve() -> None:
    """The child's side: answer the requests on standard input, in files in this folder."""
    global _beats
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """The parent holds the pipe open for as long as it lives, so this ends a hung call too."""
        try:
            with os.fdopen(sys.stdin.fileno(), "rb", closefd=False) as pipe:
                while True:
                    requests.put(receive(pipe))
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
    folder, residents = Path.cwd(), dict[int, object]()
    _beats = (folder / _BEATS).open("w", buffering=1)
    while True:
        (folder / "draft").write_bytes(pickle.dumps(_answer(residents, *requests.get())))
        (folder / "draft").replace(folder / _ANSWER)


def _answer(
    residents: dict[int, object], function: Callable[..., object], arguments: list[Any]
) -> tuple[object, str | None]:
    """The function's result, or the text of its RooflineError."""
    slots = [each for each in arguments if isinstance(each, _ResidentSlot)]
    for key in residents.keys() - {slot.key for slot in slots}:
        del residents[key]
    # The VM's pool would keep the storage of every earlier model and size.
    builtin("memory_manager.clear")()
    residents |= {slot.key: slot.build() for slot in slots if slot.build}
    given = [residents[each.key] if isinstance(each, _ResidentSlot) else each for each in arguments]
    try:
        return function(*given), None
    except RooflineError as refusal:
        return None, str(refusal)
