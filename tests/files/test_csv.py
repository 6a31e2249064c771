import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tvm_roofline_widget as rl
from tests.files.helpers import (
    NAMES,
    cells,
    columns_only,
    example,
    joined,
    named,
    opened,
    refusal,
)
from tests.view.samples import kernel, report
from tvm_roofline_widget.report.files.csv_write import csv_text, lines_as_csv

pytestmark = pytest.mark.latest_only

TEXT = csv_text(example())
ROWS = columns_only(example().rows)
HEADER, *BODY = cells()


def respelt(spell, data=None):
    header, *body = cells(data)
    number = re.compile(r"[\d.]+(e-\d+)?")
    return [header, *([spell(c) if number.fullmatch(c) else c for c in line] for line in body)]


def grouped(thousands, mark):
    def spell(cell):
        number = float(cell) if "." in cell else int(cell)
        return f"{number:,}".translate({ord(","): thousands, ord("."): mark})

    return respelt(spell)


def with_percent_signs(sign, mark):
    signs = [sign if title.endswith("_pct") else "" for title in HEADER]
    _, *body = grouped("", mark)
    return [HEADER, *([c and c + s for c, s in zip(line, signs, strict=True)] for line in body)]


def edited(title, value, row=2):
    table = cells()
    table[row][HEADER.index(title)] = value
    return joined(table)


def without(title):
    return joined(
        [line[: HEADER.index(title)] + line[HEADER.index(title) + 1 :] for line in cells()]
    )


def test_plain_pandas_reads_the_table(tmp_path):
    written = rl.Report(example())
    written.to_csv(tmp_path / "a.csv")
    df = pd.read_csv(tmp_path / "a.csv")
    assert list(df.pop("format_version")) == [2] * 5
    assert df.pop("device").isna().all()
    wanted = written.to_dataframe()
    df["shapes"] = df.shapes.fillna("")
    pd.testing.assert_frame_equal(df.astype(dict(wanted.dtypes)), wanted)
    assert len(TEXT.splitlines()) == 6


def test_text_that_a_spreadsheet_would_run_is_quoted():
    names = [line[0] for line in cells(named(["=1+1", "+1", "-1", "@a", "'x", "a=b"]))[1:]]
    assert names == ["'=1+1", "'+1", "'-1", "'@a", "''x", "a=b"]


HIDDEN_FORMULAS = ["\t=1+1", "\r=1+1", "\n+1", "\tx", "  =1", "\xa0@a", " \t-1", "\uff1d1+1"]


def test_a_formula_behind_blanks_is_quoted_and_comes_back(tmp_path):
    data = named([*HIDDEN_FORMULAS, " plain", "' =1"])
    names = [line[0] for line in cells(data)[1:]]
    assert names == [*(f"'{name}" for name in HIDDEN_FORMULAS), " plain", "'' =1"]
    assert opened(tmp_path, csv_text(data))._data.rows == columns_only(data.rows)


@pytest.mark.parametrize("title", ["=1+1", "@a;b", *HIDDEN_FORMULAS])
def test_a_title_is_no_formula_either(title):
    text = lines_as_csv([title, "calls"], [{title: -1, "calls": 2}])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [[f"'{title}", "calls"], ["-1", "2"]]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_odd_names_come_back_unchanged(tmp_path, delimiter):
    data = named(NAMES)
    for text in (csv_text(data), joined(cells(data), delimiter=delimiter)):
        assert opened(tmp_path, text)._data.rows == columns_only(data.rows)


def test_a_cell_may_be_longer_than_the_csv_module_allows(tmp_path):
    name = "long" * 50_000
    assert opened(tmp_path, csv_text(named([name])))._data.rows[0].name == name
    assert csv.field_size_limit() < len(name)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    name=st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0")),
    flops=st.integers(0, 2**80),
    time_us=st.floats(1e-6, 1e12),
)
def test_any_row_comes_back_exactly(tmp_path_factory, name, flops, time_us):
    data = report(kernel(name, flops, 1000, time_us))
    loaded = opened(tmp_path_factory.getbasetemp(), csv_text(data))
    assert loaded._data.rows == columns_only(data.rows)
    assert loaded.warnings == []


SPREADSHEETS = {
    "semicolons": joined(cells(), delimiter=";"),
    "tabs": joined(cells(), delimiter="\t"),
    "all quoted": joined(cells(), quoting=csv.QUOTE_ALL),
    "decimal commas": joined(grouped("", ","), delimiter=";"),
    "quoted decimal commas": joined(grouped("", ",")),
    "thousands commas": joined(grouped(",", ".")),
    "thousands points": joined(grouped(".", ","), delimiter=";"),
    "thousands spaces": joined(grouped("\u202f", ","), delimiter=";"),
    "thousands apostrophes": joined(grouped("\u2019", "."), delimiter=";"),
    "whole numbers with decimals": joined(respelt(lambda c: c if "." in c else c + ".000")),
    "scientific": joined(respelt(lambda c: f"{float(c):.16E}")),
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": joined(cells(), delimiter="\t").encode("utf-16"),
    "UTF-16 with no BOM": TEXT.encode("utf-16-le"),
    "UTF-16, big-endian": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "percent signs": joined(with_percent_signs("%", ".")),
    "percent signs as in French": joined(with_percent_signs("\u00a0%", ","), delimiter=";"),
    "CR": TEXT.replace("\n", "\r"),
    "no last newline": TEXT.rstrip(),
    "reversed columns": joined([line[::-1] for line in cells()]),
    "titles as words": joined([[t.replace("_", " ").title() + " " for t in HEADER], *BODY]),
    "capitals": TEXT.replace(",kernel,", ",KERNEL,").replace(",memory,", ", Memory ,"),
    "title rows": 'sep=,\nMy "model\n,,,\n\n# name, kind\n' + TEXT,
    "an empty first row": "," * 37 + "\r\n" + TEXT,
    "blank rows": joined([HEADER, [], *BODY[:2], [""] * 32, *BODY[2:], [" "]]),
    "extra columns": joined([["", "owner", *HEADER, ""], *(["", "1,5", *b, "x"] for b in BODY)]),
    "sorted by name": joined([HEADER, *sorted(BODY)]),
    "each line in one cell": joined([[line] for line in TEXT.splitlines()], delimiter=";"),
    "through pandas": rl.Report(example()).to_dataframe().to_csv(na_rep="NA"),
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_a_spreadsheet_changes_no_value(tmp_path, form):
    loaded = opened(tmp_path, SPREADSHEETS[form])
    assert loaded._data.rows == ROWS
    assert loaded.warnings == []


def test_the_rows_give_the_roofs_back(tmp_path):
    loaded = opened(tmp_path, TEXT)
    assert loaded.machine.peak_gflop_per_s("float32") == 100
    assert loaded.machine.peak_gflop_per_s("float64") == 50
    assert loaded.machine.peak_gbyte_per_s("DRAM") == 20
    assert loaded.machine.threads is None
    assert loaded.wall_time_us is None
    loaded.save(tmp_path / "again.json")
    assert rl.load(tmp_path / "again.json")._data == loaded._data


def test_an_estimate_keeps_its_order_and_an_empty_report_opens(tmp_path):
    data = report(kernel("big", 10**9, 8, None), kernel("small", 10, 8, None))
    header, *body = cells(data)
    assert opened(tmp_path, joined([header, *body[::-1]]))._data.rows == columns_only(data.rows)
    assert opened(tmp_path, csv_text(report()))._data.rows == ()


def test_a_code_page_is_read_and_said_to_be_a_guess(tmp_path):
    loaded = opened(tmp_path, TEXT.encode("cp1252"))
    assert loaded._data.rows == ROWS
    assert "Windows-1252" in loaded.warnings[0]


@pytest.mark.parametrize("decimals", [0, 1, 2, 3])
def test_rounded_numbers_open_and_none_becomes_a_false_zero(tmp_path, decimals):
    loaded = opened(tmp_path, joined(respelt(lambda c: f"{float(c):.{decimals}f}")))
    assert loaded.warnings == []
    for row, true in zip(loaded._data.rows, ROWS, strict=True):
        assert row.flops == true.flops
        assert row.time_us == pytest.approx(true.time_us, abs=0.51 * 10**-decimals)
        assert bool(row.intensity) == bool(true.intensity)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (edited("flops", "4.19E+06"), "may be rounded"),
        (joined(cells()[:3]), "truncated, or rows were taken out"),
        (joined(cells()[:-1]), "truncated, or rows were taken out"),
        (joined([HEADER]), "no rows"),
        (without("flops"), "no column `flops`"),
        (TEXT + "Total,,,1209\n", "left out: 7"),
    ],
    ids=lambda value: value[:12],
)
def test_what_may_be_on_purpose_opens_with_a_warning(tmp_path, text, words):
    (warning,) = opened(tmp_path, text).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (edited("time_us", "01. Mai"), "line 3: `time_us` is '01. Mai'"),
        (edited("time_us", "12 ms"), "plain number"),
        (edited("time_us", "-1"), "line 3: `time_us`"),
        (edited("time_us", "inf"), "line 3: `time_us`"),
        (edited("time_us", "1e999"), "line 3: `time_us`"),
        (edited("flops", "1.5"), "whole number"),
        (edited("calls", ""), "line 3: `calls`"),
        (edited("kind", "kernal"), "`kind` is 'kernal', but must be 'kernel', 'extern'"),
        (edited("memory_roof", "disk"), "line 3: `memory_roof`"),
        (edited("time_us", "2.345.678"), "decimal commas (line 3: `time_us` is '2.345.678')"),
        (edited("format_version", "3"), "Upgrade"),
        (edited("format_version", "0"), "must be from 1 to 2"),
        (edited("name", "größe"), "lines 2 and 3"),
        (TEXT.replace("2345.678", "2345,678"), "line 3 has 39 cells"),
        (TEXT.replace("advice", "Calls"), "two columns named `calls`"),
        (without("kind"), "no column `kind`"),
        (
            "name;calls;kind;time_us;timing\nk;1;kernel;1,234;observed\n",
            "line 2: `time_us` is '1,234'",
        ),
        ("name;calls;kind;time_us;timing\nk;1;kernel;1.234;observed\n", "thousands separator"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_wrong_or_ambiguous_is_refused(tmp_path, text, words):
    assert words in refusal(tmp_path, text)


def test_a_cut_anywhere_after_the_first_row_starts_is_noticed(tmp_path):
    data = TEXT.encode()
    for end in range(data.index(b"\n") + 2, len(data) - 1):
        try:
            said = " ".join(opened(tmp_path, data[:end]).warnings)
        except rl.RooflineError as error:
            said = str(error)
        assert "truncated" in said, data[:end][-60:]


def test_a_percent_sign_belongs_in_a_percent_column_alone(tmp_path):
    table = opened(tmp_path, edited("efficiency_pct", "98.2%", row=1)).to_dataframe()
    assert table.efficiency_pct[0] == 98.2
    assert "`time_us` is '98.2%'" in refusal(tmp_path, edited("time_us", "98.2%"))


def test_a_byte_that_windows_1252_lacks_costs_no_number(tmp_path):
    loaded = opened(tmp_path, TEXT.encode("cp1252").replace(b"sort", b"sort\x81"))
    assert [row.time_us for row in loaded._data.rows] == [row.time_us for row in ROWS]
    assert any("not in UTF-8" in warning for warning in loaded.warnings)


def test_without_total_times_a_comparison_has_the_same_headline(tmp_path):
    whole, cut = opened(tmp_path, TEXT), opened(tmp_path, without("total_time_us"))
    text = repr(rl.compare(cut, cut))
    # 2345.678 + 3 x 1234.5 + 1200 x 0.75 + 12.25 + 4 x 0.125 µs
    assert "6.96 ms before; 6.96 ms after" in text
    assert text.splitlines()[:3] == repr(rl.compare(whole, whole)).splitlines()[:3]


def test_an_edited_value_is_shown_as_the_file_has_it(tmp_path):
    loaded = opened(tmp_path, edited("time_us", "2345678"))
    assert (loaded._data.rows[1].time_us, loaded.warnings) == (2345678, [])


@pytest.mark.parametrize("name", ["€x", "Ωmega™", "Ã©", "\x01·輱\x19س" * 40])
def test_no_name_makes_our_own_file_pass_for_another_encoding(tmp_path, name):
    for padding in ("", "x"):  # Only an even number of bytes can be UTF-16.
        loaded = opened(tmp_path, csv_text(named([name + padding])))
        assert (loaded._data.rows[0].name, loaded.warnings) == (name + padding, [])


def test_a_stray_nul_does_not_change_the_encoding(tmp_path):
    loaded = opened(tmp_path, TEXT.replace("sort", "so\0rt"))
    assert "größe" in loaded.to_dataframe().name.tolist()
    assert loaded.warnings == []
