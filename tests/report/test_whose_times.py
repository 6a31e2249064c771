"""Every view names the device that ran, whichever roofs its times are held to."""

import csv
import html
from dataclasses import replace

import pytest

import tvm_roofline_widget as rl
from tests.files.helpers import SAMPLES
from tests.models import matmul
from tvm_roofline_widget.core.rows import RunDevice
from tvm_roofline_widget.measure.machine.device import Device

pytestmark = pytest.mark.latest_only

H100 = "NVIDIA H100 SXM (data sheet)"


@pytest.fixture(scope="module")
def cpu():
    return Device.of(None).info.name


@pytest.fixture(scope="module")
def report():
    return rl.profile(matmul(8, 8, 8), machine="h100-sxm", budget=0.01)


def heading(viewable):
    return repr(viewable).partition("\n")[0]


def test_text_figure_page_and_comparison(report, cpu, tmp_path):
    for viewable in (report, rl.compare(report, report)):
        viewable.to_html(tmp_path / "page.html")
        page = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
        title = " ".join(viewable.plot().get_title("left").split())
        for view in (heading(viewable), title, page):
            assert f" on {cpu}, " in view
            assert f", against the roofs of {H100}" in view
    assert any(f"times are from {cpu}" in warning for warning in report.warnings)


def test_files(report, cpu, tmp_path):
    report.save(tmp_path / "r.json")
    assert heading(rl.load(tmp_path / "r.json")) == heading(report)
    report.to_csv(tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8") as stream:
        assert {line["device"] for line in csv.DictReader(stream)} == {cpu}
    assert heading(rl.load(tmp_path / "r.csv")) == f"Roofline on {cpu}, against unnamed roofs"


def test_an_estimate_ran_nowhere(tmp_path):
    report = rl.estimate(matmul(8, 8, 8), "h100-sxm", "llvm")
    assert heading(report) == f"Roofline on {H100}"
    report.to_csv(tmp_path / "r.csv")
    assert rl.load(tmp_path / "r.csv")._data.device is None


def test_a_devices_own_roofs_are_not_named_twice(report):
    own = replace(report._data.machine, name="Board", threads=4, source="measured")
    data = replace(report._data, machine=own, device=RunDevice("Board", 4))
    assert heading(rl.Report(data)) == "Roofline on Board, 4 threads"
    fewer = rl.Report(replace(data, device=RunDevice("Board", 1)))
    assert heading(fewer) == "Roofline on Board, 1 thread, against the roofs of Board, 4 threads"


def test_format_1_does_not_pass_its_times_off_as_a_data_sheets(report):
    old = replace(rl.load(SAMPLES / "report-v1.json")._data, machine=report._data.machine)
    assert f"on an unnamed device, against the roofs of {H100}" in heading(rl.Report(old))


def test_a_comparison_goes_by_the_devices_and_not_by_their_roofs(report):
    elsewhere = rl.Report(replace(report._data, device=RunDevice("Board", 1)))
    with pytest.warns(UserWarning, match="different machines, .* and Board"):
        rl.compare(report, elsewhere)
    with pytest.warns(UserWarning, match="the speedup stands") as caught:
        rl.compare(report, rl.profile(matmul(8, 8, 8), machine="t4", budget=0.01))
    assert not any("different machines" in str(warning.message) for warning in caught)
