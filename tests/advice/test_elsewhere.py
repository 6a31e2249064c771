"""Nothing is said that is false on a GPU, in an estimate, or against another machine's roofs."""

import dataclasses
import re

import pytest
import tvm
from tvm import relax, te, topi
from tvm.s_tir import Schedule

import tvm_roofline_widget as rl
from tests.advice import cases
from tests.advice.fixed import advice, cpu, profile
from tests.models import module_of
from tvm_roofline_widget.core.findings import Finding, Findings, Times
from tvm_roofline_widget.counting.signature import bind_arguments
from tvm_roofline_widget.measure.capture.build import Build
from tvm_roofline_widget.report.assemble import assemble
from tvm_roofline_widget.report.files.presets import PRESETS


def on_gpu(sch, time_us):
    """The advice and the warnings for a kernel that took so long on a T4."""
    build = Build.of({"main": sch.mod["main"]}, tvm.target.Target("nvidia/nvidia-t4"))
    arguments = bind_arguments(sch.mod["main"])
    times, counted = Times("isolated", time_us, 0.0, 10), build.count("main", arguments)
    row = Finding("main", "kernel", arguments, 1, times, counted, on_cpu=False, build=0)
    findings = Findings((dataclasses.replace(row, tir=build.tir_facts("main", arguments)),))
    data = assemble(findings, dataclasses.replace(PRESETS["t4"], source="given"), None, {})
    assert data.warnings == ()
    return data.rows[0].advice


def bound(sch, block, axes):
    blocks, threads = sch.split(sch.fuse(*sch.get_loops(block)[:axes]), [None, 64])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return sch


def test_a_gpu_kernel_gets_no_advice_about_vectors_or_strides():
    """Each thread strides through B, which is just what coalesces their loads."""
    assert on_gpu(bound(cases.matmul(), "C", 2), 200) is None


def test_a_gpu_kernel_with_few_threads():
    assert "only 256 of the GPU's threads" in on_gpu(bound(cases.matmul(), "C", 1), 200)


def test_a_gpu_kernel_too_small_for_its_launch():
    assert "outweigh its launch" in on_gpu(bound(cases.square(4096), "T_multiply", 1), 4)
    assert "already at" in on_gpu(bound(cases.square(1 << 24), "T_multiply", 1), 500)


def test_an_estimate_speaks_of_fusion_and_not_of_loops():
    assert advice(rl.estimate(cases.matmul(), cpu(8, cores=16), target="llvm")) == ""
    report = rl.estimate(cases.elementwise_model(), cpu(8, cores=16), target="llvm")
    assert "fuse them" in advice(report)
    assert not re.search("unscheduled|generic|THREADS", " ".join(report.warnings))


@pytest.mark.parametrize("machine", ["t4", cpu()], ids=["dlight", "unscheduled"])
@pytest.mark.parametrize(
    ("convolve", "image", "strides", "says"),
    [
        (relax.op.nn.conv2d_transpose, (9, 9), (2, 3), "About 83% of its work is on inserted"),
        (relax.op.nn.conv1d_transpose, (40,), 2, "About 50% of its work is on inserted"),
        (relax.op.nn.conv2d_transpose, (9, 9), 1, None),
        (relax.op.nn.conv2d, (9, 9), 2, None),
    ],
)
def test_an_estimate_tells_of_inserted_zeros(machine, convolve, image, strides, says):
    module = module_of(
        lambda x, w: convolve(x, w, strides, padding=1),
        x=(1, 8, *image),
        w=(8, 8, *[3] * len(image)),
    )
    said = advice(rl.estimate(module, machine))
    assert says in said if says else "zeros" not in said


def test_an_estimate_tells_of_padding_that_would_cost_time():
    def said(rows, columns):
        module = module_of(relax.op.matmul, x=(rows, 512), w=(512, columns))
        return advice(rl.estimate(module, "t4"))

    assert "where 36,864 would do" in said(6, 6)
    assert said(512, 512) == ""


def test_a_gap_to_the_only_roof_that_is_known_is_not_explained():
    sums = cases.unary(lambda x: topi.sum(x.astype("float64"), axis=1), (256, 1024))
    assert advice(profile(sums, 400)) == ""
    assert "already at" in advice(profile(sums, 12))


def test_a_cpu_run_against_the_roofs_of_a_gpu_gets_no_advice():
    report = profile(cases.unfused_matmul_model(), 20e3, machine=PRESETS["t4"])
    assert advice(report) == ""
    assert "unscheduled" not in " ".join(report.warnings)


def test_the_cores_and_vectors_of_another_cpu_are_not_ours():
    other = dataclasses.replace(cpu(8, cores=16), name="a server")
    report = profile(cases.tiled(cases.matmul()), 400, machine=other, target="llvm")
    assert (advice(report), report.warnings) == ("", [])


def test_an_unknown_count_gets_no_advice():
    tvm.register_global_func("tests.advice.nothing", lambda *_: None, override=True)
    x = te.placeholder((8,), name="X")
    y = te.extern((8,), [x], lambda i, o: tvm.tirx.call_packed("tests.advice.nothing", i[0], o[0]))
    report = profile(Schedule(te.create_prim_func([x, y])), 100)
    assert report.to_dataframe()["count_quality"][0] == "unknown"
    assert advice(report) == ""
