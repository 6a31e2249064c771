"""A sweep's words, charts and files."""

import io
import json
from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import tvm_roofline_widget as rl
from tests.sweep.helpers import RIDGE_10, across_the_ridge, estimated, over_two, projection
from tvm_roofline_widget.api.sweeping import Sweep
from tvm_roofline_widget.core.sweep import SweepPoint
from tvm_roofline_widget.view.forms import to_json

pytestmark = pytest.mark.latest_only

BATCHES = [1, 16, 32, 256]
INTENSITIES = [2 * n * 256**2 / (4 * (2 * n * 256 + 256**2)) for n in BATCHES]


def words(sweep):
    return " ".join(repr(sweep).split())


def failing(sweep, *failed):
    points = list(sweep._data.points)
    for at in failed:
        points[at] = SweepPoint(points[at].sizes, None, "=No room.")
    return Sweep(replace(sweep._data, points=tuple(points)), [])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_it_says_where_the_bound_changes():
    assert "matmul turns compute-bound between batch=16 and 32." in words(across_the_ridge())
    assert "between batch=1 and 32" in words(failing(across_the_ridge(), 1))
    assert "At batch=1 and 2, the whole program is memory-bound at every context." in words(
        over_two()
    )


def test_the_table_marks_the_points_that_do_not_fit():
    room = 4 * (2 * 32 * 256 + 256**2)
    small = replace(RIDGE_10, memory=(replace(RIDGE_10.memory[0], capacity_bytes=room),))
    sweep = rl.sweep(projection(), {"batch": [32, 33]}, "llvm", machine=small, estimate=True)
    marked = [line.split()[0] for line in repr(sweep).splitlines() if "(does not fit)" in line]
    assert marked == ["33"]


def test_with_no_report_it_still_names_the_machine():
    assert "over batch on ridge at 10" in words(failing(across_the_ridge(), 0, 1, 2, 3))


def test_sizes_in_any_order_are_drawn_in_order():
    sweep = estimated(projection(), {"batch": [256, 1, 32, 16]})
    assert "turns compute-bound between batch=16 and 32." in words(sweep)
    throughput = json.loads(to_json(sweep._data))["curves"][0]["series"][0]["samples"]
    assert [(at["x"], at["point"]) for at in throughput] == [(1, 1), (16, 3), (32, 2), (256, 0)]


def test_the_figure_has_the_trail_throughput_and_memory():
    trails, throughput, memory = across_the_ridge().plot().figure.axes
    (trail,) = (line for line in trails.lines if "matmul" in line.get_label())
    assert list(trail.get_xdata()) == pytest.approx(INTENSITIES)
    assert list(trail.get_ydata()) == pytest.approx([min(1000, 100 * x) for x in INTENSITIES])
    assert throughput.get_ylabel() == "Throughput (batch \N{MULTIPLICATION SIGN} runs/s)"
    assert throughput.lines[0].get_ydata()[-1] == pytest.approx(1000e9 / (2 * 256**2))
    assert list(memory.lines[0].get_xdata()) == BATCHES
    assert memory.get_ylabel() == "Peak memory (kB)"
    assert memory.lines[0].get_ydata()[-1] == pytest.approx(4 * 3 * 256**2 / 1e3)


def test_on_the_users_axes_it_draws_the_trails_alone():
    figure, ax = plt.subplots()
    assert over_two().plot(ax) is ax
    assert figure.axes == [ax]
    assert "batch=2" in ax.get_title("right")


def test_the_csv_is_the_table_and_keeps_text_as_text(tmp_path):
    sweep = failing(across_the_ridge(), 3)
    sweep.to_csv(tmp_path / "sweep.csv")
    read, table = pd.read_csv(tmp_path / "sweep.csv"), sweep.to_dataframe()
    assert list(read.columns) == list(table.columns)
    assert read.total_flops[:3].tolist() == table.total_flops[:3].tolist()
    assert read.total_flops.isna()[3]
    assert read.error[3] == "'=No room."


def test_a_symbols_name_is_not_markup(tmp_path):
    name = "</script><b>$x_$"
    sweep = estimated(projection(name), {name: [1, 2]}, label=name)
    sweep.to_html(tmp_path / "sweep.html")
    assert "</script><b>" not in (tmp_path / "sweep.html").read_text(encoding="utf-8")
    sweep.plot().figure.savefig(io.BytesIO())


@pytest.mark.parametrize("failed", [(), (0,), (0, 1, 2), (0, 1, 2, 3)])
def test_a_cell_gets_the_widget_the_picture_and_the_table(failed, capsys):
    bundle = failing(across_the_ridge(), *failed)._repr_mimebundle_()
    assert set(bundle) == {"text/plain", "image/png", "application/vnd.jupyter.widget-view+json"}
    assert bundle["text/plain"].count("(failed)") == len(failed)
    assert capsys.readouterr().err == ""


def test_a_widgets_selection_is_of_points():
    widget = over_two().widget()
    widget.selected = ["batch=2, context=64"]
    assert widget.selected_dataframe.total_flops.tolist() == [2 * 2 * 64 * 64]
    with pytest.raises(rl.RooflineError, match="Did you mean 'batch=1, context=16'"):
        widget.selected = ["batch=1,context=16"]
