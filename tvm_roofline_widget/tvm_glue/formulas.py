"""Reads an unscheduled kernel as formulas, one for each tensor, and evaluates them anywhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from .relax_writer import Analyzer

LOAD = getattr(tvm.ir, "TensorLoad", None) or tirx.BufferLoad
_SPATIAL, _REDUCE = 0, 2


@dataclass(frozen=True, eq=False)
class Formula:
    """The value of each element of a buffer, in TVM's own expressions."""

    name: str
    buffer: Any
    axes: tuple[Any, ...]
    """A variable for each of the buffer's dimensions."""
    value: Any
    """In a reduction, it loads the element itself and gives its next value."""
    reduced: tuple[Any, ...] = ()
    extents: tuple[Any, ...] = ()
    """Those of the `reduced` variables."""
    start: Any = None


def read_formulas(func: Any) -> list[Formula]:
    """The formulas in order; none unless each block fills one whole buffer, in plain loops."""
    if type(func.body).__name__ != "SBlockRealize" or func.body.block.match_buffers:
        return []
    body = func.body.block.body
    found = [_formula(nest) for nest in getattr(body, "seq", [body])]
    return [each for each in found if each] if all(found) else []


def _formula(stmt: Any) -> Formula | None:
    loops = {}
    while type(stmt).__name__ == "For" and not stmt.kind and is_number(stmt.min, 0):
        loops[stmt.loop_var], stmt = stmt.extent, stmt.body
    if type(stmt).__name__ != "SBlockRealize" or not is_number(stmt.predicate, 1):
        return None
    block, spatial, reduced = stmt.block, dict[Any, Any](), dict[Any, Any]()
    for axis, value in zip(block.iter_vars, stmt.iter_values, strict=True):
        extent = 1 if is_number(value, 0) else loops.pop(value, None)
        if axis.iter_type not in (_SPATIAL, _REDUCE) or not is_same(extent, axis.dom.extent):
            return None
        (reduced if axis.iter_type == _REDUCE else spatial)[axis.var] = axis.dom.extent
    store, init = block.body, block.init
    stores = [store] if init is None else [store, init]
    if any(type(each).__name__ != "BufferStore" for each in stores) or block.match_buffers:
        return None
    axes = []
    for index, size in zip(store.indices, store.buffer.shape, strict=True):
        extent = 1 if is_number(index, 0) else spatial.pop(index, None)
        if not is_same(extent, size):
            return None
        axes.append(tirx.Var("unit", "int64") if is_number(index, 0) else index)
    if not all(is_number(extent, 1) for extent in (*loops.values(), *spatial.values())):
        return None
    value = substituted(store.value, dict.fromkeys(spatial, 0))
    own = [load.indices for load in loads_in(value) if buffer_of(load).same_as(store.buffer)]
    if not bool(own) == bool(reduced) == (init is not None):
        return None
    if not all(tvm_ffi.structural_equal(indices, store.indices) for indices in own):
        return None
    if init is not None and not isinstance(init.value, tirx.IntImm | tirx.FloatImm):
        return None
    start = None if init is None else init.value
    name = str(block.name_hint)
    return Formula(name, store.buffer, (*axes,), value, (*reduced,), (*reduced.values(),), start)


def is_number(expr: Any, number: int) -> bool:
    return isinstance(expr, int | tirx.IntImm) and int(expr) == number


def is_same(one: Any, other: Any) -> bool:
    """Whether two sizes or indices are equal, whatever their variables hold."""
    if isinstance(one, int | tirx.IntImm):
        return is_number(other, int(one))
    if one is None or isinstance(other, int | tirx.IntImm):
        return False
    if tvm_ffi.structural_equal(one, other):
        return True
    return is_number(Analyzer().simplify(one - other), 0)


def is_load(expr: Any) -> bool:
    return isinstance(expr, LOAD)


def buffer_of(load: Any) -> Any:
    """Of a load or a region, by either release's name for it."""
    return load.source if hasattr(load, "source") else load.buffer


def loads_in(expr: Any) -> list[Any]:
    return nodes_in(expr, LOAD)


def nodes_in(ir: Any, *kinds: type) -> list[Any]:
    """The nodes of those classes in an expression or a statement."""
    found: list[Any] = []
    tvm_ffi.structural_walk(ir, [(kind, found.append) for kind in kinds])
    return found


def substituted(
    expr: Any, values: Mapping[Any, Any], load: Callable[[Any, Sequence[Any]], Any] | None = None
) -> Any:
    """The expression with those values for some variables, and `load(buffer, index)` for loads.

    The variables that it binds itself are new ones, so it can stand beside another copy.
    """
    new = {var: _of_type(value, var) for var, value in values.items()}
    new |= {let.var: tirx.Var(let.var.name, let.var.ty) for let in nodes_in(expr, tirx.Let)}
    callbacks: list[Any] = [(tirx.Var, lambda var: new.get(var, var))]
    if load:
        callbacks.append((LOAD, lambda old: load(buffer_of(old), list(old.indices))))
    return tvm_ffi.structural_map(expr, callbacks)


def _of_type(value: Any, var: Any) -> Any:
    dtype = str(var.ty.dtype)
    return tirx.const(value, dtype) if isinstance(value, int) else value.astype(dtype)
