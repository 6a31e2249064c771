"""Puts the checks of sizes, and the bindings that define symbols, before all that may follow them.

No variable ties a kernel to these, so `FuseOps` would be free to run it before them.
"""

from collections.abc import Sequence
from typing import Any

from tvm import relax

from ...tvm_glue.abi import handle
from ...tvm_glue.relax_reader import items, operands


def checks_first(body: Any) -> Any:
    """A SeqExpr in whose blocks each `match_cast` follows only what it needs, and earlier ones."""
    blocks = [type(block)(_ordered(items(block.bindings))) for block in body.blocks]
    return relax.SeqExpr(blocks, body.body)


def _ordered(bindings: Sequence[Any]) -> list[Any]:
    needed_by: dict[int, int] = {}
    for at, binding in reversed(list(enumerate(bindings))):
        if isinstance(binding, relax.MatchCast):
            needed_by[handle(binding.var)] = at
        if (first := needed_by.get(handle(binding.var))) is not None:
            is_branch = type(value := binding.value) is relax.If
            for key in map(
                handle, relax.analysis.free_vars(value) if is_branch else operands(value)
            ):
                needed_by[key] = min(first, needed_by.get(key, first))
    return sorted(bindings, key=lambda binding: needed_by.get(handle(binding.var), len(bindings)))
