"""Real TVM RPC servers and trackers on 127.0.0.1, for any test that needs a remote device.

Importing TVM takes longer than most tests. So one process does that, and forks each server.
"""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from typing import NamedTuple

import psutil
import tvm_ffi
from tvm import rpc
from tvm.rpc.server import PopenRPCServerState
from tvm.rpc.tracker import PopenTrackerServerState

HOST = "127.0.0.1"
# Away from TVM's usual ports, where a developer may have a server of their own.
PORTS = {"port": 19300, "port_end": 19900}


class Running(NamedTuple):
    process: psutil.Process
    port: int


def server(*, threads=None, without=(), env=None, **options):
    """A context with a running server, which serves one session at a time.

    `without` names global functions that its runtime lacks, and `env` adds to its environment.
    """
    variables = dict(env or {}) | ({"TVM_NUM_THREADS": str(threads)} if threads else {})
    return _forked("server", variables, without, options)


def connect(running):
    return rpc.connect(HOST, running.port)


def processes(running):
    """The server's process and its children, for a test to kill or freeze."""
    return [running.process, *running.process.children(recursive=True)]


@contextlib.contextmanager
def session(**options):
    """Yield a session with a new server. The options are those of `server`."""
    with server(**options) as running:
        yield connect(running)


@contextlib.contextmanager
def tracker(key="board", **options):
    """Yield a connection to a new tracker that has one server; `.request(key)` gives a session."""
    with (
        _forked("tracker", {}, (), {}) as started,
        server(key=key, tracker_addr=(HOST, started.port), **options),
        contextlib.closing(rpc.connect_tracker(HOST, started.port)) as connection,
    ):
        yield connection


@functools.cache
def _parent():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, __file__], text=True, **pipes)


@contextlib.contextmanager
def _forked(kind, variables, without, options):
    request = json.dumps([kind, os.environ | variables, without, options])
    print(request, file=_parent().stdin, flush=True)
    pid, port = json.loads(_parent().stdout.readline())
    assert port, f"The {kind} did not start."
    running = Running(psutil.Process(pid), port)
    try:
        yield running
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in processes(running):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def _start(kind, environment, without, options):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.environ.clear()
    os.environ.update(environment)
    for name in without:
        tvm_ffi.remove_global_func(name)
    if "tracker_addr" in options:
        options["tracker_addr"] = tuple(options["tracker_addr"])
    start = PopenRPCServerState if kind == "server" else PopenTrackerServerState
    return start(HOST, **PORTS, silent=True, **options)


def _fork_on_request():
    """Answer each line with the id and port of a new process, which ends when this one does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    answers, parent = os.fdopen(os.dup(1), "w"), os.getpid()
    os.dup2(2, 1)  # What a server prints is no answer.
    for line in sys.stdin:
        if os.fork():
            continue
        started = None
        try:
            started = _start(*json.loads(line))
        finally:
            print(json.dumps([os.getpid(), started and started.port]), file=answers, flush=True)
            while started and os.getppid() == parent:
                time.sleep(0.5)
            os._exit(0)


if __name__ == "__main__":
    _fork_on_request()
