"""`%%roofline --inspect` and `--against`."""

import pytest

pytestmark = pytest.mark.latest_only

MODEL = "from tests.peer.helpers import network\nnetwork()"


def test_a_look_inside_is_printed_and_kept(notebook):
    cell = "from tests.inside.kernels import chains\nchains(100, 300)"
    outcome = notebook.ok(f"%%roofline --inspect main FAST\n{cell}")
    assert "Inside main" in outcome.stdout and outcome.shown
    stages = notebook.names["_roofline"]._data.rows[0].detail.inspection.stages
    assert [stage.flops for stage in stages[:2]] == [100 * 512, 300 * 512]


def test_a_wrong_name_keeps_the_report(notebook):
    outcome = notebook.ok("%roofline --inspect nothing FAST double")
    assert "'nothing'" in outcome.stderr and outcome.shown


def test_the_model_that_a_cell_ends_in_is_compared(notebook):
    outcome = notebook.ok(f"%%roofline --against onnxruntime FAST\nprint('ran')\n{MODEL}")
    assert outcome.stdout.count("ran\n") == 1 and "block" in outcome.stdout and outcome.shown
    assert notebook.names["_roofline_against"].agrees


def test_a_cell_with_no_onnx_model_keeps_its_report_and_no_old_comparison(notebook):
    notebook.names["_roofline_against"] = "old"
    outcome = notebook.ok("%roofline --against onnxruntime FAST double")
    assert "ONNX" in outcome.stderr and outcome.shown
    assert "_roofline_against" not in notebook.names
