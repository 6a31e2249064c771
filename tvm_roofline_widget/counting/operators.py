"""Names the operators in a kernel, so that a fused kernel can be matched with its parts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ..base.errors import RooflineError
from ..data.work import Argument
from .sets.algebra import simplify
from .signature import Header, full_dtype

_SUFFIXES = re.compile(r"(_?\d|_init|_update|_o)+$")
_STAGE = re.compile(r".+_(reindex|pad|global|local|warp|shared(\.dyn)?|(wmma|metal|m16n8k8)\.\w+)")


def operator_signatures(prim_func: Any, arguments: Sequence[Argument]) -> tuple[str, ...]:
    """One string, such as "matmul:float32[128,128]", for each block that computes something.

    A reduction's init and update are one, and the stages that a schedule adds are left out. A
    dimension that the arguments do not settle is "?".
    """
    header = Header(prim_func)
    try:
        values = header.binder.from_arguments(arguments)
    except RooflineError:
        values = {}
    blocks = header.reader.blocks(prim_func)
    names = [_SUFFIXES.sub("", block.name) or block.name for block in blocks]
    starts = ["_init" in block.name[len(name) :] for block, name in zip(blocks, names, strict=True)]
    updated = {name for name, start in zip(names, starts, strict=True) if not start}
    signatures = []
    for block, name, start in zip(blocks, names, starts, strict=True):
        partial_sum = name.endswith("_rf") and _SUFFIXES.sub("", name[:-3]) in updated
        if (start and name in updated) or partial_sum or (block.copies and _STAGE.fullmatch(name)):
            continue
        sizes = [simplify(header.walker.term(n), {}, values) for n in block.written.tag.shape]
        shape = ",".join("?" if size.parts else str(size.const) for size in sizes)
        signatures.append(f"{name}:{full_dtype(block.written)}[{shape}]")
    return tuple(signatures)
