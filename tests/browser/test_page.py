"""The exported page, from a file and with no network."""

import io
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

import tvm_roofline_widget as rl
from tests.browser.view import in_both_browsers
from tests.view import samples
from tvm_roofline_widget.api.report import Report

pytestmark = pytest.mark.browser

FASTER = "5\N{MULTIPLICATION SIGN} faster"


def test_an_old_profilers_report_starts_on_accessed_bytes(show):
    view = show(rl.load(Path(__file__).parents[1] / "samples/old-profiler.json")._data)
    expect(view.chart).to_contain_text("FLOP per accessed byte")
    assert view.hover("vm_mod_fused_nn_dense")["Intensity"] == "8 FLOP/byte"
    expect(view.card.locator(".rl-note")).to_contain_text("Counts are not exact: An estimate")


@in_both_browsers
def test_headline_says_what_to_fix_first(show):
    view = show(samples.mixed())
    expect(view.root.locator(".rl-figure b")).to_have_text(["10 ms", "≤ 4.5 ms", "10.1 ms"])
    shares = ["kernels 97.0%", "allocation 2.0%", "copies 0.6%", "VM 0.4%"]
    expect(view.root.locator(".rl-share-keys span")).to_have_text(shares)
    expect(view.root.locator(".rl-warnings")).to_have_text("TVM uses 2 threads on 4 cores.")
    expect(view.side.locator(".rl-name")).to_have_text(["matmul", "transpose", "sort"])
    view.side.locator(".rl-lead").first.click()
    expect(view.side.locator(".rl-pin .rl-name")).to_have_text("matmul")


@in_both_browsers
def test_hover_shows_the_kernel_and_its_gap_to_its_own_roof(show):
    view = show(samples.mixed())
    assert view.hover("matmul") == {
        "Calls": "2",
        "Time per call": "1.5 ms",
        "Total time": "3 ms (30.0%)",
        "FLOPs": "4,194,304",
        "Bytes": "196,608",
        "Intensity": "21.3 FLOP/byte",
        "Achieved": "2.8 GFLOP/s, 0.131 GB/s",
        "Bound": "compute (float32)",
        "Of roof": "2.8%",
        "Of compute roof": "2.8%",
        "Of memory roof": "0.7%",
    }
    expect(view.card).to_contain_text("float32[128, 128]")
    expect(view.table.locator(".rl-hovered")).to_contain_text("matmul")
    flat, gap = view.root.locator(".rl-own-roof").first, view.root.locator(".rl-gap")
    assert gap.get_attribute("y2") == flat.get_attribute("y1")
    assert view.hover("transpose")["Achieved"] == "5 GB/s"
    view.page.mouse.move(0, 0)
    expect(view.card).to_be_hidden()


@in_both_browsers
def test_dots_lie_at_their_values_with_areas_by_time(show):
    view = show(samples.mixed())

    def tick(label, side):
        box = view.chart.locator(side, has_text=re.compile(f"^{label}$")).first.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    x, y = view.centre("matmul")
    (x1, _), (x10, _) = (tick(n, ".rl-tick:not(.rl-end)") for n in (1, 10))
    (_, y1), (_, y10) = (tick(n, ".rl-tick.rl-end") for n in (1, 10))
    assert 10 ** ((x - x1) / (x10 - x1)) == pytest.approx(4_194_304 / 196_608, rel=0.03)
    assert 10 ** ((y - y1) / (y10 - y1)) == pytest.approx(4_194_304 / 1.5e6, rel=0.03)
    widths = [view.dot(n).evaluate("dot => dot.getBBox().width") for n in ("tuned", "add")]
    assert widths[0] / widths[1] == pytest.approx(math.sqrt(4000 / 1000), rel=0.02)


def test_unknown_is_not_drawn_and_upper_bounds_are_marked(show):
    view = show(samples.mixed())
    expect(view.dots).to_have_count(6)
    facts = view.hover("take")
    assert (facts["FLOPs"], facts["Of roof"]) == ("≤ 20,000", "≤ 4.0%")
    expect(view.card).to_contain_text("its indices depend on data")
    view.lines.filter(has_text="sort").click()
    facts = view.facts(view.side)
    assert facts["Time per call"] == "500 µs"
    assert {facts[name] for name in ("FLOPs", "Bytes", "Achieved", "Of roof", "To gain")} == {"n/a"}
    expect(view.side).to_contain_text("it calls an opaque function")


@in_both_browsers
def test_click_pins_advice_and_highlighted_script(show):
    view = show(samples.mixed())
    view.click("matmul")
    expect(view.side).to_contain_text("No loop is parallel or vectorised")
    assert view.facts(view.side)["Time at roof"] == "41.9 µs"
    assert view.root.locator("pre").text_content() == samples.SCRIPT
    expect(view.root.locator("pre .rl-keyword")).to_have_text(["def", "for", "in"])
    view.lines.filter(has_text="add").click(modifiers=["Shift"])
    expect(view.table.locator("[aria-selected=true] .rl-name")).to_have_text(["matmul", "add"])
    view.page.keyboard.press("Escape")
    expect(view.side).to_contain_text("Fix first")


@in_both_browsers
def test_filters_hide_rows_and_change_no_value(show):
    view = show(samples.mixed())
    before = view.dot("add").get_attribute("d"), view.hover("add")
    view.root.get_by_label("bound", exact=True).select_option("memory")
    expect(view.names).to_have_text(["add", "transpose", "take"])
    expect(view.dots).to_have_count(3)
    assert (view.dot("add").get_attribute("d"), view.hover("add")) == before
    view.root.get_by_label("bound", exact=True).select_option("")
    view.root.get_by_label("Top share of time").fill("75")
    expect(view.names).to_have_text(["tuned", "matmul", "add"])
    view.root.get_by_label("Search").fill("MAT")
    expect(view.names).to_have_text(["matmul"])
    view.root.get_by_label("Search").fill("")
    view.root.get_by_label("Top share of time").fill("100")
    view.root.get_by_label("dtype").select_option("float64")
    expect(view.names).to_have_text(["norm"])
    expect(view.root.locator(".rl-count")).to_have_text("1 of 10")


@in_both_browsers
def test_sorting_keeps_unknown_last(show):
    view = show(samples.mixed())
    best_first = ["tuned", "add", "transpose", "norm", "take", "matmul"]
    view.button("Of roof").click()
    assert view.names.all_text_contents()[:6] == best_first
    view.table.locator("[aria-sort] button").click()
    assert view.names.all_text_contents()[:6] == [best_first[i] for i in (5, 3, 4, 2, 1, 0)]


@in_both_browsers
def test_roof_toggles_and_the_axis_switch(show):
    view = show(samples.single())
    label = view.chart.get_by_text("L3 read · 80 GB/s")
    expect(label).to_have_count(0)
    view.button("L3 read").click()
    expect(label).to_be_visible()
    view.button("L3 read").click()
    expect(label).to_have_count(0)
    x, _ = view.centre("matmul")
    view.button("Accessed bytes").click()
    assert view.centre("matmul")[0] < x - 100
    assert view.hover("matmul")["Per accessed byte"] == "0.124 FLOP"


@in_both_browsers
def test_zoom_pan_and_reset_leave_scrolling_alone(show, page):
    page.set_viewport_size({"width": 1100, "height": 760})
    view = show(samples.mixed())

    def spread():
        return math.dist(view.centre("norm"), view.centre("matmul"))

    start, place = spread(), view.dot("norm").get_attribute("d")
    page.mouse.move(*view.centre("norm"))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert spread() > 1.3 * start
    assert page.evaluate("scrollY") == 0

    x, y = view.centre("norm")
    page.mouse.down()
    page.mouse.move(x - 40, y + 20, steps=3)
    page.mouse.up()
    assert view.centre("norm") == pytest.approx((x - 40, y + 20), abs=1.5)
    expect(view.side).to_contain_text("Fix first")

    view.button("Reset").click()
    expect(view.dot("norm")).to_have_attribute("d", place)
    page.mouse.move(x, y)
    page.mouse.wheel(0, 60)
    page.wait_for_function("scrollY > 0")
    expect(view.dot("norm")).to_have_attribute("d", place)


@in_both_browsers
def test_keyboard_reaches_dots_and_rows(show, page):
    view = show(samples.mixed())
    view.chart.focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(view.card.locator(".rl-name")).to_have_text("matmul")
    expect(view.side.locator(".rl-pin .rl-name")).to_have_text("matmul")
    view.table.focus()
    for key in ("End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(view.side.locator(".rl-pin .rl-name")).to_have_text("to_device")


@in_both_browsers
@pytest.mark.parametrize("sample", [samples.mixed, samples.hostile])
def test_downloads(show, sample, tmp_path):
    view = show(sample())
    Report(sample()).to_csv(tmp_path / "written.csv")
    assert view.download("CSV") == (tmp_path / "written.csv").read_bytes()
    drawing = ElementTree.fromstring(view.download("SVG"))
    assert "DRAM read · 20 GB/s" in drawing.itertext()
    image = Image.open(io.BytesIO(view.download("PNG"))).convert("RGB")
    assert image.width == 3 * int(drawing.get("width"))
    assert image.getpixel((0, 0)) == (255, 255, 255)
    blue = sum(n for n, (r, _, b) in image.getcolors(1 << 24) if b > r + 100)
    assert blue > 3000


def test_page_follows_the_system_theme_and_switches(show, page, request):
    page.emulate_media(color_scheme="dark")
    request.addfinalizer(lambda: page.emulate_media(color_scheme="light"))
    view = show(samples.single())
    background, text = view.brightness()
    assert background < 60 < 200 < text
    view.button("Theme").click()
    background, text = view.brightness()
    assert text < 60 < 200 < background


@in_both_browsers
def test_markup_stays_text_and_long_names_fit_a_narrow_pane(show, page):
    page.set_viewport_size({"width": 340, "height": 800})
    view = show(samples.hostile())
    for index in (1, 0):
        view.names.nth(index).click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
    expect(view.side.locator(".rl-name")).to_contain_text('</script><b id="x">=1+1')
    expect(page.locator("#x")).to_have_count(0)


@pytest.mark.parametrize("sample", [samples.nothing_counted, samples.report])
def test_a_report_with_nothing_to_draw_says_so(show, sample):
    view = show(sample())
    expect(view.chart).to_contain_text("No kernel has a count and a time")
    expect(view.lines).to_have_count(len(sample().rows))


@in_both_browsers
def test_thousands_of_rows_scroll_and_labels_do_not_overlap(show):
    data = samples.large(5000)
    view = show(data)
    boxes = view.chart.locator(".rl-label").evaluate_all(
        "labels => labels.map((label) => DOMRect.fromRect(label.getBBox()).toJSON())"
    )
    assert len(boxes) >= 6
    for i, a in enumerate(boxes):
        for b in boxes[:i]:
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) < 2
    expect(view.chart.get_by_text(data.rows[0].name)).to_be_visible()
    assert view.lines.count() < 100
    view.table.evaluate("table => { table.scrollTop = table.scrollHeight }")
    expect(view.names.last).to_have_text(data.rows[-1].name)


def test_an_estimate_lies_on_the_roof_and_says_that_it_is_not_measured(show):
    view = show(samples.estimate())
    expect(view.root.locator(".rl-badge")).to_have_text("Estimate: not measured")
    facts = view.hover("attention")
    assert (facts["Time per call"], facts["Total at roof"]) == ("not measured", "3.2 ms (32.0%)")
    assert "Of roof" not in facts
    roof = view.chart.locator(".rl-roof").first.bounding_box()
    assert view.centre("matmul")[1] == pytest.approx(roof["y"] + roof["height"] / 2, abs=1)


@in_both_browsers
def test_a_comparison_has_arrows_and_a_table_of_changes(show):
    view = show(samples.comparison())
    arrows = view.chart.locator(".rl-picture svg .rl-arrow")
    expect(arrows.and_(view.root.locator(".rl-faster"))).to_have_count(1)
    expect(arrows.and_(view.root.locator(".rl-slower"))).to_have_count(1)
    cells = ["matmul + add", "fused_matmul_add", "9.5 ms", "1.9 ms", "\N{MINUS SIGN}7.6 ms", FASTER]
    expect(view.lines.first.locator("td")).to_have_text(cells)
    expect(view.lines.nth(1).locator("td").last).to_have_text("gone")
    view.root.get_by_label("Search").fill("fused")
    expect(view.dots).to_have_count(3)
    assert view.hover("fused_matmul_add")["Change"] == FASTER
    view.button("Before").first.click()
    expect(view.names).to_have_text(["matmul", "add"])
    assert b"fused" not in view.download("CSV before")
    assert b"fused" in view.download("CSV after")
