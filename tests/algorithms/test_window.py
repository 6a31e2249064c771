import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from tests.algorithms.helpers import assert_all_give, convolution, size, windows
from tests.models import module_of
from tests.rewrites.helpers import floats
from tests.rules.helpers import AVX2, AVX512


@pytest.mark.parametrize(
    ("shape", "taps", "window"),
    [
        ((1, 16, 14, 14), 3, {"pads": (1, 1, 1, 1)}),
        ((2, 21, 12, 23), 3, {"stride": 2, "pads": (0, 0, 1, 1)}),
        ((1, 8, 9, 3), 5, {"pads": (2, 2, 2, 2)}),
        ((1, 12, 15, 15), 3, {"dilation": 2}),
    ],
)
def test_depthwise_convolutions(shape, taps, window):
    image, weight = floats(*shape), floats(shape[1], 1, taps, taps)
    settings = window.get("stride", 1), window.get("pads", 0), window.get("dilation", 1)
    module = module_of(
        lambda x: op.nn.relu(op.nn.conv2d(x, relax.const(weight), *settings, groups=shape[1])),
        x=(size("batch"), *shape[1:]),
    )
    sums = np.einsum("ncyxhw,chw->ncyx", windows(image, (taps, taps), **window), weight[:, 0])
    assert_all_give(module, "window", [((image,), np.maximum(sums, 0))])


@pytest.mark.parametrize("largest", [True, False], ids=["max", "average"])
def test_pools(largest):
    image = floats(1, 20, 13, 19) - 3
    pool = op.nn.max_pool2d if largest else op.nn.avg_pool2d
    module = module_of(lambda x: pool(x, 3, 2, 1, layout="NHWC"), x=(1, 13, 19, 20))
    found = windows(image, (3, 3), 2, (1, 1, 1, 1), fill=np.nan)
    expected = (np.nanmax if largest else np.nanmean)(found, (4, 5))
    last = [np.ascontiguousarray(each.transpose(0, 2, 3, 1)) for each in (image, expected)]
    assert_all_give(module, "window", [(last[:1], last[1])])


def grouped(image, weight, groups, **window):
    pairs = zip(np.split(image, groups, 1), np.split(weight, groups), strict=True)
    return np.hstack([convolution(*pair, **window) for pair in pairs])


@pytest.mark.parametrize(
    ("cpu", "inputs", "outputs", "stride"), [(AVX2, 8, 8, 1), (AVX2, 3, 4, 2), (AVX512, 4, 8, 1)]
)
def test_narrow_groups(cpu, inputs, outputs, stride):
    image, weight = floats(2, 3 * inputs, 9, 17), floats(3 * outputs, inputs, 3, 3)
    module = module_of(
        lambda x: op.nn.conv2d(x, relax.const(weight), stride, 1, groups=3), x=image.shape
    )
    expected = grouped(image, weight, 3, stride=stride, pads=(1, 1, 1, 1))
    assert_all_give(module, "window", [((image,), expected)], cpu)


def test_every_width():
    weight = floats(12, 1, 3, 3)
    module = module_of(
        lambda x: op.nn.conv2d(x, relax.const(weight), padding=1, groups=12),
        x=(1, 12, size("height"), size("width")),
    )
    images = [floats(1, 12, 1 + width % 3, width) for width in range(1, 17)]
    cases = [((x,), grouped(x, weight, 12, pads=(1, 1, 1, 1))) for x in images]
    assert_all_give(module, "window", cases)


def test_a_signal_of_every_length_whose_end_is_cut_off():
    weight = floats(12, 1, 4)

    def build(x):
        y = op.nn.conv1d(x, relax.const(weight), padding=2, groups=12)
        return op.strided_slice(y, [2], [1], [x.ty.shape[2] + 1], assume_inbound=True)

    cases = []
    for x in (floats(2, 12, length) for length in range(1, 17)):
        sums = grouped(x[:, :, None], weight[:, :, None], 12, pads=(0, 2, 0, 2))
        cases.append(((x,), sums[:, :, 0, 1:]))
    assert_all_give(module_of(build, x=(2, 12, size("length"))), "window", cases)
