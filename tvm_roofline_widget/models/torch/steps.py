"""The steps of a flattened program: calls that change no tensor."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(eq=False, repr=False)
class GraphStep:
    """One call of an operator, or else an input or a weight."""

    node: Any
    """The node of the user's graph that it belongs to."""
    example: Any
    """What torch saw as its result: a tensor with no data, a symbolic number, or several."""
    operator: Any = None
    arguments: dict[str, Any] = field(default_factory=dict)
    """By the names in the operator's schema. The tensors among them are steps."""
    convert: Callable[..., Any] | None = None
    """None for an operator that we lack."""
    problem: str = ""
    """Why it is lacking, if more can be said than that."""
    bodies: tuple[list["GraphStep"], ...] = ()
    """The steps of a condition's two arms."""

    @property
    def sources(self) -> Iterator["GraphStep"]:
        return (leaf for leaf in leaves(self.arguments) if isinstance(leaf, GraphStep))


class Weight(NamedTuple):
    """A tensor whose values are known at import."""

    tensor: Any
    path: str
    is_parameter: bool
    """It is a parameter of the model, or is computed from one."""


def layer_of(node: Any) -> str:
    """The path of the innermost module that ran a node; "" outside all submodules."""
    modules = list((node.meta.get("nn_module_stack") or {}).values())
    return str(modules[-1][0]) if modules else ""


def needed_by(roots: Iterable[GraphStep]) -> set[GraphStep]:
    """The roots, and all steps that they are computed from."""
    found, pending = set(), list(roots)
    while pending:
        if (step := pending.pop()) not in found:
            found.add(step)
            pending += step.sources
    return found


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """Nested arguments, with `function` applied to each of that kind. Sequences become lists."""
    if isinstance(value, dict):
        return {name: mapped(function, kind, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(function, kind, item) for item in value]
    return function(value) if isinstance(value, kind) else value


def expression_of(size: Any) -> Any:
    """A symbolic number as SymPy has it. Any other value stays."""
    return size.node.expr if isinstance(size, SYMBOLIC) else size


def symbols_of(example: Any) -> set[Any]:
    """The symbols in a number, or in the shapes of some tensors."""
    sizes = leaves(mapped(lambda tensor: list(tensor.shape), torch.Tensor, example))
    return {s for size in sizes if isinstance(size, SYMBOLIC) for s in size.node.expr.free_symbols}


def operator_name(target: Any) -> str:
    """As in "aten.add"."""
    return str(getattr(target, "overloadpacket", None) or getattr(target, "__name__", target))
