"""The shapes that ONNX files declare, and what may fix them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tvm_roofline_widget as rl
from tests.workloads.onnx_models import F, flops, node, write

RELU = [node("Relu", "x")]
# One addition for each element of the past and the new tokens together.
MASKED = [node("Concat", "past_keys x", "keys", axis=0), node("Add", "keys mask")]


def masked(past="past", total="past + seq"):
    return write(
        MASKED, {"x": (F, ["seq", 4]), "past_keys": (F, [past, 4]), "mask": (F, [total, 4])}
    )


@pytest.mark.parametrize("mode", ["", "--estimate", "--fuse"])
@pytest.mark.parametrize(("past", "flag"), [("past", "--shape past=0"), (0, "")])
def test_an_empty_past(shell, past, flag, mode):
    masked(past, "seq")
    assert flops(shell.report(f"m.onnx --shape seq=5 {flag} {mode}")) == 5 * 4


@pytest.mark.parametrize(("flag", "rows"), [("past=0", 5), ("past=3", 8), ("past=2,4", 7)])
def test_an_input_and_a_dimension_of_one_name(shell, flag, rows):
    nodes = [node("Concat", "past x", "keys", axis=0), node("Relu", "keys")]
    write(nodes, {"x": (F, [5, 4]), "past": (F, ["past", 4])})
    assert flops(shell.report(f"m.onnx --estimate --shape {flag}")) == rows * 4


def test_optimums_mask_covers_all_new_tokens(shell):
    past = "past_sequence_length"
    dims = {"x": "sequence_length", "past_keys": past, "mask": f"{past} + 1"}
    write(MASKED, {name: (F, [dim, 4]) for name, dim in dims.items()})
    assert flops(shell.report(f"m.onnx --estimate --shape {past}=0 --shape x=5,4")) == 5 * 4


@pytest.mark.parametrize("nameless", ["?", "None", None, -1])
def test_each_nameless_dimension_is_its_own(shell, nameless):
    write(RELU, {"x": (F, [nameless, 3, nameless, nameless])})
    assert flops(shell.report("m.onnx --shape x=1,3,20,10")) == 600
    assert "unbound dimension #0, #2, #3" in shell.refusal("m.onnx")
    symbolic = rl.import_model("m.onnx")
    assert flops(rl.estimate(symbolic, "machine.json", shapes={"x": (1, 3, 20, 10)})) == 600


@pytest.mark.parametrize(
    ("total", "shapes", "rows"),
    [
        ("past + seq", ["past=7", "seq=2"], 9),
        ("past+seq", ["x=2,4", "past_keys=0,4"], 2),
        ("past + seq", ["mask=9,4", "seq=2"], 9),
        ("past + seq", ["past + seq=9", "past=7"], 9),
        ("past + 2*seq - 3", ["past=7", "seq=3"], 10),
        ("(2*past + 2*seq)//2", ["past=7", "seq=3"], 10),
        ("total length", ["past=7", "seq=3", "total length=10"], 10),
        ("total-length", ["past=7", "seq=3", "total-length=10"], 10),
    ],
)
def test_a_name_may_be_a_formula(shell, total, shapes, rows):
    masked(total=total)
    flags = [word for shape in shapes for word in ("--shape", shape)]
    assert flops(shell.report(["m.onnx", "--estimate", *flags])) == rows * 4


def test_a_formula_stays_symbolic_in_an_imported_module(shell):
    module = rl.import_model(masked())
    inputs = [np.ones((rows, 4), F) for rows in (2, 7, 9)]
    assert flops(rl.profile(module, *inputs, machine="machine.json", budget=0)) == 9 * 4


def test_an_unknown_rank_is_no_scalar(shell):
    write(RELU, {"x": (F, None)})
    assert "how many dimensions the input 'x' has" in shell.refusal("m.onnx")
    with pytest.raises(rl.RooflineError, match="how many dimensions"):
        rl.import_model("m.onnx")
    assert flops(shell.report("m.onnx --shape x=6,7")) == 42
    assert flops(shell.report("m.onnx --shape x=")) == 1
    assert flops(rl.profile("m.onnx", np.ones((2, 5), F), machine="machine.json", budget=0)) == 10


@pytest.mark.parametrize(
    ("declared", "flags", "message"),
    [
        ([], "x=4", "has 0 dimensions"),
        ([0, 4], "x=3,4", "given as 3, but is 0"),
        ([2, 4], "x=0,4", "given as 0, but is 2"),
        (["n", "n"], "x=2,3", "given as 3, but is 2 as n"),
        (["n", 4], "x=2,4 n=3", "'n' is given as 3, but is 2"),
        (["n", 4], "n=3 x=2,4", "given as 2, but is 3"),
        (["n", 4], "n=2 n=3", "gives 'n' twice"),
        (["n", "n + 1"], "x=2,4", "'n + 1' is given as 4, but is 3 with n=2"),
        (["2*n"], "x=5", "for no size of n"),
        (["n", "n + m"], "x=5,3", "for no size of m with n=5"),
        (["n", "n - 3"], "n=1", "would be -2"),
        (["n", "4 // n"], "n=0", "divides by 0"),
        (["?", 4], "?=1", "no input or dimension '?'"),
        (["n"], "n=-1", "sizes of 0 or more"),
    ],
)
def test_a_shape_that_contradicts_the_file_is_refused(shell, declared, flags, message):
    write(RELU, {"x": (F, declared)})
    assert message in shell.refusal(f"m.onnx --shape {flags.replace(' ', ' --shape ')}")


def test_a_refusal_has_the_files_own_names(shell):
    write([node("Relu", "past.0.key")], {"past.0.key": (F, ["n"])})
    assert "--shape past.0.key=1" in shell.refusal("compare m.onnx m.onnx")


def test_a_sequence_is_no_tensor(shell):
    model = onnx.load(write(RELU, {"x": (F, [1])}))
    model.graph.input.append(helper.make_tensor_sequence_value_info("s", TensorProto.FLOAT, [1]))
    with pytest.raises(rl.RooflineError, match="'s' is not a tensor"):
        rl.estimate(model, "machine.json")
