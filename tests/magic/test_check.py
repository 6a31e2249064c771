"""`%%roofline --check`."""

from tests.check.helpers import import_wrongly

MODEL = """from tests.check.helpers import model_of
model_of("g (float[64] x) => (float[64] y) { [act] y = Relu(x) }")"""


def test_the_model_that_a_cell_ends_in_is_checked_and_profiled(notebook):
    outcome = notebook.ok(f"%%roofline --check FAST\nprint('ran')\n{MODEL}")
    assert outcome.stdout.count("ran\n") == 1 and "every layer agrees" in outcome.stdout
    assert notebook.names["_roofline_check"].agrees and outcome.shown


def test_a_difference_is_said_even_when_quiet(notebook, monkeypatch):
    import_wrongly(monkeypatch)
    assert "'act'" in notebook.ok(f"%%roofline --check --quiet FAST\n{MODEL}").stderr
    assert notebook.names["_roofline_check"].first_layer == "act"


def test_a_cell_with_no_such_model_keeps_its_report_and_no_old_verdict(notebook):
    notebook.names["_roofline_check"] = "old"
    outcome = notebook.ok("%roofline --check FAST double")
    assert "has no other framework" in outcome.stderr and outcome.shown
    assert "_roofline_check" not in notebook.names
