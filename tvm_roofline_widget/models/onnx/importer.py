"""Builds the Relax module of a ModelProto, or refuses it with all that is lacking."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import relax
from tvm.ir.supply import UniqueNameSupply

from ...core.errors import RooflineError, tvm_errors
from ...core.words import listed
from ..builder.builder import SizeCheck
from ..builder.function import build_main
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
    """The module, and its walker. If that has refusals, the module is empty."""
    blocks, inputs = relax.BlockBuilder(), _parameters(model.graph, shapes)
    table, blanks = SHAPE_OPERATORS | OPERATORS, None if weights else Blanks()
    walker = GraphWalker(blocks, model, table, LayerNames(names), blanks)
    nodes = all_nodes(node for owner in (model.graph, *model.functions) for node in owner.node)
    branches = any(node.op_type == "If" for node in nodes)

    def emit() -> Any:
        for condition, message, walker.place in checks:
            walker.require(condition, message)
        outputs = walker.main(model.graph, inputs)
        if walker.refusals:
            return relax.Tuple([])
        return outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)

    params = list(inputs.values())
    return build_main(blocks, params, emit, branches=branches, num_input=len(params)), walker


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
