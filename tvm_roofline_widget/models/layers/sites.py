"""Lists the calls of lowered functions, each with its layer."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...core.gc_pause import gc_paused
from ...core.layers import CallSite, CallSites, Value
from ...tvm_glue.abi import handle
from ...tvm_glue.relax_reader import (
    CONSTANT,
    arguments,
    bindings,
    called,
    items,
    name_of,
    operands,
    rank,
    relax_functions,
    tensor_of,
)
from ...tvm_glue.saved_tir import symbol
from ...tvm_glue.tensors import on_cpu
from .names import CONTRACTS, callee_operator, heaviness, kernel_operator
from .origins import Origin, origin_of, origins_of, read, set_origin

_UNKNOWN = Origin()


def site_bindings(function: Any) -> dict[str, deque[Any]]:
    """The variables of a lowered function's calls, by callee, in the order of the bytecode."""
    variables: dict[str, deque[Any]] = defaultdict(deque)
    for var, value in bindings(function.body):
        if callee := name_of(called(value)):
            variables[callee].append(var)
    return variables


def _kernel_names(module: Any) -> dict[str, str]:
    functions = ((var.name_hint, function) for var, function in module.functions_items())
    return {name: symbol(name, f) for name, f in functions if not isinstance(f, relax.Function)}


def _callee(value: Any, kernels: Mapping[str, str]) -> str | None:
    callee = called(value)
    if type(callee) is tvm.ir.GlobalVar:
        return kernels.get(callee.name_hint)
    return str(callee.global_symbol) if type(callee) is relax.ExternFunc else None


def _calls(function: Any, kernels: Mapping[str, str]) -> list[tuple[Any, Any, str]]:
    pairs = bindings(function.body)
    return [(var, value, callee) for var, value in pairs if (callee := _callee(value, kernels))]


def mark_sites(before: Any, after: Any, module: Any) -> bool:
    """Describe the calls of a function as CallTIRRewrite gets it, on those that it becomes.

    Returns whether any calls an extern, whose variable a later pass may renew.
    """
    kernels = _kernel_names(module)
    described: dict[str, list[tuple[Origin, CallSite]]] = defaultdict(list)
    for origin, site in _describe(before, kernels):
        described[site.callee].append((origin, site))
    for var, call, callee in reversed(_calls(after, kernels)):
        if not described[callee]:
            continue
        origin, site = described[callee].pop()
        added = items(call.args)[len(site.arguments) :] if type(call.op) is not tvm.ir.Op else []
        outputs = [Value(origin.name if rank(argument) >= 0 else None) for argument in added]
        site = site._replace(arguments=(*site.arguments, *outputs))
        if not origin_of(var):  # Only a call that returns its result has kept its variable.
            origin = Origin(wants_import=origin.wants_import)
            set_origin(var, origin)
        origin.site = site
    return any(callee not in kernels for callee in described)


def keep_sites(before: Any, after: Any) -> None:
    """Carry sites across a pass that renews variables, and keeps the order of calls."""
    earlier = site_bindings(before)
    for callee, variables in site_bindings(after).items():
        if len(variables) == len(earlier[callee]):
            for old, new in zip(earlier[callee], variables, strict=True):
                set_origin(new, origin_of(old))


@gc_paused()
def call_sites(module: Any) -> tuple[CallSites, bool]:
    """The sites of a lowered module, and whether `import_model` would have named more of them."""
    kernels, sites, wants_import = _kernel_names(module), {}, False
    for name, function in relax_functions(module).items():
        calls = [(origin_of(var) or _UNKNOWN, to) for var, _, to in _calls(function, kernels)]
        if any(origin.site for origin, _ in calls):
            found = [(o, o.site or CallSite(to, None, callee_operator(to))) for o, to in calls]
        else:  # It was lowered out of our sight.
            read(function)
            found = list(_describe(function, kernels))
        traced = {site.callee for _, site in found if site.layer}
        kept = (s for _, s in found if s.callee in traced or not s.callee.startswith("vm.builtin."))
        sites[symbol(name, function)] = tuple(kept)
        wants_import |= any(origin.wants_import and not site.layer for origin, site in found)
    return sites, wants_import


def _describe(function: Any, kernels: Mapping[str, str]) -> Iterator[tuple[Origin, CallSite]]:
    pairs = bindings(function.body)
    parameters = items(function.params)
    origins = [origin_of(var) or Origin() for var, _ in pairs]
    taken = {*origins, *origins_of(parameters)}
    weights = {handle(p) for p in parameters if (origin_of(p) or _UNKNOWN).from_weights}

    def is_weight(expr: Any) -> bool:
        return type(expr) is CONSTANT or handle(expr) in weights

    for (var, value), origin in zip(pairs, origins, strict=True):
        callee = _callee(value, kernels)
        if callee is None:
            if origin.from_weights and all(map(is_weight, operands(value))):
                weights.add(handle(var))
            continue
        values = (_value(argument, is_weight(argument)) for argument in arguments(value))
        members = _absorbed(origin, taken)
        layer, operator = _heaviest(callee, members)
        others = (m.layer for m in members if m.layer and m.layer != layer and not m.from_weights)
        yield origin, CallSite(callee, layer, operator, tuple(values), tuple(dict.fromkeys(others)))


def _value(argument: Any, is_weight: bool) -> Value:
    origin = origin_of(argument) or _UNKNOWN
    narrow = type(argument) is CONSTANT and _fits_8_bits(argument)
    return Value(origin.name, is_weight, is_weight or origin.from_weights, narrow)


def _fits_8_bits(constant: Any) -> bool:
    if rank(constant) < 2:
        return False
    tensor = tensor_of(constant)
    if tensor.dtype != "int32" or not on_cpu(tensor) or 0 in tensor.shape:
        return False
    values = np.from_dlpack(tensor)
    return bool(values.min() >= -255 and values.max() <= 255)


def _absorbed(origin: Origin, taken: set[Origin]) -> list[Origin]:
    """The value, and those before it that are left with no variable: what its kernel computes."""
    found = [origin]
    for member in found:
        for source in member.inputs:
            if source not in taken:
                taken.add(source)
                found.append(source)
    return found[::-1]


def _heaviest(callee: str, members: list[Origin]) -> tuple[str | None, str]:
    """The layer and the operator of a kernel's heaviest member."""
    own, named = members[-1], kernel_operator(callee)
    if named and not callee.startswith("fused_"):
        return next((m.layer for m in members[::-1] if m.operator == named), own.layer), named
    if named and heaviness(named) < CONTRACTS:  # The product has gone to another kernel.
        members = [m for m in members if heaviness(m.operator) < CONTRACTS] or [own]
    members.sort(key=lambda m: (m.from_weights, -heaviness(m.operator)))
    layer = next(filter(None, (member.layer for member in members)), None)
    return layer, members[0].operator or callee_operator(callee)
