"""Finds an operator's converter, unless that would ignore one of its arguments.

A converter takes the builder, and then the operator's arguments by their names in its schema.
`self` and `input` are called `x`. Every release of TVM needs all of these converters: its own drop
arguments, and know neither torch's promotion of types nor most symbolic sizes.
"""

import collections
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from ....tvm_glue.torch_internals import schema_of
from ..steps import expression_of

_TorchConverter = Callable[..., Any]

_NO_EFFECT_ON_VALUES = {
    *("layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"),
    "dtype",  # It is the result's type, in which every converter computes.
}
_CONVERTERS: dict[str, list[tuple[_TorchConverter, _TorchConverter | None]]] = (
    collections.defaultdict(list)
)


def converts(
    *names: str, when: _TorchConverter | None = None
) -> Callable[[_TorchConverter], _TorchConverter]:
    """Register a converter for operators such as "max.dim", or for all overloads, as in "add".

    `when` is given the examples of the arguments that it names, and says whether it applies.
    """

    def register(convert: _TorchConverter) -> _TorchConverter:
        for name in names:
            _CONVERTERS[name].append((convert, when))
        return convert

    return register


def converter_for(target: Any, examples: dict[str, Any]) -> tuple[_TorchConverter | None, str]:
    """A function of the builder and the named arguments; or else None, and what we would ignore."""
    if target is operator.getitem:
        return _item, ""
    if (schema := schema_of(target)) is None:
        return None, ""
    packet, problem = schema.name.removeprefix("aten::"), ""
    rows = _CONVERTERS.get(f"{packet}.{schema.overload_name or 'default'}", ())
    for convert, when in rows or _CONVERTERS.get(packet, ()):
        if when and not _call(when, target, examples):
            problem = "it is not supported with these arguments, types or numbers of axes"
            continue
        honoured = _parameters(convert) | _NO_EFFECT_ON_VALUES
        ignored = [
            f"{a.name}={_shown(examples[a.name])}"
            for a in schema.arguments
            if a.name in examples and _keyword(a.name) not in honoured
            if not _is_default(a, examples[a.name])
        ]
        if not ignored:
            return functools.partial(_call, convert, target), ""
        problem = f"it is not supported with {', '.join(ignored)}"
    return None, problem


def with_defaults(target: Any, named: dict[str, Any]) -> dict[str, Any]:
    arguments = schema_of(target).arguments
    return {a.name: a.default_value for a in arguments if a.has_default_value()} | named


def _keyword(name: str) -> str:
    return "x" if name in ("self", "input") else name


def _call(function: _TorchConverter, target: Any, named: dict[str, Any], *builder: Any) -> Any:
    given = {_keyword(name): value for name, value in with_defaults(target, named).items()}
    return function(*builder, **{name: given[name] for name in _parameters(function) & set(given)})


def _item(named: dict[str, Any], _: Any) -> Any:
    """One of several results. A converter gives a function for each, as most are never read."""
    if named["at"] >= len(named["several"]):
        raise ValueError(f"only its first result can be used, not number {named['at'] + 1}")
    return named["several"][named["at"]]()


@functools.cache
def _parameters(function: _TorchConverter) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _is_default(argument: Any, value: Any) -> bool:
    if value is None or hasattr(value, "shape"):
        return value is None
    return bool(argument.has_default_value() and expression_of(value) == argument.default_value)


def _shown(value: Any) -> str:
    return "a tensor" if hasattr(value, "shape") else repr(value)
