"""Layers hold through TVM's passes and the user's, which make the same kernels as without us."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import transform
from tvm.relax.dpl import is_op, wildcard
from tvm.relax.frontend.onnx import from_onnx

import tvm_roofline_widget as rl
from tests.layers.helpers import (
    LLVM,
    PRODUCTS,
    WEIGHTS_OF_TWO_BLOCKS,
    compiled_sites,
    layers,
    sites,
    two_blocks,
)
from tests.networks import fused_pipeline
from tvm_roofline_widget.measure.capture.saved_builds import SAVE_BUILDS
from tvm_roofline_widget.measure.compiling import lower_relax
from tvm_roofline_widget.models.layers import tracing
from tvm_roofline_widget.models.loading import as_workload
from tvm_roofline_widget.tvm_glue import patches
from tvm_roofline_widget.tvm_glue.provenance import forget_abandoned
from tvm_roofline_widget.tvm_glue.weak import weak_reference

FUSE = [transform.LegalizeOps(), transform.AnnotateTIROpPattern(), transform.FoldConstant()]
FUSE += [transform.FuseOps(), transform.FuseTIR()]


@tvm.transform.module_pass(opt_level=0)
def renew_variables(module, _context):
    return tvm.IRModule({"main": relax.utils.copy_with_new_vars(module["main"])})


@tvm.transform.module_pass(opt_level=0)
def in_a_context_of_its_own(module, _context):
    with tvm.transform.PassContext(opt_level=3):
        return tvm.transform.Sequential(FUSE)(module)


CONV_ADD = is_op("relax.add")(is_op("relax.nn.conv2d")(wildcard(), wildcard()), wildcard())
PIPELINES = {
    "none": [],
    "fused": FUSE,
    "nested context": [in_a_context_of_its_own],
    "a pass in Python": [renew_variables, *FUSE],
    "cleaned": [transform.CanonicalizeBindings(), transform.EliminateCommonSubexpr(), *FUSE],
    "reordered": [transform.TopologicalSort("depth-first", "from-outputs"), *FUSE],
    "NHWC": [transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]})],
    "NHWC, fused": [transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}), *FUSE],
    "float16": [transform.ToMixedPrecision(), *FUSE],
    "transposed matmul": [transform.FuseTransposeMatmul(), *FUSE],
    "by pattern": [
        transform.FuseOpsByPattern([("conv_add", CONV_ADD)], bind_constants=False),
        *(transform.LegalizeOps(), transform.FuseTIR()),
    ],
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_product_is_in_the_layer_of_the_weight_that_it_reads(name):
    found = sites(rl.import_model(two_blocks()), tvm.transform.Sequential(PIPELINES[name]))
    products = [site for site in found if site.operator in PRODUCTS]
    assert sorted(site.layer for site in products) == sorted(WEIGHTS_OF_TWO_BLOCKS)
    for site in products:
        assert WEIGHTS_OF_TWO_BLOCKS[site.layer] in [value.name for value in site.arguments]
    assert all(site.layer for site in found)


def test_the_arguments_of_a_fused_call():
    head = sites(rl.import_model(two_blocks()), "zero")[-1]
    assert (head.layer, head.operator) == ("head", "matmul")
    assert tuple((value.name, value.is_weight) for value in head.arguments) == (
        *(("flat", False), ("head.weight", True), ("head.bias", True), ("y", False)),
    )
    assert pickle.loads(pickle.dumps(head)) == head


def test_dynamic_shapes():
    found = sites(rl.import_model(two_blocks("batch")), "zero")
    assert sorted(layers(found)) == sorted(WEIGHTS_OF_TWO_BLOCKS)


def test_passes_by_hand_on_an_imported_model_need_no_recording():
    module = rl.import_model(two_blocks())
    for step in FUSE:
        module = step(module)
        gc.collect()
        forget_abandoned()
    assert sorted(layers(compiled_sites(module))) == sorted(WEIGHTS_OF_TWO_BLOCKS)


def test_two_lowerings_of_one_module_keep_their_own_sites():
    module = rl.import_model(two_blocks())
    plain, fused = relax.get_pipeline("default")(module), fused_pipeline()(module)
    for lowered, pipeline in (plain, None), (fused, "zero"):
        assert compiled_sites(lowered, relax_pipeline=None) == sites(module, pipeline)


def test_products_that_are_merged_go_to_the_layer_that_holds_them_all():
    builder, names = relax.BlockBuilder(), ["x", *(f"attention.{n}.weight" for n in "qkv")]
    x, *weights = (relax.Var(name, relax.TensorType((8, 8), "float32")) for name in names)
    with builder.function("main", [x, *weights], attrs={"num_input": 1}):
        with builder.dataflow():
            q, k, v = (builder.emit(relax.op.matmul(x, weight)) for weight in weights)
            result = builder.emit_output(q * k + v)
        builder.emit_func_output(result)
    for rest in [], FUSE:
        pipeline = tvm.transform.Sequential([transform.CombineParallelMatmul(), *rest])
        assert layers(sites(builder.get(), pipeline)) == ["attention"]


@pytest.mark.parametrize("fused", [False, True])
def test_tracing_changes_no_module_and_no_name(fused):
    pipeline = fused_pipeline() if fused else relax.get_pipeline("default")
    with mock.patch.object(patches, "_watches", []), LLVM:
        theirs = transform.DecomposeOpsForInference()(from_onnx(two_blocks()))
        unwatched = pipeline(theirs)
    ours = rl.import_model(two_blocks())
    watched = lower_relax(as_workload(ours).with_entry(None), LLVM, pipeline)
    for a, b in (ours, theirs), (watched, unwatched):
        tvm.ir.assert_structural_equal(a, b)
        assert a.script() == b.script()


def test_no_weight_is_kept_alive_and_no_patch_outlives_the_model():
    gc.collect()
    forget_abandoned()
    call = tvm.transform.Pass.__call__
    module = rl.import_model(two_blocks())
    constant = module["main"].body.blocks[0].bindings[0].value.args[1]
    weight = weak_reference(constant.data if hasattr(type(constant), "data") else constant.value)
    found = compiled_sites(module, relax_pipeline=fused_pipeline())
    assert weight() is not None
    del module, constant
    gc.collect()
    assert weight() is None
    assert layers(found)
    forget_abandoned()
    assert tvm.transform.Pass.__call__ is call


def test_a_failed_pass_keeps_nothing_and_spoils_nothing():
    @tvm.transform.module_pass(opt_level=0)
    def fail(_module, _context):
        raise ValueError("the user's pass")

    module = rl.import_model(two_blocks())
    with pytest.raises(ValueError, match="the user's pass"):
        tvm.transform.Sequential([*FUSE, fail])(module)
    assert not tracing._follower._latest
    assert sorted(layers(sites(module, "zero"))) == sorted(WEIGHTS_OF_TWO_BLOCKS)


@pytest.mark.parametrize("step", ["read", "follow", "mark_sites", "keep_sites"])
@pytest.mark.latest_only
def test_a_fault_of_ours_does_not_fail_the_build(step, monkeypatch):
    monkeypatch.setattr(tracing, step, lambda *_: 1 / 0)
    module = from_onnx(two_blocks())
    with SAVE_BUILDS.held():
        executable = tvm.compile(module, LLVM, relax_pipeline=fused_pipeline())
    x = tvm.runtime.tensor(np.ones((1, 4, 8, 8), "float32"))
    assert relax.VirtualMachine(executable, tvm.cpu())["main"](x).shape == (1, 10)


@pytest.mark.latest_only
def test_threads_lower_one_module_in_different_ways_at_once():
    module = tvm.transform.Sequential(FUSE[:3])(rl.import_model(two_blocks()))
    barrier = threading.Barrier(2, timeout=60)

    @tvm.transform.module_pass(opt_level=0)
    def meet(module, _context):
        barrier.wait()
        return module

    ways = [[meet, meet, meet], [meet, FUSE[3], meet, FUSE[4], meet]]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda way: sites(module, tvm.transform.Sequential(way)), ways))
    assert found == [sites(module), sites(module, "zero")]
    assert all(sorted(layers(each)) == sorted(WEIGHTS_OF_TWO_BLOCKS) for each in found)
