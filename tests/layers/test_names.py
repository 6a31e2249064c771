"""Layers of hand-written modules, of nn.Modules, and of modules from TVM's own ONNX importer."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax.frontend import nn
from tvm.relax.frontend.onnx import from_onnx
from tvm.script import ir as I
from tvm.script import relax as R

import tvm_roofline_widget as rl
from tests.layers.helpers import compiled_sites, estimate, layers, sites, two_blocks
from tests.models import MACHINE, ones, rows, vm_of
from tests.networks import encoder
from tvm_roofline_widget.measure import environment
from tvm_roofline_widget.measure.capture.saved_builds import SAVE_BUILDS, builds_of
from tvm_roofline_widget.models.layers.names import kernel_operator

SQUARE = R.Tensor((8, 8), "float32")


def written():
    @I.ir_module
    class Module:
        @R.function
        def main(x: SQUARE, fc1_weight: SQUARE, w2: SQUARE, w3: SQUARE):
            with R.dataflow():
                lv = R.matmul(x, fc1_weight)
                hidden = R.nn.relu(lv)
                lv1 = R.matmul(hidden, w2)
                logits = R.matmul(lv1, w3)
                gv = R.nn.softmax(logits)
                R.output(gv)
            return gv

    return Module


def test_a_hand_written_module_has_the_names_of_its_weights_and_variables():
    found = [(site.operator, site.layer) for site in sites(written())]
    assert found == [
        *(("matmul", "fc1"), ("relu", "hidden"), ("matmul", "w2"), ("matmul", "logits")),
        ("softmax", None),
    ]
    assert layers(sites(written(), "zero")) == ["fc1", "w2", "logits"]


@pytest.mark.parametrize("pipeline", ["zero", "default"])
def test_a_module_that_was_transformed_out_of_sight_still_has_its_weights(pipeline):
    found = compiled_sites(
        relax.get_pipeline(pipeline)(written()),
        relax_pipeline=None if pipeline == "default" else "default",
    )
    assert layers(found)[:2] == ["fc1", "w2"]
    assert [site.operator for site in found][-1] == "softmax"


def test_generated_names_are_no_layers():
    assert {site.layer for site in sites(encoder(layers=1), "zero")} == {None}


def test_the_arms_of_a_branch_are_in_the_order_of_the_bytecode():
    @I.ir_module
    class Module:
        @R.function
        def main(x: SQUARE, taken: R.Tensor((), "bool")):
            first = R.exp(x)
            if taken:
                yes = R.exp(first)
                y = yes
            else:
                no = R.exp(x)
                y = no
            last = R.exp(y)
            return last  # noqa: RET504

    assert layers(compiled_sites(Module), ["exp"]) == ["first", "yes", "no", "last"]


def test_externs_in_a_module_with_no_kernel():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", 8), "float32")):
            mixed = R.call_dps_packed("test.mix", (x,), SQUARE)
            kept = R.call_pure_packed("test.keep", mixed, ty_args=R.Tensor(ndim=2))
            return kept  # noqa: RET504

    found = [site[:3] for site in compiled_sites(Module) if site.callee.startswith("test.")]
    assert found == [("test.mix", "mixed", "test.mix"), ("test.keep", "kept", "test.keep")]

    tvm.register_global_func("test.mix", lambda *_: None, override=True)
    tvm.register_global_func("test.keep", lambda x: x, override=True)
    with rl.record(machine=MACHINE, budget=0) as recording:
        vm_of(Module)["main"](ones(8, 8))
    assert rows(recording.report).layer[["test.mix", "test.keep"]].tolist() == ["mixed", "kept"]


class Block(nn.Module):
    def __init__(self):
        self.qk, self.out = nn.Linear(8, 8), nn.Linear(8, 8, bias=False)

    def forward(self, x):
        scores = nn.matmul(self.qk(x), nn.permute_dims(x))
        return self.out.forward(nn.matmul(nn.softmax(scores), x))


class Model(nn.Module):
    def __init__(self):
        self.blocks = nn.ModuleList([Block(), Block()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return nn.exp(x)


def exported(mode):
    spec = {"x": nn.spec.Tensor((4, 8), "float32"), "$": {"param_mode": mode}}
    return Model().export_tvm({"forward": spec})[0]


@pytest.mark.parametrize("pipeline", [None, "zero"])
@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_an_nn_module_has_its_paths(mode, pipeline):
    with SAVE_BUILDS.held():
        watched = exported(mode)
    unwatched = exported(mode)
    tvm.ir.assert_structural_equal(watched, unwatched)
    paths = [f"blocks.{n}{end}" for n in "01" for end in (".qk", "", "", ".out")]
    found = sites(watched, pipeline, "forward")
    assert layers(found) == paths
    assert layers(found, ["softmax"]) == ["blocks.0", "blocks.1"]
    by_weights = [path if path.count(".") == 2 else None for path in paths]
    if mode == "packed":  # TVM puts underscores into the names of variables.
        by_weights = [path and path.replace(".", "_") for path in by_weights]
    assert layers(sites(unwatched, pipeline, "forward")) == by_weights
    weights = {v.name for site in found for v in site.arguments if v.is_weight}
    assert weights == {name for name, _ in Model().named_parameters()}


def hints(report):
    return [warning for warning in report.warnings if "import_model" in warning]


def test_tvms_importer_gives_what_its_names_allow_and_a_hint():
    bound = estimate(from_onnx(two_blocks()))
    assert bound.to_dataframe()["layer"].isna().all()
    assert len(hints(bound)) == 1
    module = from_onnx(two_blocks(), keep_params_in_input=True)
    assert layers(sites(module)) == ["w0", "short0", "w1", "short1", "head"]
    assert len(hints(estimate(module))) == 1


def test_no_hint_where_it_would_not_help():
    assert not hints(estimate(two_blocks()))
    assert not hints(estimate(written()))
    assert not hints(estimate(encoder(layers=1), shapes={"ids": (1, 4)}))


@pytest.mark.parametrize(
    ("kernel", "operator"),
    [
        ("conv2d17", "conv2d"),
        ("fused_add3_layer_norm_cast", "layer_norm"),
        ("fused_transpose_NT_matmul2_add", "matmul"),
        ("transpose4", "permute_dims"),
        ("tir_exp", "exp"),
        ("my_kernel2", None),
    ],
)
def test_the_operator_in_a_kernels_name(kernel, operator):
    assert kernel_operator(kernel) == operator


def test_an_nn_subroutine_is_not_put_in_the_layer_of_its_first_caller(monkeypatch):
    monkeypatch.setattr(Block, "define_subroutine", True)
    with SAVE_BUILDS.held():
        executable = tvm.compile(exported("plain"), "llvm")
    found = [site for each in builds_of(executable.mod)[0].sites.values() for site in each]
    assert layers(found)
    assert not any("blocks" in layer for layer in layers(found) if layer)


def test_the_steps_one_by_one_have_layers(monkeypatch):
    monkeypatch.setattr(environment, "measure_roofs", lambda *_, **__: MACHINE)
    saved = rl.SaveLoweredTIR()
    with tvm.transform.PassContext(instruments=[saved]):
        vm = relax.VirtualMachine(tvm.compile(written(), "llvm"), tvm.cpu())
    trace = rl.profile_vm(vm, *[np.ones((8, 8), "float32")] * 4)
    table = rl.roofline_from_existing(trace, saved.functions, "llvm", tvm.cpu()).to_dataframe()
    assert table.set_index("function").loc["matmul", "layer"] == "fc1, w2, logits"
