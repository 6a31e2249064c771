"""Builds the Relax module of a ModelProto, or refuses it with all that is lacking."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import relax
from tvm.ir.supply import UniqueNameSupply

from ...core.errors import RooflineError, tvm_errors
from ...core.words import listed
from ...tvm_glue.relax_reader import bindings, called, name_of
from ..builder.builder import SizeCheck
from ..builder.ordering import checks_first
from ..builder.precision import sum_in_float32
from ..builder.refusals import UnsupportedError
from ..builder.sizes import Size, evaluated, symbols_in
from ..layers.importers import traced_import
from ..layers.origins import GivenNames
from .dimensions import input_types, learned_sizes
from .layer_names import LayerNames
from .operators.table import OPERATORS
from .protos import all_nodes
from .shape_operators import SHAPE_OPERATORS
from .values import dtype_name
from .walker import GraphWalker
from .weightless import Blanks

_TRIAL_SIZES = (4, 64)
_ADVICE = (
    "Export the model without these, or replace each with standard operators, for instance by a "
    "function in the model."
)


def from_onnx(
    model: Any, shown: str, shapes: Mapping[str, Sequence[Size]], *, weights: bool
) -> Any:
    """Import a model whose inputs have those shapes. Without `weights`, external ones are blank."""
    names = GivenNames()

    def convert() -> Any:
        module, walker = _build(model, shapes, names, weights)
        if walker.refusals:
            raise walker.refusals.error(shown, _advice(model, shapes, weights))
        if walker.copies:  # Knowing its checks from the start, a second walk may need none.
            tied, checks = learned_sizes(shapes, walker.checks)
            second, walker = _build(model, tied, names, weights, checks)
            module = module if walker.refusals else second
        return sum_in_float32(module)

    # TVM's converters and NumPy warn about things that a refusal also says.
    with warnings.catch_warnings(), tvm_errors(f"Cannot import {shown}"):
        warnings.simplefilter("ignore")
        return traced_import(names, convert)


def _build(
    model: Any,
    shapes: Mapping[str, Sequence[Size]],
    names: GivenNames,
    weights: bool,
    checks: Sequence[SizeCheck] = (),
) -> tuple[Any, GraphWalker]:
    """The module, unless something was refused; and the walker that tells what."""
    blocks, inputs = relax.BlockBuilder(), _parameters(model.graph, shapes)
    table, blanks = SHAPE_OPERATORS | OPERATORS, None if weights else Blanks()
    walker = GraphWalker(blocks, model, table, LayerNames(names), blanks)
    nodes = all_nodes(node for owner in (model.graph, *model.functions) for node in owner.node)
    branches = any(node.op_type == "If" for node in nodes)  # No dataflow block may hold one.
    failure = None
    with blocks.function("main", list(inputs.values()), {"num_input": len(inputs)}):
        with contextlib.nullcontext() if branches else blocks.dataflow():
            try:
                for condition, message, walker.place in checks:
                    walker.require(condition, message)
                outputs = walker.main(model.graph, inputs)
                result = blocks.normalize(outputs[0] if len(outputs) == 1 else relax.Tuple(outputs))
            except BaseException as error:  # TVM logs a warning if a function is left open.
                failure, result = error, relax.Tuple([])
            result = blocks.emit(result, "gv") if branches else blocks.emit_output(result)
        blocks.emit_func_output(result)
    if failure:
        raise failure
    if walker.refusals:
        return None, walker
    module = _tidied(blocks.get())
    return relax.transform.ConvertToDataflow(1)(module) if branches else module, walker


def _parameters(graph: Any, shapes: Mapping[str, Sequence[Size]]) -> dict[str, Any]:
    supply, found = UniqueNameSupply(), {}
    for name, ty in input_types(graph).items():
        own = name.replace(".", "_")
        own = own if own[:1].isalpha() or own[:1] == "_" else f"input_{own}"
        try:
            tensor = relax.TensorType(shapes[name], dtype_name(ty.elem_type))
        except UnsupportedError as error:
            raise RooflineError(f"Cannot import the input {name!r}: {error}.") from None
        found[name] = relax.Var(str(supply.fresh_name(own)), tensor)
    return found


def _tidied(module: Any) -> Any:
    """The module without what converters emitted in vain, and with its checks first."""
    main = relax.analysis.remove_all_unused(module["main"])
    body = relax.BlockBuilder(module).normalize(checks_first(main.body))
    module["main"] = relax.Function(main.params, body, main.ret_ty, main.is_pure, main.attrs)
    used = {"main", *(name_of(called(value)) for _, value in bindings(body))}
    for var in module.get_global_vars():
        if var.name_hint not in used:
            del module[var]
    return module


def _advice(model: Any, shapes: Mapping[str, Sequence[Size]], weights: bool) -> str:
    """What to do about a refusal. It names `shapes=` only if the model imports with fixed sizes."""
    symbols = symbols_in(*(size for shape in shapes.values() for size in shape))
    for trial in _TRIAL_SIZES if symbols else ():
        values = dict.fromkeys(symbols, trial)
        fixed = {name: [evaluated(n, values) for n in shape] for name, shape in shapes.items()}
        if not _build(model, fixed, GivenNames(), weights)[1].refusals:
            open_ = listed((symbol.name for symbol in symbols), 9)
            return f"It imports with fixed sizes: give {open_} with shapes= or --shape."
    return _ADVICE
