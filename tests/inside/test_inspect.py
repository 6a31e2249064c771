"""`kernel.inspect()` on real kernels. benchmarks/inside.py holds its shares to 5 points."""

import json
import re

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi
from tvm.s_tir import Schedule

import tvm_roofline_widget as rl
from tests.advice.cases import matmul, square, tiled, unary
from tests.files.helpers import opened
from tests.inside.helpers import first_kernel, profiled, stages
from tests.inside.kernels import CAUSES, LANES, chains
from tests.libraries.helpers import compiled, two_layers
from tests.models import MACHINE, Attend, kernels, module_of, ones, rows


@pytest.fixture(scope="module")
def report():
    return profiled(chains(100, 300))


@pytest.fixture(scope="module")
def inside(report):
    return first_kernel(report).inspect()


@pytest.mark.parametrize(
    ("by", "columns"),
    [
        ("stage", "stage time_us time_pct flops bytes efficiency_pct"),
        ("line", "line text time_pct"),
        ("instruction", "kind vector_bits time_pct"),
        ("thread", "thread busy_us waiting_us"),
    ],
)
def test_each_table_has_its_columns_and_all_of_the_time(inside, by, columns):
    table = inside.to_dataframe(by=by)
    assert list(table) == columns.split()
    if by == "thread":
        assert list(table.busy_us + table.waiting_us) == pytest.approx([inside.time_us])
    else:
        assert table.time_pct.sum() == pytest.approx(100)


def test_another_table_is_refused(inside):
    with pytest.raises(rl.RooflineError, match="by='loop' is none of 'stage', 'line'"):
        inside.to_dataframe(by="loop")


def test_stages_have_their_own_work_and_share(inside):
    table = stages(inside)
    assert table.flops.to_dict() == {"S0": 100 * 512, "S1": 300 * 512}
    assert table.bytes.to_dict() == {"S0": 4 * (8 * 512 + 100), "S1": 4 * (8 * 512 + 300)}
    assert list(table.time_pct) == pytest.approx([25, 75], abs=15)
    assert list(table.time_us) == pytest.approx(list(table.time_pct * inside.time_us / 100))
    at_roof_us = np.maximum(table.flops / 1000e3, table.bytes / 8000e3)
    assert list(table.efficiency_pct) == pytest.approx(list(100 * at_roof_us / table.time_us))


def test_lines_are_those_of_the_kernels_script_and_lead_to_their_assembly(report, inside):
    table = inside.to_dataframe(by="line")
    assert inside.script == first_kernel(report).script == "\n".join(table.text)
    heaviest = table.loc[table.time_pct.idxmax()]
    assert re.match(r" *S1\[\w+\] = S1\[\w+\] \+ X", heaviest.text)
    parts = re.split(r"^# line (\d+): .*$", inside.assembly, flags=re.M)
    own = [
        code for n, code in zip(parts[1::2], parts[2::2], strict=True) if n == str(heaviest.line)
    ]
    assert re.search(r"addss|fadd", "".join(own))


def test_a_chain_of_sums_is_scalar_arithmetic(inside):
    top = inside.to_dataframe(by="instruction").iloc[0]
    assert (top.kind, top.vector_bits) == ("arithmetic", 32)


def test_the_report_keeps_it_with_its_advice(report, inside, tmp_path):
    (name,) = kernels(report).index
    assert "is in scalar code, in `S1`" in inside.advice == rows(report).advice[name]
    report.save(tmp_path / "report.json")
    again = rl.load(tmp_path / "report.json").kernel(name).inspect()
    assert repr(again) == repr(inside) and again.assembly == inside.assembly
    assert all(words in repr(inside) for words in ("S0", "S1", "scalar arithmetic", "samples"))


def test_a_file_whose_assembly_names_no_line_of_its_script_is_refused(report, inside, tmp_path):
    report.save(tmp_path / "report.json")
    document = json.loads((tmp_path / "report.json").read_bytes())
    document["rows"][0]["detail"]["inspection"]["assembly"][0][1] = 10_000
    with pytest.raises(rl.RooflineError, match="past the end of its script"):
        opened(tmp_path, json.dumps(document))


def test_a_loaded_report_that_holds_none_says_what_to_do(tmp_path):
    profiled(square(8), target="llvm").save(tmp_path / "report.json")
    with pytest.raises(rl.RooflineError, match="Profile the model again"):
        first_kernel(rl.load(tmp_path / "report.json")).inspect()


def test_a_schedule_is_checked_and_leaves_the_report_alone():
    report = profiled(matmul(128))
    kernel, before = first_kernel(report), report._data
    inside = kernel.inspect(tiled(Schedule(kernel.prim_func), 4, LANES, packed=True))
    assert stages(inside).flops.to_dict() == {"B_local": 0, "C_init": 0, "C_update": 2 * 128**3}
    assert "T.vectorized" in inside.script
    table = inside.to_dataframe(by="instruction")
    assert set(table[table.kind == "fma"].vector_bits) == {32 * LANES}
    assert report._data is before
    with pytest.raises(rl.RooflineError, match="differ"):
        kernel.inspect(matmul(128, transposed=True))


def test_a_fused_convolution_has_its_padding_product_and_epilogue():
    def build(x, w):
        return relax.op.nn.relu(relax.op.nn.conv2d(x, w, padding=1))

    report = profiled(module_of(build, x=(1, 8, 16, 16), w=(4, 8, 3, 3)), pipeline="zero")
    table, pixels = stages(first_kernel(report).inspect()), 16 * 16
    assert list(table.index) == ["pad_temp", "conv2d_nchw", "compute"]
    assert list(table.flops) == [0, 2 * 4 * 8 * 9 * pixels, 4 * pixels]
    assert table.bytes["pad_temp"] == 4 * 8 * (pixels + 18 * 18)
    assert table.time_pct.idxmax() == "conv2d_nchw"


def test_threads_wait_for_a_serial_stage():
    # On a busy machine a launch can wait a millisecond for its worker, so the stage takes several.
    inside = first_kernel(profiled(chains(12000, 64, parallel=[1]), threads=2)).inspect()
    table = inside.to_dataframe(by="thread")
    assert list(table.thread) == [0, 1]
    assert table.busy_us[0] > table.busy_us[1] < table.waiting_us[1]
    assert stages(inside).time_pct.idxmax() == "S0"


def test_each_stage_pays_for_starting_its_own_threads():
    report = rl.estimate(chains(40, 120, 240, parallel=[0, 2]), machine=MACHINE)
    data = first_kernel(report).inspect()._data
    launches = [each.line for each in data.assembly if each.kind == "call" and "*" in each.text]
    script = data.script.split("\n")
    assert [script[line - 1].split()[-1] for line in launches] == [
        "T.parallel(40):",
        "T.parallel(240):",
    ]
    assert [s.stage for s in data.stages if s.lines[0] in launches] == ["S0", "S2"]


@pytest.mark.parametrize("cause", ["uneven tasks", "many launches"])
def test_a_launch_keeps_its_line_where_llvm_has_inlined_the_kernel(cause, capfd):
    inside = first_kernel(rl.estimate(CAUSES[cause].faulty(), machine=MACHINE)).inspect()
    assert re.search(r"^# line \d+: (y|Y)\[", inside.assembly, re.M)
    assert capfd.readouterr().err == ""


@pytest.mark.latest_only
@pytest.mark.parametrize("cause", ["library calls", "register spills", "remainder loop"])
def test_a_cause_is_named_until_it_is_fixed(cause):
    pair = CAUSES[cause]
    faulty, fixed = (first_kernel(profiled(make())).inspect() for make in (pair.faulty, pair.fixed))
    assert pair.says in faulty.advice and pair.step in faulty.advice
    assert pair.says not in (fixed.advice or "")


def test_symbolic_sizes_are_those_of_the_row():
    n = te.var("n", "int64")
    x = te.placeholder((n, 64), name="X")
    report = profiled(te.create_prim_func([x, topi.sum(x, 1)]), shapes={"n": 500})
    inside = first_kernel(report).inspect()
    assert list(stages(inside).flops) == [500 * 64] and inside.time_us > 0


def test_bfloat16_keeps_its_lines():
    x = te.placeholder((256, 256), "bfloat16", "X")
    twice = te.compute(x.shape, lambda i, j: x[j, i] + x[j, i], "twice")
    report = profiled(te.create_prim_func([x, topi.sum(twice, 1)]))
    table = stages(first_kernel(report).inspect())
    assert len(table) == 2 and table.time_pct.min() > 0 and table.time_pct.sum() > 80


def test_real_inputs_decide_what_a_data_dependent_kernel_does():
    inputs = np.array([4000], "int32"), np.ones((4096, 256), "float32")
    table = first_kernel(profiled(Attend, *inputs)).inspect(None, *inputs).to_dataframe(by="line")
    assert "k[i, j] * k[i, j]" in table.text[table.time_pct.idxmax()]


def test_a_sort_is_all_in_one_call():
    report = profiled(unary(lambda x: topi.sort(x), (64, 512)))
    top = first_kernel(report).inspect().to_dataframe(by="instruction").iloc[0]
    assert top.kind == "call" and top.time_pct > 90


def test_a_kernel_that_ends_in_a_call_has_that_time_in_its_stage():
    report = profiled(unary(lambda x: topi.topk(x, 4, ret_type="values"), (96, 96)))
    inside = first_kernel(report).inspect()
    assert stages(inside).time_pct["topk_cpu"] > 90
    assert "is in calls to libtvm" in inside.advice


def test_a_kernel_of_an_exported_library(tmp_path):
    rl.export(compiled(two_layers(hidden=512)), tmp_path / "model.so")
    report = profiled(tmp_path / "model.so", ones(64, 8))
    inside = report.kernel("matmul").inspect()
    assert list(stages(inside).flops) == [2 * 64 * 8 * 512] and inside.time_us > 0


def assert_has_no_times(inside, why, flops):
    assert inside.time_us is inside.sampled_time_us is inside.advice is None
    assert inside.warnings[0].startswith("The times are missing") and why in inside.warnings[0]
    assert "The times are missing" in repr(inside)
    for by in ("stage", "line", "instruction"):
        assert inside.to_dataframe(by=by).time_pct.isna().all()
    assert inside.to_dataframe(by="thread").empty
    assert stages(inside).flops.sum() == flops and stages(inside).efficiency_pct.isna().all()


def test_a_kernel_that_is_too_short_says_so():
    inside = first_kernel(profiled(unary(lambda x: x * x, (8,)))).inspect()
    assert_has_no_times(inside, "too short to resolve", 8)


def test_an_estimate_for_another_cpu_gives_that_ones_instructions():
    target = tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]})
    inside = first_kernel(rl.estimate(tiled(matmul(64), 4, 8), MACHINE, target)).inspect()
    assert_has_no_times(inside, "did not time this kernel", 2 * 64**3)
    kinds = inside.to_dataframe(by="instruction").dropna(subset="vector_bits")
    assert {("fma", 128), ("load", 128)} <= set(zip(kinds.kind, kinds.vector_bits, strict=True))
    assert "fmla" in inside.assembly


def test_a_gpus_kernel_gives_its_stages_and_its_device_code():
    model = module_of(relax.op.matmul, a=(64, 64), b=(64, 64))
    inside = first_kernel(rl.estimate(model, "h100-sxm")).inspect()
    assert_has_no_times(inside, "for another device", 2 * 64**3)
    assert "__global__" in inside.assembly
