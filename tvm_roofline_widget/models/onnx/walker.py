"""Walks an ONNX graph, and has each node converted.

A node is folded if it can be. Otherwise the first of these converts it: a function of the model,
our table, TVM's converter, and the operator's definition in ONNX's schema.
"""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tvm import relax

from ...core.errors import RooflineError, tvm_cause
from ...core.words import listed
from ...tvm_glue.abi import handle
from ...tvm_glue.onnx_converters import tvm_converts
from ..builder.broadcasting import broadcastable, multipliable
from ..builder.builder import dtype_of, is_tensor, shape_of
from ..builder.refusals import Refusals, SizeMismatchError, UnsupportedError
from .definitions import definition_of, has_definition
from .folding import fold
from .graph import Graph, is_call
from .layer_names import LayerNames
from .node import OnnxNode, Operator, default_attributes, domain_of, schema_of
from .protos import all_nodes, body_of, live_nodes, opsets_of
from .results import results_of
from .values import constant_of, constant_of_node, type_of
from .weightless import Blanks

_BROADCASTS = {
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater"),
    *("GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow"),
    *("Sub", "Sum", "Where", "Xor"),
}
_DEEPEST_CALL = 50
_REFUSED = object()
"""Stands for the result of a node that cannot be imported."""


class _FollowsRefusalError(Exception):
    """A node needs the result of one that is already refused."""


@dataclass(frozen=True)
class _Namespace:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    names: LayerNames | None
    """None in an operator's definition, whose nodes are not the user's."""
    depth: int = 0


class GraphWalker(Graph):
    """Converts the nodes of one model. It goes on past those that fail, to list them all."""

    def __init__(
        self,
        blocks: Any,
        model: Any,
        table: Mapping[tuple[str, str], Operator],
        names: LayerNames,
        blanks: Blanks | None,
    ) -> None:
        super().__init__(blocks)
        self.refusals = Refusals()
        self.misfits = False
        """Whether a node was refused for the sizes that it is given."""
        self._table, self._blanks = table, blanks
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._space = _Namespace(ChainMap(), {"": 1} | opsets_of(model), names)

    def main(self, graph: Any, inputs: Mapping[str, Any]) -> list[Any]:
        """The tensors that the model returns. They mean nothing if there are `refusals`."""
        self._space.values.update(inputs)
        with contextlib.suppress(_FollowsRefusalError):
            results = self._walk(graph, ())
            return results if all(map(is_call, results)) else list(map(self.returned, results))
        return []

    def subgraph(self, graph: Any, inputs: Sequence[Any] = ()) -> list[Any]:
        return [self.tensor(x) if is_call(x) else x for x in self._walk(graph, inputs)]

    def _walk(self, graph: Any, inputs: Sequence[Any]) -> list[Any]:
        own = {tensor.name: tensor for tensor in graph.initializer}
        own |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        if self._space.names:
            self._space.names.fixed.update(own)
        own |= {info.name: value for info, value in zip(graph.input, inputs, strict=False)}
        space = replace(self._space, values=self._space.values.new_child(own))
        return self._run(space, graph.node, [info.name for info in graph.output])

    def function_body(self, node: OnnxNode) -> list[Any]:
        node.attrs.read = set(node.attrs)
        attributes = [*default_attributes(node.schema), *node.proto.attribute]
        made = self._call(definition_of(node), attributes, node.inputs, node.used, None)
        return list(map(self.tensor, made))

    def _call(
        self,
        function: Any,
        attributes: Sequence[Any],
        inputs: Sequence[Any],
        used: Sequence[bool],
        names: LayerNames | None,
    ) -> list[Any]:
        if self._space.depth >= _DEEPEST_CALL:
            raise UnsupportedError("its function calls itself")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self._space.opsets, **opsets_of(function)}
        space = _Namespace(ChainMap(values), opsets, names, self._space.depth + 1)
        outputs = [name if use else "" for name, use in zip(function.output, used, strict=False)]
        return self._run(space, body_of(function, attributes), outputs)

    def _run(self, space: _Namespace, protos: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
        nodes, read = live_nodes(protos, outputs)
        outer, self._space = (self._space, self.place), space
        try:
            for proto in nodes:
                results = self._step(proto, [bool(name) and name in read for name in proto.output])
                space.values.update(zip(proto.output, results, strict=False))
            results = list(map(self._look_up, outputs))
        finally:
            self._space, self.place = outer
        if any(result is _REFUSED for result in results):
            raise _FollowsRefusalError
        return results

    def _look_up(self, name: str, bind: bool = False) -> Any:
        if not name:
            return None
        values = next((each for each in self._space.values.maps if name in each), None)
        if values is None:
            raise RooflineError(f"The model is damaged: nothing in it makes {name!r}.")
        if hasattr(values[name], "SerializeToString"):  # a weight, at its first use
            try:
                values[name] = constant_of(values[name], self._blanks)
            except UnsupportedError as error:
                self.refusals.add("A weight", name, str(error))
                values[name] = _REFUSED
        elif bind and is_call(values[name]):
            values[name] = self.tensor(values[name])
        return values[name]

    def _step(self, proto: Any, used: Sequence[bool]) -> list[Any]:
        """The results of one of the graph's nodes. A failure is noted among the refusals."""
        inputs, names = [self._look_up(name, bind=True) for name in proto.input], self._space.names
        if names is None:
            with _inside_definition(proto):
                return self._results(proto, inputs, used)
        self.place = names.place(proto)
        try:
            results = self._results(proto, inputs, used)
        except (RooflineError, MemoryError):
            raise
        except Exception as error:
            if not self._note_lacking(proto) and not isinstance(error, _FollowsRefusalError):
                self.refusals.add(_title(proto), self.place, _reason(error))
                self.misfits |= isinstance(error, SizeMismatchError)
            return self._stand_ins(proto, inputs)
        names.add(proto, inputs, results)
        return results

    def _results(self, proto: Any, inputs: Sequence[Any], used: Sequence[bool]) -> list[Any]:
        domain, names = domain_of(proto), self._space.names
        if names and (function := self._functions.get((domain, proto.op_type, proto.overload))):
            return self._call(
                function, proto.attribute, inputs, used, names.inside(proto, function)
            )
        if any(value is _REFUSED for value in inputs):
            raise _FollowsRefusalError
        if (domain, proto.op_type) == ("", "Constant"):
            return [constant_of_node(proto, self._blanks)]
        node = OnnxNode(proto, self._space.opsets.get(domain, 1), inputs, used)
        return self.convert(node)

    def _note_lacking(self, proto: Any) -> bool:
        """Refuse each operator in a node that nothing converts. True if the node's own is one."""
        lacking = [inner for inner in all_nodes([proto]) if not self._knows(inner)]
        for inner in lacking:
            self.refusals.add(_title(inner), inner.name or next(iter(inner.output), ""))
        return not self._knows(proto)

    def _knows(self, proto: Any) -> bool:
        domain, name = domain_of(proto), proto.op_type
        schema = schema_of(domain, name, self._space.opsets.get(domain, 1))
        is_ours = (domain, name) in self._table or (domain, name, proto.overload) in self._functions
        return is_ours or (not domain and tvm_converts(name)) or has_definition(schema)

    def _stand_ins(self, proto: Any, inputs: Sequence[Any]) -> list[Any]:
        """Tensors for a refused node's results, with which later nodes can still be tried."""
        from onnx.shape_inference import infer_node_outputs

        results = [_REFUSED] * len(proto.output)
        with contextlib.suppress(Exception):
            domain, symbols = domain_of(proto), dict[str, Any]()
            schema = schema_of(domain, proto.op_type, self._space.opsets[domain])
            types = {n: type_of(x, symbols) for n, x in zip(proto.input, inputs, strict=True) if n}
            found = infer_node_outputs(schema, proto, types)
            for at, name in enumerate(proto.output):
                ty = found[name].tensor_type
                dims = [dim.dim_value or symbols[dim.dim_param] for dim in ty.shape.dim]
                if dims and ty.elem_type == 1:
                    results[at] = relax.Var(name, relax.TensorType(dims, "float32"))
        return results

    def convert(self, node: OnnxNode) -> list[Any]:
        if self._blanks:
            return self._blanks.convert(node, lambda: self._folded(node) or self._converted(node))
        return self._folded(node) or self._converted(node)

    def extremes(self, tensor: Any) -> tuple[Any, Any] | None:
        found = super().extremes(tensor)
        return (0, 0) if found and self._blanks and self._blanks.is_blank(tensor) else found

    def _folded(self, node: OnnxNode) -> list[Any] | None:
        given = [value for value in node.inputs if value is not None]
        if any(self.content(value) is None for value in given):
            return None
        contents = list(map(self.content, node.inputs))
        results = fold(self, node, contents, list(map(dtype_of, given)))
        return results and [self.of_content(*result) for result in results]

    def _converted(self, node: OnnxNode) -> list[Any]:
        row = self._table.get((node.domain, node.op_type), Operator())
        node.inputs = [x if at in row.sizes else self.tensor(x) for at, x in enumerate(node.inputs)]
        for value in node.inputs:
            if is_tensor(value) and node.op_type != "Identity":
                shape_of(value)  # It refuses what branches of two ranks give.
        if not node.domain and node.op_type in _BROADCASTS and node.opset >= 7:
            node.inputs = broadcastable(self, *node.inputs)
        elif not node.domain and node.op_type in ("MatMul", "MatMulInteger"):
            node.inputs[:2] = multipliable(self, *node.inputs[:2])
        if node.op_type == "NonZero" and row.convert:  # Exporters repeat it. Its size is one.
            convert = functools.partial(row.convert, self, node)
            made = self.once(("NonZero", handle(node.inputs[0])), lambda: self.emit(convert()))
        elif row.convert:
            made = row.convert(self, node)
        elif not node.domain and tvm_converts(node.op_type):
            made = self.tvm(node)
        elif has_definition(node.schema):
            made = self.function_body(node)
        else:
            raise UnsupportedError(f"it needs the operator {_title(node.proto)}")
        if ignored := [name for name in node.ignored() if name not in row.ignores]:
            settings = (f"{name}={dict.get(node.attrs, name)!r:.40}" for name in ignored)
            reason = f"its attribute {listed(settings, 9)} is not supported"
            self.refusals.add(_title(node.proto), self.place, reason)
        return results_of(self, node, made)


def _title(proto: Any) -> str:
    return ".".join(filter(None, (domain_of(proto), proto.op_type)))


def _reason(error: Exception) -> str:
    if isinstance(error, UnsupportedError):
        return str(error)
    return f"it cannot be converted with these inputs and attributes ({tvm_cause(error)})"


@contextlib.contextmanager
def _inside_definition(proto: Any) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise type(error)(f"ONNX defines it by {_title(proto)}, and there {error}") from error
