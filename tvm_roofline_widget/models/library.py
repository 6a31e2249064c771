"""A library that is already compiled, as a subject."""

from dataclasses import dataclass
from typing import Any

from .npz import Arrays


@dataclass(frozen=True, eq=False)
class OpenLibrary:
    """One that is loaded."""

    compiled: Any
    entries: Any
    """An IRModule of its PrimFuncs, or of its Relax functions' signatures."""
    target: Any
    arrays: Arrays
