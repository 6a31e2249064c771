"""Keeps what repeats will need.

Some arguments are copied before the user's call: it, or the rest of the block, may change them.
The others, and a model's executable with its constants, are only borrowed.
"""

import functools
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tvm_ffi

from ...core.errors import tvm_cause
from ...core.work import is_float
from ...tvm_glue.abi import handle
from ...tvm_glue.callees import Callee
from ...tvm_glue.closures import saved_closure
from ...tvm_glue.tensors import (
    as_tensor,
    copy_of,
    identity,
    leaves,
    map_leaves,
    on_cpu,
    size_of,
    span_of,
)
from ...tvm_glue.vm_fields import origin_of
from .backlog import LOG_BYTES
from .memory_cap import Borrowed, Claim, MemoryCap
from .run import SavedArguments

MAX_SETS = 64
MAX_BYTES = 2 << 30
_FLOAT_BYTES_PER_RUN = 32 << 20
_PLAIN = (numbers.Number, str, bytes, type(None), tvm_ffi.Shape, tvm_ffi.Device)
_EXECUTABLE = "executable"

_OVER_CAP = f"only {MAX_SETS} sets of arguments, within {MAX_BYTES >> 30} GiB in all, are kept"

# Gives, after the block, the means to repeat a call, or else the reason why there are none.
PendingKept = Callable[[], SavedArguments | str]


class _TensorKey:
    """Stands for a tensor among the arguments."""

    def __init__(self, key: Hashable) -> None:
        self.key = key


class ArgumentSaver:
    def __init__(self, nbytes: float | None = None) -> None:
        self._cap = MemoryCap(MAX_BYTES - LOG_BYTES if nbytes is None else nbytes)

    def keep(self, callee: Callee, arguments: Sequence[Any]) -> PendingKept:
        """Before the call is made."""
        try:
            found = self._refusal(callee, arguments) or self._keep(callee, arguments)
        except Exception as error:
            found = f"its arguments could not be kept: {tvm_cause(error)}"
        return (lambda: found) if isinstance(found, str) else found

    def _to_copy(self, callee: Callee, arguments: Sequence[Any], tensors: list[Any]) -> list[Any]:
        """All of a kernel's tensors. Of a model's, those that are most likely to steer it."""
        if not callee.runnable.is_vm:
            return tensors
        chosen, room = [], _FLOAT_BYTES_PER_RUN
        for tensor in sorted(tensors, key=size_of):
            may_index = not is_float(str(tensor.dtype)) and tensor.dtype.bits > 8
            passing = not handle(tensor)  # a callback's view, which ends with that call
            if may_index or passing or (on_cpu(tensor) and (room := room - size_of(tensor)) >= 0):
                chosen.append(tensor)
        return chosen

    def _owned(self, tensors: list[Any], copied: list[Any]) -> list[Any]:
        """Those whose contents will be the same in a repeat."""
        return copied

    def _refusal(self, callee: Callee, arguments: Sequence[Any]) -> str | None:
        if callee.is_invoker:
            return "the VM holds its inputs"
        if len(self._cap.claims) >= MAX_SETS:
            return _OVER_CAP
        for value in leaves(arguments):
            if not isinstance(value, _PLAIN):
                tensor = as_tensor(value)
                if tensor is None or not tensor.is_contiguous():
                    what = type(value).__name__ if tensor is None else "tensor with gaps"
                    return f"it takes a {what}, which cannot be copied"
        return None

    def _keep(self, callee: Callee, arguments: Sequence[Any]) -> PendingKept | str:
        given: dict[Hashable, tuple[Any, Any]] = {}  # the user's object, and our view of it

        def place(value: Any) -> Any:
            if isinstance(value, _PLAIN):
                return value
            tensor = as_tensor(value)
            given.setdefault(identity(tensor), (value, tensor))
            return _TensorKey(identity(tensor))

        places = map_leaves(place, tuple(arguments))
        tensors = [tensor for _, tensor in given.values()]
        copied = {identity(tensor): tensor for tensor in self._to_copy(callee, arguments, tensors)}
        objects = {key: (v, size_of(t)) for key, (v, t) in given.items() if key not in copied}
        library, setup, closure = callee.runnable.module, None, None
        if callee.runnable.is_vm:
            saved = saved_closure(library, callee.name, len(arguments))
            closure = None if saved is None else Borrowed(saved, 0)  # We cannot tell its size.
            (executable, setup), library = origin_of(library), None
            objects[_EXECUTABLE] = executable, sum(map(len, setup.constants))
        claim = self._cap.claim(sum(map(size_of, copied.values())), list(objects.values()))
        if claim is None:
            return _OVER_CAP
        claim.copies = {key: copy_of(tensor) for key, tensor in copied.items()}
        owned = tuple(map(span_of, self._owned(tensors, list(copied.values()))))
        kept = SavedArguments(library, places, owned, setup, closure)
        return functools.partial(self._filled_in, kept, claim, list(objects))

    def _filled_in(
        self, kept: SavedArguments, claim: Claim, keys: list[Hashable]
    ) -> SavedArguments | str:
        """With its tensors in their places. `keys` are those of the borrowed objects."""
        found = {key: borrowed.get() for key, borrowed in zip(keys, claim.borrowed, strict=True)}
        if any(obj is None for obj in found.values()):
            return _OVER_CAP
        closure = kept.closure and kept.closure.get()
        if kept.closure and closure is None:
            return "its VM is gone, with the arguments that it had saved"
        found |= claim.copies
        arguments = map_leaves(
            lambda value: as_tensor(found[value.key]) if isinstance(value, _TensorKey) else value,
            kept.arguments,
        )
        module = found.get(_EXECUTABLE, kept.module)
        return SavedArguments(module, arguments, kept.owned, kept.vm, closure, self._cap.room)
