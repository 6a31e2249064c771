"""All that we remember about TVM's objects: their layers, their earlier forms and their builds.

The notes lie beside the objects, since an attribute of ours would change a module and the hash by
which a tuning database finds it. A note lasts until nobody else holds its object.
"""

from collections.abc import Callable
from typing import Any

from . import abi

_FIRST_SWEEP = 1 << 14


class Notes:
    """Values by the identity of TVM objects. Give it wrappers that nobody else has."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, Any]] = {}
        self._sweep_at = _FIRST_SWEEP

    def get(self, obj: Any) -> Any:
        entry = self._entries.get(obj.__chandle__())
        return entry[1] if entry else None

    def set(self, obj: Any, value: Any) -> None:
        self._entries[obj.__chandle__()] = obj, value
        if len(self._entries) > self._sweep_at:
            self.forget_abandoned()

    def forget_abandoned(self) -> None:
        if abi.counts_are_readable():
            for address, (obj, _) in self._entries.copy().items():
                if abi.is_last_reference(obj):
                    self._entries.pop(address, None)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._entries))


ORIGINS = Notes()
"""What each Relax variable and constant is in the user's model."""
BUILDS = Notes()
"""The saved TIR of each compiled library."""
FIRST_FORMS: dict[tuple[Any, ...], Any] = {}
"""Each PrimFunc before it was scheduled, by its parameters, oldest first.

A form holds those very parameters, so they never look abandoned: only the newest are kept.
"""

AT_UNLOAD: set[Callable[[], object]] = set()
"""What undoes each change to TVM that outlasts the block which made it."""


def forget_abandoned() -> None:
    """Drop the notes on all that the user has let go of."""
    BUILDS.forget_abandoned()
    ORIGINS.forget_abandoned()


def forget_all() -> None:
    """Drop all saved TIR, and undo our lasting changes to TVM. `%unload_ext` ends in this.

    A live module keeps the names of its layers, which nothing could find again.
    """
    BUILDS._entries.clear()
    FIRST_FORMS.clear()
    forget_abandoned()
    while AT_UNLOAD:
        AT_UNLOAD.pop()()
