"""Whole networks, counted through a profile, against their graphs' shapes and their estimates."""

import math

import numpy as np
import onnx
import pytest
import tvm
from tvm import relax, te, topi

import tvm_roofline_widget as rl
from tests import networks
from tests.counting.kernels import from_tensor
from tests.estimate.helpers import CPU, assert_same_calls_and_counts
from tests.models import kernels
from tvm_roofline_widget.counting.signature import bind_arguments

HIDDEN, INNER, VOCABULARY = 64, 128, 1000
# Counts do not depend on the roofs, so given ones save measuring them.
OPTIONS = {"target": "llvm", "machine": CPU}
both_pipelines = pytest.mark.parametrize("fused", [False, True], ids=["unfused", "fused"])


def profile(module, *inputs, **options):
    return rl.profile(module, *inputs, budget=0, **OPTIONS, **options)


def estimate_like(run, module, but=(), **options):
    """The kernels of an estimate, which must have the calls and counts of a run."""
    estimated = rl.estimate(module, **OPTIONS, **options)
    assert_same_calls_and_counts(estimated, run, but)
    assert not [warning for warning in estimated.warnings if "Only a run" in warning]
    assert len(kernels(estimated)) > 10
    return kernels(estimated)


def flops_in(rows, pattern=""):
    chosen = rows[rows.function.str.contains(pattern)]
    return int((chosen.flops * chosen.calls).sum())


def assert_counted(rows, products, pattern, *, fused, epilogues):
    """`products` are the FLOPs of the graph's convolutions and matrix products. Fusion adds other
    operators to their kernels, but no more than the share `epilogues`."""
    assert set(rows.count_quality) <= {"exact", "upper_bound"}
    assert rows.total_time_us.notna().all()
    assert set(rows[rows.function.str.contains(pattern)].count_quality) == {"exact"}
    assert products <= flops_in(rows, pattern) <= products * (1 + epilogues * fused)


def resnet50_products():
    graph = onnx.shape_inference.infer_shapes(
        onnx.load(networks.RESNET50_FILE), data_prop=True
    ).graph
    shapes = {
        value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    # Each element of the result takes a multiply and an add for each weight of one filter.
    return sum(
        2 * math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        for node in graph.node
        if node.op_type in ("Conv", "Gemm")
    )


@pytest.mark.slow
@pytest.mark.latest_only
@both_pipelines
def test_resnet50(fused):
    products = resnet50_products()
    assert 8.1e9 < products < 8.3e9
    module = networks.resnet50()
    if fused:  # The fused pipeline also folds constants, which compiles every weight apart.
        for name in ("LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"):
            module = getattr(relax.transform, name)()(module)
    rows = kernels(run := profile(module))
    assert rows.function.str.startswith("fused").any() == fused
    assert_counted(rows, products, "conv2d|matmul", fused=fused, epilogues=0.01)
    if not fused:  # ResNet-50 is known to take 4.1 billion multiply-adds.
        assert flops_in(estimate_like(run, module)) == pytest.approx(8.2e9, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "seq"), [pytest.param(1, 7, marks=pytest.mark.latest_only), (3, 40)]
)
@both_pipelines
def test_encoder(batch, seq, fused):
    module, tokens = networks.encoder(layers=2), batch * seq
    pipeline = networks.fused_pipeline() if fused else None
    run = profile(module, np.resize([1, 2, 3], (batch, seq)), pipeline=pipeline)
    layer = 2 * tokens * HIDDEN * (4 * HIDDEN + 2 * INNER + 2 * seq)
    assert_counted(kernels(run), 2 * layer, "matmul", fused=fused, epilogues=0.03)
    if batch == 1:
        return
    # Only a run knows which rows of the embeddings are looked up.
    lookups = ["take", "take1"]
    estimated = estimate_like(run, module, lookups, shapes={"ids": (batch, seq)}, pipeline=pipeline)
    assert estimated.calls[lookups].tolist() == kernels(run).calls[lookups].tolist()
    for rows, quality, distinct in ((estimated, "upper_bound", tokens), (kernels(run), "exact", 3)):
        assert set(rows.count_quality[lookups]) == {quality}
        # For each token, an id comes in and a row of floats goes out.
        assert rows.bytes["take"] == tokens * 8 + (distinct + tokens) * HIDDEN * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "pipeline", [None, "zero", networks.fused_pipeline()], ids=["unfused", "zero", "fused"]
)
def test_decoder_step(pipeline):
    past, fused = 37, pipeline is not None
    options = {"shapes": {"keys": (1, 4, past, HIDDEN // 4)}, "pipeline": pipeline}
    products = 2 * HIDDEN * (4 * HIDDEN + 2 * INNER + 2 * (past + 1) + VOCABULARY)
    # TVM 0.26 cannot compile the fused step while the cache's length is symbolic.
    static = fused and tvm.__version__.startswith("0.26")
    module = networks.decoder_step(past=past if static else None)
    run = profile(module, **options)
    assert_counted(kernels(run), products, "matmul", fused=fused, epilogues=0.03)
    estimate_like(run, module, **options)


def test_one_function_at_two_sizes_has_two_rows():
    a = te.placeholder((tvm.tirx.Var("n", "int64"),))
    builder = relax.BlockBuilder()
    square = builder.add_func(from_tensor(a * a).without_attr("global_symbol"), "square")
    inputs = [relax.Var(f"x{n}", relax.TensorType((n,), "float32")) for n in (10, 300)]
    with builder.function("main", inputs):
        results = [builder.emit(relax.call_tir(square, [x], x.ty)) for x in inputs]
        builder.emit_func_output(relax.Tuple(results))
    rows = kernels(profile(builder.finalize())).sort_index()
    assert list(zip(rows.index, rows.flops, rows.bytes, strict=True)) == [
        ("square", 10, 80),
        ("square#2", 300, 2400),
    ]


@pytest.mark.parametrize("operator", [topi.sort, topi.topk, lambda a: topi.searchsorted(a, a)])
def test_what_cannot_be_counted_keeps_its_timed_row(operator):
    func = from_tensor(operator(te.placeholder((4, 32))))
    inputs = (np.ones(spec.shape, spec.dtype) for spec in bind_arguments(func))
    rows = kernels(profile(func, *inputs))
    assert list(rows.count_quality) == ["unknown"]
    assert rows.flops.isna().all()
    assert (rows.time_us > 0).all()
