"""No imported model reads past a table, or answers for an index that the table lacks."""

import numpy as np
import onnx
import pytest

import tvm_roofline_widget as rl
from tests.models import MACHINE, kernels
from tests.onnx_import.graphs import assert_agrees, calls, compiled, fixed, ints, model_of, normal
from tvm_roofline_widget.optimizer.plan import rewrite_module
from tvm_roofline_widget.optimizer.rewrites.registry import REWRITES

LENGTH = "shape = Shape(x) n = Gather(shape, #0) end = Unsqueeze(n, #[0])"
POSITIONS = {
    "sliced": "p = Slice(table, #[0], end)",
    "ids": "ids = Slice(#[0,1,2,3,4,5,6,7], #[0], end) p = Gather(table, ids)",
    "range": "ids = Range(#0, n, #1) p = Gather(table, ids)",
    "offset": "all = Range(#0, n, #1) up = Add(all, #2) ids = Sub(up, #[2]) "
    "column = Unsqueeze(ids, #[1]) p = GatherND(table, column)",
}


def with_positions(kind):
    nodes = f"{LENGTH} {POSITIONS[kind]} y = Add(x, p)"
    return model_of("float[seq,4] x", "y", nodes, table=normal(8, 4))


@pytest.mark.parametrize("kind", POSITIONS)
def test_a_length_past_the_position_table(kind):
    model = with_positions(kind)
    module = assert_agrees(model, (normal(8, 4),), (normal(1, 4),), fused=True, also_fixed=False)
    assert "broadcast_to" not in calls(module)
    with pytest.raises(RuntimeError, match=r"cannot take inputs of these sizes at '[yp]'.* 8"):
        compiled(module, fused=True)(normal(9, 4))
    with pytest.raises(rl.RooflineError, match=r"at '[yp]'.* 8") as refusal:
        fixed(model, normal(9, 4))
    assert "shapes=" not in str(refusal.value)
    with pytest.raises(rl.RooflineError, match=r"do not fit the module: at '[yp]'.* 8"):
        rl.estimate(module, MACHINE, shapes={"seq": 9})
    assert rl.estimate(module, MACHINE, shapes={"seq": 8}).peak_memory_bytes


def test_an_index_from_data_that_is_out_of_range():
    nodes = """rows = Gather(table, ids) numbers = Gather(#[5,6,7], ids)
        column = Unsqueeze(ids, #[1]) nd = GatherND(table, column) each = GatherElements(x, ids)"""
    model = model_of(
        "int64[n] ids, float[m] x", "rows, nd, each, numbers", nodes, table=normal(3, 2)
    )
    run = compiled(assert_agrees(model, (ints(0, -1, 2, -3), normal(3)), also_fixed=False))
    *floats, numbers = run(ints(3, -4, 1 << 40), normal(3))
    assert all(np.isnan(result).all() for result in floats)
    assert (numbers == np.iinfo("int64").min).all()


def test_sizes_that_an_operator_cannot_take():
    nodes = "y = Conv(x, w) z = Reshape(x, #[-1,2]) s = Squeeze(x, #[0])"
    run = compiled(rl.import_model(model_of("float[b,1,n] x", "y, z, s", nodes, w=normal(1, 1, 4))))
    assert run(normal(1, 1, 4))[1].shape == (2, 2)
    for shape, words in {(1, 1, 2): "too small", (1, 1, 5): "reshaped", (2, 1, 4): "shape"}.items():
        with pytest.raises(RuntimeError, match=words):
            run(normal(*shape))


def test_a_division_by_a_size_of_0_raises():
    model = model_of("float[seq] x", "y", f"{LENGTH} y = Div(#6, n)")
    with pytest.raises(RuntimeError, match="divides by a size that is 0"):
        compiled(rl.import_model(model))(normal(0))


@pytest.mark.latest_only
def test_the_check_outlasts_the_optimizers_rewrites():
    module = rl.import_model(with_positions("range"))
    for rewrite in REWRITES.values():
        module = rewrite_module(module, rewrite)
    with pytest.raises(RuntimeError, match="cannot take inputs of these sizes"):
        compiled(module)(normal(9, 4))


def test_absent_weights_are_not_taken_for_indices(tmp_path):
    """An estimate fills them with a serial number."""
    nodes = """all = Expand(kinds, #[8,512]) a = Gather(table, all) b = Gather(table, kinds)
        y = Add(a, x) z = Add(b, x)"""
    weights = {"table": normal(1, 300), "kinds": np.zeros((1, 512), "int64")}
    model, file = model_of("float[300] x", "y, z", nodes, **weights), tmp_path / "m.onnx"
    expected = kernels(rl.estimate(model, MACHINE)).bytes.sum()
    onnx.save(model, file, save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    assert kernels(rl.estimate(file, MACHINE)).bytes.sum() == expected
