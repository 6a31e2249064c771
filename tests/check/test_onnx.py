"""`check` holds an ONNX model's import against ONNX Runtime, and so does `optimize`."""

import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from tvm import relax

import tvm_roofline_widget as rl
from tests.check.helpers import W1, X, import_wrongly, model_of, normal, two_layers
from tests.models import MACHINE, InProcess
from tests.optimize.helpers import dictate, said
from tvm_roofline_widget.cli import main
from tvm_roofline_widget.models.onnx.reference import OnnxSource
from tvm_roofline_widget.report.files.machine_file import save_machine


@pytest.fixture(autouse=True)
def _no_child_process(monkeypatch):
    monkeypatch.setattr("tvm_roofline_widget.measure.runner.ChildProcess", InProcess)


def verdicts(check):
    return dict(check.to_dataframe()[["layer", "agrees"]].values)


def test_a_right_import_has_a_line_for_each_layer():
    model = two_layers()
    before = model.SerializeToString()
    check = rl.check(model, X)
    assert (check.agrees, check.first_layer) == (True, None)
    table = check.to_dataframe()
    assert list(table) == ["layer", "max_abs", "max_rel", "agrees"]
    assert table.layer.tolist() == ["fc1", "act", "fc2", "head"]
    assert table.agrees.all() and table.max_abs.max() < 1e-5
    assert "every layer agrees with ONNX Runtime" in said(check)
    assert model.SerializeToString() == before


def test_a_sparse_weight():
    model = model_of("g (float[4] x) => (float[4] y) { [plus] y = Add(x, w) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([5]), np.int64([2])), ("w", "at"))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [4]))
    assert rl.check(model, normal(4)).agrees


def test_only_the_layer_that_makes_a_difference_is_blamed(monkeypatch):
    import_wrongly(monkeypatch)
    check = rl.check(two_layers(), X)
    assert (check.agrees, check.first_layer) == (False, "act")
    assert verdicts(check) == {"fc1": True, "act": False, "fc2": True, "head": True}
    assert check.to_dataframe().max_abs[1] == pytest.approx(-(X @ W1).min(), rel=1e-5)
    assert "The first layer that differs is 'act'" in said(check)


def test_synthetic_inputs_have_both_signs(monkeypatch):
    import_wrongly(monkeypatch)
    model = model_of("g (float[n] x) => (float[n] y) { [act] y = Relu(x) }")
    assert rl.check(model, shapes={"n": 64}).first_layer == "act"
    assert rl.check(model, abs(normal(64))).agrees


def test_a_difference_that_the_outputs_hide_is_found(monkeypatch):
    import_wrongly(monkeypatch, "Neg", lambda x: relax.op.add(x, relax.const(0.0)))
    model = model_of("g (float[8] x) => (float[8] y) { [flip] a = Neg(x) y = Abs(a) }")
    assert rl.check(model, normal(8)).first_layer == "flip"


def test_the_import_with_open_sizes_is_checked_too(monkeypatch):
    def wrong_if_open(x):
        is_fixed = type(x.ty.shape.values[0]).__name__ == "IntImm"
        return relax.op.nn.relu(x) if is_fixed else relax.op.abs(x)

    import_wrongly(monkeypatch, convert=wrong_if_open)
    assert rl.check(two_layers(), X).first_layer == "act"


def test_a_wrong_shape_is_named_though_the_next_layer_cannot_take_it(monkeypatch):
    import_wrongly(monkeypatch, convert=lambda x: relax.op.sum(x, axis=0))
    text = "g (float[5,8] x) => (float y) { [act] a = Relu(x) y = ReduceSum<keepdims=0>(a) }"
    check = rl.check(model_of(text), X)
    assert check.first_layer == "act"
    assert "float32[5, 8] in ONNX Runtime and float32[8] in TVM" in said(check)


def test_rounding_does_not_excuse_a_tie_that_goes_the_wrong_way(monkeypatch):
    import_wrongly(monkeypatch, "Round", lambda x: relax.op.floor(x + relax.const(0.5)))
    model = model_of("g (float[4] x) => (float[4] y) { [nearest] y = Round(x) }")
    assert rl.check(model, np.array([0.5, 1.5, 2.2, 2.5], "f")).first_layer == "nearest"


def test_rounding_that_adds_up_is_no_difference(monkeypatch):
    """The logistic map doubles an error at each step, and each step here is off by a last digit."""
    import_wrongly(monkeypatch, "Relu", lambda x: x * relax.const(1 + 2**-22))
    step = "a{0} = Sub(one, x{0}) b{0} = Mul(a{0}, x{0}) c{0} = Mul(b{0}, r) x{1} = Relu(c{0})"
    steps = " ".join(step.format(n, n + 1) for n in range(30))
    text = f"g (float[16] x0) => (float[16] x30) {{ {steps} }}"
    model = model_of(text, one=np.array(1, "f"), r=np.array(3.99, "f"))
    check = rl.check(model, np.linspace(0.1, 0.9, 16, dtype="f"))
    assert check.agrees and "rounding adds up to 0." in said(check)


def test_terms_that_cancel_are_no_difference():
    x = np.tile(np.array([1e4, 1, -1e4, 1], "f"), (8, 64)) + normal(8, 256)
    text = "g (float[8,256] x) => (float[8,4] y) { y = MatMul(x, w) }"
    assert rl.check(model_of(text, w=np.ones((256, 4), "f")), x).agrees


def test_a_weight_that_is_folded_wrongly_shows_in_the_outputs(monkeypatch):
    import_wrongly(monkeypatch, "Softsign", relax.op.exp)
    text = "g (float[8] x) => (float[8] y, float[8] z) { y = Relu(x) z = Softsign(w) }"
    check = rl.check(model_of(text, w=normal(8)), normal(8))
    assert (check.agrees, check.first_layer) == (False, "(outputs)")
    assert "elements of 'z'" in said(check)


def test_outputs_that_are_not_numbers_give_no_verdict():
    check = rl.check(model_of("g (float[8] x) => (float[8] y) { y = Sqrt(x) }"), -np.ones(8, "f"))
    assert (check.agrees, check.first_layer) == (None, None)
    assert check.to_dataframe().max_abs.tolist() == [pd.NA]


@pytest.mark.parametrize("draw", ["RandomNormalLike", "my.Noise"])
def test_layers_after_random_numbers_are_checked_on_the_same_ones(monkeypatch, draw):
    text = f"""g (float[64] x) => (float[64] y) {{ [noise] a = {draw}(x) [act] y = Relu(a) }}
        <domain: "my", opset_import: ["" : 21]> Noise (u) => (v) {{ v = RandomNormalLike(u) }}"""
    model = model_of(text, ', "my" : 1')
    check = rl.check(model, normal(64))
    assert check.agrees and "own random numbers" in said(check)
    assert check.to_dataframe().agrees.tolist() == [pd.NA, True]
    import_wrongly(monkeypatch)
    assert rl.check(model, normal(64)).first_layer == "act"


def test_bfloat16_is_held_against_float32():
    text = "g (bfloat16[5,8] x) => (bfloat16[5,16] y) { a = MatMul(x, w) y = Tanh(a) }"
    half = ml_dtypes.bfloat16
    check = rl.check(model_of(text, w=W1.astype(half)), X.astype(half))
    assert check.agrees and 1e-4 < check.to_dataframe().max_rel.max() < 2**-7


@pytest.mark.parametrize(
    ("operator", "middle", "spread"),
    [
        ('Gelu<approximate="tanh">', -4.5, 0.3),
        ("Sigmoid", -25, 3),
        ("Softplus", -12, 1),
        ("Mish", -12, 1),
        ("Selu", 0, 1e-5),
        ("Tanh", 0, 1e-5),
    ],
)
def test_an_activation_near_0_may_have_the_rounding_of_a_1(operator, middle, spread):
    model = model_of(f"g (float[2048] x) => (float[2048] y) {{ y = {operator}(x) }}")
    check = rl.check(model, middle + spread * normal(2048))
    assert check.agrees and check.to_dataframe().max_abs.max() < 2e-6


@pytest.mark.parametrize(
    ("operator", "wrong", "spread"),
    [("Sigmoid", relax.op.exp, 0.1), ("Relu", relax.op.abs, 1e-8)],
)
def test_that_excuses_no_other_function(monkeypatch, operator, wrong, spread):
    """At -5, exp and the sigmoid are 5e-5 apart."""
    model = model_of(f"g (float[64] x) => (float[64] y) {{ [act] y = {operator}(x) }}")
    import_wrongly(monkeypatch, operator, wrong)
    assert rl.check(model, spread * (normal(64) - 50)).first_layer == "act"


BRANCHES = """g (float[4,8] x, bool go) => (float[4,8] y, float[2,8] z) {
    a = my.Twice(x)  k = Constant<value_float=3.0>()  unused = Exp(x)
    y = If(go) <then_branch = t () => (float[4,8] p) { p = Mul(a, k) },
                else_branch = e () => (float[4,8] q) { q = Add(a, w) }>
    parts = SplitToSequence(y, two)  z = SequenceAt(parts, one) }
    <domain: "my", opset_import: ["" : 21]> Twice (u) => (v) { v = Add(u, u) }"""


@pytest.mark.parametrize("go", [True, False])
def test_a_node_at_a_time_gives_what_a_whole_session_does(go):
    model = model_of(BRANCHES, ', "my" : 1', w=normal(8), two=np.array(2), one=np.array(1))
    inputs = {"x": normal(4, 8), "go": np.array(go)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for ours, theirs in zip(
        OnnxSource(model, fixed=True).run([*inputs.values()]), expected, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    assert rl.check(model, *inputs.values()).agrees


def test_inputs_that_the_framework_refuses_are_an_error():
    text = "g (int64[2] ids) => (float[2,16] y) { [embed] y = Gather(w, ids) }"
    with pytest.raises(rl.RooflineError, match=r"failed: The model .* at 'embed'.* 8 entries$"):
        rl.check(model_of(text, w=W1), np.array([0, 8]))
    text = "g (float[2] x) => (float[2,16] y) { ids = Cast<to=7>(x) [embed] y = Gather(w, ids) }"
    with pytest.raises(rl.RooflineError, match=r"ONNX Runtime cannot run Gather in 'embed'.*idx=8"):
        rl.check(model_of(text, w=W1), np.float32([0, 8]))


def test_a_module_has_no_framework():
    with pytest.raises(rl.RooflineError, match="IRModule has no other framework"):
        rl.check(rl.import_model(two_layers()), X)


def test_optimize_says_that_it_checked(monkeypatch):
    dictate(monkeypatch)
    assert "the import agrees with ONNX Runtime" in said(rl.optimize(two_layers(), X, budget=0))


@pytest.mark.parametrize("inputs", [[X], []], ids=["real", "synthetic"])
def test_optimize_refuses_a_wrong_import(monkeypatch, inputs):
    import_wrongly(monkeypatch)
    with pytest.raises(rl.RooflineError, match=r"first layer that differs is 'act'.*not optimized"):
        rl.optimize(two_layers(), *inputs, shapes=None if inputs else {"rows": 5})


def test_optimize_never_skips_the_check_in_silence(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rl.RooflineError, match=r"pip install onnxruntime.*import_model"):
        rl.optimize(two_layers(), X)


class TestTheCommand:
    FLAGS = ("--check", "--machine", "machine.json", "--budget", "0")

    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        save_machine(MACHINE, "machine.json")
        onnx.save(two_layers(), "m.onnx", save_as_external_data=True, size_threshold=0)
        np.savez("x.npz", x=X)

    def test_it_goes_on_to_the_report(self, capsys):
        assert main(["m.onnx", "--inputs", "x.npz", *self.FLAGS]) == 0
        first, _, rest = capsys.readouterr().out.partition("\n\n")
        assert first.startswith("On your inputs, every layer agrees") and "matmul" in rest

    def test_it_stops_at_a_difference(self, capsys, monkeypatch):
        import_wrongly(monkeypatch)
        assert main(["m.onnx", "--shape", "rows=5", *self.FLAGS]) == 1
        printed = capsys.readouterr().out
        assert "\nact " in printed and "matmul" not in printed

    def test_no_verdict_is_no_pass(self, capsys):
        np.savez("x.npz", x=X * np.nan)
        onnx.save(model_of("g (float[5,8] x) => (float[5,8] y) { y = Sqrt(x) }"), "m.onnx")
        assert main(["m.onnx", "--inputs", "x.npz", *self.FLAGS]) == 2
        assert "could not have shown a difference" in capsys.readouterr().err

    @pytest.mark.parametrize("words", [["m.so"], ["m.json"], ["m.onnx", "--estimate"]])
    def test_it_needs_a_model_that_runs(self, capsys, words):
        assert main([*words, *self.FLAGS]) == 2
        assert "--check" in capsys.readouterr().err
