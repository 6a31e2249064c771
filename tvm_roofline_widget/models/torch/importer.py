"""Builds the Relax module of an exported program, or refuses it with all that is lacking."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tvm import relax

from ...core.errors import RooflineError, tvm_errors
from ...tvm_glue.torch_internals import dimension_names
from ..builder.function import build_main
from ..builder.refusals import UnsupportedError
from ..builder.sizes import as_expr
from ..builder.ties import learned_sizes
from ..layers.importers import traced_import
from ..layers.origins import GivenNames
from ..relax_specs import Shapes
from .emitter import Emitter
from .guards import assumptions
from .program import FlatProgram
from .steps import symbols_of
from .symbols import Symbols
from .tensors import type_name
from .walker import StepWalker

_SHOWN = "the exported program"
_ADVICE = (
    "Write these parts of the model with other operators, or decompose them with "
    "`program.run_decompositions(table)`, or export the parts around them."
)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    with warnings.catch_warnings(), tvm_errors(f"Cannot import {_SHOWN}"):
        warnings.simplefilter("ignore")
        yield


def flatten(program: Any) -> FlatProgram:
    with _importing():
        return FlatProgram(program)


def build_module(program: FlatProgram, shapes: Shapes, results: Sequence[Any]) -> Any:
    """The module that returns those of a program's steps. `shapes` fixes some or all sizes."""
    names = GivenNames()
    with _importing():
        return traced_import(names, lambda: _build(program, shapes, results, names))


def _build(program: FlatProgram, shapes: Shapes, results: Sequence[Any], names: GivenNames) -> Any:
    dims = {name: step.example.shape for name, step in program.parameters.items()}
    new_symbols = functools.partial(Symbols, dims, dimension_names(program.shape_env), shapes)
    module, emitter = _walk(program, symbols := new_symbols(), results, names)
    if not emitter.copies or symbols.conditions:
        return module
    # Sizes that were declared apart, as those of keys and values may be, need no copy once tied.
    tied, _ = learned_sizes({n: list(map(symbols.value, dims[n])) for n in dims}, emitter.checks)
    symbols = new_symbols()
    for name, sizes in tied.items():
        symbols.tie(dims[name], sizes)
    return _walk(program, symbols, results, names)[0]


def _walk(
    program: FlatProgram, symbols: Symbols, results: Sequence[Any], names: GivenNames
) -> tuple[Any, Emitter]:
    steps, emitter = program.parameters, Emitter(relax.BlockBuilder(), symbols)
    state = set(program.state.values())
    weights = {step: weight for step, weight in program.weights.items() if step not in state}
    walker = StepWalker(emitter, symbols, names, weights, program.needed)
    for name, step in steps.items():
        try:
            dtype = type_name(step.example.dtype)
        except UnsupportedError as error:
            raise RooflineError(f"Cannot import the input {name!r}: {error}.") from None
        shape = [as_expr(symbols.value(size)) for size in step.example.shape]
        walker.values[step] = relax.Var(name, relax.TensorType(shape, dtype))
    params = list(walker.values.values())

    def emit() -> Any:
        pending = _checked(emitter, symbols, _assumptions(program))
        walker.walk(program.steps)
        if walker.refusals:
            raise walker.refusals.error(_SHOWN, _ADVICE)
        numbers = symbols_of([node.meta.get("val") for node in program.placeholders])
        emitter.place = ""
        _checked(emitter, symbols, [each for each in pending if each.free_symbols <= numbers])
        return relax.Tuple(list(map(walker.tensor, results)))

    branches = any(step.bodies for step in program.steps)
    return build_main(emitter.blocks, params, emit, branches=branches), emitter


def _assumptions(program: FlatProgram) -> list[Any]:
    graph = program.source
    nodes, users = graph.graph.find_nodes(op="placeholder"), graph.graph_signature.input_specs
    given = (node for node, spec in zip(nodes, users, strict=True) if spec.target is None)
    return assumptions(graph, program.shape_env, {n.name: n.meta.get("val") for n in given})


def _checked(emitter: Emitter, symbols: Symbols, conditions: Sequence[Any]) -> list[Any]:
    """Have a run check the conditions. Those whose symbols have no value yet are returned."""
    checks = symbols.conditions + [
        (
            symbols.value(each),
            f"it was exported only for {symbols.text(each)}{symbols.legend(each)}",
        )
        for each in conditions
        if not symbols.undefined(each)
    ]
    try:
        for check in checks:
            emitter.require(*check)
    except UnsupportedError as error:
        raise RooflineError(
            f"The model cannot take these shapes: {error}. Give others, or export it again with "
            "other `dynamic_shapes`."
        ) from None
    return list(filter(symbols.undefined, conditions))
