"""`check` holds a torch program's import against torch, and so does `optimize`."""

import importlib

import numpy as np
import pytest
from tvm import relax

import tvm_roofline_widget as rl
from tests.optimize.helpers import dictate, said

pytestmark = pytest.mark.torch


@pytest.fixture
def case():
    """A program that writes through a view, and its input."""
    torch = importlib.import_module("torch")
    torch.manual_seed(0)

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.act = torch.nn.Linear(8, 8), torch.nn.ReLU()
            self.last = torch.nn.Linear(8, 4)

        def forward(self, x):
            y = self.first(x)
            y[:, :2] *= 3
            return self.last(self.act(y))

    x = torch.randn(5, 8)
    return torch.export.export(Net(), (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}]), x


@pytest.fixture
def wrong_relu(monkeypatch):
    importlib.import_module("tvm_roofline_widget.models.torch.model")
    table = importlib.import_module("tvm_roofline_widget.models.torch.operators.table")
    monkeypatch.setitem(table._CONVERTERS, "relu", [(lambda b, x: relax.op.abs(x), None)])


def test_a_right_import_agrees(case):
    check = rl.check(*case)
    assert check.agrees and "every layer agrees with PyTorch" in said(check)
    assert {"first", "act", "last"} <= set(check.to_dataframe().layer)


@pytest.mark.usefixtures("wrong_relu")
def test_a_wrong_layer_is_named(case):
    program, x = case
    check = rl.check(program, x)
    table = check.to_dataframe().set_index("layer")
    assert (check.agrees, check.first_layer) == (False, "act")
    assert table.index[~table.agrees].tolist() == ["act"]
    weights = {name: value.detach().numpy() for name, value in program.state_dict.items()}
    y = (x.numpy() @ weights["first.weight"].T + weights["first.bias"]) * np.repeat([3, 1], [2, 6])
    assert table.max_abs["act"] == pytest.approx(-y.min(), rel=1e-5)
    assert rl.check(program, shapes={"x": (3, 8)}).first_layer == "act"


def test_optimize_says_that_it_checked(case, monkeypatch):
    dictate(monkeypatch)
    assert "the import agrees with PyTorch" in said(rl.optimize(*case, budget=0))


@pytest.mark.usefixtures("wrong_relu")
def test_optimize_refuses_a_wrong_import(case):
    with pytest.raises(rl.RooflineError, match="first layer that differs is 'act'"):
        rl.optimize(*case)
