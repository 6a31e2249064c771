"""What the advice says that int8 would gain, for real kernels at times that the test dictates."""

from dataclasses import replace

import pytest
from tvm import relax

import tvm_roofline_widget as rl
from tests.algorithms.helpers import versions
from tests.files.helpers import SAMPLES
from tests.models import module_of
from tests.rewrites.helpers import floats
from tvm_roofline_widget.core.findings import Times
from tvm_roofline_widget.core.roofline import roof_time_us
from tvm_roofline_widget.core.roofs import ComputeRoof, MemoryRoof, Roofs
from tvm_roofline_widget.measure.machine.device import Device
from tvm_roofline_widget.models.loading import load_workload
from tvm_roofline_widget.optimizer.kernels.calls import predicted_calls
from tvm_roofline_widget.report.assemble import assemble

op, const = relax.op, relax.const
FLOAT32, BYTES = ComputeRoof("float32", "float32", 100), ComputeRoof.named("int8 dot product", 400)
CPU = Roofs("a CPU", 1, (FLOAT32, BYTES), (MemoryRoof("DRAM", "read", 50),), "given")


def report_on(module, pct=90, other_us=0.0, machine=CPU):
    """Its products run at that share of their roof, and each other kernel takes `other_us`."""
    _, findings = predicted_calls(load_workload(module), Device.of(None))

    def timed(row):
        is_product = "matmul" in row.function or "conv" in row.function
        time_us = 100 / pct * roof_time_us(row, machine) if is_product else other_us
        return replace(row, times=Times("in_model", time_us, 0.0, 9)) if time_us else row

    rows = (timed(row) if row.kind == "kernel" else row for row in findings.rows)
    return assemble(replace(findings, rows=tuple(rows)), machine, None, {})


def product_in(data):
    return next(row for row in data.rows if "matmul" in row.name or "conv" in row.name)


def dense(rows, then=lambda y: y):
    return module_of(lambda x: then(op.matmul(x, const(floats(500, 1000)))), x=(rows, 500))


def conv(*weight, **options):
    image = 1, weight[1] * options.get("groups", 1), 28, 28
    return module_of(lambda x: op.nn.conv2d(x, const(floats(*weight)), **options), x=image)


def test_it_gives_the_kernels_gain_and_the_models():
    """90 MFLOP take 1,000 us at 90 GFLOP/s, and a quarter of that in int8. The ReLU takes 500."""
    row = product_in(report_on(dense(90, op.nn.relu), other_us=500))
    assert row.detail.what_if.time_us == pytest.approx(250)
    assert row.detail.what_if.bytes == 500 * 1000 + 4 * 90 * (500 + 1000)
    advice = row.advice.replace("\N{MULTIPLICATION SIGN}", "x")
    assert "in int8 it could be 4x faster, and the whole model 2x faster" in advice
    assert 'optimize(model, precision="int8"' in advice


def test_a_vector_times_a_matrix_gains_by_its_bytes():
    row = product_in(report_on(dense(1)))
    assert row.bound == "memory"
    assert row.time_us / row.detail.what_if.time_us == pytest.approx(2_006_000 / 506_000)


@pytest.mark.parametrize(
    ("module", "algorithm", "gains"),
    [
        (dense(90), "product", True),
        (conv(64, 64, 3, 3), "product", True),
        (conv(64, 64, 3, 3), "Winograd", False),
        (conv(64, 1, 7, 7, groups=64), "window", False),
        (module_of(op.matmul, a=(90, 500), b=(500, 200)), "product", False),
    ],
    ids=["matmul", "convolution", "Winograd", "depthwise", "no weights"],
)
def test_only_a_plain_product_with_weights_is_promised_a_gain(module, algorithm, gains):
    for version in versions(module, algorithm):
        assert bool(product_in(report_on(version)).detail.what_if) == gains


@pytest.mark.parametrize("options", [{"pct": 40}, {"machine": replace(CPU, compute=(FLOAT32,))}])
def test_not_far_below_the_roof_and_not_without_a_higher_one(options):
    row = product_in(report_on(dense(90), **options))
    assert row.detail.what_if is None and "int8" not in (row.advice or "")


def test_a_saved_report_keeps_it_and_draws_it(tmp_path):
    """The report of the first test."""
    rl.load(SAMPLES / "report-v2-what-if.json").save(tmp_path / "again.json")
    report = rl.load(tmp_path / "again.json")
    assert product_in(report._data).detail.what_if.time_us == pytest.approx(250)
    axes = report.plot()
    (line,) = (line for line in axes.lines if line.get_marker() == "^")
    assert line.get_xydata()[1] == pytest.approx([90e6 / 1_040_000, 360])
    assert "if it were int8" in [text.get_text() for text in axes.get_legend().get_texts()]
