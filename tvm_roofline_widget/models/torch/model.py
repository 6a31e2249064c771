"""An exported program as a model: imported for TVM, and run in torch to check that import."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from ...core.errors import RooflineError
from ...core.words import listed
from ...tvm_glue.torch_internals import schema_of
from ..relax_specs import Shapes
from ..source import Intermediate
from .flattening import GRAPH_POSITIONS
from .importer import build_module, flatten
from .steps import SYMBOLIC, GraphStep, layer_of, operator_name, symbols_of
from .tensors import to_array, to_tensor

_ArrayList = Sequence[NDArray[Any]]


class TorchModel:
    """Arrays are in the order of the imported module's parameters, and of its results."""

    framework = "PyTorch"

    def __init__(self, program: Any, shapes: Shapes | None = None) -> None:
        self._flat, self._shapes = flatten(program), shapes or {}

    def module(self, *, explicit_state: bool = True) -> Any:
        """The import. Without `explicit_state`, a model whose buffers hold state is refused."""
        flat = self._flat
        if flat.state and not explicit_state:
            paths = listed((repr(flat.weights[step].path) for step in flat.state.values()), 4)
            raise RooflineError(
                f"The model changes its buffers ({paths}), and a Relax function keeps no state "
                "between calls. With `import_model(..., explicit_state=True)`, they are parameters "
                "after the inputs, and their new values are results after the outputs. `profile` "
                "and `optimize` take the program as it is."
            )
        return build_module(flat, self._shapes, flat.results)

    def state(self) -> dict[str, NDArray[Any]]:
        """The present values of the buffers that are parameters of the module."""
        flat = self._flat
        return {n: to_array(flat.weights[step].tensor).copy() for n, step in flat.state.items()}

    def run(self, inputs: _ArrayList) -> list[NDArray[Any]]:
        """torch's results. Neither the inputs nor the program's buffers change."""
        return self._run(inputs, lambda _, result: result)

    def import_intermediates(self) -> tuple[Any, list[Intermediate]]:
        """An import that returns all tensors that follow from inputs, and where each is from."""
        nodes = self._intermediates
        module = build_module(self._flat, self._shapes, list(nodes.values()))
        made = ((node, operator_name(_maker(node).target)) for node in nodes)
        return module, [Intermediate(layer_of(n) or n.name, name, name) for n, name in made]

    def run_on(self, inputs: _ArrayList, ours: _ArrayList) -> Iterator[NDArray[Any]]:
        """torch's value of each intermediate, and then of each result.

        Every operator reads `ours` in place of the earlier intermediates.
        """
        given, found = dict(zip(self._intermediates, ours, strict=True)), []

        def exchange(node: Any, result: Any) -> Any:
            if node not in given:
                return result
            found.append(theirs := to_array(result).copy())
            new = given[node]
            if (new.shape, new.dtype) != (theirs.shape, theirs.dtype):
                return result
            schema = schema_of(_maker(node).target)
            if getattr(schema, "is_mutable", False):
                return result.copy_(to_tensor(new))
            if any(each.alias_info for each in getattr(schema, "returns", ())):
                return result  # A later operator may write through the view.
            return torch.empty_like(result).copy_(to_tensor(new))

        try:
            results = self._run(inputs, exchange)
        finally:  # If a wrong value of ours makes torch fail, the caller meets that value first.
            yield from found
        yield from results

    @functools.cached_property
    def _intermediates(self) -> dict[Any, GraphStep]:
        flat = self._flat
        varying = set(flat.parameters.values())
        for step in flat.steps:
            if symbols_of([step.example, step.arguments]) or not varying.isdisjoint(step.sources):
                varying.add(step)
        varying &= flat.needed
        return {node: step for node, step in flat.values.items() if step in varying}

    def _run(self, inputs: _ArrayList, exchange: Callable[[Any, Any], Any]) -> list[NDArray[Any]]:
        flat = self._flat
        tensors = {
            step: weight.tensor.detach().clone() if step in flat.changed else weight.tensor.detach()
            for step, weight in flat.weights.items()
        }
        for step, array in zip(flat.parameters.values(), inputs, strict=True):
            tensors[step] = _laid_out_like(step.example, to_tensor(array))

        def argument(node: Any, spec: Any) -> Any:
            if node not in flat.placeholders:
                return getattr(spec.arg, "value", node.meta.get("val"))
            tensor = tensors[flat.placeholders[node]]
            return tensor.item() if isinstance(node.meta.get("val"), SYMBOLIC) else tensor

        program = flat.source
        nodes, specs = (
            program.graph.find_nodes(op="placeholder"),
            program.graph_signature.input_specs,
        )
        with torch.no_grad():
            outputs = _Interpreter(program.graph_module, exchange).run(*map(argument, nodes, specs))
        written = (
            outputs[flat.writes[s]] if s in flat.writes else tensors[s] for s in flat.updated
        )
        return [to_array(x).copy() for x in (*(outputs[at] for at in flat.outputs), *written)]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph. The nodes after each one read `exchange(node, its result)`."""

    def __init__(self, module: Any, exchange: Callable[[Any, Any], Any]) -> None:
        super().__init__(module)
        self.extra_traceback, self._exchange = False, exchange

    def run_node(self, node: Any) -> Any:
        if (at := GRAPH_POSITIONS.get(getattr(node.target, "__name__", ""))) is None:
            return self._exchange(node, super().run_node(node))
        args, _ = self.fetch_args_kwargs_from_env(node)
        with torch.autocast(*args[:at]) if at > 1 else contextlib.nullcontext():
            return _Interpreter(args[at], self._exchange).run(*args[at + 1 :])


def _laid_out_like(example: Any, tensor: Any) -> Any:
    """The tensor on the example's device, with its axes in the same order: views rely on that."""
    strides = [n if isinstance(n, int) else n.node.hint or 0 for n in example.stride()]
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis]) if all(strides) else None
    if order is None or tensor.ndim != len(strides):
        return tensor.to(example.device)
    place = {"dtype": tensor.dtype, "device": example.device}
    return torch.empty_permuted(tensor.shape, order, **place).copy_(tensor)


def _maker(node: Any) -> Any:
    return node.args[0] if node.target is operator.getitem else node
