"""Works out the arithmetic that Relax does on shapes and scalars."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.work import is_float
from ...tvm_glue.tir_nodes import Node
from ...tvm_glue.tir_reader import TirReader

Scalar = int | float | None
# The VM's table of symbolic sizes.
Heap = dict[int, int | None]


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_SAME_IN_PYTHON = "add sub mul floordiv eq ne lt le gt ge"
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _SAME_IN_PYTHON.split()},
    **{name: getattr(operator, f"{name}_") for name in ("and", "or", "not")},
    **{f"bitwise_{name}": getattr(operator, f"__{name}__") for name in ("and", "or", "xor")},
    **{name: getattr(math, name) for name in ("log2", "pow", "sqrt")},
    "div": _divide,
    "mod": lambda a, b: a - b * _divide(a, b),
    "floormod": operator.mod,
    "min": min,
    "max": max,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "bitwise_not": operator.invert,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "trunc": lambda x: float(math.trunc(x)),
    "fabs": abs,
}


def evaluate(expr: Any, variables: Mapping[Any, Any]) -> Scalar:
    """The value of a scalar expression; None if it needs a value or an operation that we lack."""
    reader = TirReader()
    node = reader.expression(expr)
    return _value(node, {ours: variables.get(var) for var, ours in reader.variables.items()}, {})


def call_generated(prim_func: Any, arguments: Sequence[Any]) -> Scalar:
    """Do what a generated function does: fill in the heap, or return a scalar."""
    heap = next((argument for argument in arguments if isinstance(argument, dict)), {})
    function = TirReader().function(prim_func)
    variables = dict(zip(function.parameters, arguments, strict=True))
    for statement in function.body.args if function.body.op == "seq" else [function.body]:
        if statement.op == "store":
            _, value, index = statement.args
            heap[index.tag] = _value(value, variables, heap)
        elif statement.op == "return":
            return _value(statement.args[0], variables, heap)
    return None


def _value(node: Node, variables: Mapping[Node, Any], heap: Heap) -> Scalar:
    if node.op == "const":
        return float(node.tag) if is_float(node.dtype) else int(node.tag)
    if node.op == "var":
        found = variables.get(node)
        return found if isinstance(found, int | float) else None
    operands: list[Any] = [_value(part, variables, heap) for part in node.args]
    if node.op == "load":
        return heap.get(operands[1])
    if node.op == "cast":
        convert = float if is_float(node.dtype) else bool if node.dtype == "bool" else int
        return _apply(convert, *operands)
    if node.op == "select" or (node.op, node.tag) == ("call", "if_then_else"):
        return None if operands[0] is None else operands[1 if operands[0] else 2]
    function = _OPERATORS.get(node.tag if node.op == "call" else node.op)
    return _apply(function, *operands) if function else None


def _apply(function: Callable[..., Scalar], *operands: Scalar) -> Scalar:
    try:
        return None if None in operands else function(*operands)
    except (ArithmeticError, ValueError):
        return None
