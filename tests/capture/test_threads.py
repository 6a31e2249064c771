"""Other threads and processes are not harmed, and their calls are seen or warned of."""

import multiprocessing
import os
import threading
import time

import pytest

import tvm_roofline_widget as rl
from tests.models import (
    QUICK,
    Dense,
    calling_out,
    in_new_process,
    is_hooked,
    kernels,
    ones,
    vm_of,
    warned,
)

X, W = ones(4, 32), ones(32, 16)


@pytest.mark.slow
@pytest.mark.latest_only
def test_200_blocks_beside_busy_threads():
    assert in_new_process("tests.capture.busy_threads").split() == ["survived"]


@pytest.mark.parametrize("started", ["before", "inside"])
def test_a_run_that_outlasts_the_block(started):
    inside, go_on, results = threading.Event(), threading.Event(), []

    def wait(x):
        inside.set()
        go_on.wait(60)
        return x

    vm = calling_out(wait)
    thread = threading.Thread(target=lambda: results.append(vm["main"](ones(64))))

    def start():
        thread.start()
        inside.wait(60)

    if started == "before":
        start()
    with rl.record(**QUICK) as recording:
        vm_of(Dense)["main"](X, W)
        if started == "inside":
            start()
    go_on.set()
    thread.join()
    assert (results[0].numpy() == -2).all()
    assert not is_hooked(vm)
    assert kernels(recording.report).calls.to_dict() == {"matmul": 1, "relu": 1}
    assert warned(recording.report, "still running in another thread") == (started == "inside")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("runs_tvm", [True, False])
def test_a_forked_worker(runs_tvm):
    with rl.record(**QUICK) as recording:
        vm = vm_of(Dense)
        vm["main"](X, W)
        work = (lambda: [vm["main"](X, W) for _ in range(9)]) if runs_tvm else os.getpid
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
        vm["main"](X, W)
    assert worker.exitcode == 0
    assert kernels(recording.report).calls.tolist() == [2, 2]
    assert warned(recording.report, "were not seen") == runs_tvm


@pytest.mark.parametrize("started", ["before", "inside"])
@pytest.mark.latest_only
def test_a_worker_that_cannot_tell_us(started):
    worker = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(60,))
    try:
        if started == "before":
            worker.start()
        with rl.record(**QUICK) as recording:
            if started == "inside":
                worker.start()
    finally:
        worker.kill()
        worker.join()
    with pytest.raises(rl.RooflineError, match=r"worker processes.*not seen"):
        _ = recording.report
