"""torch's operators with their less common arguments, against eager torch."""

import pytest

from tests.torch_import.operator_cases import GROUPS, expressions

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]


def faults(group, dynamic, sizes):
    from tests.torch_import.helpers import imported
    from tests.torch_import.operator_module import Expressions, draw

    module = Expressions(expressions(group, dynamic))
    run = imported(module.export(draw(0, 5, 7), dynamic))
    found = [module.faults(run, draw(seed, *size)) for seed, size in enumerate(sizes)]
    return {text: fault for each in found for text, fault in each.items()}


@pytest.mark.parametrize("group", GROUPS)
def test_with_fixed_sizes(group):
    assert faults(group, False, [(5, 7), (5, 7)]) == {}


@pytest.mark.latest_only
@pytest.mark.parametrize(
    "group", ["reductions", "layout", "indexing", "writes", "products", "windows"]
)
def test_with_open_sizes(group):
    assert faults(group, True, [(5, 7), (4, 10)]) == {}
