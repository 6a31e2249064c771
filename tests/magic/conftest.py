import re
import sys
from dataclasses import dataclass

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

from tests.models import MACHINE
from tvm_roofline_widget.report.files.machine_file import save_machine

SETUP = """
import numpy as np, tvm
from tvm import relax
from tvm.script import ir as I, relax as R, tirx as T
from tests.models import Dense, double, matmul, ones, vm_of
x, w = ones(4, 32), ones(32, 16)
"""


@dataclass
class Outcome:
    value: object
    error: BaseException | None
    stdout: str
    stderr: str
    shown: list


class Notebook:
    """A real IPython shell with the extension loaded. FAST in a cell stands for quick settings."""

    def __init__(self, shell, fast):
        self.shell, self.names, self._fast = shell, shell.user_ns, fast

    def run(self, cell):
        with capture_output(display=False) as captured:
            shown = []
            self.shell.display_pub.publish = lambda data, **_: shown.append(data)
            result = self.shell.run_cell(cell.replace("FAST", self._fast), store_history=True)
        error = result.error_in_exec or result.error_before_exec
        stdout = re.sub(r"\x1b\[[0-9;]*m", "", captured.stdout)
        return Outcome(result.result, error, stdout, captured.stderr, shown)

    def ok(self, cell):
        outcome = self.run(cell)
        assert outcome.error is None, outcome.stdout + outcome.stderr
        return outcome


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    save_machine(MACHINE, "machine.json")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    notebook = Notebook(shell, "--machine machine.json --budget 0.02")
    notebook.ok("%load_ext tvm_roofline_widget")
    notebook.ok(SETUP)
    yield notebook
    shell.extension_manager.unload_extension("tvm_roofline_widget")
    shell.reset(new_session=False)
    InteractiveShell.clear_instance()
