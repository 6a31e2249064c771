"""Finds the parameters on whose values a kernel's control flow or addresses depend.

Those reach an index, a branch, a loop's bounds, a divisor or the returned value. The order of
statements is ignored, which errs towards finding more.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..core.work import is_float
from ..tvm_glue.tir_nodes import Layout, Node, descendants, find, spelling
from ..tvm_glue.tir_reader import TirReader
from .arithmetic import DIVISIONS

_MEMORY = ("buffer", "pointer")


@dataclass(frozen=True)
class DataDependence:
    """What decides which memory a kernel touches, and how much it does."""

    parameters: frozenset[int]
    buffers: frozenset[int]
    """The parameters that are tensors, whatever depends on them."""
    raw_pointers: bool
    """It is given an address, or makes one from a number, so it may touch any memory."""


def dependence_of(lowered_func: Any) -> DataDependence:
    function = TirReader().function(lowered_func)
    nodes = list(descendants(function.body))
    flows: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for target, source in _flows(node):
            flows[target].append(source)
    waiting = [root for node in nodes for root in _control_operands(node)]
    reached = set(waiting)
    while waiting:
        node = waiting.pop()
        new = {*node.args, *flows.get(node, ())} - reached
        reached |= new
        waiting += new
    numbered = list(enumerate(function.parameters))
    return DataDependence(
        frozenset(at for at, parameter in numbered if parameter in reached),
        frozenset(at for at, parameter in numbered if parameter.op == "buffer"),
        any(p.op == "pointer" for p in function.parameters) or any(map(_makes_pointer, nodes)),
    )


def _flows(node: Node) -> Iterator[tuple[Node, Node]]:
    """Yield pairs of a variable or buffer, and an expression whose value it may take."""
    if node.op in ("store", "bind", "let", "declare"):
        target, value = node.args[:2]
        yield target, value
        if node.op != "store" and target.op in _MEMORY:  # two names for the same memory
            yield from ((other, target) for other in _memory_in(value))
    elif _passes_memory(node):
        yield from ((memory, node) for memory in _memory_in(node))


def _control_operands(node: Node) -> Iterator[Node]:
    op, args = node.op, node.args
    if op in ("load", "store"):
        yield from node.indices
    elif op in ("for", "while", "return"):
        yield from args[:-1] if op != "return" else args
    elif op == "if" or (op == "call" and node.tag == "if_then_else" and _guards_more(node)):
        yield args[0]
    elif _divides_integers(node):
        yield args[1]
    elif op == "buffer":
        layout: Layout = node.tag
        yield from (*layout.shape, *layout.strides, layout.offset)
    elif op == "invoke":
        yield from args
    elif _passes_memory(node):  # Its integers may be offsets, strides or masks.
        yield from (
            a for a in args if a.op not in _MEMORY and a.dtype.startswith(("int", "uint", "bool"))
        )


def _guards_more(choice: Node) -> bool:
    """Whether an arm does what its condition has not, as `x[i] if x[i] > 0 else 0` does not."""
    condition, *arms = choice.args
    done = set(map(spelling, find("load", condition)))
    return any(
        spelling(part) not in done if part.op == "load" else _divides_integers(part)
        for arm in arms
        for part in descendants(arm)
    )


def _divides_integers(node: Node) -> bool:
    return node.op in DIVISIONS and not is_float(node.dtype)


def _passes_memory(node: Node) -> bool:
    return node.op in ("call", "invoke") and any(
        arg.op in _MEMORY or arg.dtype == "handle" for arg in node.args
    )


def _memory_in(expression: Node) -> Iterator[Node]:
    return (node for node in descendants(expression) if node.op in _MEMORY)


def _makes_pointer(node: Node) -> bool:
    if node.dtype != "handle" or not node.args:
        return False
    converts = node.op == "cast" or (node.op == "call" and node.tag == "reinterpret")
    return node.op == "load" or (converts and node.args[0].dtype != "handle")
