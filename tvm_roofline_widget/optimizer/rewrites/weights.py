"""Which work depends on no input, and whether doing it once would make the weights larger."""

import math
from collections import defaultdict
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from ...tvm_glue.relax_reader import operands
from .calls import all_bindings, dtype_of, is_constant, key_of, operator_of, static_shape

_SMALL_MATRIX, _SMALL_VECTOR = 64, 1 << 14
"""Elements. Biases, scales and the like are not worth the care that weights get."""


def weight_bytes(ty: Any) -> int:
    """The size of a tensor that is large enough to be a weight; 0 for anything else."""
    if isinstance(ty, tvm.ir.TupleType):
        return sum(map(weight_bytes, ty.fields))
    shape = static_shape(ty) or [1]
    size = math.prod(shape)
    if size <= (_SMALL_VECTOR if size == max(shape) else _SMALL_MATRIX):
        return 0
    return int(size * tvm_ffi.dtype(str(getattr(ty.dtype, "dtype", ty.dtype))).bits // 8)


def weights_of(mod: Any) -> dict[int, Any]:
    """The constants that are weights, by their keys, in the order of their first use."""
    read = (operand for _, value in all_bindings(mod) for operand in operands(value))
    return {key_of(each): each for each in read if is_constant(each) and weight_bytes(each.ty)}


def fixed_values(mod: Any) -> dict[int, int]:
    """By their keys, the constants and the variables that depend on nothing else.

    Those that are computed in the same way from the same constants have the same number.
    """
    numbers: dict[int, int] = {}
    for var, value in all_bindings(mod):
        sources = operands(value)
        numbers |= {key_of(each): key_of(each) for each in sources if is_constant(each)}
        opaque = isinstance(value, tvm.ir.Call | relax.If) and not operator_of(value)
        if var is None or opaque or (dtype_of(var) and static_shape(var.ty) is None):
            continue
        if all(key_of(each) in numbers for each in sources):
            how = tvm_ffi.structural_hash(value, map_free_vars=True, skip_tensor_content=True)
            numbers[key_of(var)] = hash((how, *(numbers[key_of(each)] for each in sources)))
    return numbers


def calls_on_constants(mod: Any) -> tuple[set[int], set[int]]:
    """The keys of those that may be folded, and of those whose folding would grow the weights.

    Weights that are combined form a group with all that is computed from them. A group is folded
    if what the rest of the model reads from it takes no more room than its weights do now.
    """
    numbers, weights = fixed_values(mod), weights_of(mod)
    leaders: dict[int, int] = {}

    def leader(key: int) -> int:
        while key in leaders:
            key = leaders[key]
        return key

    calls, stored = dict[int, int](), dict[int, Any]()
    for var, value in all_bindings(mod):
        large = [each for each in operands(value) if weight_bytes(each.ty)]
        if var is None or key_of(var) not in numbers:
            stored |= {numbers[key_of(each)]: each for each in large if key_of(each) in numbers}
            continue
        calls[key_of(value)] = key_of(var)
        for each in large if weight_bytes(var.ty) else ():
            if (other := leader(key_of(each))) != leader(key_of(var)):
                leaders[other] = leader(key_of(var))
    room: dict[int, int] = defaultdict(int)
    for key, weight in weights.items():
        room[leader(key)] += weight_bytes(weight.ty)
    for each in stored.values():
        if (group := leader(key_of(each))) in room:
            room[group] -= weight_bytes(each.ty)
    growing = {call for call, key in calls.items() if room.get(leader(key), 0) < 0}
    return calls.keys() - growing, growing
