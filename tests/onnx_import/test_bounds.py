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


LOOKUPS = {
    "rows": "y = Gather(table, ids)",
    "integers": "y = Gather(#[5,6,7], ids)",
    "a column": "column = Unsqueeze(ids, #[1]) y = GatherND(table, column)",
    "pairs": "a = Unsqueeze(ids, #[1]) b = Mul(a, #[1,0]) y = GatherND(table, b)",
    "elements": "y = GatherElements(x, ids)",
    "a scatter": 'new = Cast<to=1>(ids) y = ScatterElements<reduction="add">(x, ids, new)',
}


@pytest.mark.parametrize("kind", LOOKUPS)
def test_an_index_in_an_input_that_is_out_of_range_raises(kind):
    model = model_of("int64[n] ids, float[m] x", "y", LOOKUPS[kind], table=normal(3, 2))
    good = [(ids, normal(3)) for ids in (ints(0, -1, 2, -3), ints())]
    run = compiled(assert_agrees(model, *good, also_fixed=False), fused=True)
    for bad in (3, -4, 1 << 40):
        with pytest.raises(RuntimeError, match=r"with these values at 'y'.* out of range among"):
            run(ints(0, bad), normal(3))


def counted_positions():
    """As RoBERTa has them: each token that is no padding counts one on."""
    nodes = """real = Cast<to=7>(ids) flags = Min(real, #1) count = CumSum(flags, #0)
        y = Gather(table, count) z = Gather(table, count)"""
    return model_of("int64[seq] ids", "y, z", nodes, table=normal(8, 4))


def test_a_length_past_a_table_of_counted_positions():
    padded = ints(*[5] * 7, 0, 0)
    module = assert_agrees(counted_positions(), (padded,), fused=True, also_fixed=False)
    assert calls(module).count("check_indices") == 1
    with pytest.raises(RuntimeError, match="out of range among 8 entries"):
        compiled(module, fused=True)(ints(*[5] * 8))
    assert rl.estimate(module, "h100-sxm", shapes={"seq": 7}).peak_memory_bytes


def test_an_index_that_is_computed_from_floats_reads_nothing_outside():
    nodes = "ids = Cast<to=7>(x) rows = Gather(table, ids) numbers = Gather(#[5,6,7], ids)"
    nodes += " each = ScatterElements(x, ids, x)"
    model = model_of("float[3] x", "rows, numbers, each", nodes, table=normal(3, 2))
    rows, numbers, each = compiled(rl.import_model(model))(np.float32([3, -4, 1 << 40]))
    assert np.isnan(rows).all() and (numbers == np.iinfo("int64").min).all()
    np.testing.assert_array_equal(each, [np.nan, -4, np.nan])


def test_a_synthetic_index_passes_the_check():
    """Synthetic integers are 1, unless that is out of range."""
    model = model_of("float[1] x, int64[1] at", "y", "y = ScatterElements(x, at, x)")
    assert kernels(rl.profile(model, machine=MACHINE, budget=0)).time_us.notna().all()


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
@pytest.mark.parametrize("counted", [False, True])
def test_the_check_outlasts_the_optimizers_rewrites(counted):
    module = rl.import_model(counted_positions() if counted else with_positions("range"))
    for rewrite in REWRITES.values():
        module = rewrite_module(module, rewrite)
    with pytest.raises(RuntimeError, match="cannot take inputs"):
        compiled(module)(ints(*[1] * 9) if counted else normal(9, 4))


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
