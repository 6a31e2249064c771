"""Small ONNX files, and the command's report on them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels
from tvm_roofline_widget.cli import main
from tvm_roofline_widget.report.files.machine_file import save_machine

F, I64 = "float32", "int64"
FAST = ["--machine", "machine.json", "--budget", "0"]


def node(operator, inputs, output="y", **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def write(nodes, inputs, weights=None, file="m.onnx", **options):
    """`inputs` maps a name to a type and a shape. The output is `y`."""

    def info(name, dtype, shape):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    declared = [info(name, *spec) for name, spec in inputs.items()]
    tensors = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", declared, [info("y", F, None)], tensors)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), file, **options
    )
    return file


def flops(report):
    table = kernels(report)
    return int((table.flops * table.calls).sum())


class Shell:
    def __init__(self, capfd):
        self._capfd = capfd

    def report(self, line):
        assert main([*self._words(line), *FAST, "--json", "r.json"]) == 0, self._capfd.readouterr()
        self._capfd.readouterr()
        return rl.load("r.json")

    def printed(self, line):
        assert main([*self._words(line), "--machine", "machine.json"]) == 0
        return " ".join(self._capfd.readouterr().out.split())

    def refusal(self, line):
        assert main([*self._words(line), *FAST]) == 2
        (message,) = self._capfd.readouterr().err.splitlines()
        return message

    def _words(self, line):
        return line.split() if isinstance(line, str) else line


@pytest.fixture
def shell(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    save_machine(MACHINE, "machine.json")
    return Shell(capfd)
