"""Where the chart says that a dot would move in int8."""

import math

import pytest
from playwright.sync_api import expect

import tvm_roofline_widget as rl
from tests.files.helpers import SAMPLES

pytestmark = pytest.mark.browser


def test_the_ring_lies_four_times_as_high_under_the_int8_roof(show):
    """The matmul runs at 90 GFLOP/s, and the ReLU at 0.18."""
    view = show(rl.load(SAMPLES / "report-v2-what-if.json")._data)
    expect(view.chart).to_contain_text("if it were int8")
    expect(view.chart).to_contain_text("int8 dot product")
    (x, y), (_, lowest) = view.centre("matmul"), view.centre("relu")
    ring = view.chart.locator('.rl-what-if[data-name="matmul"]').bounding_box()
    risen = y - ring["y"] - ring["height"] / 2
    assert risen / (lowest - y) == pytest.approx(math.log(4) / math.log(500), abs=0.01)
    assert ring["x"] > x
    view.click("matmul")
    expect(view.side).to_contain_text("in int8 it could be 4")
