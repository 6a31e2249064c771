"""A PrimFunc's parameters and operators, at any stage of lowering."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import RooflineError
from ..core.work import Argument, TensorSpec
from ..tvm_glue.lowering import lower
from ..tvm_glue.tir_nodes import Node
from ..tvm_glue.tir_reader import TirReader, require_prim_func, shape_of
from .analysis import KernelAnalysis
from .binding import Binder, Values, name_of
from .sets.algebra import simplify
from .sets.terms import Term
from .walk import Walker

_SUFFIXES = re.compile(r"(_?\d|_init|_update|_o)+$")
_STAGE = re.compile(r".+_(reindex|pad|global|local|warp|shared(\.dyn)?|(wmma|metal|m16n8k8)\.\w+)")


@dataclass(frozen=True, eq=False)
class Parameter:
    """A tensor, a scalar, or a bare pointer, whose dtype is "handle"."""

    name: str
    dtype: str
    shape: tuple[int | Any, ...] | None
    """None unless it is a tensor. A symbolic dimension is TVM's expression."""


class Header:
    """A function's parameters and symbols, without its body."""

    def __init__(self, prim_func: Any) -> None:
        require_prim_func(prim_func)
        self.reader = TirReader()
        function = self.reader.function(prim_func, body=False)
        self.walker = Walker(function, lambda _: None)
        self.binder = Binder(function, self.walker)

    def scalar(self, node: Node, values: Values) -> int | float | None:
        value = values.get(self.binder.symbols[node]) if node in self.binder.symbols else None
        if value is None or value.data:
            return None
        tag: Any = value.atom and value.atom.tag
        return float(tag[0]) if value.parts else value.const


def full_dtype(node: Node) -> str:
    return node.dtype if node.lanes == 1 else f"{node.dtype}x{node.lanes}"


def parameters(prim_func: Any) -> tuple[Parameter, ...]:
    nodes = Header(prim_func).binder.parameters
    return tuple(
        Parameter(name_of(node), full_dtype(node), shape_of(var) if node.op == "buffer" else None)
        for node, var in zip(nodes, prim_func.params, strict=True)
    )


def symbol_names(prim_func: Any) -> list[str]:
    """Its symbolic sizes and scalar parameters."""
    return [str(node.tag) for node in Header(prim_func).binder.symbols]


def bind_arguments(
    prim_func: Any,
    symbols: Mapping[str, int | float] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> tuple[Argument, ...]:
    """The arguments of a call at these sizes; None for a scalar that nothing binds."""
    header = Header(prim_func)
    binder = header.binder
    values = binder.from_names(symbols, shapes)
    arguments: list[Argument] = []
    for number, node in enumerate(binder.parameters):
        if node.op != "buffer":
            arguments.append(header.scalar(node, values))
            continue
        name = name_of(node)
        shape = [simplify(term, {}, values) for term in binder.shapes[number]]
        if shapes and name in shapes:
            shape = [Term(int(size)) for size in shapes[name]]
        for axis, size in enumerate(shape):
            if size.parts:
                unbound = ", ".join(sorted(symbol.name for symbol in size.free))
                example = tuple(8 if n.parts else n.const for n in shape)
                raise RooflineError(
                    f"Dimension {axis} of {name} is symbolic ({unbound}), and nothing binds it. "
                    f'Pass its shape, such as shapes={{"{name}": {example}}}.'
                )
        arguments.append(TensorSpec(full_dtype(node), tuple(size.const for size in shape)))
    return tuple(arguments)


def specialize(prim_func: Any, arguments: Sequence[Argument]) -> Any:
    """The function at the shapes and counted scalars of a call.

    It keeps all its parameters, so it takes the same arguments as before.
    """
    header = Header(prim_func)
    binder = header.binder
    values = binder.from_arguments(arguments)
    known = {n: v for n in binder.symbols if (v := header.scalar(n, values)) is not None}
    free = {node for node in known if binder.symbols[node] not in binder.sizes}
    if free:
        counted = KernelAnalysis(lower(prim_func)).counted_scalars
        free -= {binder.parameters[number] for number in counted}
    fixed = {node: value for node, value in known.items() if node not in free}
    return header.reader.substitute(prim_func, fixed) if fixed else prim_func


def operator_signatures(prim_func: Any, arguments: Sequence[Argument]) -> tuple[str, ...]:
    """One string, such as "matmul:float32[128,128]", for each block that computes something.

    A reduction's init and update are one, and the stages that a schedule adds are left out. A
    dimension that the arguments do not settle is "?".
    """
    header = Header(prim_func)
    try:
        values = header.binder.from_arguments(arguments)
    except RooflineError:
        values = {}
    blocks = header.reader.blocks(prim_func)
    names = [_SUFFIXES.sub("", block.name) or block.name for block in blocks]
    starts = ["_init" in block.name[len(name) :] for block, name in zip(blocks, names, strict=True)]
    updated = {name for name, start in zip(names, starts, strict=True) if not start}
    signatures = []
    for block, name, start in zip(blocks, names, starts, strict=True):
        partial_sum = name.endswith("_rf") and _SUFFIXES.sub("", name[:-3]) in updated
        if (start and name in updated) or partial_sum or (block.copies and _STAGE.fullmatch(name)):
            continue
        sizes = [simplify(header.walker.term(n), {}, values) for n in block.written.tag.shape]
        shape = ",".join("?" if size.parts else str(size.const) for size in sizes)
        signatures.append(f"{name}:{full_dtype(block.written)}[{shape}]")
    return tuple(signatures)
