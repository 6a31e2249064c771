import copy
import json
import math
import zlib
from dataclasses import replace

import ipywidgets
import pytest

from tests.view import samples
from tvm_roofline_widget import RooflineError, RooflineWidget
from tvm_roofline_widget.core.roofs import Roofs
from tvm_roofline_widget.core.rows import COLUMNS, Detail, LevelTraffic
from tvm_roofline_widget.view.payload import write_page


def sent(data):
    text = zlib.decompress(RooflineWidget(data).get_state()["_payload"])
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def shown_roofs(data):
    return {roof["name"] for roof in sent(data)["roofs"] if roof["shown"] and not roof["ceiling"]}


def test_the_dataframe_follows_the_selection_and_is_ready_for_observers():
    widget, seen = RooflineWidget(samples.mixed()), []
    assert list(widget.selected_dataframe.columns) == list(COLUMNS)
    assert widget.selected_dataframe.empty
    widget.observe(lambda _: seen.append(widget.selected_dataframe.calls.tolist()), "selected")
    widget.observe(lambda change: seen.append(change.new.name.tolist()), "selected_dataframe")
    widget.selected = ["add", "matmul"]
    assert seen == [["add", "matmul"], [1, 2]]


@pytest.mark.parametrize(
    ("statement", "names"),
    [
        ("widget.selected += ['take']", ["norm", "add", "take"]),
        ("widget.selected.append('take')", ["norm", "add", "take"]),
        ("widget.selected.remove('norm')", ["add"]),
        ("widget.selected[0] = 'take'", ["take", "add"]),
        ("widget.selected.sort()", ["add", "norm"]),
        ("widget.selected.clear()", []),
        ("names = widget.selected; names.pop(); widget.selected = names", ["norm"]),
        ("old = widget.selected; widget.selected = ['take']; old.pop()", ["take"]),
        ("copy.copy(widget.selected).clear(); widget.selected = ['take']", ["take"]),
    ],
)
def test_a_change_in_place_is_a_change(statement, names):
    widget, heard = RooflineWidget(samples.mixed()), []
    widget.selected = ["norm", "add"]
    widget.observe(lambda change: heard.append((change.old, change.new)), "selected")
    exec(statement, {"widget": widget, "copy": copy})
    assert heard == [(["norm", "add"], names)]
    assert widget.selected == widget.selected_dataframe.name.tolist() == names


def test_an_unknown_name_is_refused_and_the_selection_stays():
    widget = RooflineWidget(samples.mixed())
    widget.selected = ["add"]
    with pytest.raises(RooflineError, match=r"No row is named 'matmull'.*'matmul'"):
        widget.selected = ["matmull"]
    with pytest.raises(RooflineError):
        widget.selected += ["matmull"]
    assert widget.selected == ["add"]


def test_a_comparison_selects_rows_of_either_side():
    widget = RooflineWidget(samples.comparison())
    widget.selected = ["softmax", "softmax (before)", "matmul"]
    assert widget.selected_dataframe.time_us.tolist() == [1250, 500, 8000]


def test_there_are_two_public_traits():
    ours = set(RooflineWidget.class_trait_names()) - set(ipywidgets.DOMWidget.class_trait_names())
    assert {name for name in ours if name[0] != "_"} == {"selected", "selected_dataframe"}


def test_only_the_roofs_that_matter_are_shown_at_first():
    data = samples.report(
        samples.kernel("heavy", 1000, 1000, 100.0),
        samples.kernel("light", 1000, 1000, 0.1, memory="L3 read"),
        samples.kernel("close", 1000, 1000, 50.0, memory="DRAM read+write"),
    )
    assert shown_roofs(data) == {"float32", "DRAM read"}
    above_dram = samples.kernel("fastest", 1000, 3000, 0.1, memory="L1 read")
    assert shown_roofs(samples.report(*data.rows, above_dram)) == {
        "float32",
        "DRAM read",
        "L1 read",
    }


def test_a_dot_above_the_level_that_binds_it_gets_a_line_above_it():
    # 1 MB in 20 µs is 50 GB/s. A quarter of it comes from DRAM, at 12.5 GB/s.
    crossings = (LevelTraffic("L3 read", 1_000_000, 80.0), LevelTraffic("DRAM read", 250_000, 20.0))
    row = samples.kernel("copy", 0, 1_000_000, 20.0, detail=Detail(crossings=crossings))
    data = samples.report(replace(row, roof_bytes=250_000, roof_time_us=12.5))
    assert {"DRAM read", "L3 read"} <= shown_roofs(data)
    payload = sent(data)
    cells = dict(zip(payload["fields"], payload["rows"][0], strict=True))
    assert [level[-1] for level in cells["levels"]] == [50, 12.5]
    assert cells["mark_roof_rate"] == 20


def test_an_estimate_with_no_compute_roof_says_that_its_time_is_too_short():
    lacking = {"compute_roof": None, "peak_gflop_per_s": None, "bound": None}
    data = samples.report(samples.kernel("half", 1000, 2_000_000, None, **lacking))
    figures = [f"{f['value']} {f['caption']}" for f in sent(data)["headline"]["figures"]]
    assert figures == ["≥ 100 µs at the roofs", "1 kernel with a roof missing"]


def test_roofs_that_only_the_rows_know_are_drawn():
    data = replace(samples.single(), machine=Roofs("Unknown", None, (), ()))
    assert shown_roofs(data) == {"float32", "DRAM read"}


def test_a_comparison_across_machines_draws_the_old_roofs_too():
    data = samples.comparison()
    halved = tuple(replace(r, gflop_per_s=r.gflop_per_s / 2) for r in samples.MACHINE.compute)
    before = replace(data.before, machine=replace(samples.MACHINE, compute=halved))
    roofs = sent(replace(data, before=before))["roofs"]
    assert {r["name"]: r["peak"] for r in roofs if "before" in r["name"]} == {"float32, before": 50}


@pytest.mark.parametrize("value", [0.0, math.inf, math.nan])
def test_a_time_that_fits_no_log_axis_gives_no_dot(value):
    (row,) = samples.single().rows
    odd = replace(row, name="odd", time_us=value, total_time_us=value, gflop_per_s=math.inf)
    payload = sent(replace(samples.single(), rows=(row, odd)))
    rows = [dict(zip(payload["fields"], cells, strict=True)) for cells in payload["rows"]]
    assert [row["mark_gflop_per_s"] for row in rows] == [pytest.approx(2.097152), None]


def test_the_page_holds_no_markup_from_names(tmp_path):
    write_page(samples.hostile(), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("</script>") == 2
    assert '<b id="x">' not in page
    assert "<!--" not in page


def test_an_unwritable_page_is_a_clear_error(tmp_path):
    with pytest.raises(RooflineError, match="Cannot write"):
        write_page(samples.single(), tmp_path / "absent" / "page.html")
