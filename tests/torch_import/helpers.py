"""Exports functions, runs their imports, and compares with eager torch. It imports torch."""

import numpy as np
import torch
import tvm
from torch.utils._pytree import tree_leaves

import tvm_roofline_widget as rl
from tvm_roofline_widget.models.torch.tensors import to_array

TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_QUICK_TO_COMPILE = tvm.target.Target({"kind": "llvm", "opt-level": 0})


class Function(torch.nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            self.register_buffer(name, member) if is_buffer else setattr(self, name, member)

    def forward(self, *args):
        return self.function(self, *args)


def export(function, *args, dynamic=None, **members):
    """`function(module, *args)` as a program. Its inputs are called args_0, args_1..."""
    module = Function(function, **members)
    return torch.export.export(module, args, dynamic_shapes=dynamic and (tuple(dynamic),))


def arrays(tree):
    leaves = (leaf for leaf in tree_leaves(tree) if not isinstance(leaf, str | None))
    return [to_array(leaf).copy() for leaf in leaves]


def compiled(module):
    """A function from torch's tensors to the arrays that the module returns."""
    built = tvm.compile(module, _QUICK_TO_COMPILE)
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]
    return lambda *inputs: [x.numpy() for x in main(*map(tvm.runtime.tensor, arrays(inputs)))]


def imported(program, **options):
    return compiled(rl.import_model(program, **options))


def difference(got, expected, slack=1):
    """What is wrong, or None."""
    for a, b in zip(got, expected, strict=True):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"{a.dtype}{a.shape} for {b.dtype}{b.shape}"
        if tolerance := slack * TOLERANCES.get(str(b.dtype), 0):
            right = np.isclose(a.astype(float), b.astype(float), tolerance, tolerance, True)
        else:
            right = np.asarray(a == b)
        if not right.all():
            return f"{(~right).sum()} of {right.size} wrong, as {a[~right][0]} for {b[~right][0]}"
    return None


def assert_agrees(got, tree, slack=1):
    assert difference(got, arrays(tree), slack) is None
