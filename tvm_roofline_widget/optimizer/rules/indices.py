"""How an index changes along one axis of a block."""

import math
from collections.abc import Iterable, Mapping

from ...tvm_glue.tir_nodes import Node, descendants

_DIVISIONS = ("floordiv", "div")
_STEPPED = (*_DIVISIONS, "floormod", "mod", "lt", "le", "gt", "ge")


def mentions(index: Node, variable: Node) -> bool:
    return any(node is variable for node in descendants(index))


def slope(index: Node, variable: Node) -> int | None:
    """What one step of `variable` adds, between the points where a remainder wraps around."""
    if index is variable:
        return 1
    if not mentions(index, variable):
        return 0
    slopes = [slope(operand, variable) for operand in index.args]
    first, last = slopes[0], slopes[-1]
    if first is None or last is None:
        return None
    if index.op in ("add", "sub"):
        return first + last if index.op == "add" else first - last
    if index.op == "cast" or (index.op in ("floormod", "mod") and last == 0):
        return first
    if index.op in _DIVISIONS and index.args[1].op == "const":
        return first if index.args[1].tag == 1 else 0
    factor = next((operand.tag for operand in index.args if operand.op == "const"), None)
    return (first + last) * factor if index.op == "mul" and factor is not None else None


def period(expressions: Iterable[Node], variable: Node) -> int:
    """Within aligned runs of this many values, no quotient or comparison changes. 0: none does."""
    found = 0
    for node in (node for root in expressions for node in descendants(root)):
        by_one = node.op in _DIVISIONS and node.args[1].tag == 1
        if node.op in _STEPPED and not by_one and mentions(node, variable):
            found = math.gcd(found, *map(_constant_part, node.args))
    return found


def _constant_part(index: Node) -> int:
    if index.op == "const":
        return int(index.tag)
    return math.gcd(*map(_constant_part, index.args)) if index.op in ("add", "sub") else 0


def substituted(index: Node, values: Mapping[Node, Node]) -> Node:
    if not index.args:
        return values.get(index, index)
    operands = tuple(substituted(operand, values) for operand in index.args)
    return Node(index.op, operands, index.tag, index.dtype, index.lanes)
