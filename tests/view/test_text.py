import re
import unicodedata
from dataclasses import replace

import pytest

from tests.view import samples
from tvm_roofline_widget.core.words import duration, number, percent
from tvm_roofline_widget.view.text import to_text

pytestmark = pytest.mark.latest_only

TIMES = "\N{MULTIPLICATION SIGN}"


def cells(text, name):
    return re.split(r"\s{2,}", next(ln for ln in text.splitlines() if ln.startswith(f"{name}  ")))


def test_rows_show_their_numbers():
    text = to_text(samples.mixed())
    assert cells(text, "matmul") == [
        "matmul",
        "2",
        "3 ms",
        "30.0%",
        "2.8",
        "0.131",
        "compute",
        "2.8%",
    ]
    assert cells(text, "take")[4:] == ["≤0.2", "≤0.8", "memory (DRAM)", "≤4.0%"]
    assert cells(text, "sort")[4:] == ["n/a"] * 4
    assert cells(text, "alloc_storage")[6] == "(alloc)"
    assert "Warning: TVM uses 2 threads on 4 cores." in text


def test_time_at_the_roofs_names_the_kernels_that_it_covers():
    # 3600 + 2 x 41.9 + 600 + 200 + 12 + 4 us, of the 10 ms less sort and the overheads.
    assert "≤ 4.5 ms at the roofs, for kernels that take 9.2 ms" in to_text(samples.mixed())
    assert "2 ms in total; 41.9 µs at the roofs\n" in to_text(samples.single())
    assert "at the roofs" not in to_text(samples.nothing_counted())


def test_advice_starts_with_the_most_to_gain_and_not_the_heaviest():
    assert "1. matmul: 2.92 ms (29.2%) to gain at its roof" in to_text(samples.mixed())


def test_rows_are_cut_unless_all_are_asked_for():
    data = samples.large(40)
    assert "and 25 more rows" in to_text(data)
    full = to_text(data, max_rows=None)
    assert all(cells(full, row.name)[1] == str(row.calls) for row in data.rows)


def test_control_characters_never_reach_the_terminal():
    data = samples.hostile()
    text = to_text(data, max_rows=None)
    assert {char for char in text if unicodedata.category(char).startswith("C")} == {"\n"}
    assert "\\x1b[2J" in text


def test_an_estimate_is_marked_and_ordered_by_time_at_the_roof():
    text = to_text(samples.estimate())
    assert "not measured" in text
    assert cells(text, "attention")[1:4] == ["4", "3.2 ms", "32.0%"]
    assert text.index("matmul") < text.index("attention") < text.index("sort")
    assert "1 kernel with no roof, left out" in text


def test_a_comparison_lists_every_group():
    text = to_text(samples.comparison())
    assert f"3{TIMES} faster overall; 12 ms before; 4 ms after" in text
    assert cells(text, "softmax")[2:] == ["500 µs", "1.25 ms", "+750 µs", f"2.5{TIMES} slower"]
    assert cells(text, "pool")[-1].endswith("within noise")
    assert cells(text, "transpose")[-2:] == ["\N{MINUS SIGN}1.3 ms", "gone"]
    assert cells(text, "-")[-1] == "new"
    assert "overall, within noise" in to_text(replace(samples.comparison(), significant=False))


@pytest.mark.parametrize(
    ("show", "value", "expected"),
    [
        (duration, 999.7, "1 ms"),
        (duration, 0.0421, "42.1 ns"),
        (duration, 4.2e9, "4,200 s"),
        (duration, float("nan"), "n/a"),
        (number, 999.6, "1,000"),
        (percent, 0.004, "<0.1%"),
        (percent, None, "n/a"),
    ],
)
def test_numbers_round_well(show, value, expected):
    assert show(value) == expected


@pytest.mark.parametrize(("time_us", "expected"), [(400.0, "~25.0%"), (None, "~100 µs")])
def test_an_upper_bound_with_a_roof_missing_is_bounded_neither_way(time_us, expected):
    lacking = {"compute_roof": None, "peak_gflop_per_s": None, "bound": None}
    row = samples.kernel("both", 1000, 2_000_000, time_us, count_quality="upper_bound", **lacking)
    text = to_text(samples.report(row))
    assert expected in cells(text, "both")
    assert "~ 100 µs at the roofs" in text and "\n~ marks" in text
