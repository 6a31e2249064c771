"""Reads the structure of ONNX's graphs and functions."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.errors import RooflineError
from .node import domain_of


def opsets_of(owner: Any) -> dict[str, int]:
    """The version of each domain that a model or a function imports."""
    return {domain_of(entry): int(entry.version) for entry in owner.opset_import}


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """The nodes, and those inside their graphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: Any) -> list[str]:
    names = [name for inner in all_nodes([node]) for name in inner.input]
    graphs = (graph for inner in all_nodes([node]) for graph in subgraphs(inner))
    return [*filter(None, names), *(value.name for graph in graphs for value in graph.output)]


def live_nodes(nodes: Sequence[Any], outputs: Iterable[str]) -> tuple[list[Any], set[str]]:
    """The nodes that the outputs need, each after its inputs; and all the names that are read."""
    nodes = list(nodes)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    read, sources = set(outputs), dict[int, set[int]]()
    waiting = [makers[name] for name in read if name in makers]
    while waiting:
        if (at := waiting.pop()) not in sources:
            read.update(names := names_read(nodes[at]))
            sources[at] = {makers[name] for name in names if name in makers}
            if subgraphs(nodes[at]):  # A name inside may be the same as that of its result.
                sources[at].discard(at)
            waiting += sources[at]
    order = sorted(sources)
    if any(source >= at for at in order for source in sources[at]):
        try:
            order = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError as error:
            name = nodes[error.args[1][0]].output[0]
            raise RooflineError(f"The model is damaged: {name!r} depends on itself.") from None
    return [nodes[at] for at in order], read


def body_of(function: Any, attributes: Iterable[Any]) -> list[Any]:
    """A copy of a function's nodes, in which references to attributes have these values."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *attributes)}
    copy = type(function)()
    copy.node.extend(function.node)
    for node in all_nodes(copy.node):
        _resolve(node, given)
    return list(copy.node)


def _resolve(node: Any, given: Mapping[str, Any]) -> None:
    for at in reversed(range(len(node.attribute))):
        attribute = node.attribute[at]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            del node.attribute[at]
