"""Profiles the libraries of a folder in a process that has compiled nothing, and saves reports."""

import os
import sys

import numpy as np
import tvm
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tvm_roofline_widget as rl
from tests.llama import Server
from tests.models import MACHINE, QUICK, ones
from tvm_roofline_widget.report.files.machine_file import save_machine

CELL = """%%roofline --quiet --machine machine.json --budget 0.05
vm = tvm.relax.VirtualMachine(earlier, tvm.cpu())
vm["forward"](x)
tvm.runtime.load_module("kernels.so")["double"](a, a)
"""


def main(folder):
    os.chdir(folder)
    save_machine(MACHINE, "machine.json")
    earlier = tvm.runtime.load_module("model.so")
    rl.profile("model.so", np.ones((5, 8), "float32"), **QUICK).save("profile.json")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.user_ns.update(tvm=tvm, earlier=earlier, x=ones(7, 8), a=ones(64))
    shell.run_cell("%load_ext tvm_roofline_widget").raise_error()
    shell.run_cell(CELL).raise_error()
    shell.user_ns["_roofline"].save("magic.json")
    weights = [tvm.runtime.tensor(array) for array in np.load("weights.npz").values()]
    server = Server(tvm.runtime.load_module("llama.so"), weights)
    serve(server).save("llama.json")


def serve(server):
    with rl.record(**QUICK) as recording:
        server.prefill([1, 2, 3, 4, 5])
        for _ in range(3):
            server.decode()
    return recording.report


if __name__ == "__main__":
    main(sys.argv[1])
