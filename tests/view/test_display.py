import base64
import gc
import subprocess
import sys
import weakref

import matplotlib.pyplot as plt

from tests.view import samples
from tvm_roofline_widget.view.display import mimebundle
from tvm_roofline_widget.view.widget import RooflineWidget

WIDGET = "application/vnd.jupyter.widget-view+json"


def run(code, request):
    done = subprocess.run(
        [sys.executable, "-c", f"import sys\nfrom tests.view import samples\n{code}"],
        cwd=request.config.rootpath,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_display_offers_the_widget_the_picture_and_the_table():
    figures = plt.get_fignums()
    widget = RooflineWidget(samples.single())
    for bundle in (mimebundle(samples.single()), widget._repr_mimebundle_()):
        assert set(bundle) == {WIDGET, "image/png", "text/plain"}
        assert base64.b64decode(bundle["image/png"]).startswith(b"\x89PNG")
    assert bundle[WIDGET]["model_id"] == widget.model_id
    assert plt.get_fignums() == figures


def test_a_display_does_not_keep_the_report_alive():
    data = samples.single()
    alive = [weakref.ref(data), weakref.ref(data.rows[0])]
    mimebundle(data)
    del data
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_a_terminal_gets_text_and_loads_no_drawing_library_and_drawing_loads_no_tvm(
    request, monkeypatch, tmp_path
):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    code = """
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from tvm_roofline_widget import Report
shell = TerminalInteractiveShell.instance(simple_prompt=True, term_title=False)
bundle, _ = shell.display_formatter.format(Report(samples.single()))
print(*bundle, "matmul" in bundle["text/plain"], {"matplotlib", "anywidget"} & set(sys.modules))
shell.clear_instance()
from tvm_roofline_widget.view.display import mimebundle
print(len(mimebundle(samples.comparison())), "tvm" in sys.modules)
"""
    assert run(code, request).splitlines() == ["text/plain True set()", "3 False"]
