"""Errors show the user's frames alone, and a fault in our drawing costs them nothing."""

import re

import pytest

from tests.magic.test_cells import FLOPS, RUN, flops

WIDGET = "application/vnd.jupyter.widget-view+json"


def assert_no_frame_of_ours(outcome):
    assert not re.search(r"tvm_roofline_widget|run_cell_magic|contextlib|\bast\b", outcome.stdout)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("bad", ["for", "  x = 1", "return 1", "await x"])
def test_a_syntax_error(notebook, bad):
    outcome = notebook.run(f"%%roofline\nran = True\n{bad}")
    assert isinstance(outcome.error, SyntaxError) and outcome.error.lineno == 3
    assert "line 3" in outcome.stdout and bad in outcome.stdout
    assert_no_frame_of_ours(outcome)
    assert "ran" not in notebook.names
    assert "in f" in notebook.run("def f(): eval('for')\nf()").stdout


def test_a_syntax_error_at_run_time_keeps_the_users_frames(notebook):
    outcome = notebook.run("%%roofline\neval('for')")
    assert "eval('for')" in outcome.stdout
    assert_no_frame_of_ours(outcome)


def test_an_error_that_is_raised_from_another(notebook):
    cell = f'%%roofline\n{RUN}\ntry:\n    vm["main"](w, w)\nexcept RuntimeError:\n    1 / 0'
    outcome = notebook.run(cell)
    assert "RuntimeError" in outcome.stdout and "ZeroDivisionError" in outcome.stdout
    assert_no_frame_of_ours(outcome)


@pytest.mark.parametrize(
    ("step", "in_cell"),
    [
        ("measure.capture.recorder.Recorder.begin", True),
        ("profiler.record.measure_run", False),
        ("api.report.csv_text", False),
        ("view.figure.to_png", False),
    ],
)
def test_an_interrupt_in_any_step(notebook, monkeypatch, step, in_cell):
    monkeypatch.setattr(f"tvm_roofline_widget.{step}", raising(KeyboardInterrupt))
    outcome = notebook.run(f"%%roofline --csv k.csv FAST\n{RUN}")
    assert type(outcome.error) is KeyboardInterrupt
    assert ('out = vm["main"](x, w)' in outcome.stdout) == in_cell
    assert_no_frame_of_ours(outcome)


@pytest.mark.parametrize(
    ("step", "said", "left"),
    [
        ("view.figure.to_png", "Drawing the picture", {WIDGET, "text/plain"}),
        ("view.widget.to_json", "Drawing the widget", {"image/png", "text/plain"}),
        ("view.text.to_text", "Drawing the table", {WIDGET, "image/png", "text/plain"}),
        ("magic.magics.compare", "The comparison", {WIDGET, "image/png", "text/plain"}),
        ("api.comparison.write_page", "Writing k.html", {WIDGET, "image/png", "text/plain"}),
        ("magic.magics.display", "Drawing", set()),
    ],
)
def test_a_fault_in_our_drawing_loses_nothing(notebook, monkeypatch, step, said, left):
    notebook.ok(f"%%roofline old --quiet FAST\n{RUN}")
    monkeypatch.setattr(f"tvm_roofline_widget.{step}", raising(ValueError("no ink")))
    outcome = notebook.ok(f"%%roofline new --baseline old --html k.html FAST\n{RUN}\n7")
    assert (outcome.value, flops(notebook, "new")) == (7, FLOPS)
    assert f"roofline: {said} failed (ValueError: no ink)." in outcome.stderr
    assert len(outcome.stderr.splitlines()) == 1 and "Traceback" not in outcome.stdout
    assert {kind for bundle in outcome.shown for kind in bundle} == left
