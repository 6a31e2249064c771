"""The function bodies by which ONNX's schemas define operators in terms of others."""

from collections.abc import Sequence
from typing import Any

from ..builder.refusals import UnsupportedError
from .node import OnnxNode
from .values import type_of


def has_definition(schema: Any) -> bool:
    return bool(_versions(schema, "function") or _versions(schema, "context_dependent_function"))


def definition_of(node: OnnxNode) -> Any:
    """The FunctionProto that defines a node's operator, for its attributes and its inputs."""
    from onnx import FunctionProto

    schema = node.schema
    if versions := _versions(schema, "function"):
        text = schema.get_function_with_opset_version(_nearest(versions, node.opset))
    else:
        version = _nearest(_versions(schema, "context_dependent_function"), node.opset)
        types = [type_of(value).SerializeToString() for value in node.inputs]
        make = schema.get_context_dependent_function_with_opset_version
        text = make(version, node.proto.SerializeToString(), types)
    if not (function := FunctionProto.FromString(text)).node:
        raise UnsupportedError("ONNX does not define it for these inputs and attributes")
    return function


def _versions(schema: Any, kind: str) -> list[int]:
    return list(getattr(schema, f"{kind}_opset_versions", ()))


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
