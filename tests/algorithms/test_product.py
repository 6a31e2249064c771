import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op

from tests.algorithms.helpers import assert_all_give, convolution, size, versions
from tests.models import module_of
from tests.rewrites.helpers import floats, runner
from tests.rules.helpers import AVX2, AVX512, NEON


@pytest.mark.parametrize("cpu", [AVX2, AVX512, NEON], ids=["avx2", "avx512", "neon"])
@pytest.mark.parametrize("columns", [3, 48, 77])
def test_a_linear_layer_at_every_number_of_rows(cpu, columns):
    weight, bias = floats(19, columns), floats(columns)

    def build(x, skipped):
        return op.nn.relu(op.matmul(x, relax.const(weight)) + relax.const(bias)) + skipped

    def case(*rows):
        x, skipped = floats(*rows, 19), floats(*rows, columns, seed=1)
        return (x, skipped), np.maximum(x.astype("float64") @ weight + bias, 0) + skipped

    rows = size("batch"), size("length")
    module = module_of(build, x=(*rows, 19), skipped=(*rows, columns))
    cases = [case(batch, length) for batch in (1, 3) for length in (*range(20), 131)]
    assert_all_give(module, "product", cases, cpu)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), [(32, 64), (21, 37), (5, 2)])
def test_weights_that_are_arguments_with_few_rows_and_with_many(transposed, depth, columns):
    weight = floats(columns, depth) if transposed else floats(depth, columns)
    module = module_of(
        lambda x, w: op.matmul(x, op.permute_dims(w) if transposed else w),
        x=(size("rows"), depth),
        w=weight.shape,
    )
    right = weight.T if transposed else weight
    cases = [((x := floats(rows, depth), weight), x @ right) for rows in (1, 2, 3, 4, 5, 40)]
    assert_all_give(module, "product", cases)


def test_batches_with_every_size_open():
    b, m, k, n = map(size, "bmkn")
    module = module_of(op.matmul, x=(b, m, k), y=(b, k, n))
    drawn = np.random.default_rng(0).integers(1, 40, (30, 4))
    pairs = [(floats(b, m, k), floats(b, k, n)) for b, m, k, n in [*drawn, (1, 2, 0, 3)]]
    assert_all_give(module, "product", [((x, y), x @ y) for x, y in pairs])


@pytest.mark.parametrize("constant", [True, False], ids=["constant", "argument"])
@pytest.mark.parametrize(
    ("channels", "taps", "stride", "pads", "dilation"),
    [(3, 7, 2, (3, 3, 3, 3), 1), (20, 1, 2, (0, 0, 0, 0), 1), (9, 3, 1, (0, 2, 1, 0), 2)],
)
def test_convolutions(constant, channels, taps, stride, pads, dilation):
    image, weight = floats(2, channels, 13, 11), floats(22, channels, taps, taps)

    def build(x, w):
        return op.nn.conv2d(x, relax.const(weight) if constant else w, stride, pads, dilation)

    expected = convolution(image, weight, stride=stride, pads=pads, dilation=dilation)
    module = module_of(build, x=image.shape, w=weight.shape)
    assert_all_give(module, "product", [((image, weight), expected)])


def test_integers_are_exact():
    random = np.random.default_rng(0)
    x, weight = (random.integers(-128, 128, shape, "int8") for shape in ((9, 70), (70, 24)))
    module = module_of(
        lambda x: op.matmul(x, relax.const(weight), out_dtype="int32"), x=(x.shape, "int8")
    )
    assert_all_give(module, "product", [((x,), x.astype("int64") @ weight)], tolerance=0)


def test_the_zeros_that_fill_a_panel_make_no_nan_of_an_infinity():
    x, weight = np.ones((5, 4), "float32"), abs(floats(4, 11))
    x[2, 1] = np.inf
    module = module_of(lambda x: op.matmul(x, relax.const(weight)), x=x.shape)
    with np.errstate(all="ignore"):
        assert_all_give(module, "product", [((x,), x @ weight)])


@pytest.mark.parametrize(
    ("batch", "filters", "taps"), [(2, 34, 1), (2, 16, 3), (2, 3, 3), (size("n"), 20, 1)]
)
def test_grouped_convolutions(batch, filters, taps):
    weight = floats(3 * filters, 5, taps, taps)
    module = module_of(
        lambda x: op.nn.conv2d(x, relax.const(weight), groups=3), x=(batch, 15, taps, taps + 1)
    )

    def case(images):
        image = floats(images, 15, taps, taps + 1)
        groups = map(convolution, np.split(image, 3, 1), np.split(weight, 3))
        return (image,), np.concatenate(list(groups), 1)

    assert_all_give(
        module, "product", [case(n) for n in ([2] if isinstance(batch, int) else [1, 9])]
    )


def test_it_leaves_depthwise_convolutions_to_the_window():
    weight = relax.const(floats(16, 1, 3, 3))
    module = module_of(lambda x: op.nn.conv2d(x, weight, groups=16), x=(1, 16, 9, 9))
    assert not list(versions(module, "product"))


@pytest.mark.parametrize(("algorithm", "channels"), [("product", 5), ("Winograd", 16)])
def test_a_convolution_of_which_only_a_part_is_used(algorithm, channels):
    image, weight = floats(1, channels, 16, 16), floats(20, channels, 3, 3)

    def build(x):
        y = op.nn.conv2d(x, relax.const(weight), padding=1)
        return op.tanh(op.strided_slice(y, [2, 3], [1, 2], [15, 9]))

    expected = np.tanh(convolution(image, weight, pads=(1, 1, 1, 1))[:, :, 1:15, 2:9])
    module = module_of(build, x=image.shape)
    assert_all_give(module, algorithm, [((image,), expected)], tolerance=5e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("constant", [True, False], ids=["constant", "argument"])
def test_16_bit_floats_are_summed_in_32_bits(dtype, constant):
    weight = floats(300, 21).astype(dtype)

    def build(x, w):
        return op.matmul(x, relax.const(tvm.runtime.tensor(weight)) if constant else w)

    module = module_of(build, x=((size("rows"), 300), dtype), w=(weight.shape, dtype))
    found = list(versions(module, "product"))
    assert found
    for call in map(runner, found):
        for x in (floats(rows, 300).astype(dtype) for rows in (1, 5, 23)):
            expected = x.astype("float64") @ weight.astype("float64")
            np.testing.assert_allclose(call(x, weight)[0].astype("float64"), expected, 2**-8, 1e-4)
