"""Products on dot-product instructions, against NumPy in 64 bits. Integers must match exactly."""

import re
import shutil

import numpy as np
import pytest
import tvm
from tvm import relax, te

import tvm_roofline_widget as rl
from tests.algorithms.helpers import assert_all_give, convolution, proposals, size, versions
from tests.algorithms.instructions import (
    ARM,
    cpu_with_only,
    emulated,
    name_of,
    run_on_arm,
    target_with,
)
from tests.machine.test_cpu_probes import busiest_loop
from tests.models import module_of
from tests.rewrites.helpers import emit
from tvm_roofline_widget.measure.machine.instructions import DOT_INSTRUCTIONS
from tvm_roofline_widget.measure.machine.targets import features_of, host_target
from tvm_roofline_widget.optimizer.algorithms.table import algorithm_proposals
from tvm_roofline_widget.optimizer.algorithms.variant import Setting
from tvm_roofline_widget.optimizer.rewrites.packing import Packing, has_small_sums, pack
from tvm_roofline_widget.optimizer.rules.cpu import Cpu

op = relax.op
HERE = Cpu.of(host_target(), 2)
OWN = [dot for dot in DOT_INSTRUCTIONS if dot.feature in features_of(host_target())]
DOTS, WINOGRAD, PLAIN = "dot products", "integer Winograd", ["multiply_bytes"]
BEFORE_VNNI = Cpu(128, 16, 1 << 19, 2, frozenset(["sse2", "ssse3"]))


def drawn(dtype, *shape, most=255):
    random = np.random.default_rng([*shape])
    if dtype == "bfloat16":
        return random.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(max(limits.min, -most), min(limits.max, most) + 1, shape).astype(dtype)


def operands(dot, left, right):
    if dot.right == "bfloat16":
        return drawn("bfloat16", *left), drawn("bfloat16", *right)
    return drawn("uint8", *left), drawn("int8", *right, most=64 if dot.saturates else 128)


def dense(x, weight, rows=None):
    sums = "float32" if x.dtype == "bfloat16" else "int32"
    shape = (rows or x.shape[0], x.shape[1]), str(x.dtype)
    constant = relax.const(tvm.runtime.tensor(weight))
    return module_of(lambda x: op.matmul(x, constant, out_dtype=sums), x=shape)


def conv(x, weight, shape=None, **window):
    """Of NCHW images and OIHW filters."""
    sums = "float32" if x.dtype == "bfloat16" else "int32"
    constant = relax.const(tvm.runtime.tensor(weight))
    image = shape or x.shape, str(x.dtype)
    return module_of(lambda x: op.nn.conv2d(x, constant, out_dtype=sums, **window), x=image)


def wide(x):
    return x.astype("float64")


def assert_exact(module, algorithm, cases, cpu=HERE):
    exact = cases[0][0][0].dtype != "bfloat16"
    assert_all_give(module, algorithm, cases, cpu, PLAIN, 0 if exact else 1e-5)


def assert_multiplies_rightly(dot, cpu):
    x, weight = operands(dot, (13, 39), (39, 37))
    assert_exact(dense(x, weight), f"{DOTS} by {dot.name}", [([x], wide(x) @ wide(weight))], cpu)
    x, weight = operands(dot, (2, 6, 7, 5), (19, 6, 2, 3))
    expected = convolution(x, wide(weight), pads=(1, 1, 1, 1), stride=2)
    assert_exact(conv(x, weight, padding=1, strides=2), DOTS, [([x], expected)], cpu)


@pytest.mark.parametrize("dot", OWN, ids=name_of)
def test_each_instruction_of_this_cpu_multiplies_rightly(dot, monkeypatch):
    assert_multiplies_rightly(dot, cpu_with_only(dot, monkeypatch))


@pytest.mark.latest_only
@pytest.mark.parametrize(
    "dot", [d for d in DOT_INSTRUCTIONS if not d.name.startswith("pmadd")], ids=name_of
)
def test_the_kernel_around_each_other_instruction_is_right(dot, monkeypatch):
    assert_multiplies_rightly(dot, cpu_with_only(emulated(dot), monkeypatch))


def kernel_for(dot, monkeypatch, x, weight):
    ((_, _, found), *_) = proposals(dense(x, weight), DOTS, cpu_with_only(dot, monkeypatch), PLAIN)
    return found


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs Arm's GCC and QEMU")
@pytest.mark.parametrize("dot", [d for d in DOT_INSTRUCTIONS if d.feature in ARM], ids=name_of)
def test_arms_instructions_multiply_rightly_under_qemu(dot, monkeypatch, tmp_path):
    x, weight = operands(dot, (29, 39), (39, 37))
    found = kernel_for(dot, monkeypatch, x, weight)
    arrays = x, pack(weight, *found.packings), np.zeros((29, 37), dot.sum_dtype)
    result = run_on_arm(found.prim_func, target_with(dot), arrays, tmp_path)
    np.testing.assert_allclose(result, wide(x) @ wide(weight), 0, 1e-5)


@pytest.mark.parametrize("dot", DOT_INSTRUCTIONS, ids=name_of)
def test_the_loop_keeps_its_sums_in_registers_and_is_counted_exactly(dot, monkeypatch):
    found = kernel_for(dot, monkeypatch, *operands(dot, (120, 256), (256, 192)))
    func, target = found.prim_func.with_attr("global_symbol", "kernel"), target_with(dot)
    assembly = tvm.tirx.build(func, target).inspect_source("asm").replace("{vex}\t", "")
    loop = busiest_loop(assembly, f"v?{dot.name}")
    height, width = map(int, re.search(r"(\d+) by (\d+)", found.origin).groups())
    used = [line for line in loop if re.match(f"v?{dot.name}", line)]
    assert used and len(used) % (height * width // dot.lanes) == 0
    assert dot.feature in ARM or all(
        {128: "xmm", 256: "ymm", 512: "zmm"}[dot.bits] in x for x in used
    )
    assert not [line for line in loop if re.search(r"mm.*\(%rsp|[qv]\d.*\[sp", line)]
    work = rl.count(func, target=target)
    # Arm's sdot takes signed bytes: one more row finds what the 128 that came off has lost.
    rest = work.flops + work.int_ops - 2 * 120 * 256 * 192
    assert work.quality == "exact"
    assert 0 < rest < 2 * 120 * 256 * 192 / 10 if dot.name == "sdot" else 0 <= rest <= 120 * 256


@pytest.mark.parametrize("cpu", [HERE, BEFORE_VNNI], ids=["here", "before VNNI"])
@pytest.mark.parametrize("pair", [(127, 127), (-128, -128), (64, 64), (-128, 0), (65, 64)])
def test_the_largest_bytes_never_saturate(pair, cpu):
    x, weight = np.full((5, 32), 255, "uint8"), np.tile(np.int8(pair)[:, None], (16, 24))
    assert_exact(dense(x, weight), DOTS, [([x], np.full((5, 24), 255 * 16 * sum(pair)))], cpu)


def test_weights_that_would_saturate_are_refused_by_a_packing_that_was_made_for_others():
    assert has_small_sums(np.int8([[64], [64], [127], [-128]]), 1)
    with pytest.raises(ValueError, match="saturate"):
        pack(np.int8([[65], [64]]), Packing(1, 1, 8, 0, 4, small_sums=True))


@pytest.mark.parametrize("left", ["int8", "uint8"])
@pytest.mark.parametrize("right", ["int8", "uint8"])
def test_two_batched_inputs_of_any_signs(left, right):
    x, y = drawn(left, 3, 7, 21), drawn(right, 3, 21, 19)
    module = module_of(
        lambda x, y: op.matmul(x, y, out_dtype="int32"), x=(x.shape, left), y=(y.shape, right)
    )
    assert_exact(module, DOTS, [([x, y], wide(x) @ wide(y))])


def test_open_rows_and_a_transposed_weight():
    weight = drawn("int8", 35, 50, most=64)

    def build(x):
        return op.matmul(x, emit(op.permute_dims(relax.const(weight))), out_dtype="int32")

    cases = [([x], wide(x) @ weight.T) for x in (drawn("int8", n, 50) for n in (1, 2, 7, 64, 131))]
    module = module_of(build, x=((size("n"), 50), "int8"))
    assert_all_give(module, DOTS, cases, HERE, [*PLAIN, "fold_constants"], 0)


def test_groups():
    x, weight = drawn("uint8", 1, 16, 5, 5), drawn("int8", 48, 8, 3, 3)
    halves = (convolution(x[:, 8 * n : 8 * n + 8], weight[24 * n : 24 * n + 24]) for n in (0, 1))
    assert_exact(conv(x, weight, groups=2), DOTS, [([x], np.concatenate(list(halves), 1))])


@pytest.mark.parametrize(
    "left",
    [
        lambda x, i, k: x[i, k].astype("int32") + 40_000,
        lambda x, i, k: x[i, k].astype("int32") + k.astype("int32"),
        lambda x, i, k: x[i, 15 - k].astype("int32"),
        lambda x, i, k: x[i, k].astype("int32") - x[0, 0].astype("int32"),
    ],
    ids=["too large", "by its place", "backwards", "less one of its own"],
)
def test_a_factor_that_cannot_be_staged_is_left_to_others(left):
    x, w = te.placeholder((8, 16), "uint8"), te.placeholder((16, 32), "int8")
    k = te.reduce_axis((0, 16))
    y = te.compute((8, 32), lambda i, j: te.sum(left(x, i, k.var) * w[k, j].astype("int32"), k))
    found = algorithm_proposals(te.create_prim_func([x, w, y]), Setting(HERE, {1}))
    assert {each.origin.split(",")[0] for each in found} == {"product"}


@pytest.mark.parametrize(("dtype", "side", "channels"), [("uint8", 13, 34), ("int8", 10, 48)])
def test_winograd_changes_no_bit(dtype, side, channels):
    x, weight = drawn(dtype, 2, channels, side, side + 1), drawn("int8", 21, channels, 3, 3)
    module, expected = conv(x, weight, padding=1), convolution(x, weight, pads=(1, 1, 1, 1))
    assert_exact(module, WINOGRAD, [([x], expected)], BEFORE_VNNI)


def test_winograd_at_open_sizes():
    weight, shape = drawn("int8", 16, 32, 3, 3), (size("n"), 32, size("h"), size("w"))
    images = (drawn("uint8", n, 32, h, w) for n, h, w in ((1, 1, 1), (2, 9, 14), (1, 31, 33)))
    cases = [([x], convolution(x, weight, pads=(1, 1, 1, 1))) for x in images]
    assert_exact(conv(cases[0][0][0], weight, shape, padding=1), WINOGRAD, cases, BEFORE_VNNI)


@pytest.mark.parametrize(
    ("channels", "value", "sides"),
    [(114, -128, "42"), (116, -128, "2"), (228, 64, "42"), (230, 64, "2"), (512, 28, "42")],
)
def test_winograd_takes_large_tiles_only_where_the_largest_sum_survives(channels, value, sides):
    """Tiles of 4 leave 26 bits with the sign: 33,554,432 is the first that does not fit."""
    x, weight = (
        np.full((1, channels, 16, 16), 255, "uint8"),
        np.full((16, channels, 3, 3), value, "int8"),
    )
    x[..., 8:, ::2] = 0  # This makes the transformed inputs large.
    found = proposals(module := conv(x, weight), WINOGRAD, BEFORE_VNNI, PLAIN)
    assert "".join(each.origin[len(WINOGRAD) + 3] for _, _, each in found) == sides
    first = next(versions(module, WINOGRAD, BEFORE_VNNI, PLAIN))
    main = relax.VirtualMachine(tvm.compile(first, host_target()), tvm.cpu())["main"]
    np.testing.assert_array_equal(main(tvm.runtime.tensor(x)).numpy(), convolution(x, weight))
