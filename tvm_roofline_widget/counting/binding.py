"""Finds the values of a function's symbols from the shapes and scalars of a call."""

import bisect
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from ..core.errors import RooflineError
from ..core.work import Argument, TensorSpec, is_float
from ..tvm_glue.tir_nodes import Node
from .arithmetic import constant
from .sets.algebra import simplify
from .sets.terms import Atom, Term, Var, in_order
from .walk import Walker

Values = dict[Atom, Term]


def name_of(parameter: Node) -> str:
    return str(parameter.tag.name if parameter.op == "buffer" else parameter.tag)


class Binder:
    """Gives a function's symbols their values, or raises RooflineError if none fit."""

    def __init__(self, walker: Walker) -> None:
        self.parameters, self.symbols = walker.function.parameters, walker.symbols
        numbered = list(enumerate(self.parameters))
        self.scalars = {at: self.symbols[node] for at, node in numbered if node in self.symbols}
        """The symbol of each scalar parameter, by position."""
        views = walker.parameter_views
        self.shapes = {at: views[at].shape for at, node in numbered if node.op == "buffer"}
        self.sizes = frozenset(v for shape in self.shapes.values() for n in shape for v in n.free)
        """The symbols in the parameters' shapes."""

    def from_arguments(self, arguments: Sequence[Argument]) -> Values:
        if len(arguments) != len(self.parameters):
            raise RooflineError(
                f"The function has {len(self.parameters)} parameters, but the call has "
                f"{len(arguments)} arguments."
            )
        values: Values = {}
        shapes = {}
        for at, argument in enumerate(arguments):
            if isinstance(argument, TensorSpec):
                shapes[at] = argument.shape
            elif argument is not None and at in self.scalars:
                values[self.scalars[at]] = _scalar(self.parameters[at], argument)
        return self._solve(values, {at: shapes[at] for at in self.shapes if at in shapes})

    def from_names(self, symbols: Any, shapes: Any) -> Values:
        values: Values = {}
        known = [node.tag for node in self.symbols]
        for name, value in _named("symbols", symbols, known, '{"n": 7}').items():
            for node, symbol in self.symbols.items():
                if node.tag == name:
                    values[symbol] = _scalar(node, value)
                    if symbol in self.sizes and values[symbol].const < 0:
                        raise RooflineError(
                            f"symbols[{name!r}] is a size, so it cannot be {value}."
                        )
        names = {number: name_of(self.parameters[number]) for number in self.shapes}
        given = _named("shapes", shapes, names.values(), '{"A": (1, 32)}')
        chosen = {n: checked_shape(name, given[name]) for n, name in names.items() if name in given}
        return self._solve(values, chosen)

    def _solve(self, values: Values, shapes: Mapping[int, Sequence[int]]) -> Values:
        equations = []
        for number, shape in shapes.items():
            name, declared = name_of(self.parameters[number]), self.shapes[number]
            if len(shape) != len(declared):
                raise RooflineError(
                    f"{name} has {len(declared)} dimensions, but the shape {tuple(shape)} has "
                    f"{len(shape)}. Give one size for each."
                )
            equations += [(name, axis, declared[axis], int(n)) for axis, n in enumerate(shape)]
        # What determines a symbol comes first; then a product such as n * m can stand for itself.
        for whole_atoms in (False, True):
            while found := next(
                filter(None, (_learn(t, n, values, whole_atoms) for *_, t, n in equations)), None
            ):
                values.update(found)
        for name, axis, term, size in equations:
            rest = simplify(term, {}, values)
            if rest != Term(size) and not (rest.parts and _may_equal(rest, size)):
                need = "cannot be" if rest.parts else f"must be {rest.const}, not"
                raise RooflineError(
                    f"Dimension {axis} of {name} {need} {size}, given the function's signature and "
                    "the other sizes. Give shapes and symbols that agree."
                )
        return values

    def describe_unbound(self, missing: Iterable[Var]) -> str:
        """Says which symbols lack a value, and where they appear."""
        phrases = []
        for symbol in in_order(set(missing)):
            places = [
                f" (dimension {axis} of {name_of(self.parameters[number])})"
                for number, shape in self.shapes.items()
                for axis, term in enumerate(shape)
                if symbol in term.free
            ]
            phrases.append(symbol.name + "".join(places[:1]))
        return ", ".join(phrases)


def _learn(term: Term, size: int, values: Values, whole_atoms: bool) -> Values:
    """What `term == size` adds to the values."""
    rest = simplify(term, {}, values) if term.parts else term
    if len(rest.parts) == 1:
        ((atom, k),) = rest.parts.items()
        value, remainder = divmod(size - rest.const, k)
        solvable = isinstance(atom, Var) or (whole_atoms and atom in term.parts)
        if solvable and not remainder and value >= 0:
            return {atom: Term(value)}
    if len(rest.free) == 1:
        (symbol,) = rest.free
        found = _roots(rest, symbol, size)
        return {symbol: Term(found[0])} if len(found) == 1 else {}
    return {}


def _roots(term: Term, symbol: Var, size: int) -> range:
    """The values of the symbol at which a term that grows with it equals `size`."""

    def at(value: int) -> int:
        return simplify(term, {}, {symbol: Term(value)}).const

    candidates = range(1 << 40)
    first = bisect.bisect_left(candidates, size, key=at)
    return range(first, bisect.bisect_right(candidates, size, key=at) if at(first) == size else 0)


def _may_equal(term: Term, size: int) -> bool:
    return len(term.free) > 1 or bool(_roots(term, next(iter(term.free)), size))


def _named(what: str, given: Any, known: Iterable[str], example: str) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise RooflineError(f"{what} must be a dict such as {example}, not {given!r}.")
    names = list(dict.fromkeys(known))
    for name in given:
        if not isinstance(name, str) or name not in names:
            choices = f"Choose from: {', '.join(names)}." if names else f"Leave {what} out."
            raise RooflineError(
                f"{what} names {name!r}, which the function does not have. {choices}"
            )
    return given


def _scalar(variable: Node, value: Any) -> Term:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not (whole or (is_float(variable.dtype) and isinstance(value, Real))):
        kind = "a number" if is_float(variable.dtype) else "an integer"
        raise RooflineError(f"{variable.tag} must be {kind}, not {value!r}.")
    return constant(float(value) if is_float(variable.dtype) else int(value), variable.dtype)


def checked_shape(name: str, shape: Any) -> tuple[int, ...]:
    """Check the shape that the user gave for `name`, and return it as a tuple of ints."""
    sizes: list[Any] = list(shape) if isinstance(shape, Iterable) else [None]
    if isinstance(shape, str) or not all(isinstance(n, Integral) and int(n) >= 0 for n in sizes):
        raise RooflineError(
            f"shapes[{name!r}] must be a tuple of sizes, not {shape!r}. "
            "Give whole numbers, such as (1, 32)."
        )
    return tuple(map(int, sizes))
