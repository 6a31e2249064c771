"""Finds the layers that have weights, and tells which would gain from narrow numbers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...tvm_glue.relax_reader import rank, relax_functions
from .byte_products import CONVOLUTION_OPERATORS, MOST_TERMS, filter_axes
from .calls import dtype_of, is_constant, key_of, operator_of, static_shape

_LEAST_SPEEDUP = 2
"""Of a dot product over float32's multiply-add."""
_PER_INPUT, _PER_OUTPUT = 8, 4
"""What rounding an input and rescaling a sum cost, in multiply-adds."""
_SHORTEST_ROW, _FEWEST_ROWS = 32, 16
"""Of a table. Each row gets a scale."""


class WeightLayer(NamedTuple):
    """A matmul, a convolution or a lookup, and its weight as that is stored."""

    var: Any
    call: Any
    block: int
    weight: Any
    transposed: bool
    """The call takes the transpose of that."""

    @property
    def is_lookup(self) -> bool:
        return operator_of(self.call) == "take"

    @property
    def is_convolution(self) -> bool:
        return operator_of(self.call) in CONVOLUTION_OPERATORS

    @property
    def channel_axis(self) -> int:
        """In a product's input."""
        layout = self.call.attrs.data_layout if self.is_convolution else "C"
        return rank(self.call.args[0]) - len(layout) + layout.index("C")

    @property
    def axes(self) -> tuple[int, int]:
        """In the stored weight: that of the outputs, which get a scale each, and the inputs'."""
        found = (0, 1) if self.is_lookup else filter_axes(self.call)
        assert found is not None
        return (found[1], found[0]) if self.transposed else found

    @property
    def gains(self) -> bool:
        """Whether narrow numbers would save more than it costs to make them."""
        if not (self.is_lookup or filter_axes(self.call)):
            return False
        shape = static_shape(self.weight.ty) or []
        outputs, inputs = (shape[axis] for axis in self.axes)
        if self.is_lookup:
            return outputs >= _FEWEST_ROWS and inputs >= _SHORTEST_ROW
        if not 0 < (products := math.prod(shape)) <= MOST_TERMS * outputs:
            return False
        padded = products // inputs * -(-inputs // 4) * 4
        return padded / _LEAST_SPEEDUP + _PER_INPUT * inputs + _PER_OUTPUT * outputs < products


def entry_function(mod: Any, entry: str) -> Any:
    return next(f for f in relax_functions(mod).values() if f.attrs.get("global_symbol") == entry)


def is_float32_constant(weight: Any) -> bool:
    return is_constant(weight) and dtype_of(weight) == "float32"


def weight_layers(
    func: Any, is_weight: Callable[[Any], bool] = is_float32_constant
) -> list[WeightLayer]:
    """Those of a function, in order. Any in its branches and in other functions are left out."""
    found, values = [], dict[int, Any]()
    for number, block in enumerate(func.body.blocks):
        for var, call in ((binding.var, binding.value) for binding in block.bindings):
            values[key_of(var)], operator = call, operator_of(call)
            if operator == "take" and call.attrs.axis == 0 and rank(call.args[0]) == 2:
                weight = call.args[0]
            elif operator in CONVOLUTION_OPERATORS or (operator == "matmul" and filter_axes(call)):
                weight = call.args[1]
            else:
                continue
            before = values.get(key_of(weight))
            moved = before is not None and operator_of(before) == "permute_dims"
            if transposed := moved and rank(weight) == 2 and _swaps(before):
                weight = values[key_of(weight)].args[0]
            known = call.args[0].ty.shape is not None and static_shape(weight.ty)
            if known and dtype_of(weight) == dtype_of(call.args[0]) and is_weight(weight):
                found.append(WeightLayer(var, call, number, weight, transposed))
    return found


def _swaps(permutation: Any) -> bool:
    return permutation.attrs.axes is None or int(permutation.attrs.axes[0]) % 2 == 1
