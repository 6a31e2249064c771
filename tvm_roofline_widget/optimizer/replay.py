"""Puts schedules into the module that they were found for."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tvm
import tvm_ffi

from ..tvm_glue.relax_reader import bindings, operands, relax_functions
from .rewrites.calls import is_constant, value_of
from .rewrites.fusion import OPAQUE


def as_module(model: Any, exported: Collection[str]) -> Any:
    """A copy of an IRModule, a PrimFunc or a Schedule, in which those functions are public."""
    model = model.mod if isinstance(model, tvm.s_tir.Schedule) else model
    if isinstance(model, tvm.tirx.PrimFunc):
        model = tvm.IRModule({str(model.attrs.get("global_symbol") or "main"): model})
    if not isinstance(model, tvm.IRModule):
        raise TypeError(f"A {type(model).__name__} is not an IRModule, a PrimFunc or a Schedule.")
    mod = model.clone()
    for var, func in model.functions_items():
        if var.name_hint in exported and "global_symbol" not in func.attrs:
            mod[var] = func.with_attr("global_symbol", var.name_hint)
    return mod


def fingerprint(mod: Any) -> str:
    """A hash of all but the values of weights: kernels, operators, attributes, types and wiring."""
    hashes = sorted(
        (str(var.name_hint), tvm_ffi.structural_hash(func, True, skip_tensor_content=True))
        for var, func in mod.functions_items()
    )
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:16]


def weights_digest(mod: Any) -> str:
    """A hash of the values of all its constants."""
    digest = hashlib.sha256()
    for _, func in sorted(relax_functions(mod).items()):
        read = (each for _, value in bindings(func.body) for each in operands(value))
        for constant in filter(is_constant, read):
            digest.update(value_of(constant).tobytes())
    return digest.hexdigest()[:16]


def kernels_in(mod: Any) -> dict[str, Any]:
    """A module's PrimFuncs, by name."""
    functions = {str(var.name_hint): func for var, func in mod.functions_items()}
    return {
        n: functions[n] for n in sorted(functions) if isinstance(functions[n], tvm.tirx.PrimFunc)
    }


def kernel_fingerprints(kernels: Mapping[str, Any]) -> dict[str, int]:
    """A hash of each. It leaves out the order of symbolic sizes, which TVM draws by chance."""
    found = {}
    for name, func in kernels.items():
        tensors = [p for p in func.params if not isinstance(p.ty, tvm.ir.PrimType)]
        found[name] = tvm_ffi.structural_hash([*tensors, func.body], True)
    return found


def known_kernels(mod: Any, known: Mapping[str, int]) -> dict[str, str]:
    """For each kernel of `mod` that is among the `known` fingerprints, its name there."""
    names = {value: name for name, value in known.items()}
    return {
        name: name if known.get(name) == value else names[value]
        for name, value in kernel_fingerprints(kernels_in(mod)).items()
        if value in names
    }


def reschedule(mod: Any, name: str, steps: Callable[[Any], Any] | None, start: Any = None) -> None:
    """Schedule a kernel of `mod` in place, or replace it by `start`, after any steps."""
    func = mod[name] if start is None else start
    put_kernel(mod, name, steps(tvm.s_tir.Schedule(func)).mod["main"] if steps else func)


def put_kernel(mod: Any, name: str, func: Any) -> None:
    """Replace a kernel, and mark it so that later passes neither schedule nor fuse it."""
    func = func.without_attr("global_symbol")
    if "global_symbol" in mod[name].attrs:
        func = func.with_attr("global_symbol", mod[name].attrs["global_symbol"])
    mod[name] = func.with_attr("tirx.is_scheduled", True).with_attr("op_pattern", OPAQUE)
