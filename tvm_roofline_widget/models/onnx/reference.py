"""Runs an ONNX model in ONNX Runtime, a node at a time, so that any tensor can be replaced."""

import functools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.comparator import Output
from ...core.errors import RooflineError, tvm_cause
from ..layers.origins import GivenNames
from ..relax_specs import Shapes
from ..source import Intermediate
from .dimensions import input_types
from .file import OnnxFile, graph_names, import_onnx
from .layer_names import LayerNames
from .protos import all_nodes, live_nodes, names_read, subgraphs
from .values import densified
from .weights import load_all_weights, load_graph

_RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}
_IR_VERSION = 10
_FATAL = 4
_LARGE = 1 << 16


class _Split(NamedTuple):
    """A graph, with the values that no input changes worked out."""

    constants: dict[str, Any]
    nodes: list[Any]
    """Those that compute the other values."""
    read: set[str]
    """The names that the outputs need."""


class _NodeSession:
    """Runs a model of one node. ONNX's own evaluator stands in where the runtime cannot."""

    def __init__(self, node: Any, model: Any) -> None:
        self._node, self._model, self._onnxruntime = node, model, import_onnxruntime()

    @functools.cached_property
    def _session(self) -> Any:
        options = session_options()
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        # Without VNNI, products of 8-bit integers would saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
        content = self._model.SerializeToString()
        return self._onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        try:
            results = self._session.run(None, feeds)
        except Exception as error:
            from onnx.reference import ReferenceEvaluator

            try:
                results = ReferenceEvaluator(self._model).run(None, feeds)
            except Exception:
                where = f"{self._node.op_type} in {self._node.name or self._node.output[0]!r}"
                cause = tvm_cause(error)
                raise RooflineError(f"ONNX Runtime cannot run {where}: {cause}.") from error
        return dict(zip(filter(None, self._node.output), results, strict=False))


class OnnxSource:
    """An `OnnxFile` or a ModelProto. It was imported at the inputs' sizes if `fixed`."""

    framework = "ONNX Runtime"

    def __init__(self, source: Any, *, fixed: bool) -> None:
        self.original, self._fixed = source, fixed
        self._sessions: dict[tuple[Any, ...], _NodeSession] = {}
        self._shapes: Shapes = {}
        self._tensors: list[tuple[Any, str]] = []
        """Each intermediate's node and name. A run tells them from sequences."""

    @functools.cached_property
    def _model(self) -> Any:
        if not isinstance(self.original, OnnxFile):
            return self.original
        load_all_weights(model := load_graph(self.original), self.original)
        return model

    @property
    def has_open_sizes(self) -> bool:
        types = input_types(self._model.graph).values()
        return any(dim.dim_value <= 0 for ty in types for dim in ty.shape.dim)

    @functools.cached_property
    def _split(self) -> _Split:
        from onnx.numpy_helper import to_array

        graph = self._model.graph
        constants = {tensor.name: _widened(to_array(tensor)) for tensor in graph.initializer}
        constants |= {t.values.name: _widened(densified(t)) for t in graph.sparse_initializer}
        needed, read = live_nodes(graph.node, [value.name for value in graph.output])
        varying, nodes = set(graph_names(self._model)[0]), []
        for node in needed:
            if self._is_random(node) or not varying.isdisjoint(names_read(node)):
                varying.update(filter(None, node.output))
                nodes.append(node)
            else:
                constants |= self._session(node, constants, {}).run({})
        return _Split(constants, nodes, read)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Output]:
        values = self._given(inputs)
        self._shapes = {name: value.shape for name, value in values.items() if self._fixed}
        self._tensors = [
            (node, name)
            for node, name in self._steps(values)
            if name in self._split.read and isinstance(values[name], np.ndarray)
        ]
        return self._outputs(values)

    def import_intermediates(self) -> tuple[Any, list[Intermediate]]:
        (copy := type(self._model)()).CopyFrom(self._model)
        del copy.graph.output[:]
        for _, name in self._tensors:
            copy.graph.output.add(name=name)
        constants, found = self._split.constants, []
        names = LayerNames(GivenNames(), fixed=set(constants))
        for node, name in self._tensors:
            given = ((each, np.asarray(constants.get(each))) for each in node.input)
            weights = [each for each, array in given if array.ndim and array.dtype.kind == "f"]
            layer = names.layer(node, weights)
            found.append(Intermediate(layer, name, node.op_type, self._is_random(node)))
        return import_onnx(copy, self._shapes, symbolic=True)[0], found

    def run_on(self, inputs: Sequence[NDArray[Any]], ours: Sequence[Output]) -> Iterator[Output]:
        values = self._given(inputs)
        replaced = {name: value for (_, name), value in zip(self._tensors, ours, strict=True)}
        for _, name in self._steps(values):
            if name in replaced:
                yield values[name]
                if (value := replaced[name]) is not None:
                    values[name] = np.asarray(value, values[name].dtype)
        yield from self._outputs(values)

    def _outputs(self, values: dict[str, Any]) -> list[Output]:
        values = self._split.constants | values
        results = [values[output.name] for output in self._model.graph.output]
        return [part for each in results for part in (each if isinstance(each, list) else [each])]

    def _is_random(self, node: Any) -> bool:
        """Whether it draws random numbers, also in a branch or a function."""
        names = {(inner.domain, inner.op_type) for inner in all_nodes([node])}
        called = (f for f in self._model.functions if (f.domain, f.name) in names)
        bodies = (inner for function in called for inner in function.node)
        return any(name in _RANDOM for _, name in names) or any(map(self._is_random, bodies))

    def _given(self, inputs: Sequence[NDArray[Any]]) -> dict[str, Any]:
        return dict(zip(graph_names(self._model)[0], map(_widened, inputs), strict=True))

    def _steps(self, values: dict[str, Any]) -> Iterator[tuple[Any, str]]:
        """Add each node's results to `values`, and then yield the node with each one's name."""
        constants, nodes, _ = self._split
        # A session would copy its constants three times, so large weights are fed like inputs.
        large = {name: value for name, value in constants.items() if _is_large_weight(value)}
        for at, node in enumerate(nodes):
            known = ChainMap(values, large)
            feeds = {name: known[name] for name in names_read(node) if name in known}
            key = (at, *map(_element_type, feeds.values()))
            if key not in self._sessions:
                self._sessions[key] = self._session(node, constants, feeds)
            values |= (results := self._sessions[key].run(feeds))
            yield from ((node, name) for name in results)

    def _session(self, node: Any, constants: dict[str, Any], feeds: dict[str, Any]) -> _NodeSession:
        from onnx import helper, numpy_helper

        inputs = [_declaration(name, value) for name, value in feeds.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        held = (names_read(node) & constants.keys()) - feeds.keys()
        weights = [numpy_helper.from_array(constants[name], name) for name in held]
        model = helper.make_model(
            helper.make_graph([node], "node", inputs, outputs, weights),
            ir_version=_IR_VERSION,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        _at_full_precision(model)
        return _NodeSession(node, model)


def session_options() -> Any:
    """ONNX Runtime's defaults, but for its log."""
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level = _FATAL
    return options


def import_onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise RooflineError(
            "This needs ONNX Runtime, to run the model beside TVM: `pip install onnxruntime`."
        ) from error
    return onnxruntime


def _is_large_weight(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32 and value.size >= _LARGE


def _element_type(value: Any) -> Any:
    """Of a tensor or a sequence. An empty sequence does not tell, and is taken for floats."""
    return np.asarray(next(iter(value), np.float32(0)) if isinstance(value, list) else value).dtype


def _declaration(name: str, value: Any) -> Any:
    from onnx import helper

    is_sequence = isinstance(value, list)
    declare = (
        helper.make_tensor_sequence_value_info if is_sequence else helper.make_tensor_value_info
    )
    return declare(name, helper.np_dtype_to_tensor_dtype(_element_type(value)), None)


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """ONNX Runtime has next to no kernels for bfloat16 on a CPU, so it gets float32."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _at_full_precision(model: Any) -> None:
    """Turn bfloat16 into float32, and withdraw any permission to compute in a narrower type."""
    from onnx import TensorProto, numpy_helper

    nodes = [node for body in (model.graph, *model.functions) for node in all_nodes(body.node)]
    attributes = [each for node in nodes for each in node.attribute]
    for each in attributes:
        if each.name in ("to", "dtype", "output_dtype") and each.i == TensorProto.BFLOAT16:
            each.i = TensorProto.FLOAT
        elif each.name == "accuracy_level":
            each.i = 0
    weights = (
        tensor for node in nodes for graph in subgraphs(node) for tensor in graph.initializer
    )
    for tensor in (*weights, *(each.t for each in attributes)):
        if tensor.data_type == TensorProto.BFLOAT16:
            wide = _widened(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
