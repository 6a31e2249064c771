import pytest

import tvm_roofline_widget as rl
from tests.estimate.helpers import CPU
from tests.layers.helpers import WEIGHTS_OF_TWO_BLOCKS, product_flops, two_blocks
from tvm_roofline_widget.api.machine import machine_of

pytestmark = pytest.mark.latest_only


def test_a_remote_profile_has_layers(board):
    report = rl.profile(two_blocks(), remote=board, machine=machine_of(CPU), budget=0)
    assert product_flops(report).keys() == WEIGHTS_OF_TWO_BLOCKS.keys()
