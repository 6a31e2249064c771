"""Keeps the addresses of tensors from favouring one of two things that are compared.

Which cache sets a tensor falls into can change a kernel's time by several percent. So the two get
the very same tensors where they can, and those are moved now and then.
"""

import collections
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from ...tvm_glue.tensors import (
    address_of,
    as_tensor,
    copy_of,
    identity,
    map_leaves,
    memory_at,
    size_of,
    spec_of,
)
from ...tvm_glue.vm_fields import exchange_constants
from ..capture.run import Entry

_LARGEST_MOVED = 4 << 20
"""A larger tensor has so many pages that their luck evens out."""
_MOVED_AT_ONCE = 16 << 20
_PLACES_HELD = 4


class Placement:
    """The arguments and constants of two entries, whose executables are our own."""

    def __init__(self, entries: Sequence[Entry], arguments: Sequence[tuple[Any, ...]]) -> None:
        """`arguments` are those of each entry."""
        self._entries, self._arguments = entries, arguments
        self._executables = [e.kept.module for e in entries if e.kept and e.kept.vm]
        # The allocator would hand the old places out again.
        self._held: collections.deque[object] = collections.deque(maxlen=_PLACES_HELD)
        shared: dict[Hashable, Any] = {}
        for executable in self._executables:
            _share_constants(executable, shared)
        self.move()

    def move(self) -> None:
        """Copy the tensors to new addresses. An earlier VM or timer still has the old ones."""
        moved: dict[Hashable, tuple[Any, Any]] = {}
        room = _MOVED_AT_ONCE

        def elsewhere(value: Any) -> Any:
            nonlocal room
            if (tensor := as_tensor(value)) is None:
                return value
            if (key := identity(tensor)) not in moved:
                fits = size_of(tensor) <= min(room, _LARGEST_MOVED)
                room -= fits * size_of(tensor)
                moved[key] = tensor, copy_of(tensor) if fits else tensor
            return moved[key][1]

        self._arguments = map_leaves(elsewhere, self._arguments)
        for executable in self._executables:
            exchange_constants(executable, lambda _, tensor: elsewhere(tensor))
        for entry, arguments in zip(self._entries, self._arguments, strict=True):
            assert entry.kept is not None
            entry.kept = replace(entry.kept, arguments=arguments)
        self._held.append(moved)


def _share_constants(executable: Any, shared: dict[Hashable, Any]) -> None:
    """Equal constants of one model stay apart, or it would gain by the caches."""
    places: dict[Hashable, list[int]] = collections.defaultdict(list)

    def counterpart(_: int, tensor: Any) -> Any:
        if not size_of(tensor):
            return tensor
        spec, address = spec_of(tensor), address_of(tensor)
        content = spec, hashlib.sha256(memory_at(address, spec)).digest()
        if address not in places[content]:
            places[content].append(address)
        return shared.setdefault((content, places[content].index(address)), tensor)

    exchange_constants(executable, counterpart)
