from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compare.helpers import compared, groups, op, run, through_csv
from tests.view.samples import uncounted
from tvm_roofline_widget.core.rows import Part

pytestmark = pytest.mark.latest_only

DENSE = "8x16 16x32 8x32"


def unfused():
    return run(
        op("matmul", DENSE, 8192, 500.0, blocks="matmul"),
        op("add", "8x32 32 8x32", 256, 50.0, blocks="T_add"),
        op("relu", "8x32 8x32", 256, 40.0, blocks="compute"),
        op("matmul1", "8x32 32x4 8x4", 2048, 200.0, blocks="matmul"),
        op("add1", "8x4 4 8x4", 32, 20.0, blocks="T_add"),
        op("softmax", "8x4 8x4", 160, 30.0, blocks="T_softmax_norm"),
        uncounted("vm.builtin.alloc_storage", "alloc", 1.0, calls=6),
        uncounted("vm.builtin.null_value", "vm", 0.1, calls=6),
        order="matmul add relu matmul1 add1 softmax",
    )


def fused(first, second):
    return run(
        op(first, "8x16 16x32 32 8x32", 8704, 510.0, blocks="matmul T_add compute"),
        op(second, "8x32 32x4 4 8x4", 2080, 205.0, blocks="matmul_update T_add_1"),
        op("softmax", "8x4 8x4", 160, 30.0, blocks="T_softmax_norm"),
        uncounted("vm.builtin.alloc_storage", "alloc", 1.0, calls=3),
        order=f"{first} {second} softmax",
    )


@pytest.mark.parametrize("csv", ["neither", "one", "both"])
@pytest.mark.parametrize(
    "names",
    [
        ("fused_matmul_add_relu", "fused_matmul1_add1"),
        ("fused_matmul1_add1_relu3", "fused_matmul_add"),
        ("fused_relax_matmul_relax_add_relax_nn_relu", "fused_relax_matmul_relax_add"),
        ("dense_relu", "matmul_bias"),
        ("layer_one", "head"),
    ],
)
def test_parts_match_their_fused_kernel_whatever_its_name(tmp_path, names, csv):
    before, after = unfused(), fused(*names)
    if csv != "neither":
        before = through_csv(before, tmp_path)
    if csv == "both":
        after = through_csv(after, tmp_path)
    assert groups(before, after) == {
        f"add matmul relu -> {names[0]}",
        f"add1 matmul1 -> {names[1]}",
        "softmax -> softmax",
        "vm.builtin.alloc_storage -> vm.builtin.alloc_storage",
        "vm.builtin.null_value ->",
    }


def with_shared_add(add_us):
    before = run(
        op("matmul", DENSE, 8192, 500.0),
        op("matmul1", "8x32 32x32 8x32", 16384, 900.0, calls=2),
        op("add", "8x32 32 8x32", 256, add_us, calls=3),
    )
    after = run(
        op("fused_matmul_add", "8x16 16x32 32 8x32", 8448, 500.0),
        op("fused_matmul1_add", "8x32 32x32 32 8x32", 16640, 900.0, calls=2),
    )
    return groups(before, after)


def test_a_light_shared_row_joins_the_kernel_that_it_serves_most():
    assert with_shared_add(5.0) == {
        "matmul -> fused_matmul_add",
        "add matmul1 -> fused_matmul1_add",
    }


def test_a_heavy_shared_row_merges_the_kernels_that_it_serves():
    assert with_shared_add(300.0) == {"add matmul matmul1 -> fused_matmul1_add fused_matmul_add"}


def test_call_order_tells_apart_kernels_that_look_alike():
    def conv(name, flops, time_us, blocks="conv"):
        return op(name, "8x8 3x3 8x8", flops, time_us, blocks=blocks)

    relu, tanh = (op(name, "8x8 8x8", 64, 9.0, blocks=name) for name in ("relu", "tanh"))
    before = run(conv("c1", 999, 70.0), conv("c2", 999, 80.0), relu, tanh, order="c2 relu c1 tanh")
    after = run(conv("x", 1063, 50.0, "conv tanh"), conv("y", 1063, 60.0, "conv relu"), order="y x")
    assert groups(before, after) == {"c2 relu -> y", "c1 tanh -> x"}


def test_names_of_several_words_are_one_operator():
    before = run(op("layer_norm", "4x8 8 4x8"), op("rms_norm", "4x8 4x8"), op("add", "4x8 4x8 4x8"))
    after = run(op("fused_layer_norm_add", "4x8 8 4x8", 2000), op("exp", "2 2"))
    assert groups(before, after) == {
        "add layer_norm -> fused_layer_norm_add",
        "rms_norm ->",
        "-> exp",
    }


@pytest.mark.parametrize(
    "new",
    [
        op("matmul", DENSE, 8192, blocks="C_o"),
        op("matmul3", DENSE, 8192),
        op("matmul_tuned", DENSE, 9000),
        op("gemm", DENSE, 8448, blocks="C_rf C_global"),
        replace(op("tvm.contrib.cblas.sgemm", DENSE), kind="extern", flops=None, useful_ops=None),
    ],
    ids=lambda row: row.name,
)
def test_a_rescheduled_kernel_matches_even_if_renamed(new):
    other = op("softmax", "8x32 8x32")
    before = run(op("matmul", DENSE, 8192, blocks="matmul"), other)
    assert groups(before, run(new, other)) == {f"matmul -> {new.name}", "softmax -> softmax"}


def test_the_only_kernels_match_whatever_they_are():
    assert groups(run(op("main", DENSE, 8192)), run(op("packed", "9 9", 5))) == {"main -> packed"}


def test_unrelated_kernels_stay_unmatched():
    common = op("matmul", DENSE)
    before, after = run(common, op("softmax", "8x32 8x32", 1280)), run(common, op("pad", "4 6", 0))
    assert groups(before, after) == {"matmul -> matmul", "softmax ->", "-> pad"}


def test_numbers_that_changed_places_do_not_mislead():
    before = run(op("add", "8 8 8"), op("add1", "64 64 64"), op("add2", "4x4 4x4 4x4"))
    after = run(op("add1", "8 8 8"), op("add2", "64 64 64"), op("add", "4x4 4x4 4x4"))
    assert groups(before, after) == {"add -> add1", "add1 -> add2", "add2 -> add"}


@pytest.mark.parametrize("csv", [False, True])
def test_one_function_at_several_sizes_matches_size_by_size(tmp_path, csv):
    def model(n):
        subject = run(
            op("matmul", f"{n}x16 16x64 {n}x64", 2048 * n, 10.0 * n),
            op("matmul#2", f"{n}x64 64x16 {n}x16", 2048 * n, 700.0),
            op("softmax", f"{n}x{n} {n}x{n}", 5 * n * n, 1.0 * n, calls=2),
            order="matmul softmax softmax matmul#2",
        )
        return through_csv(subject, tmp_path) if csv else subject

    assert groups(model(32), model(128)) == {
        f"{n} -> {n}" for n in ("matmul", "matmul#2", "softmax")
    }


@pytest.mark.parametrize(
    ("layer", "expected"),
    [("head", {"transpose -> transpose"}), ("stem", {"transpose ->", "-> transpose"})],
)
def test_a_kernel_at_other_shapes_in_another_layer_is_another_job(layer, expected):
    def model(shapes, transposed_in):
        rows = ("stem", op("relu", "8 8")), (transposed_in, op("transpose", shapes, 0))
        placed = (
            replace(row, detail=replace(row.detail, parts=(Part(name, None, "main", 1, 100.0),)))
            for name, row in rows
        )
        return run(*placed, order="transpose relu")

    found = groups(model("8x16 16x8", "head"), model("3x4x5 4x5x3", layer))
    assert found == {"relu -> relu", *expected}


def test_thousands_of_sizes_of_one_kernel_stay_apart():
    sizes = range(1, 1001)
    before = run(
        *(op(f"matmul#{n}", f"{n}x8 8x8 {n}x8", 128 * n, 10.0 * n) for n in sizes),
        *(op(f"relu#{n}", f"{n}x8 {n}x8", 8 * n, 1.0 * n) for n in sizes),
    )
    after = run(*(op(f"fused_matmul_relu#{n}", f"{n}x8 8x8 {n}x8", 136 * n) for n in sizes))
    found = {(c.before, c.after) for c in compared(before, after)._data.changes}
    assert found == {((f"matmul#{n}", f"relu#{n}"), (f"fused_matmul_relu#{n}",)) for n in sizes}


ROWS = st.lists(
    st.builds(
        op,
        name=st.sampled_from(
            ["add", "add#2", "relu1", "fused_add_relu", "fused_add1_add", "_", "7"]
        ),
        shapes=st.sampled_from(["8 8", "8 8 8", "4x4 8", "2"]),
        flops=st.sampled_from([0, 8, 16, 24]),
        time_us=st.floats(0.01, 100),
        calls=st.integers(0, 6),
        blocks=st.sampled_from(["", "T_add", "T_add T_add", "T_add compute"]),
    ),
    unique_by=lambda row: row.name,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(ROWS, ROWS, st.booleans())
def test_every_row_is_in_one_group_and_the_sides_sum_to_their_totals(old, new, ordered):
    before, after = (run(*r, order=" ".join(k.name for k in r) * ordered) for r in (old, new))
    compared(before, after)
    for change in compared(before, before)._data.changes:
        assert change.before == change.after
        assert not change.significant
