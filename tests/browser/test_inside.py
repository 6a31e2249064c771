"""The inside of a kernel, on an exported page and in real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.inside.helpers import known_inside
from tests.view import samples

pytestmark = pytest.mark.browser

REAL = """%%roofline report --machine machine.json
from tests.inside.kernels import chains
chains(500, 1500)
"""


def listing(view, name):
    return view.root.get_by_role("group", name=name)


@pytest.fixture
def view(show):
    view = show(samples.mixed().with_inspection("matmul", known_inside(advice="It <b>copies.")))
    view.click("matmul")
    return view


def test_each_line_has_its_bar_and_leads_to_its_instructions(view):
    script, assembly = listing(view, "TVMScript"), listing(view, "Assembly")
    expect(script.locator(".rl-heat")).to_have_text(["", "", "", "60.0%", "", "40.0%"])
    expect(script.locator(".rl-chosen")).to_contain_text("pad[i] = X[i]  # <b>")
    expect(assembly.locator(".rl-chosen .rl-margin")).to_have_text(["load", "store"])
    script.locator("[data-line='6']").click()
    expect(assembly.locator(".rl-chosen")).to_contain_text(["vmulps"])
    assembly.get_by_text("jne").click()
    expect(script.locator(".rl-chosen")).to_have_attribute("data-line", "3")
    script.press("ArrowDown")
    expect(script.locator(".rl-chosen")).to_have_attribute("data-line", "4")
    view.root.get_by_role("table", name="Stages").get_by_role("button", name="Y").click()
    expect(script.locator(".rl-chosen")).to_have_attribute("data-line", "6")
    expect(view.root.get_by_text("It <b>copies.").first).to_be_visible()


def test_the_stages_are_dots_while_their_kernel_is_pinned(view):
    """`Y` does 8 operations a byte and `pad` an eighth. `add` does a twelfth, and `tuned` 360."""
    left, right = view.centre("add")[0], view.centre("tuned")[0]
    for name, intensity in (("Y", 8), ("pad", 1 / 8)):
        box = view.chart.locator(f".rl-stage[data-name={name}]").bounding_box()
        along = (box["x"] + box["width"] / 2 - left) / (right - left)
        assert (360 * 12) ** along / 12 == pytest.approx(intensity, rel=0.03)
    view.click("add")
    expect(view.chart.locator(".rl-stage")).to_have_count(0)
    expect(view.root.locator(".rl-look code")).to_have_text("report.kernel('add').inspect()")


@pytest.mark.slow
def test_the_button_looks_inside_a_real_kernel_and_the_report_keeps_it(lab, page):
    (lab.root / "machine.json").write_text(
        '{"peak_gflop_per_s": {"float32": 1000}, "peak_gbyte_per_s": 1000}'
    )
    notebook = lab.new_notebook(page, "%load_ext tvm_roofline_widget", REAL)
    notebook.run_all()
    view = notebook.view()
    view.click("main")
    view.button("Look inside").click()
    expect(view.root.get_by_role("table", name="Stages")).to_contain_text("S1", timeout=120_000)
    expect(listing(view, "TVMScript").locator(".rl-chosen")).to_contain_text("S1[")
    expect(view.chart.locator(".rl-stage")).to_have_count(2)
    assert "is in scalar code" in notebook.python("report.to_dataframe().advice[0]")
