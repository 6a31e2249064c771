"""Loop interchange: it makes a plain kernel several times faster, and keeps each sum's order."""

import math
from typing import Any

from tvm import tirx

from .formulas import Formula, loads_in, nodes_in, read_formulas

LEAST_STEPS = 1 << 22
"""A shorter nest takes too little time to matter."""
_OPEN_SIZE = 64


def interchange_loops(mod: Any) -> Any:
    """Move a long sum's loops outside the loop over its last axis, which reads memory in order."""
    changed = mod.clone()
    for var, func in mod.functions_items():
        if isinstance(func, tirx.PrimFunc) and not func.attrs.get("tirx.is_scheduled"):
            changed[var] = _interchanged(func)
    return changed


def _interchanged(func: Any) -> Any:
    formulas = read_formulas(func)
    if not any(map(_gains, formulas)):
        return func
    root = func.body.block
    old = zip(formulas, getattr(root.body, "seq", [root.body]), strict=True)
    nests = [_innermost(nest, f.axes[-1]) if _gains(f) else nest for f, nest in old]
    body = tirx.SeqStmt(nests) if nests[1:] else nests[0]
    block = type(root)([], [], [], root.name_hint, body, None, root.alloc_buffers)
    return func.with_body(type(func.body)([], True, block))


def _gains(formula: Formula) -> bool:
    """Whether it is a long sum whose last axis is in no index but the last of what it reads."""
    sizes = [*formula.buffer.shape, *formula.extents]
    steps = math.prod(int(n) if isinstance(n, tirx.IntImm) else _OPEN_SIZE for n in sizes)
    if not (formula.reduced and formula.axes) or steps < LEAST_STEPS:
        return False
    if formula.value.ty.dtype == "float16":  # LLVM's vectors of these are slower than its scalars.
        return False
    outer = (index for load in loads_in(formula.value) for index in list(load.indices)[:-1])
    return not any(formula.axes[-1] in set(nodes_in(index, tirx.Var)) for index in outer)


def _innermost(stmt: Any, axis: Any) -> Any:
    """The nest, with the loop of that axis inside all others."""
    loops = []
    while isinstance(stmt, tirx.For):
        loops.append(stmt)
        stmt = stmt.body
    bindings = zip(stmt.block.iter_vars, stmt.iter_values, strict=True)
    own = {value for each, value in bindings if each.var.same_as(axis)}
    loops.sort(key=lambda loop: loop.loop_var in own)
    for loop in reversed(loops):
        stmt = tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, stmt)
    return stmt
