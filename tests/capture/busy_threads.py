"""Records 200 blocks while other threads run TVM in every way. test_threads.py starts it."""

import gc
import sys
import threading

import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import MACHINE, chain_of_adds, double, is_hooked, kernels, ones, vm_of, warned

sys.setswitchinterval(1e-4)
with rl.record(machine=MACHINE):
    executable = tvm.compile(chain_of_adds(50), "llvm")
    served, own = (tvm.compile(double, "llvm") for _ in range(2))
gc.freeze()  # Each block searches the collector's objects for handles. Ours are made from here on.
vms = [relax.VirtualMachine(executable, tvm.cpu()) for _ in range(4)]
shared, turn = vm_of(chain_of_adds(3)), threading.Lock()
handle, kernel = vms[1]["main"], served["double"]
evaluator = vms[2].time_evaluator("main", tvm.cpu(), number=20)
vms[3].set_instrument(lambda *_: None)
x = ones(16)


def expect(tensor, value):
    assert (tensor.numpy() == value).all()


def run_kernel():
    kernel(ones(64), out := ones(64))
    expect(out, 2)


def run_shared():
    with turn:
        expect(shared["main"](x), 4)


def record_too():
    with rl.record(machine=MACHINE, budget=0):
        expect(vms[3]["main"](x), 51)


WORK = [
    lambda: expect(vms[0]["main"](x), 51),
    lambda: expect(handle(x), 51),
    lambda: evaluator(x),
    lambda: expect(relax.VirtualMachine(executable, tvm.cpu())["main"](x), 51),
    lambda: tuple(n for n in range(1000)),
    run_kernel,
    run_shared,
]
stop, failures = threading.Event(), []


def serve(works, pause_s):
    try:
        while not stop.wait(pause_s):
            for work in works:
                work()
    except BaseException as error:
        failures.append(error)


plans = [(WORK[:1], 0), (WORK[1:3], 0), (WORK[3:], 0), ([record_too], 1)]
threads = [threading.Thread(target=serve, args=plan, daemon=True) for plan in plans]
for thread in threads:
    thread.start()
for _ in range(200):
    with rl.record(machine=MACHINE, budget=0.005) as recording:
        for _ in range(3):
            own(ones(64), ones(64))
        run_shared()
    table = kernels(recording.report)
    assert 3 in table[table.function == "double"].calls.tolist()
    assert not warned(recording.report, "failed"), recording.report.warnings
stop.set()
for thread in threads:
    thread.join()
assert not failures, failures
assert all(not is_hooked(vm) for vm in (*vms[:3], shared))
print("survived")
