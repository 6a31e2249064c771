"""The file beside a library: missing, another's, damaged, or from another release."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tvm
from tvm import relax

import tvm_roofline_widget as rl
from tests.check.helpers import two_layers as named_layers
from tests.libraries.helpers import (
    compiled,
    expected,
    has_times_only,
    layer_flops,
    recorded,
    two_layers,
)
from tests.models import QUICK, double, ones, rows, warned
from tvm_roofline_widget.tvm_glue.shared_library import write_stamped

SAMPLES = Path(__file__).parents[1] / "samples"
FILE = Path("model.so.tir.json")


def both_ways(name):
    return rl.profile(name, ones(5, 8), **QUICK), recorded(tvm.runtime.load_module(name))


def test_a_bare_library_gives_times_and_says_how_to_get_counts():
    for report in both_ways("bare.so"):
        assert has_times_only(report)
        assert warned(report, "tvm_roofline_widget.export(")


@pytest.mark.latest_only
def test_a_bare_models_inputs_are_synthesized_from_its_own_checks():
    with pytest.raises(rl.RooflineError, match="'x' has the unbound dimension"):
        rl.profile("bare.so", **QUICK)
    report = rl.profile("bare.so", shapes={"x": (3, 8)}, **QUICK)
    assert has_times_only(report)
    assert "[3,8]" in rows(report).shapes["matmul"].replace(" ", "")
    assert warned(report, "tvm_roofline_widget.export(")


def test_those_checks_tell_tuples_shapes_scalars_and_shared_symbols():
    n = tvm.tirx.Var("n", "int64")
    types = {
        "a": relax.TensorType((n, 2), "int8"),
        "pair": tvm.ir.TupleType([relax.TensorType((n, 2), "int8"), relax.TensorType((), "int8")]),
        "size": relax.ShapeType((3, n)),
        "k": tvm.ir.PrimType("int64"),
    }
    params, builder = [relax.Var(*item) for item in types.items()], relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(relax.op.add(params[0], relax.TupleGetItem(params[1], 0)))
    tvm.compile(builder.get(), "llvm").export_library("kinds.so")
    report = rl.profile("kinds.so", shapes={"a": (7, 2)}, **QUICK)
    assert rows(report).shapes["add"].replace(" ", "").count("int8[7,2]") == 3


@pytest.mark.latest_only
def test_a_bare_kernel_needs_its_arguments():
    tvm.compile(double.with_attr("global_symbol", "double"), "llvm").export_library("k.so")
    report = rl.profile("k.so", ones(64), ones(64), entry="double", **QUICK)
    assert rows(report).time_us.notna()["double"]
    assert warned(report, "tvm_roofline_widget.export(")
    with pytest.raises(rl.RooflineError, match="does not tell the arguments of 'double'"):
        rl.profile("k.so", entry="double")
    with pytest.raises(rl.RooflineError, match="has no function 'triple'"):
        rl.profile("k.so", ones(64), entry="triple")


@pytest.mark.latest_only
def test_a_library_that_lost_its_file_names_the_place():
    Path("model.so").rename("alone.so")
    for report in both_ways("alone.so"):
        assert has_times_only(report)
        assert warned(report, "alone.so.tir.json")


def edit(**changes):
    return lambda: FILE.write_text(json.dumps(json.loads(FILE.read_bytes()) | changes))


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda: shutil.copy("wide.so.tir.json", FILE), "another library.*as 'wide.so'"),
        (lambda: shutil.copy("wide.so", "model.so"), "another library.*as 'model.so'"),
        (lambda: shutil.copy("bare.so", "model.so"), "another library.*not written by `export`"),
        (lambda: FILE.write_text(FILE.read_text().replace('"up"', '"in"')), "has been changed"),
        (lambda: FILE.write_bytes(FILE.read_bytes()[:5000]), "may be truncated"),
        (lambda: FILE.write_text(""), "not valid JSON"),
        (lambda: FILE.write_text("[]"), "`format` is not"),
        (lambda: shutil.copy(SAMPLES / "report-v2.json", FILE), "`format` is not"),
        (lambda: (FILE.unlink(), FILE.mkdir()), "directory"),
        (edit(kernels=3), "`kernels` is 3"),
        (edit(format_version=2), "format_version 2.*Upgrade"),
    ],
)
@pytest.mark.latest_only
def test_a_file_that_is_not_the_librarys_is_refused_by_name_unread(spoil, why, monkeypatch):
    spoil()
    monkeypatch.setattr(tvm.ir, "load_json", lambda _: pytest.fail("TVM was given the IR"))
    message = rf"model\.so\.tir\.json' is refused as the TIR of '.*model\.so': .*{why}"
    with pytest.raises(rl.RooflineError, match=message):
        rl.profile("model.so", ones(5, 8), **QUICK)
    report = recorded(tvm.runtime.load_module("model.so"))
    assert has_times_only(report)
    assert any(re.search(message, warning) for warning in report.warnings)


@pytest.mark.latest_only
def test_its_layout_and_encoding_may_change():
    text = json.dumps(json.loads(FILE.read_bytes()), indent=4, sort_keys=True)
    FILE.write_text(text, encoding="utf-16", newline="\r\n")
    assert layer_flops(rl.profile("model.so", ones(5, 8), **QUICK)) == expected(5)


@pytest.mark.parametrize("content", [b"", b"not a library" * 100])
def test_what_is_no_library_is_refused(content):
    Path("junk.so").write_bytes(content)
    with pytest.raises(rl.RooflineError, match=r"TVM cannot load 'junk\.so'"):
        rl.profile("junk.so")


def test_a_library_that_was_cut_short_is_refused():
    data = Path("model.so").read_bytes()
    Path("model.so").write_bytes(data[: len(data) // 2])
    with pytest.raises(rl.RooflineError, match=r"'model\.so'.*cut short"):
        rl.profile("model.so")


@pytest.mark.parametrize("release", ["0.26", "0.27"])
def test_the_samples_give_counts_under_their_own_tvm_and_times_under_another(release):
    """Machine code is no sample, so the same model is linked here, with the sample's digest."""
    shutil.copy(SAMPLES / f"library-v1-tvm{release}.so.tir.json", "sample.so.tir.json")
    digest = json.loads(Path("sample.so.tir.json").read_bytes())["digest"]
    write_stamped(compiled(two_layers()).mod, Path("sample.so"), digest, {})
    for report in both_ways("sample.so"):
        if tvm.__version__.startswith(release):
            assert layer_flops(report) == expected(5)
        else:
            assert has_times_only(report)
            assert warned(report, f"exported under TVM {release}")


@pytest.mark.latest_only
def test_the_sample_with_fused_layers_keeps_them():
    shutil.copy(SAMPLES / "library-v1-fused.so.tir.json", "sample.so.tir.json")
    digest = json.loads(Path("sample.so.tir.json").read_bytes())["digest"]
    module = relax.get_pipeline("zero")(rl.import_model(named_layers()))
    write_stamped(compiled(module).mod, Path("sample.so"), digest, {})
    report = rl.profile("sample.so", ones(5, 8), **QUICK)
    assert report._data.fused_layers == {"act": "fc1", "head": "fc2"}
    assert layer_flops(report)["fc1"] == 2 * 5 * 8 * 16 + 5 * 16
