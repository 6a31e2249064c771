"""TVM's attributes are replaced all together, or not at all."""

import types

import pytest

from tvm_roofline_widget import RooflineError
from tvm_roofline_widget.tvm_glue.patches import Patches

pytestmark = pytest.mark.latest_only


def doubled(original):
    return lambda: 2 * original()


def broken(_original):
    raise ZeroDivisionError


@pytest.fixture
def module():
    module = types.ModuleType("runtime")
    module.one, module.two = (lambda: 1), (lambda: 2)
    return module


@pytest.mark.parametrize(
    ("name", "wrap", "error", "says"),
    [
        ("gone", doubled, RooflineError, r"no runtime\.gone"),
        ("two", broken, ZeroDivisionError, None),
    ],
)
def test_a_patch_that_fails_takes_the_earlier_ones_back(module, name, wrap, error, says):
    before = dict(vars(module))
    patches = Patches((module, "one", doubled), (module, name, wrap))
    for _ in range(2):
        with pytest.raises(error, match=says), patches.held():
            pytest.fail("The block must not run.")
        assert vars(module) == before
        assert not patches.on


def test_they_stay_until_the_last_holder_leaves(module):
    patches = Patches((module, "one", doubled))
    with patches.held():
        with patches.held():
            assert module.one() == 2
        assert module.one() == 2
    assert module.one() == 1
