"""Running a program in torch, whole and node by node, to check its import."""

import numpy as np
import pytest

from tvm_roofline_widget.models.model_import import torch_model

pytestmark = pytest.mark.torch


@pytest.fixture
def case(torch, h):
    """A model with views, writes and state; its inputs; and its eager twin."""

    def function(m, x, seen, flag):
        y = m.first(x)
        row = y[0]
        with torch.no_grad():
            y[:, 1:].mul_(2)
            m.total.add_(row)
        seen.add_(1)
        return m.second(y.relu_()) + m.total, x.shape[0], row.bfloat16()

    layers = {"first": torch.nn.Linear(4, 4), "second": torch.nn.Linear(4, 4)}
    inputs, dynamic = (
        (torch.randn(3, 4), torch.zeros(2), True),
        [{0: torch.export.Dim("n")}, None, None],
    )
    program = h.export(function, *inputs, dynamic=dynamic, total=torch.ones(4), **layers)
    return torch_model(program, {}), inputs[:2], h.Function(function, total=torch.ones(4), **layers)


def test_a_run_gives_the_modules_results_and_changes_nothing(case, h):
    model, inputs, eager = case
    arrays = [*h.arrays(inputs), *model.state().values()]
    got, imported = model.run(arrays), h.compiled(model.module())(*arrays)
    expected = eager(*inputs, True), inputs[1], eager.total
    h.assert_agrees(got, expected)
    h.assert_agrees(imported, expected)
    assert not arrays[1].any() and (model.state()["total"] == 1).all()


def test_a_difference_shows_only_at_the_node_that_makes_it(case, h):
    model, inputs, _ = case
    arrays = [*h.arrays(inputs), *model.state().values()]
    module, places = model.import_intermediates()
    assert places[0][:2] == ("first", "aten.linear")
    assert ("second", "aten.linear", "aten.linear", False) in places

    def differing(ours):
        theirs = list(model.run_on(arrays, ours))
        assert len(theirs) == len(ours) + 5
        return [at for at, x in enumerate(ours) if h.difference([x], [theirs[at]])]

    run = h.compiled(module)
    assert differing(run(*arrays)) == []
    # With another `x`, every value is what a fault in the first layer would make of it.
    assert differing(run(arrays[0] + np.float32(1), *arrays[1:])) == [0]
