"""A PrimFunc's parameters and operators, at any stage of lowering."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import RooflineError
from ..core.work import Argument, TensorSpec
from ..tvm_glue.block_reader import writing_blocks
from ..tvm_glue.lowering import lower
from ..tvm_glue.tir_nodes import Node
from ..tvm_glue.tir_reader import TirReader, require_prim_func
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
        self.walker = Walker(self.reader.function(prim_func, body=False))
        self.binder = Binder(self.walker)

    def numbers(self, values: Values) -> dict[Node, int | float]:
        """The number that each symbol stands for, where `values` has one."""
        terms: dict[Node, Any] = {node: values.get(s) for node, s in self.binder.symbols.items()}
        known = {node: term for node, term in terms.items() if term and not term.data}
        return {node: float(t.atom.tag[0]) if t.parts else t.const for node, t in known.items()}


def full_dtype(node: Node) -> str:
    return node.dtype if node.lanes == 1 else f"{node.dtype}x{node.lanes}"


def parameters(prim_func: Any) -> tuple[Parameter, ...]:
    found = []
    for node, var in zip(Header(prim_func).binder.parameters, prim_func.params, strict=True):
        shape = None
        if node.op == "buffer":
            sizes = zip(node.tag.shape, var.ty.shape, strict=True)
            shape = tuple(ours.tag if ours.op == "const" else tvms for ours, tvms in sizes)
        found.append(Parameter(name_of(node), full_dtype(node), shape))
    return tuple(found)


def symbol_names(prim_func: Any) -> list[str]:
    """The names of a function's symbolic sizes and scalar parameters."""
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
            arguments.append(header.numbers(values).get(node))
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
    known = header.numbers(binder.from_arguments(arguments))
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
    blocks = writing_blocks(prim_func, header.reader)
    stems = {name: _SUFFIXES.sub("", name) or name for name, _, _ in blocks}
    inits = {name for name, stem in stems.items() if "_init" in name[len(stem) :]}
    updated = {stem for name, stem in stems.items() if name not in inits}
    signatures = []
    for name, written, body in blocks:
        stem = stems[name]
        partial_sum = stem.endswith("_rf") and _SUFFIXES.sub("", stem[:-3]) in updated
        if (name in inits and stem in updated) or partial_sum or _is_added_stage(stem, body):
            continue
        sizes = [simplify(header.walker.term(n), {}, values) for n in written.tag.shape]
        shape = ",".join("?" if size.parts else str(size.const) for size in sizes)
        signatures.append(f"{stem}:{full_dtype(written)}[{shape}]")
    return tuple(signatures)


def _is_added_stage(name: str, body: Node) -> bool:
    """Whether a block has the name of a schedule's stage, and only moves or pads elements."""
    if not _STAGE.fullmatch(name):
        return False
    if body.op != "store":
        return body.op in ("evaluate", "seq", "for")  # a tensorised stage: its name decides
    value = body.args[1]
    pads = (value.op, value.tag) == ("call", "if_then_else")
    return (value.args[1] if pads else value).op == "load"
