"""Emits the steps of a flattened program, and holds each result against what torch saw."""

import functools
import math
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from tvm import relax

from ...core.errors import tvm_cause
from ...tvm_glue.relax_writer import build_branch
from ...tvm_glue.torch_internals import schema_of
from ..builder.builder import constant, is_tensor, shape_of
from ..builder.ordering import checks_first
from ..builder.refusals import Refusals, UnsupportedError
from ..builder.sizes import as_expr, equal, is_symbolic, same
from ..layers.origins import GivenNames
from .emitter import Emitter, is_empty, type_of
from .steps import SYMBOLIC, GraphStep, Weight, layer_of, leaves, mapped, operator_name
from .symbols import Symbols
from .tensors import to_array

_MOST_FOLDED = 1 << 14
_KEEP_THEIR_ELEMENTS = {
    *("aten.view", "aten.unsqueeze", "aten.squeeze", "aten.expand", "aten.repeat", "aten.permute"),
    *("aten.transpose", "aten._unsafe_view", "aten._to_copy"),
}
_RANDOM = (
    "it draws random numbers. If it is a dropout, call `model.eval()` before the export. "
    "Otherwise pass the numbers as an input"
)


class StepWalker:
    """Converts the needed steps of one function, and gathers what is lacking."""

    def __init__(
        self,
        emitter: Emitter,
        symbols: Symbols,
        names: GivenNames,
        weights: Mapping[GraphStep, Weight],
        needed: Collection[GraphStep],
    ) -> None:
        self.values: dict[GraphStep, Any] = {}
        self.refusals = Refusals()
        self._emitter, self._symbols, self._names = emitter, symbols, names
        self._needed, self._known = needed, dict(weights)
        self._failed: set[GraphStep] = set()

    def walk(self, steps: Iterable[GraphStep]) -> None:
        for step in filter(self._needed.__contains__, steps):
            place = self._emitter.place = layer_of(step.node) or step.node.name
            is_blocked = bool(self.refusals) and not self._can_follow(step)
            try:
                if is_blocked or not self._fold(step):
                    if step.convert is None and not step.bodies:
                        raise UnsupportedError(_why_lacking(step))
                    if not is_blocked:
                        self.values[step] = self._converted(step)
            except Exception as error:
                reason = str(error) if isinstance(error, UnsupportedError) else tvm_cause(error)
                self.refusals.add(operator_name(step.node.target), place, reason)
            if step not in self.values and step not in self._known:
                self._failed.add(step)

    def tensor(self, value: Any) -> Any:
        """A step's result, or a number, as a tensor."""
        value = self._value(value)
        return self._emitter.cast(value, type_of(value))

    def _can_follow(self, step: GraphStep) -> bool:
        """Whether it reads nothing of a step that was refused."""
        sources = [] if step.bodies else list(step.sources)
        numbers = (leaf for leaf in leaves(step.arguments) if isinstance(leaf, SYMBOLIC))
        return self._failed.isdisjoint(sources) and not any(map(self._symbols.undefined, numbers))

    def _value(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            return self._constant(argument)
        if not isinstance(argument, GraphStep):
            return self._symbols.value(argument)
        if argument in self.values:
            return self.values[argument]
        weight = self._known[argument]
        made = self._constant(weight.tensor)
        if weight.tensor.numel():
            self.values[argument] = made
            self._names.add_weight(made, weight.path)
        return made

    def _constant(self, tensor: Any) -> Any:
        array = to_array(tensor)
        return constant(array) if array.size else self._emitter.empty(array.shape, str(array.dtype))

    def _fold(self, step: GraphStep) -> bool:
        """Have torch compute a step that no input changes, if it is small or we cannot."""
        schema, sources = schema_of(step.operator), [self._known.get(s) for s in step.sources]
        weights = [weight for weight in sources if weight]
        if len(weights) < len(sources):
            return False
        if step.operator is not operator.getitem:
            if schema is None or schema.is_mutable or "empty" in schema.name or _is_random(step):
                return False
            if "strided" in schema.name:  # A known tensor has not the strides that torch saw.
                return False
            tensors = list(leaves(step.example))
            if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
                return False
            numbers = [leaf for leaf in leaves(step.arguments) if isinstance(leaf, SYMBOLIC)]
            sizes = [size for tensor in tensors for size in tensor.shape]
            if any(map(self._symbols.undefined, sizes)):
                return False
            if any(is_symbolic(self._symbols.value(number)) for number in numbers + sizes):
                return False
            is_large = math.prod(map(self._symbols.value, tensors[0].shape)) > _MOST_FOLDED
            if step.convert and (is_large or any(weight.is_parameter for weight in weights)):
                return False
        named = mapped(lambda source: self._known[source].tensor, GraphStep, step.arguments)
        named = mapped(self._symbols.value, SYMBOLIC, named)
        if schema is None:
            result = named["several"][named["at"]]
        else:
            named = mapped(lambda x: x.cpu().to_dense().contiguous(), torch.Tensor, named)
            result = step.operator(**named | ({"device": "cpu"} if "device" in named else {}))
        if isinstance(result, torch.Tensor):
            result = result.detach().to(step.example.dtype)
        path = next((weight.path for weight in weights if weight.path), "")
        self._known[step] = Weight(result, path, any(weight.is_parameter for weight in weights))
        return True

    def _converted(self, step: GraphStep) -> Any:
        emitter, example = self._emitter, step.example
        if step.bodies:
            return self._branches(step)
        assert step.convert is not None
        arguments = mapped(self._value, (GraphStep, torch.Tensor, *SYMBOLIC), step.arguments)
        emitter.example = next(leaves(example))
        is_one = isinstance(example, torch.Tensor)
        if is_one and emitter.has_shape and is_empty(emitter.shape):
            return emitter.empty(emitter.shape, emitter.dtype)
        result = step.convert(arguments, emitter)
        if is_one:
            result = self._held(emitter.cast(emitter.emit(result), emitter.dtype), example)
            self._names.add(result, layer_of(step.node), step.node.name)
            self._follow_extremes(step, arguments, result)
        elif isinstance(example, SYMBOLIC):
            self._unify(result, example)
        return result

    def _held(self, result: Any, example: Any) -> Any:
        """The result, under the shape that torch gives it."""
        for size, expected in zip(shape_of(result), example.shape, strict=True):
            if self._symbols.undefined(expected):
                self._unify(size, expected)
        return self._emitter.conform(result, self._emitter.shape)

    def _unify(self, number: Any, expected: Any) -> None:
        """Define torch's symbol for a number that data decides, or check it if it has a value."""
        if type_of(number) == "bool":
            number = as_expr(number).astype("int64")
        if not (symbols := self._symbols.undefined(expected)):
            if isinstance(expected, torch.SymInt):
                fits = equal(number, self._symbols.value(expected))
                self._emitter.require(fits, "a number in a tensor is not the size that it must be")
        elif expected.node.expr.is_Symbol or isinstance(expected, torch.SymBool):
            self._symbols.define(symbols[0], number)
        else:
            raise UnsupportedError(
                f"data decides its size {expected} in a way that we cannot follow"
            )

    def _follow_extremes(self, step: GraphStep, arguments: dict[str, Any], result: Any) -> None:
        """Carry the range of positions up to the table in which they are looked up."""
        emitter, name = self._emitter, operator_name(step.operator)
        if emitter.dtype not in ("int32", "int64") or not is_tensor(x := arguments.get("self")):
            return
        if name in _KEEP_THEIR_ELEMENTS and (extremes := emitter.extremes(x)):
            emitter.set_extremes(result, *extremes)
        elif name in ("aten.add", "aten.sub") and same(arguments.get("alpha", 1), 1):
            other, first = arguments["other"], emitter.extremes(x)
            second = emitter.extremes(other) if is_tensor(other) else (other, other)
            if first and second and same(*second):
                shift = second[0] if name == "aten.add" else -second[0]
                emitter.set_extremes(result, first[0] + shift, first[1] + shift)

    def _branches(self, step: GraphStep) -> Any:
        emitter, test = self._emitter, self._value(step.arguments["test"])

        def arm(body: Sequence[GraphStep], results: Sequence[Any]) -> Any:
            self.walk(body)
            return relax.Tuple([] if self.refusals else list(map(self.tensor, results)))

        arms = []
        for body, results in zip(step.bodies, step.arguments["results"], strict=True):
            with emitter.branch():
                arms.append(build_branch(emitter.blocks, functools.partial(arm, body, results)))
        if is_tensor(test):
            test = emitter.reshape(emitter.cast(test, "bool"), [])
        else:
            test = relax.prim_value(as_expr(test))
        both = emitter.blocks.emit(relax.If(test, *map(checks_first, arms)))
        return [functools.partial(relax.TupleGetItem, both, at) for at in range(len(step.example))]


def _is_random(step: GraphStep) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(step.operator, "tags", ())


def _why_lacking(step: GraphStep) -> str:
    """The reason for a refusal. It is empty if the user's own operator is simply unknown."""
    if _is_random(step):
        return f"{step.problem}, since {_RANDOM}" if step.problem else _RANDOM
    name = operator_name(step.operator)
    if step.problem or name == operator_name(step.node.target):
        return step.problem
    return f"it needs {name}, which is not supported"
