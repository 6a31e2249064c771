import io
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

import tvm_roofline_widget as rl
from tests.view import samples
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.core.rows import ReportData, Row
from tvm_roofline_widget.view.figure import plot, to_png

pytestmark = pytest.mark.latest_only


def drawn(data):
    ax = plot(data, Figure(figsize=(7.6, 5), layout="constrained").add_subplot())
    ax.figure.draw_without_rendering()
    return ax


def points(ax):
    return sorted(tuple(at) for dots in ax.collections for at in dots.get_offsets().tolist())


def texts(ax):
    return [text.get_text() for text in ax.texts if text.get_visible()]


def test_dots_lie_at_their_values_and_unknown_rows_nowhere():
    ax = drawn(samples.mixed())
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    expected = [(1 / 12, 1), (0.25, 0.2), (1.5, 2), (64 / 3, 4.194304 / 1.5), (360, 90)]
    assert points(ax) == [pytest.approx(at) for at in expected]
    assert points(ax.figure.axes[1]) == [(5.0, 0.0)]
    assert "1 kernel not drawn" in " ".join(ax.get_title("left").split())


def test_an_old_profilers_report_is_drawn_by_its_accessed_bytes():
    old = rl.load(Path(__file__).parents[1] / "samples/old-profiler.json")
    # Its dense layer: 268,435,456 FLOPs on 33,554,432 bytes in 5 ms.
    assert points(drawn(old._data))[-1] == pytest.approx((8, 53.687091))


def test_a_gpus_short_roof_is_labelled_and_its_wide_ticks_fit():
    roofs = (ComputeRoof("float16 tensor", "float16", 989_400, tensor=True),)
    machine = Roofs("gpu", None, roofs, (MemoryRoof("DRAM", "read", 3350),))
    rows = tuple(
        Row(f"k{n}", "k", "", 1, "kernel", flops=10**n, int_ops=0, bytes=10, roof_time_us=1e-6)
        for n in (0, 3)
    )
    data = ReportData(rows, machine)
    assert "float16 tensor: 989,400 GFLOP/s" in texts(drawn(data))
    left_edge = Image.open(io.BytesIO(to_png(data))).convert("L").crop((0, 0, 2, 650))
    assert left_edge.getextrema() == (255, 255)


def test_roofs_are_labelled_and_meet_at_the_ridge():
    ax = drawn(samples.single())
    assert {"float32: 100 GFLOP/s", "DRAM read: 20 GB/s"} <= set(texts(ax))
    assert sum(line.get_xydata()[1].tolist() == [5, 100] for line in ax.lines) == 2
    assert not any(text.startswith(("L1", "float64")) for text in texts(ax))


def test_the_program_point_leaves_out_the_time_of_work_that_is_unknown():
    data = samples.report(
        samples.kernel("a", 1_000_000, 100_000, 100.0, calls=3),
        samples.kernel("b", 0, 700_000, 100.0),
        samples.uncounted("alloc", "alloc", 100.0),
        samples.uncounted("sort", "kernel", 500.0),
    )
    ax = drawn(data)
    (diamond,) = (line for line in ax.lines if line.get_marker() == "D")
    assert diamond.get_xydata().tolist() == [[3e6 / 1e6, 3e6 / 500e3]]
    assert "counted 50.0% of the program" in texts(ax)


def test_an_estimate_lies_on_its_roofs_with_areas_by_time_at_the_roof():
    ax = drawn(samples.estimate())
    assert points(ax) == [(0.5, 10), (80, 100)]
    small, big = sorted(size for dots in ax.collections for size in dots.get_sizes())
    assert big / small == pytest.approx(4800 / 3200)
    assert "not measured" in ax.get_title("left")


def test_a_groups_one_arrow_leads_from_its_heaviest_old_row():
    ax = drawn(samples.comparison())
    fused = pytest.approx((41 / 3, 41 / 1.9))
    starts = sorted(arrow.xyann for arrow in ax.texts if not arrow.get_text() and arrow.xy == fused)
    assert starts == [pytest.approx((20, 5))]


def test_names_do_not_overlap():
    ax = drawn(samples.large(300))
    names = [text for text in ax.texts if text.get_visible() and "fused" in text.get_text()]
    assert len(names) >= 5
    boxes = [Text.get_window_extent(name).padded(-1.5) for name in names]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_dollars_stay_text():
    name = r"$\nonsense{$"
    ax = drawn(samples.report(samples.kernel(name, 1000, 1000, 1.0), label=name))
    assert name in texts(ax)


def test_it_keeps_to_the_axes_that_it_is_given():
    figure = Figure()
    (ax, beside), (below, _) = figure.subplots(2, 2)
    free = figure.add_axes((0.6, 0.6, 0.3, 0.3))
    others = [other.get_position().bounds for other in (beside, below)]
    for given in (ax, free):
        place = given.get_position().padded(1e-6)
        assert plot(samples.mixed(), given) is given
        assert all(place.contains(*p) for p in figure.axes[-1].get_position().corners())
    assert [other.get_position().bounds for other in (beside, below)] == others


def test_with_no_axes_it_makes_a_pyplot_figure():
    ax = plot(samples.single())
    assert plt.gcf() is ax.figure
    plt.close(ax.figure)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", samples.EVERY_SORT)
def test_every_sort_of_report_makes_a_png_with_no_warning(sample):
    image = Image.open(io.BytesIO(to_png(sample())))
    assert (image.size, image.convert("RGB").getpixel((0, 0))) == ((988, 650), (255, 255, 255))


def test_a_dot_is_joined_to_its_executed_work_and_to_the_bytes_at_its_roof():
    padded = samples.kernel("padded", 4_000_000, 500_000, 100.0, useful_ops=1_000_000)
    mixed = samples.kernel("mixed", 600_000, 6_000_000, 200.0, roof_bytes=2_000_000)
    plain = samples.kernel("plain", 1_050_000, 100_000, 100.0, useful_ops=1_000_000)
    ax = drawn(samples.report(padded, mixed, plain))
    joined = {line.get_marker(): line.get_xydata() for line in ax.lines if line.get_ls() == ":"}
    assert joined.keys() == {"x", "|"}
    assert joined["x"].ravel() == pytest.approx([2, 10, 8, 40])
    assert joined["|"].ravel() == pytest.approx([0.1, 3, 0.3, 3])
    assert "with all executed work" in [text.get_text() for text in ax.get_legend().get_texts()]
