"""The loops around a kernel's busiest store, read off its text for advice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..core.findings import LoopNest
from ..tvm_glue.tir_nodes import Node, descendants, find
from ..tvm_glue.tir_reader import TirReader

_LIBRARY_MATH = frozenset(
    ("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "pow", "erf", "sigmoid")
) | {f"{a}{f}{h}" for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")}
_OPERANDS = ("load", "buffer", "const", "var")
_SERIAL_WEIGHT = 8
"""LLVM cannot vectorise a reduction in the innermost loop, as it does the loops beside it."""
_SYMBOLIC_TRIPS = 256
"""Stands for a symbolic extent: enough to outweigh, and to overflow, any tile."""


@dataclass(frozen=True)
class _Store:
    node: Node
    loops: tuple[Node, ...]
    """Those that repeat it, outermost first."""
    reduction: Node | None
    """The innermost loop that adds to the same element again and again."""

    @property
    def work(self) -> int:
        value = self.node.args[1]
        steps = sum(p.dtype == value.dtype and p.op not in _OPERANDS for p in descendants(value))
        weight = _SERIAL_WEIGHT if self.reduction is self.loops[-1] else 1
        return weight * (steps + 1) * value.lanes * math.prod(map(_trips, self.loops))

    @property
    def accumulators(self) -> int:
        inside = self.loops[self.loops.index(self.reduction) + 1 :]
        return self.node.lanes * math.prod(map(_trips, inside))


def nest_of(lowered_func: Any) -> LoopNest | None:
    """Describe a lowered PrimFunc's nest. None if it cannot be read, or stores nothing in a
    loop."""
    try:
        body = TirReader().function(lowered_func).body
    except Exception:  # Counting says why.
        return None
    bound = {node.args[0]: node.args[1] for node in descendants(body) if node.op in ("bind", "let")}
    stores = [_store(node, loops, bound) for node, loops in _stores(body) if loops]
    if not stores:
        return None
    busiest = max(stores, key=lambda store: (store.work, store.reduction is not None))
    inner = busiest.loops[-1]
    # A tile that is written out by hand is several stores in one loop.
    alike = [store for store in stores if store.reduction and store.reduction is busiest.reduction]
    stride, operand = max(_reduction_strides(busiest, bound), default=(0, None))
    return LoopNest(
        inner_extent=_trips(inner) if inner.args[2].op == "const" else None,
        inner_reduces=busiest.reduction is inner,
        accumulators=sum(store.accumulators for store in alike) or None,
        initialises_inside=any(
            store.node.args[0] is busiest.node.args[0]
            and store.reduction is None
            and busiest.reduction in store.loops
            for store in stores
        ),
        reduction_stride=stride,
        reduction_operand=operand,
        math=tuple(sorted({node.tag for node in descendants(body) if _calls_library(node)})),
    )


def _stores(body: Node) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    stack: list[tuple[Node, tuple[Node, ...]]] = [(body, ())]
    while stack:
        node, loops = stack.pop()
        if node.op == "store":
            yield node, loops
            continue
        if node.op == "for" and _trips(node) > 1:
            loops = (*loops, node)
        stack.extend((part, loops) for part in node.args)


def _store(node: Node, loops: tuple[Node, ...], bound: dict[Node, Node]) -> _Store:
    buffer, value, *indices = node.args
    if not any(load.args[0] is buffer for load in find("load", value, bound)):
        return _Store(node, loops, None)
    moving = {part for index in indices for part in descendants(index, bound)}
    still = [loop for loop in loops if loop.args[0] not in moving]
    return _Store(node, loops, still[-1] if still else None)


def _reduction_strides(store: _Store, bound: dict[Node, Node]) -> Iterator[tuple[int, str]]:
    """The length of a row, for each operand whose rows the reduction walks down."""
    if store.reduction is None:
        return
    for load in find("load", store.node.args[1], bound):
        if load.args[0].op != "buffer":
            continue
        layout, indices = load.args[0].tag, load.args[1:]
        axes = [
            n for n, at in enumerate(indices) if store.reduction.args[0] in descendants(at, bound)
        ]
        row = layout.shape[axes[-1] + 1 :] if axes else ()
        if row and all(size.op == "const" for size in row):
            yield math.prod(int(size.tag) for size in row), layout.name


def _trips(loop: Node) -> int:
    extent = loop.args[2]
    return int(extent.tag) if extent.op == "const" else _SYMBOLIC_TRIPS


def _calls_library(node: Node) -> bool:
    if node.op != "call" or node.tag not in _LIBRARY_MATH:
        return False
    # LLVM turns these powers into arithmetic.
    return (
        node.tag != "pow" or node.args[1].op != "const" or node.args[1].tag not in (-1, 0.5, 1, 2)
    )
