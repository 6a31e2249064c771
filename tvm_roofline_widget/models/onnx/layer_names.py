"""Names the layer of each node of an ONNX model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...tvm_glue.relax_reader import CONSTANT, rank
from ..layers.names import layer_of_weight
from ..layers.origins import GivenNames, origin_of
from ..layers.tracing import best_effort

_NO_NAME = re.compile(r"(n\d+)?")
"""None, or the counter that ONNX's own tools put in."""


@dataclass(frozen=True)
class LayerNames:
    """The names in a model's graph, or in one call of one of its functions."""

    given: GivenNames
    caller: str = ""
    fixed: set[str] = field(default_factory=set)
    """The values that no input changes."""

    def place(self, node: Any) -> str:
        """What a message calls a node."""
        return self._qualified(_name_of(node) or next(iter(node.output), ""))

    def inside(self, call: Any, function: Any) -> "LayerNames":
        """The names in a function, for one node that calls it."""
        pairs = zip(function.input, call.input, strict=False)
        caller = self._qualified(call.output[0] if _NO_NAME.fullmatch(call.name) else call.name)
        return LayerNames(self.given, caller, {own for own, name in pairs if name in self.fixed})

    def add(self, node: Any, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        """Name what a node has become."""
        with best_effort:
            weights = []
            for name, value in zip(node.input, inputs, strict=True):
                self.given.add(value, "", name)
                if name in self.fixed and rank(value) > 0 and "float" in str(value.ty.dtype):
                    origin = origin_of(value)
                    weights.append((origin and origin.name) or name)
            layer = self.layer(node, weights)
            for name, result in zip(node.output, results, strict=False):
                # Some nodes are folded, such as the transpose of a weight.
                is_weight = weights and type(result) is CONSTANT
                self.given.add(result, layer, weights[0] if is_weight else self._qualified(name))

    def layer(self, node: Any, weights: Sequence[str]) -> str:
        if makes_weight := self.fixed.issuperset(filter(None, node.input)):
            self.fixed.update(node.output)
        if not _NO_NAME.fullmatch(node.name):
            return self._qualified(_name_of(node))
        layer = weights[0] if weights else node.output[0]
        return self.caller or ((weights or makes_weight) and layer_of_weight(layer)) or layer

    def _qualified(self, name: str) -> str:
        return name if name.startswith(self.caller) else f"{self.caller}/{name.lstrip('/')}"


def _name_of(node: Any) -> str:
    """Its name. torch's default exporter only numbers its nodes, and notes their modules apart."""
    notes = (note.value for note in node.metadata_props if note.key == "pkg.torch.onnx.name_scopes")
    # The last is the operator's own name, and the first is the whole model's.
    modules = re.findall(r"'([^']*)'", next(notes, ""))[1:-1]
    name: str = node.name
    return f"{modules[-1]}/{name}" if modules and name.startswith("node_") else name
