"""All that the import of an ExportedProgram needs of torch's private names."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


def schema_of(target: Any) -> Any:
    """The declaration of an operator; None for a Python function or one that takes graphs."""
    return target._schema if isinstance(target, torch._ops.OpOverload) else None


def decompositions_of(target: Any) -> list[Callable[..., Any]]:
    """The functions by which torch spells an operator out in others, best first."""
    found = [target.decompose, decomposition_table.get(target), getattr(target, "impl_aten", None)]
    return [function for function in found if function is not None]


def fake_mode_of(graph: Any) -> Any:
    """The mode in which a graph was traced. Its `shape_env` holds the symbols of its sizes."""
    examples = (node.meta.get("val") for node in reversed(graph.nodes))
    modes = (example.fake_mode for example in examples if isinstance(example, FakeTensor))
    return next(modes, None) or FakeTensorMode()


def guard_texts(program: Any) -> list[str]:
    """What a program assumes of its inputs' sizes, as Python. A saved program has only these."""
    return list(getattr(program, "_guards_code", ()))


def dimension_names(shape_env: Any) -> dict[Any, str]:
    """The name of the `Dim` that each symbol stands for. A saved program has lost them."""
    given = getattr(shape_env, "source_name_to_debug_name", {})
    names = {}
    for symbol, sources in getattr(shape_env, "var_to_sources", {}).items():
        for source in sources:
            text = source.name() if callable(source.name) else source.name
            if (name := given.get(text, text)).isidentifier():
                names[symbol] = name
    return names


def trace(function: Callable[..., Any], examples: Sequence[Any], fake_mode: Any) -> Any:
    """The fx graph of the operators that `function` calls on tensors like the `examples`.

    Sizes have no nodes: they are `SymInt`s among the arguments.
    """
    with _tracing(fake_mode):
        inputs = [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            for x in examples
        ]
        with _GraphTracer(inputs) as recorder:
            results = function(*inputs)
    recorder.graph.output(recorder.nodes_of(results))
    return recorder.graph


@contextlib.contextmanager
def _tracing(fake_mode: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Choosing a library would tie sizes, and give operators that have no decomposition.
        stack.enter_context(_ignore_backend_decomps())
        if fake_mode.shape_env is not None:
            stack.enter_context(fake_mode.shape_env.ignore_fresh_unbacked_symbols())
        with fake_mode, enable_python_dispatcher():
            yield


class _GraphTracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()
        self._nodes: dict[int, Any] = {}
        for tensor in inputs:
            self._track(self.graph.placeholder("input"), tensor)
        self.nodes_of = functools.partial(tree_map_only, FakeTensor, lambda x: self._nodes[id(x)])

    def __torch_dispatch__(self, target: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if schema_of(target).is_mutable:  # It may change a shape, which an earlier node shows.
            tree_map_only(FakeTensor, self._keep_shape, (args, kwargs))
        result = target(*args, **(kwargs or {}))
        if target.namespace != "prim":  # Those only ask for a tensor's device or layout.
            node = self.graph.call_function(target, *self.nodes_of((args, kwargs or {})))
            self._track(node, result)
        return result

    def _keep_shape(self, tensor: Any) -> None:
        self._nodes[id(tensor)].meta.update(val=tensor.detach(), changed=tensor)

    def _track(self, node: Any, value: Any) -> None:
        node.meta["val"] = value  # This keeps it alive, so no other takes its id.
        self._nodes[id(value)] = node
        for at, item in enumerate(value if type(value) in (list, tuple) else ()):
            self._track(self.graph.call_function(operator.getitem, (node, at)), item)
