"""Finds the inputs of a Relax function whose values set a shape."""

from typing import Any

import tvm
from tvm import relax

from ..tvm_glue.abi import handle
from ..tvm_glue.relax_reader import arguments, bindings, called, name_of, operands

_SIZES = {
    "relax.tensor_to_shape": slice(1),
    "vm.builtin.tensor_to_shape": slice(1),
    "relax.dynamic_strided_slice": slice(1, None),
    "relax.nonzero": slice(1),
    "relax.unique": slice(1),
    "relax.run.nonzero": slice(1),
    "relax.run.unique": slice(1),
}
"""The arguments whose values give the shape of the result."""
_READ_NO_VALUES = ("relax.shape_of", "relax.size", "vm.builtin.shape_of")
SHAPE_INPUTS = "shape_inputs"
"""The attribute that lists them, on a function that has lost its body."""


def shape_inputs(func: Any) -> list[int]:
    """Their positions. A value counts through any number of operators, but its own shape not."""
    if SHAPE_INPUTS in func.attrs:
        return list(map(int, func.attrs[SHAPE_INPUTS]))
    found: set[int] = set()
    for var, value in reversed(bindings(func.body)):
        callee = name_of(called(value))
        if found and handle(_output(var, value)) in found and callee not in _READ_NO_VALUES:
            found.update(map(handle, operands(value)))
        if callee in _SIZES:
            found.update(map(handle, operands(relax.Tuple(arguments(value)[_SIZES[callee]]))))
    return [position for position, param in enumerate(func.params) if handle(param) in found]


def _output(var: Any, value: Any) -> Any:
    """Once it is lowered, a kernel returns nothing, and is given its output last."""
    direct = type(value) is tvm.ir.Call and type(value.op) is tvm.ir.GlobalVar
    return [var, *operands(value)][-1] if direct and value.ty == tvm.ir.TupleType([]) else var
