"""A node of an ONNX graph as a converter sees it, and a row of the table of converters."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

Converter = Callable[[Any, "OnnxNode"], Any]
"""Takes the `Graph` and a node, and returns the node's value, or a list of its values."""

ALL_RELEASES = ("0.26", "0.27")


@dataclass(frozen=True)
class Operator:
    """How one operator is imported. With no `convert`, TVM's converter does it."""

    convert: Converter | None = None
    releases: tuple[str, ...] = ALL_RELEASES
    """The releases of TVM that need this row. It serves on every release."""
    ignores: Collection[str] = ()
    """Attributes that need not be read, since they change no result."""
    sizes: Collection[int] = ()
    """The inputs of which only the content is read, if it is known. They get no kernel."""


def function_body(graph: Any, node: "OnnxNode") -> Any:
    """The converter that expands the operator's definition in ONNX's schema."""
    return graph.function_body(node)


class Attributes(dict[str, Any]):
    """A node's attributes. It notes which of them were looked at."""

    def __init__(self, values: Any, read: set[str] | None = None) -> None:
        super().__init__(values)
        self.read = set[str]() if read is None else read

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        self.read.add(str(name))
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def pop(self, name: str, *default: Any) -> Any:
        self.read.add(name)
        return super().pop(name, *default)


class OnnxNode:
    """A NodeProto, with the values that it takes."""

    def __init__(self, proto: Any, opset: int, inputs: Sequence[Any], used: Sequence[bool]) -> None:
        self.proto, self.opset = proto, opset
        self.op_type: str = proto.op_type
        self.domain = domain_of(proto)
        self.schema = schema_of(self.domain, self.op_type, opset)
        """None unless ONNX defines the operator."""
        self.inputs = list(inputs)
        """As many as the node has, with None for one that is left out."""
        self.used = tuple(used)
        """For each of its outputs, whether anything takes it."""
        self._defaults = _defaults(self.domain, self.op_type, opset)
        self._given = {attribute.name: plain_value(attribute) for attribute in proto.attribute}
        self.attrs = Attributes(self._defaults | self._given)
        """As numbers, text, lists and arrays, with the schema's defaults."""

    def input(self, position: int) -> Any:
        """An optional input, or None."""
        return self.inputs[position] if position < len(self.inputs) else None

    def padded(self, count: int) -> list[Any]:
        """The first `count` inputs, with None for those that are left out."""
        return list(map(self.input, range(count)))

    def ignored(self) -> list[str]:
        """The attributes that nothing has read, though they differ from their defaults."""
        return [
            name
            for name, value in self._given.items()
            if name not in self.attrs.read and repr(value) != repr(self._defaults.get(name))
        ]


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


@functools.lru_cache(1024)
def schema_of(domain: str, op_type: str, opset: int) -> Any:
    from onnx import defs

    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


@functools.lru_cache(1024)
def _defaults(domain: str, op_type: str, opset: int) -> dict[str, Any]:
    attributes = default_attributes(schema_of(domain, op_type, opset))
    return {attribute.name: plain_value(attribute) for attribute in attributes}


def default_attributes(schema: Any) -> list[Any]:
    defaults = (each.default_value for each in (schema.attributes.values() if schema else ()))
    return [attribute for attribute in defaults if attribute.type]


def plain_value(attribute: Any) -> Any:
    from onnx import helper, numpy_helper

    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.TENSOR:
        return numpy_helper.to_array(value)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
