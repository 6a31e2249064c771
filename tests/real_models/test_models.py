"""Models from transformers, exported as a user would, agree with torch and can be optimized."""

import functools

import pytest
import torch
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.models import MACHINE
from tests.optimize.conftest import dictated  # noqa: F401
from tests.optimize.helpers import outcomes, said, scheduled
from tests.real_models import files, zoo

pytestmark = [
    pytest.mark.torch,
    pytest.mark.latest_only,
    pytest.mark.filterwarnings("ignore:::torch", "ignore::FutureWarning"),
]

QUICK = tvm.target.Target({"kind": "llvm", "opt-level": 0})
"""LLVM takes far longer to optimise these kernels than they take to run."""
case = functools.cache(zoo.load)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives a model by a route, or MiniLM as one of ONNX Runtime's tools writes it."""
    folder = tmp_path_factory.mktemp("exported")

    @functools.cache
    def export(name, route):
        path = folder / f"{name}-{route}.onnx"
        if route not in files.TOOLS:
            return case(name).export(route, path)
        files.TOOLS[route](export(name, "onnx18"), path)
        return path

    return export


def assert_agrees(module, name, route, source, sizes=(0, 1)):
    main = relax.VirtualMachine(tvm.compile(module, QUICK), tvm.cpu())["main"]
    for size in sizes:
        inputs = case(name).inputs(size)
        by_a_tool = route in files.TOOLS
        expected = files.outputs(source, inputs) if by_a_tool else case(name).outputs(size)
        got = zoo.run(main, [*inputs, *zoo.state_of(source)])[: len(expected)]
        tolerance = 0.04 if "bfloat16" in name or route == "int8" else 1e-5
        assert zoo.largest_error(got, expected) < tolerance


def shapes_of(name, source):
    names = (param.name for param in rl.import_model(source)["main"].params)
    return dict(zip(names, (each.shape for each in case(name).inputs()), strict=True))


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, route) for name in zoo.CASES for route in zoo.ROUTES]
    + [("minilm", tool) for tool in files.TOOLS],
)
def test_it_agrees_at_two_sizes(exported, name, route, capfd):
    source = exported(name, route)
    capfd.readouterr()
    module = rl.import_model(source, explicit_state=True)
    assert capfd.readouterr() == ("", "")
    assert_agrees(module, name, route, source)


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("distilbert", "torch"),
        ("distilgpt2-static", "onnx18"),
        ("t5-decoder", "onnx23"),
        ("wav2vec2-bfloat16", "torch"),
        ("minilm", "4bit"),
    ],
)
def test_a_profile_has_the_counts_of_an_estimate_and_layers(exported, name, route, capfd):
    source = exported(name, route)
    capfd.readouterr()
    reports = (
        rl.profile(source, *case(name).inputs(), target=QUICK, machine=MACHINE, budget=0),
        rl.estimate(source, MACHINE, QUICK, shapes=shapes_of(name, source)),
    )
    assert capfd.readouterr() == ("", "")
    run, estimate = (r.to_dataframe().query("kind == 'kernel'") for r in reports)
    products = [rows[rows.name.str.contains("matmul|conv")] for rows in (run, estimate)]
    assert len({(rows.calls * rows.flops).sum() for rows in products}) == 1
    assert products[0].flops.min() > 0
    assert products[0].layer.notna().all()
    assert run.flops.notna().all()


def optimized(source, *inputs, **options):
    result = rl.optimize(source, *inputs, target=QUICK, **options)
    assert result.comparison.agrees
    assert outcomes(result)["fuse"] == "kept", said(result)
    assert "Dropped" not in said(result)
    return result


@pytest.mark.usefixtures("dictated")
class TestOptimize:
    def test_a_decode_step_keeps_its_sizes_open(self, exported):
        source = exported("smollm2-past", "torch")
        result = optimized(source, *case("smollm2-past").inputs())
        assert any("matmul" in name for name in scheduled(result.mod))
        assert_agrees(result.mod, "smollm2-past", "torch", source)

    def test_bfloat16_from_the_tensors_of_torch(self, exported):
        source, (image,) = exported("resnet-bfloat16", "torch"), case("resnet-bfloat16").tensors()
        assert image.dtype == torch.bfloat16
        result = optimized(source, image)
        assert any("conv" in name for name in scheduled(result.mod))
        assert_agrees(result.mod, "resnet-bfloat16", "torch", source)

    def test_an_encoder_with_no_inputs(self, exported):
        source = exported("minilm", "onnx23")
        result = optimized(source, shapes=shapes_of("minilm", source), budget=0)
        assert outcomes(result)["fast_math"] == "kept"
        assert_agrees(result.mod, "minilm", "onnx23", source, sizes=[0])

    @pytest.mark.parametrize(
        ("name", "route"), [("distilgpt2-buffers", "torch"), ("minilm", "int8")]
    )
    def test_state_and_quantisation(self, exported, name, route):
        source = exported(name, route)
        result = optimized(source, *case(name).inputs(), budget=0)
        assert_agrees(result.mod, name, route, source, sizes=[0])
