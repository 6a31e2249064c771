"""An exported program as a pure function: its inputs, its state, its steps and its results."""

import re
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from ...core.errors import RooflineError
from .flattening import Flattener, Variable
from .operators.table import converter_for
from .steps import SYMBOLIC, GraphStep, Weight, mapped, needed_by, symbols_of

_ITEM = torch.ops.aten.item.default


class FlatProgram:
    """What the module that is imported from a program takes, does and returns."""

    def __init__(self, program: Any) -> None:
        self.source = program
        self.inputs: dict[str, GraphStep] = {}
        """The model's own, by their names. A number that may vary is a tensor with no axes."""
        self.weights: dict[GraphStep, Weight] = {}
        self.placeholders: dict[Any, GraphStep] = {}
        """The input or weight that each of the graph's placeholders stands for, if any."""
        nodes = program.graph.find_nodes(op="placeholder")
        specs = dict(zip(nodes, program.graph_signature.input_specs, strict=True))
        examples = [node.meta.get("val") for node in nodes]
        self._flattener = Flattener(
            program.graph, symbols_of(mapped(_no_number, SYMBOLIC, examples))
        )
        self._by_memory: dict[Any, Variable] = {}
        given = {node: self._placeholder(node, spec) for node, spec in specs.items()}
        outputs = mapped(
            self._flattener.read, Variable, self._flattener.run(program.graph, given.values())
        )

        self.changed: dict[GraphStep, GraphStep] = {
            self.placeholders[node]: value.step
            for node, value in given.items()
            if isinstance(value, Variable) and value.step is not self.placeholders[node]
        }
        """The last value of each input and weight that the program writes to."""
        self.outputs: dict[int, Any] = {}
        """The model's own tensors and numbers, by their places among the graph's results."""
        self.writes: dict[GraphStep, int] = {}
        """Where the graph returns a new value, as it does once it is decomposed."""
        targets = {spec.target or spec.arg.name: node for node, spec in specs.items()}
        for at, spec in enumerate(program.graph_signature.output_specs):
            if spec.kind.name.endswith("_MUTATION"):
                self.writes[written := self.placeholders[targets[spec.target]]] = at
                self.changed[written] = outputs[at]
            elif isinstance(outputs[at], (GraphStep, torch.Tensor, int, float, *SYMBOLIC)):
                self.outputs[at] = outputs[at]
        self._check_shared_memory()

        returned = {value for value in self.outputs.values() if isinstance(value, GraphStep)}
        self.updated = [
            step
            for step in self.inputs.values()
            if step in self.changed and self.changed[step] not in returned
        ]
        """The inputs and then the buffers whose new values follow the outputs."""
        self.state: dict[str, GraphStep] = {}
        """The changed buffers that a result depends on, by their names as parameters."""
        self.needed = self._find_state([*returned, *self._flattener.effects])
        self.steps, self.values = self._flattener.steps, self._flattener.values
        self.shape_env = self._flattener.fake_mode.shape_env

    @property
    def parameters(self) -> dict[str, GraphStep]:
        return self.inputs | self.state

    @property
    def results(self) -> list[Any]:
        return [*self.outputs.values(), *(self.changed[step] for step in self.updated)]

    def _placeholder(self, node: Any, spec: Any) -> Any:
        example = node.meta.get("val")
        if spec.kind is not InputKind.USER_INPUT:
            tensor = self.source.state_dict.get(spec.target, self.source.constants.get(spec.target))
            if not isinstance(tensor, torch.Tensor):
                return tensor
            weight = Weight(tensor, spec.target, spec.kind is InputKind.PARAMETER)
            return self._weight(node, weight, example if hasattr(example, "shape") else tensor)
        if isinstance(example, torch.Tensor):
            self.inputs[node.name] = self.placeholders[node] = step = GraphStep(node, example)
            return Variable(step, example)
        if not symbols_of(example):  # The export has fixed its value.
            return getattr(spec.arg, "value", example)
        number = torch.zeros((), dtype=torch.int64)
        self.inputs[node.name] = self.placeholders[node] = step = GraphStep(node, number)
        convert, _ = converter_for(_ITEM, {"self": number})
        return self._flattener.add(GraphStep(node, example, _ITEM, {"self": step}, convert))

    def _weight(self, node: Any, weight: Weight, example: Any) -> Variable:
        """One variable for all the names of a tensor, so that each sees a write to another."""
        x = weight.tensor
        key = (_memory(x), x.storage_offset(), x.dtype, x.shape, x.stride()) if _memory(x) else node
        if key not in self._by_memory:
            self._by_memory[key] = Variable(GraphStep(node, example), example)
        step = self.placeholders[node] = self._by_memory[key].step
        # A lifted constant's name means nothing to the user, and tied weights have an unused one.
        if step not in self.weights or (node.users and weight.path not in self.source.constants):
            self.weights[step] = weight
        return self._by_memory[key]

    def _check_shared_memory(self) -> None:
        for changed in (self.weights[step] for step in self.changed if step in self.weights):
            memory = _memory(changed.tensor)
            for other in self.weights.values():
                if other is not changed and memory and _memory(other.tensor) == memory:
                    raise RooflineError(
                        f"The model changes {changed.path!r}, which shares its memory with "
                        f"{other.path!r}. Give each its own, with `clone()`, and export it again."
                    )

    def _find_state(self, roots: list[GraphStep]) -> set[GraphStep]:
        """Fill `state`, and give the needed steps. A buffer that is only written is no state."""
        while True:
            needed = needed_by([*roots, *(self.changed[step] for step in self.updated)])
            changed = (step for step in self.weights if step in self.changed and step in needed)
            if not (found := [step for step in changed if step not in self.updated]):
                return needed
            for step in found:
                name = re.sub(r"\W", "_", self.weights[step].path)
                is_free = name.isidentifier() and name not in self.parameters
                self.state[name if is_free else step.node.name] = step
            self.updated += found


def _no_number(_: Any) -> None:
    """The symbol of an input that is a number has no value until that is read."""


def _memory(tensor: Any) -> int:
    """Where its storage lies; 0 if it has none."""
    has_one = tensor.layout is torch.strided and tensor.numel() and not tensor.is_meta
    return int(tensor.untyped_storage().data_ptr()) if has_one else 0
