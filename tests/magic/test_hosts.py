"""The magic in a real kernel and in a terminal."""

import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]
SETUP = (
    "from tests.models import *\nget_ipython().run_line_magic('load_ext', 'tvm_roofline_widget')"
)


@pytest.mark.slow
def test_a_failing_cell_fails_the_notebook():
    cells = [SETUP, "%%roofline --machine t4\ndouble", "%%roofline\nn = 1\nn / 0"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="ZeroDivisionError"):
        nbclient.execute(notebook, cwd=ROOT)
    shown = notebook.cells[1].outputs[-1].data
    assert {"image/png", "application/vnd.jupyter.widget-view+json"} <= set(shown)
    progress, error = notebook.cells[2].outputs
    assert progress.data == {"text/plain": ""}
    assert "tvm_roofline_widget" not in "".join(error.traceback)


SLOW_CELL = """%%roofline --machine t4 --budget 0.1
print("one", end=" ")
wait_until_shown("Running line 3")
with tvm.transform.PassContext(instruments=[Slow()]):
    lib = tvm.compile(double)
with capture_output() as captured:
    wait_until_shown("Running line 7")
lib(ones(64), ones(64))
print("line", captured.outputs)"""
WAITS = """
import time
from IPython.utils.capture import capture_output
from tvm_roofline_widget.core import progress
from tvm_roofline_widget.view import figure
progress._TICK_S, shown = 0.02, [""]
publisher = get_ipython().display_pub
publish, to_png = publisher.publish, figure.to_png

def listen(data, **options):
    shown.append(data.get("text/plain", ""))
    publish(data, **options)

def wait_until_shown(stage):
    deadline = time.monotonic() + 20
    while not shown[-1].startswith(stage):
        assert time.monotonic() < deadline, shown[-1]
        time.sleep(0.01)

@tvm.instrument.pass_instrument
class Slow:
    def run_before_pass(self, module, info):
        wait_until_shown("Compiling on line 5")

publisher.publish = listen
figure.to_png = lambda data: wait_until_shown("Drawing") or to_png(data)
"""


@pytest.mark.slow
def test_the_stage_is_shown_throughout_and_leaves_the_cells_output_whole():
    cells = [SETUP, WAITS, SLOW_CELL, "%%roofline --quiet --machine t4 --budget 0\ndouble"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=ROOT, coalesce_streams=False)
    line, *printed, _, report = notebook.cells[2].outputs
    assert line.data == {"text/plain": ""}
    assert "".join(output.text for output in printed) == "one line []\n"
    assert "image/png" in report.data
    assert notebook.cells[3].outputs == []


@pytest.mark.slow
def test_a_terminal_gets_a_table():
    code = f"{SETUP}\n%roofline --machine t4 --budget 0 double"
    command = [sys.executable, "-m", "IPython", "--HistoryManager.enabled=False", "-c", code]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert any(line.split()[:2] == ["double", "1"] for line in printed.splitlines())
