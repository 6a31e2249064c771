"""The memory that a kernel allocates for itself, once TVM has let its buffers share storage."""

import math
from collections.abc import Sequence
from typing import Any

from ..core.work import Argument, bits_of
from ..tvm_glue.lowering import with_shared_storage
from ..tvm_glue.tir_nodes import Node, Step, run
from ..tvm_glue.tir_reader import TirReader
from .binding import Binder
from .sets.algebra import simplify
from .walk import Walker


class Workspace:
    """Sizes one kernel's allocations, at any shapes."""

    def __init__(self, lowered_func: Any) -> None:
        self._function = TirReader().function(with_shared_storage(lowered_func))

    def peak_bytes(self, arguments: Sequence[Argument], threads: int | None) -> int | None:
        """The most bytes that a call holds at once; None if a size depends on a loop or on data.

        With no `threads` it is for a GPU, where only global buffers take memory.
        """
        walker = Walker(self._function)
        values = Binder(walker).from_arguments(arguments)

        def number(node: Node) -> float:
            term = simplify(walker.term(node), {}, values)
            return math.inf if term.parts else max(term.const, 0)

        def held(node: Node) -> Step[float]:
            """A buffer lives to the end of the sequence that allocates it."""
            if node.op == "allocate":
                (buffer,) = node.args
                if threads is None and buffer.tag.scope not in ("", "global"):
                    return 0
                extents = list(map(number, buffer.tag.shape))
                return (
                    all(extents) and math.prod(extents) * buffer.lanes * bits_of(buffer.dtype) / 8
                )
            own = most = 0.0
            if node.op == "bind":
                walker.define(node.args[0], walker.term(node.args[1]))
            for part in node.args if node.op in ("seq", "for", "while", "if", "reducer") else ():
                size = yield held(part)
                own += size if part.op == "allocate" else 0
                most = max(most, own if part.op == "allocate" else own + size)
            if most and threads and node.op == "for" and node.tag.kind == "parallel":
                most *= max(1, min(threads, number(node.args[2])))
            return most

        size = run(held(self._function.body))
        return math.ceil(size) if math.isfinite(size) else None
