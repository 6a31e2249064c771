"""Reports and files for the tests of saving and loading."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import pytest

import tvm_roofline_widget as rl
from tests.view.samples import kernel, report, uncounted
from tvm_roofline_widget.core.rows import Detail
from tvm_roofline_widget.report.files.csv_write import csv_text

SAMPLES = Path(__file__).parents[1] / "samples"
NAMES = [
    *("</script><b>", "=1+1", "+1", "-1", "@SUM(A1)", "'x", "''", "'=1", "NA", "nan", "007"),
    *("1e5", "two\nlines", "cr\rlf\r\n", ' "quoted", ', "a;b\tc", "größe µ 表 🙂", "#2", "Total"),
]


def example():
    return report(
        kernel("matmul", 4_194_304, 196_608, 2345.678),
        kernel("größe", 1_048_576, 12_582_912, 1234.5, calls=3, memory="L3 read+write"),
        kernel("copy", 0, 8_000, 0.75, calls=1200, memory="L1 read", dtype="float64"),
        uncounted("sort", "kernel", 12.25, reason="it calls an opaque function"),
        uncounted("vm.builtin.alloc_storage", "alloc", 0.125, calls=4),
        label="Example",
        wall_time_us=7000.5,
        warnings=("One warning.",),
        environment={"tvm": "0.27"},
        sequence=(1, 0, 0, 2),
    )


def named(names):
    return report(*(kernel(name, 1000, 100, 50.0 - i) for i, name in enumerate(names)))


def columns_only(rows):
    return tuple(replace(row, detail=Detail()) for row in rows)


def cells(data=None):
    return list(csv.reader(io.StringIO(csv_text(data or example()), newline="")))


def joined(table, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(table)
    return stream.getvalue()


def opened(tmp_path, content):
    file = tmp_path / "report.dat"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return rl.load(file)


def refusal(tmp_path, content):
    with pytest.raises(rl.RooflineError, match=r"Cannot load .*report\.dat") as caught:
        opened(tmp_path, content)
    return str(caught.value).partition("report.dat")[2]
