"""Turns the operators into kernels, and joins each with the elementwise ones around it."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from .calls import (
    constant_of,
    dtype_of,
    is_constant,
    operator_of,
    replace_calls,
    value_of,
    without_dead_code,
)

OPAQUE = 8
"""The pattern of a kernel that FuseOps joins with no other."""
_INLINE_A_SCALAR = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
}


def kernels_for_operators(mod: Any) -> Any:
    """Give each operator a kernel."""
    return relax.transform.LegalizeOps()(replace_calls(mod, "PassScalars", _with_scalars_passed))


def _with_scalars_passed(call: Any, _: Any) -> Any:
    """Pass a scalar constant as a vector of one element.

    TVM would write its value into the kernel, which would then not fit once it has been trained.
    """
    if operator_of(call) in ("quantize", "dequantize") and call.ty.ndim > 0:
        x, *parameters = call.args  # Equal layers then share their kernels, too.
        vectors = (
            _as_vector(each) if is_constant(each) and not each.ty.ndim else each
            for each in parameters
        )
        return relax.Call(call.op, [x, *vectors], call.attrs)
    if operator_of(call) not in _INLINE_A_SCALAR or call.ty.ndim < 1:
        return None
    arguments = list(call.args)
    for at, each in enumerate(call.args):
        if is_constant(each) and not each.ty.ndim and "float" in (dtype_of(each) or ""):
            arguments[at] = _as_vector(each)
            return relax.Call(call.op, arguments)
    return None


def _as_vector(scalar: Any) -> Any:
    return constant_of(value_of(scalar).reshape(1))


def fuse(mod: Any) -> Any:
    """Fuse operators."""
    mod = kernels_for_operators(_apart(mod, _is_scheduled))
    try:
        return _fused(mod)
    except tvm.error.InternalError:
        # TVM 0.26 fails on a group that is passed a size both alone and inside a shape.
        return _fused(_apart(mod, _takes_a_size))


def _apart(mod: Any, chosen: Callable[[Any], bool]) -> Any:
    """Mark some kernels, so that they are fused with no other."""
    marked = mod.clone()
    for var, func in mod.functions_items():
        if isinstance(func, tvm.tirx.PrimFunc) and chosen(func):
            marked[var] = func.with_attr("op_pattern", OPAQUE)
    return marked


def _fused(mod: Any) -> Any:
    for step in (
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
        # TVM 0.26 defines a kernel's variables twice when it fuses two calls of that kernel.
        tvm.tirx.transform.ConvertSSA(),
    ):
        mod = step(mod)
    return without_dead_code(mod)


def _takes_a_size(func: Any) -> bool:
    return any(isinstance(param.ty, tvm.ir.PrimType) for param in func.params)


def _is_scheduled(func: Any) -> bool:
    """Whether its loops are anything but serial ones, one for each variable of a block."""
    if func.attrs.get("tirx.is_scheduled") or type(func.body).__name__ != "SBlockRealize":
        return True
    waiting = [func.body.block.body]
    while waiting:
        stmt = waiting.pop()
        if type(stmt).__name__ == "For":
            if stmt.kind or stmt.annotations:
                return True
            waiting.append(stmt.body)
        elif type(stmt).__name__ == "SBlockRealize":
            if any(type(value).__name__ not in ("Var", "IntImm") for value in stmt.iter_values):
                return True
        else:
            waiting.extend(getattr(stmt, "seq", ()))
    return False
