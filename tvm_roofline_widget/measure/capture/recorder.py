"""Adds the user's calls of VMs and kernels to a Run."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...core.errors import tvm_cause
from ...tvm_glue.callees import Callee, Runnable
from ...tvm_glue.diversion import Unseen
from ...tvm_glue.watched_vm import EmptyCall, EmptyCalls, fingerprinter
from ..machine.disturbance import WaitMeter
from .backlog import UNREADABLE_LOG, Backlog, CallLog
from .build import Build
from .entry_calls import Batch, EntryCalls
from .log_reader import LoggedModule, LogReader
from .nan_outputs import InputSource, NanCheck
from .run import Run
from .saved_arguments import PendingArguments
from .unseen import note_unseen

_MAX_ENTRIES = 1024

PYTHON_HOOK_NOTE = (
    "The native hook cannot load on this platform, so a Python hook timed the VM's calls. "
    "It disturbs kernels that take less than about 20 µs."
)


class Recorder:
    """Hears of each call, from any thread. What takes time is left for `finish`."""

    def __init__(self, keep: Callable[[Callee, Sequence[Any]], PendingArguments] | None) -> None:
        self.on_tick: Callable[[], object] = lambda: None
        self.ignores_call: Callable[[], bool] = lambda: False
        self.inputs: InputSource = "recorded"
        self._unseen: Unseen | None = None
        self._run, self._keep, self._backlog = Run(), keep, Backlog()
        self._fingerprint = fingerprinter()
        self._sources: list[LoggedModule] = []
        self._numbers: weakref.WeakKeyDictionary[Runnable, int] = weakref.WeakKeyDictionary()
        self._libraries: list[Runnable] = []
        self._entries: dict[Hashable, EntryCalls] = {}
        self._logs: list[CallLog] = []
        self._idle: list[CallLog] = []
        self._lock = threading.Lock()
        self._closed = False
        self._meter = WaitMeter()

    def note(self, text: str) -> None:
        self._run.note(text)

    def missed(self, calls: Unseen) -> None:
        self._unseen = calls

    def begin(self, callee: Callee, arguments: Sequence[Any]) -> CallLog | None:
        """Give a log to a call that is about to be made, or None if it is not to be recorded."""
        if self._closed or self.ignores_call():
            return None
        try:
            number = self._numbers.get(callee.runnable)
            number = self.add_source(callee.runnable) if number is None else number
            calls, batch = self._batch(number, callee, arguments)
            try:
                log = self._idle.pop()
            except IndexError:
                log = self._new_log()
            log.begin(callee, calls, batch, number)
        except Exception as error:
            self.note(f"A call of {callee.name!r} could not be recorded: {tvm_cause(error)}.")
            return None
        return log

    def add_source(self, runnable: Runnable, builds: Sequence[Build] | None = None) -> int:
        with self._lock:
            if runnable not in self._numbers:
                self._sources.append(LoggedModule(runnable, builds))
                self._numbers[runnable] = len(self._sources) - 1
                if not runnable.is_vm:  # It stays one source, whichever wrapper is called next.
                    self._libraries.append(runnable)
            return self._numbers[runnable]

    def finish(self) -> Run:
        """Stop listening, and hand the Run over."""
        run, backlog = self._run, self._backlog
        run.cpu_time = self._meter.read()
        with self._lock:
            self._closed = True
            logs, entries = list(self._logs), list(self._entries.values())
        has_vm = any(calls.source.is_vm for calls in entries)
        native = all(log.log.native for log in logs)
        try:
            with run.tolerating(UNREADABLE_LOG):
                for log in logs:
                    log.close()
                backlog.decode()
                empty = EmptyCalls().measure() if has_vm else EmptyCall(0, 0)
                for calls in entries:
                    calls.finish(run, empty, native=native)
                run.history.extend(backlog.latest.history())
            if self._unseen is not None:
                note_unseen(run, self._unseen)
            if has_vm and not native:
                run.note(PYTHON_HOOK_NOTE)
        finally:
            self.discard()
        return run

    def discard(self) -> None:
        """Let go of everything, so that a traceback that holds us holds no tensors."""
        self._closed = True
        for log in self._logs:
            log.log.consume = lambda _: None
        self._idle.clear()
        self._run, self._keep, self._backlog = Run(), None, Backlog()
        self._entries, self._logs, self._idle, self._libraries, self._sources = {}, [], [], [], []

    def _batch(
        self, number: int, callee: Callee, arguments: Sequence[Any]
    ) -> tuple[EntryCalls, Batch]:
        name = callee.name
        if callee.is_invoker:
            name = arguments[0] if arguments and isinstance(arguments[0], str) else name
        key = number, callee.name, name if callee.is_invoker else self._fingerprint(*arguments)
        if (calls := self._entries.get(key)) is None and len(self._entries) >= _MAX_ENTRIES:
            calls = self._entries.get(key := (number, callee.name, None))  # The rest share one.
        if calls is None:
            with self._lock:
                if (calls := self._entries.get(key)) is None:
                    source = self._sources[number]
                    nans = NanCheck(self.inputs, None if source.is_vm else arguments)
                    saved = self._keep(callee, arguments) if self._keep else None
                    calls = self._entries[key] = EntryCalls(name, source, nans, saved)
                    return calls, calls.first
        return calls, calls.next_batch(callee)

    def _new_log(self) -> CallLog:
        reader = LogReader(self._run, self._sources)
        log = CallLog(self._run, reader, self._backlog, self._idle.append)
        log.log.on_tick = self.on_tick
        with self._lock:
            self._logs.append(log)
        return log
