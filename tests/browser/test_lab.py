"""The widget in real JupyterLab, and the picture where no widget can work."""

import subprocess
import sys

import nbconvert
import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import private_environment
from tests.browser.view import in_sight, on

pytestmark = pytest.mark.browser

IMPORTS = """
import ipywidgets
from tests.view import samples
from tvm_roofline_widget import Report
report = Report(samples.mixed())
"""


def pictures(page):
    return page.locator(".jp-OutputArea img:visible")


def assert_side_by_side(notebook):
    boxes = [notebook.view(index).root.bounding_box() for index in (0, 1)]
    assert 400 < boxes[0]["width"] <= boxes[1]["x"] - boxes[0]["x"]
    assert boxes[1]["x"] + boxes[1]["width"] <= notebook.page.viewport_size["width"]


def test_selection_syncs_both_ways_and_two_widgets_stay_apart(lab, page):
    notebook = lab.new_notebook(
        page,
        f"""{IMPORTS}
left, right, heard = report.widget(), report.widget(), []
left.observe(lambda change: heard.append(change.new), "selected")
right.selected = ["norm"]
ipywidgets.HBox([left, right])""",
    )
    notebook.run_all()
    left, right = notebook.view(0), notebook.view(1)
    assert_side_by_side(notebook)
    # As a widget's layout does when it arrives after the view, which it may after a reload.
    for view in (left, right):
        view.root.evaluate("root => root.parentElement.removeAttribute('style')")
    assert_side_by_side(notebook)

    left.click("matmul")
    notebook.wait_for("heard", [["matmul"]])
    assert notebook.python("left.selected_dataframe.flops.tolist()") == [4_194_304]
    assert notebook.python("right.selected", "left.selected = ['add', 'take']") == ["norm"]
    expect(left.table.locator("[aria-selected=true] .rl-name")).to_have_text(["add", "take"])
    expect(right.side.locator(".rl-name")).to_have_text("norm")

    left.root.get_by_label("Search").press_sequentially("add")
    expect(left.names).to_have_text(["add"])
    expect(right.lines).to_have_count(10)
    assert notebook.python("heard") == [["matmul"], ["add", "take"]]

    notebook.python("0", "right.selected += ['add']")
    expect(right.table.locator("[aria-selected=true] .rl-name")).to_have_text(["add", "norm"])
    assert notebook.python("right.selected_dataframe.name.tolist()") == ["norm", "add"]


def test_a_displayed_report_works_in_both_themes(lab, page):
    notebook = lab.new_notebook(page, f"{IMPORTS}report", "# below")
    notebook.run_all()
    view = notebook.view()
    expect(pictures(page)).to_have_count(0)
    assert view.hover("matmul")["FLOPs"] == "4,194,304"
    assert view.card.bounding_box()["height"] < 260  # one line a fact, whatever Lab's styles
    assert view.download("CSV").startswith(b"name,function,")

    # The keys stay with the plot: they do not move to the next cell, or restart the kernel.
    view.click("tuned")
    for key in ("ArrowDown", "Enter", "0", "0"):
        page.keyboard.press(key)
    expect(view.side.locator(".rl-name")).to_have_text("matmul")
    expect(page.locator(".jp-Dialog")).to_have_count(0)

    place = view.dot("norm").get_attribute("d")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(view.dot("norm")).not_to_have_attribute("d", place)
    top = view.chart.bounding_box()["y"]
    page.mouse.wheel(0, 80)
    page.wait_for_function(f"document.querySelector('.rl-chart').getBoundingClientRect().y < {top}")

    background, text = view.brightness()
    assert text < 60 < 200 < background
    notebook.set_theme("JupyterLab Dark")
    background, text = view.brightness()
    notebook.set_theme("JupyterLab Light")
    assert background < 60 < 200 < text


@on("laptop")
def test_labs_own_keys_still_work_and_a_clicked_row_is_in_sight(lab, page):
    notebook = lab.new_notebook(page, f"{IMPORTS}runs = globals().get('runs', 0) + 1\nreport", "")
    notebook.run_all()
    view = notebook.view()
    view.names.filter(has_text="norm").click()
    for part in (".rl-name", ".rl-advice"):
        assert any(map(in_sight, view.root.locator(f".rl-brief {part}").all()))

    # Keys that a control needs are not commands: "d d" would delete the cell, an arrow leave it.
    view.root.get_by_label("Search").press_sequentially("dd")
    expect(view.names).to_have_text(["add"])
    view.root.get_by_label("Search").clear()
    view.root.get_by_label("bound", exact=True).press("ArrowDown")
    expect(view.names).to_have_text(["tuned", "matmul", "norm"])
    view.button("Accessed bytes").press("Enter")
    expect(view.chart).to_contain_text("FLOP per accessed byte")

    view.click("matmul")
    page.keyboard.press("Control+s")
    page.wait_for_function("!jupyterapp.shell.currentWidget.model.dirty")
    assert nbformat.read(notebook.path, as_version=4).cells[0].outputs
    expect(view.pinned).to_have_text("matmul")
    page.keyboard.press("Shift+Enter")
    notebook.wait_for("runs", 2)


def test_a_notebook_after_a_reload_and_after_a_restart(lab, page):
    box = "ipywidgets.HBox([report.widget(), ipywidgets.VBox([report.widget()])])"
    notebook = lab.new_notebook(page, IMPORTS + box, "report", "ipywidgets.HBox()")
    notebook.run_all()
    notebook.view(2)
    notebook.command("docmanager:save")
    assert_side_by_side(lab.load(page, notebook.path.name))
    expect(pictures(page)).to_have_count(0)

    page.goto("about:blank")
    lab.stop_kernels()
    page.set_viewport_size({"width": 1280, "height": 2400})
    lab.load(page, notebook.path.name)
    errors = page.get_by_text("model not found")
    expect(errors).to_have_count(3)
    assert [error.is_visible() for error in errors.all()] == [False, False, True]  # not ours
    sizes = pictures(page).evaluate_all("all => all.map((i) => [i.naturalWidth, i.naturalHeight])")
    assert sizes == [[988, 2 * sizes[1][1]], [988, sizes[1][1]]]


@pytest.fixture(scope="module")
def executed(tmp_path_factory):
    """The file of a notebook that nbconvert has run."""
    folder = tmp_path_factory.mktemp("nbconvert")
    cell = nbformat.v4.new_code_cell(f"{IMPORTS}report")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), folder / "report.ipynb")
    command = [sys.executable, "-m", "nbconvert", "--execute", "--inplace", "report.ipynb"]
    subprocess.run(command, cwd=folder, env=private_environment(folder), check=True, timeout=180)
    return folder / "report.ipynb"


@pytest.mark.parametrize("widget_state", [True, False])
def test_nbconvert_shows_the_picture_once_with_no_network(page, executed, tmp_path, widget_state):
    notebook = nbformat.read(executed, as_version=4)
    assert notebook.metadata.widgets
    if not widget_state:
        del notebook.metadata["widgets"]
    html, _ = nbconvert.HTMLExporter().from_notebook_node(notebook)
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    page.goto((tmp_path / "report.html").as_uri())
    expect(pictures(page)).to_have_count(1)
    assert pictures(page).evaluate("image => image.naturalWidth") == 988
