"""Many expressions as one module, so that they are exported and compiled once. It imports torch."""

import torch
from torch.export import Dim

from tests.torch_import.helpers import arrays, difference

_SPECIAL = [torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1.0, 1.0, -0.5, 2.5]
_ROWS = ("x", "y", "p", "s", "d", "h", "b", "i", "j", "i32", "u8", "m", "ix")
_OPEN_AXES = {"image": (0, 2, 3), "wave": (0, 2), "q": (0, 2), "k": (0, 2)}


def draw(seed, rows, side):
    """The tensors that the expressions read."""
    torch.manual_seed(seed)
    shape = (rows, 6)
    return {
        **{name: torch.randn(shape) for name in "xy"},
        "p": torch.rand(shape) + 0.5,
        "s": torch.tensor(_SPECIAL)[torch.randperm(rows * 6).view(shape) % len(_SPECIAL)],
        "d": torch.randn(shape, dtype=torch.float64),
        "h": torch.randn(shape).half(),
        "b": torch.randn(shape).bfloat16(),
        "i": torch.randint(-4, 5, shape),
        "j": torch.randint(1, 4, shape) * (torch.randint(2, shape) * 2 - 1),  # Never 0.
        "i32": torch.randint(-9, 9, shape, dtype=torch.int32),
        "u8": torch.randint(256, shape, dtype=torch.uint8),
        "m": torch.rand(shape) > 0.5,
        "z": torch.randn(()),
        "e": torch.zeros(0, 6),
        "v": torch.randn(6),
        "at": torch.tensor([-1, 0, -3, 0]),
        "once": torch.randperm(6)[:3].clone(),
        "ix": torch.randint(6, (rows, 3)),
        "image": torch.randn(rows, 4, side, side + 1),
        "wave": torch.randn(rows, 4, side + 2),
        "w": torch.randn(6, 4, 3, 3) / 4,
        **{name: torch.randn(rows, 4, side, 8) for name in "qk"},
    }


def _write(tensor, change):
    copy = tensor.clone()
    return copy, change(copy)


_NAMES = {"torch": torch, "F": torch.nn.functional, "write": _write}
_NAMES["attend"] = torch.nn.functional.scaled_dot_product_attention


class Expression(torch.nn.Module):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def forward(self, tensors):
        return eval(self.text, _NAMES | tensors)


class Expressions(torch.nn.ModuleList):
    """The layer of each expression is its number."""

    def __init__(self, texts):
        super().__init__(map(Expression, texts))

    def forward(self, tensors):
        return [each(tensors) for each in self]

    def export(self, tensors, dynamic):
        axes = dict.fromkeys(_ROWS, (0,)) | _OPEN_AXES
        shapes = {name: dict.fromkeys(axes.get(name, ()), Dim.DYNAMIC) for name in tensors}
        return torch.export.export(self, (tensors,), dynamic_shapes=(shapes,) if dynamic else None)

    def faults(self, run, tensors):
        """What is wrong with each expression's results, if anything."""
        got, found = iter(run(tensors)), {}
        for each in self:
            expected = arrays(each(tensors))
            if fault := difference([next(got) for _ in expected], expected):
                found[each.text] = fault
        assert next(got, None) is None
        return found
