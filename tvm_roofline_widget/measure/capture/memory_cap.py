"""A cap on all that a recording keeps alive: our copies, and the user's objects that we hold.

An object is held while it fits, and else referred to weakly.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tvm_ffi

from ...tvm_glue.abi import handle
from ...tvm_glue.weak import weak_reference


class Borrowed:
    """An object of the user's."""

    def __init__(self, obj: Any, size: int) -> None:
        is_tvm = isinstance(obj, tvm_ffi.core.CObject)
        self.size = size
        self.held: Any = None
        self._weak: Callable[[], Any] = weak_reference(obj) if is_tvm else weakref.ref(obj)

    def get(self) -> Any:
        """None once it is gone."""
        return self._weak() if self.held is None else self.held


@dataclass(eq=False)
class Claim:
    """What one set of arguments takes."""

    borrowed: list[Borrowed]
    copied_bytes: int
    copies: dict[Hashable, Any] = field(default_factory=dict)
    """They are let go as soon as one of the `borrowed` is gone."""


class MemoryCap:
    def __init__(self, nbytes: float) -> None:
        self.claims: list[Claim] = []
        self._nbytes = nbytes
        self._borrowed: dict[Hashable, Borrowed] = {}

    @property
    def room(self) -> float:
        held = (borrowed.size for borrowed in self._borrowed.values() if borrowed.held is not None)
        return self._nbytes - sum(held) - sum(claim.copied_bytes for claim in self.claims)

    def claim(self, copied_bytes: int, objects: Sequence[tuple[Any, int]]) -> Claim | None:
        """Make room for copies, or give None. Hold the objects, of these sizes, if they fit too."""
        if copied_bytes > self._nbytes:
            return None
        borrowed = [self._borrow(obj, size) for obj, size in objects]
        loose = sorted({b for b in borrowed if b.held is None}, key=lambda b: b.size)
        wanted = copied_bytes + sum(b.size for b in loose)
        self._make_room(wanted if wanted <= self._nbytes else copied_bytes, only_dropped=True)
        self._make_room(copied_bytes, only_dropped=False)
        room = self.room - copied_bytes
        if room < 0:
            return None
        given = {b: obj for b, (obj, _) in zip(borrowed, objects, strict=True)}
        for one in loose:
            if (room := room - one.size) >= 0:
                one.held = given[one]
        self.claims.append(Claim(borrowed, copied_bytes))
        return self.claims[-1]

    def _borrow(self, obj: Any, size: int) -> Borrowed:
        key = ("tvm", handle(obj)) if isinstance(obj, tvm_ffi.core.CObject) else id(obj)
        if key not in self._borrowed or self._borrowed[key].get() is None:
            self._borrowed[key] = Borrowed(obj, size)
        return self._borrowed[key]

    def _make_room(self, nbytes: int, *, only_dropped: bool) -> None:
        """Let go of the oldest objects. One that then lives on is still the user's."""
        room = self.room
        for borrowed in self._borrowed.values():
            if room >= nbytes:
                return
            if borrowed.held is None:
                continue
            borrowed.held = None
            if (alive := borrowed.get()) is None:
                for claim in self.claims:
                    if borrowed in claim.borrowed:
                        claim.copies, claim.copied_bytes = {}, 0
            elif only_dropped:
                borrowed.held = alive
                continue
            room = self.room
