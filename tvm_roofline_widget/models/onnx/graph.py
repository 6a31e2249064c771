"""What a converter works with: it emits operators, and reads what is known of a value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...core.work import is_float
from ...tvm_glue.abi import handle
from ...tvm_glue.onnx_converters import convert_with_tvm
from ..builder.builder import Builder, array_of, constant, dtype_of, is_tensor, shape_of
from ..builder.refusals import UnsupportedError
from ..builder.sizes import Size, as_size, is_symbolic, size_array
from .node import Attributes, OnnxNode
from .size_arithmetic import Content

_OPSET = 23
"""The version of the operators that converters emit."""


class Graph(Builder, ABC):
    """A Relax function that is being built from ONNX's operators.

    A value is a Relax variable or constant; a sequence is a `relax.Tuple`. A tensor that follows
    from symbolic sizes is a variable that nothing binds, and a node's result may be a call. Both
    stay so until `tensor` binds them, as it does for a converter's inputs.
    """

    def __init__(self, blocks: Any) -> None:
        super().__init__(blocks)
        self._contents: dict[int, tuple[Any, Content]] = {}
        self._unbound: set[int] = set()
        self.joined: dict[int, tuple[Any, list[Any]]] = {}
        """Integers that a Concat joined along their last axis: the result, and its parts."""

    @abstractmethod
    def convert(self, node: OnnxNode) -> list[Any]:
        """The values of a node's outputs."""

    @abstractmethod
    def function_body(self, node: OnnxNode) -> list[Any]:
        """Convert a node by its operator's definition in ONNX's schema."""

    @abstractmethod
    def subgraph(self, graph: Any, inputs: Sequence[Any] = ()) -> list[Any]:
        """Convert a GraphProto that is an attribute of the current node."""

    def op(
        self, op_type: str, *inputs: Any, outputs: int = 1, domain: str = "", **attrs: Any
    ) -> Any:
        """Emit an operator of opset 23, and return its value, or a list if it has more `outputs`.

        An input may also be an array, a size or a list of sizes. A bare float takes the type of
        the first input that holds floats.
        """
        from onnx import helper

        inputs = tuple(self.emit(x) if is_call(x) else x for x in inputs)
        tensors = filter(is_tensor, inputs)
        floats = next(filter(is_float, map(dtype_of, tensors)), "float32")
        values = [self._value(x, floats) for x in inputs]
        names = ["" if x is None else f"input{at}" for at, x in enumerate(values)]
        attrs = {name: _as_proto(value) for name, value in attrs.items()}
        results = [f"output{at}" for at in range(outputs)]
        proto = helper.make_node(op_type, names, results, domain=domain, **attrs)
        node = OnnxNode(proto, 1 if domain else _OPSET, values, [True] * outputs)
        made = list(map(self.tensor, self.convert(node)))
        return made[0] if outputs == 1 else made

    def _value(self, given: Any, floats: str) -> Any:
        if isinstance(given, np.ndarray | np.generic):
            return self.of_content(np.asarray(given), "int64")
        if given is None or isinstance(given, relax.Tuple):
            return given
        if is_tensor(given) or is_call(given):
            return self.emit(given)
        sizes = size_array(given) if isinstance(given, list | tuple) else size_array([given], ())
        kinds = {str(x.ty) if is_symbolic(x) else type(x).__name__ for x in sizes.flat}
        dtype = floats if any(map(is_float, kinds)) else "bool" if kinds == {"bool"} else "int64"
        return self.of_content(sizes, dtype)

    def tvm(self, node: OnnxNode, inputs: Sequence[Any] | None = None, **changed: Any) -> Any:
        """Convert a node as TVM does, with other inputs or attributes. None drops an attribute."""
        node.attrs.read.update(changed)
        merged = {
            name: x for name, x in dict(node.attrs.items(), **changed).items() if x is not None
        }
        attrs = Attributes({name: _as_tvm_reads(x) for name, x in merged.items()}, node.attrs.read)
        given = [self.tensor(self._value(x, "float32")) for x in inputs or node.inputs]
        while given and given[-1] is None:
            given.pop()
        made = convert_with_tvm(self.blocks, node.op_type, node.opset, given, attrs, len(node.used))
        return self.blocks.normalize(made) if isinstance(made, relax.Expr) else made

    def of_content(self, content: Content, dtype: str) -> Any:
        """The value with these elements. `dtype` is its type, if they are objects."""
        if content.dtype != object:
            return constant(content)
        if not any(map(is_symbolic, content.flat)):
            return self.from_sizes(content, dtype)
        value = relax.Var("sizes", relax.TensorType(content.shape, dtype))
        self._contents[handle(value)] = value, content
        self._unbound.add(handle(value))
        return value

    def tensor(self, value: Any) -> Any:
        """The value as a tensor that a kernel can take."""
        if is_call(value):
            return self.once(("call", handle(value)), lambda: (value, self.emit(value)))[1]
        if not isinstance(value, relax.Var) or handle(value) not in self._unbound:
            return value
        content = self._contents[handle(value)][1]
        made = self.from_sizes(content, dtype_of(value))
        self._contents[handle(made)] = made, content
        if content.size == 1 and dtype_of(value).startswith("int"):
            self.set_extremes(made, content.flat[0], content.flat[0])
        return made

    def returned(self, value: Any) -> Any:
        """The value as a result. TVM cannot load a library that holds an empty constant."""
        if (array := array_of(value)) is None or array.size:
            return self.tensor(value)
        return self.emit(relax.op.zeros(array.shape, dtype_of(value)))

    def content(self, value: Any) -> Content | None:
        """Its elements, if they are constants or follow from sizes; else None."""
        known = self._contents.get(handle(value)) if isinstance(value, relax.Var) else None
        return known[1] if known else array_of(value)

    def sizes(self, value: Any) -> list[Size] | None:
        """Its elements as a flat list of numbers and expressions, if they are known."""
        content = self.content(value)
        return None if content is None else list(map(as_size, content.flat))

    def numbers(self, value: Any, name: str) -> list[Any]:
        """The elements of an input that must be a constant. A refusal calls it `name`."""
        found = self.sizes(value)
        if found is None or any(map(is_symbolic, found)):
            raise UnsupportedError(f"its input {name!r} must be a constant")
        return found

    def axis(self, axis: int, rank: int) -> int:
        """An axis as counted from the start."""
        if not -rank <= axis < rank:
            raise UnsupportedError(f"it has the axis {axis}, but there are {rank} dimensions")
        return axis % rank

    shape = staticmethod(shape_of)
    dtype = staticmethod(dtype_of)
    const = staticmethod(constant)


def is_call(value: Any) -> bool:
    """Whether it is a Relax expression that still has to be bound, and so may lack its type."""
    return isinstance(value, tvm.ir.Call | relax.TupleGetItem) and not tvm.ir.is_prim_expr(value)


def _as_proto(value: Any) -> Any:
    from onnx import numpy_helper

    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _as_tvm_reads(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_as_tvm_reads, value))
    return value.encode() if isinstance(value, str) else _as_proto(value)
