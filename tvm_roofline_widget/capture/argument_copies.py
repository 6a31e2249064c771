"""Copies the arguments that repeats will need, within a cap."""

from collections.abc import Sequence
from typing import Any

from ..data.work import is_float
from ..tvm_glue.tensors import on_cpu, size_of, tensors_in, with_copies

MAX_SETS = 64
MAX_COPIED_BYTES = 2 << 30
_FLOAT_BYTES_PER_RUN = 32 << 20

OVER_CAP = (
    f"only {MAX_SETS} sets of arguments, with {MAX_COPIED_BYTES >> 30} GiB of copies, are kept"
)


class ArgumentCopies:
    """Arguments are kept before the user's call: it, or the rest of the cell, may change them."""

    def __init__(self) -> None:
        self._sets = 0
        self._bytes = 0

    @property
    def full(self) -> bool:
        return self._sets >= MAX_SETS

    def for_kernel(self, arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        """Copies of all tensors, since a kernel writes to its arguments."""
        tensors = list(tensors_in(arguments))
        if not all(tensor.is_contiguous() for tensor in tensors):
            return None
        return self._keep(arguments, tensors)

    def for_model(self, arguments: Sequence[Any]) -> tuple[Any, ...] | None:
        """Copies of what could become a bad index later. Large float tensors are only held."""
        chosen = []
        room = _FLOAT_BYTES_PER_RUN
        for tensor in sorted(tensors_in(arguments), key=size_of):
            if not (tensor.is_contiguous() and on_cpu(tensor)):
                continue
            may_index = not is_float(str(tensor.dtype)) and tensor.dtype.bits > 8
            if may_index or (room := room - size_of(tensor)) >= 0:
                chosen.append(tensor)
        return self._keep(arguments, chosen)

    def _keep(self, arguments: Sequence[Any], chosen: list[Any]) -> tuple[Any, ...] | None:
        size = sum(map(size_of, chosen))
        if self.full or self._bytes + size > MAX_COPIED_BYTES:
            return None
        self._sets += 1
        self._bytes += size
        return with_copies(arguments, chosen)
