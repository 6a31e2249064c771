"""Gathers all that an import lacks, so that one error can list it."""

from ...core.errors import RooflineError
from ...core.words import listed


class UnsupportedError(Exception):
    """One node cannot be imported. The message says why, as a clause with no full stop."""


class SizeMismatchError(UnsupportedError):
    """A node cannot take the sizes that it is given."""


class Refusals:
    """The operators of one model that cannot be imported, with the places that use them."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], dict[str, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def add(self, operator: str, place: str, reason: str = "") -> None:
        """`place` is a node or a layer. With no `reason`, the whole operator is lacking."""
        self._places.setdefault((operator, reason), {})[place] = None

    def error(self, model: str, advice: str) -> RooflineError:
        """The error that lists them, a line each. `advice` says what to do."""
        lines = [
            f"- {operator}, at {listed(map(repr, places), 2)}: "
            f"{reason or 'this operator is not supported'}."
            for (operator, reason), places in self._places.items()
        ]
        return RooflineError("\n".join([f"Cannot import {model}:", *lines, advice]))
