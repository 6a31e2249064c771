"""A model that returns tensors from its inside, such as those before outputs that show nothing."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from ..tvm_glue.abi import handle
from ..tvm_glue.relax_reader import bindings, operands, rank
from .signatures import own_name
from .workload import Workload

_DISTANCES = (1, 2, 3, *(1 << n for n in range(2, 16)))
"""How many calls before an output. Few are taken, since each stops a fusion."""


def with_intermediates(workload: Workload, outputs: Sequence[bool]) -> Workload | None:
    """A workload that returns tensors from which the chosen outputs are computed."""
    found = with_results(workload, functools.partial(_before_outputs, outputs))
    return found if found.output_names else None


def with_results(workload: Workload, choose: Callable[[Any], Sequence[Any]]) -> Workload:
    """A workload that returns the variables that `choose` finds in its function."""
    (entry,) = workload.entries
    module = relax.transform.ToNonDataflow()(workload.module)
    func = replace(workload, module=module).function(entry)
    chosen = list(choose(func))
    body = relax.SeqExpr(func.body.blocks, relax.Tuple(chosen))
    module = with_function(module, func, func.params, relax.BlockBuilder().normalize(body))
    for step in (relax.transform.ConvertToDataflow(1), relax.transform.DeadCodeElimination()):
        module = step(module)
    return replace(workload, module=module, output_names=tuple(map(own_name, chosen)))


def with_function(module: Any, func: Any, params: Sequence[Any], body: Any) -> Any:
    """The module, in which that exported function has other parameters and another body."""
    others = {var: f for var, f in module.functions_items() if not f.same_as(func)}
    module = tvm.IRModule(others, module.attrs, module.global_infos)
    new = relax.Function(params, body, None, func.is_pure).with_attrs(func.attrs)
    module[str(func.attrs["global_symbol"])] = new
    return module


def _before_outputs(outputs: Sequence[bool], func: Any) -> list[Any]:
    top_level = {handle(binding.var) for block in func.body.blocks for binding in block.bindings}
    values = {handle(var): (var, value) for var, value in bindings(func.body)}
    varying = set(map(handle, func.params))
    for key, (_, value) in values.items():
        if not varying.isdisjoint(map(handle, operands(value))):
            varying.add(key)
    results = _results(func.body.body, values)
    if len(results) == len(outputs):
        results = [result for result, chosen in zip(results, outputs, strict=True) if chosen]
    found, eligible = dict[int, Any](), varying & top_level
    for result in results:
        before = [var for var in _sources(result, values) if handle(var) in eligible]
        near = (before[n - 1] for n in _DISTANCES if n <= len(before))
        found |= {handle(var): var for var in (*near, *before[-1:])}
    return list(found.values())


def _results(expr: Any, values: dict[int, tuple[Any, Any]]) -> list[Any]:
    """The variables that a function returns, past any aliases and tuples."""
    value = values.get(handle(expr), (None, expr))[1]
    if isinstance(value, relax.Tuple):
        return [result for field in value.fields for result in _results(field, values)]
    return _results(value, values) if handle(value) in values else [expr]


def _sources(result: Any, values: dict[int, tuple[Any, Any]]) -> list[Any]:
    """The tensors that calls compute on the way to it, the latest first."""
    needed, found = {handle(result)}, []
    for key, (var, value) in reversed(values.items()):
        if key in needed:
            needed.update(map(handle, operands(value)))
            if key != handle(result) and rank(var) >= 0 and type(value) is tvm.ir.Call:
                found.append(var)
    return found
