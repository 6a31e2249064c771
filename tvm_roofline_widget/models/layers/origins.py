"""What each Relax variable and constant is in the model as we first saw it.

This is kept beside the IR, by the identity of its objects, so that tracing changes no module.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...core.layers import CallSite
from ...tvm_glue.relax_reader import CONSTANT
from ...tvm_glue.weak import WeakKeys


@dataclass(eq=False, repr=False)
class Origin:
    """One value of the model. Every variable that a pass makes for that value shares it."""

    name: str | None = None
    layer: str | None = None
    operator: str | None = None
    inputs: tuple[Origin, ...] = ()
    from_weights: bool = False
    """It is a weight, or is computed from weights alone."""
    site: CallSite | None = None
    """Set for the variable of a lowered call."""
    wants_import: bool = False
    """One of TVM's importers made it, and dropped its name."""


_origins: WeakKeys[Origin] = WeakKeys()


def origin_of(expr: Any) -> Origin | None:
    """A constant is known by its type, which is its own object and holds no data."""
    return _origins.get(expr.ty if type(expr) is CONSTANT else expr)


def origins_of(expressions: list[Any]) -> tuple[Origin, ...]:
    return tuple(filter(None, map(origin_of, expressions)))


def set_origin(expr: Any, origin: Origin | None) -> None:
    if origin is not None:
        _origins.set(expr.ty if type(expr) is CONSTANT else expr, origin)


def forget_unused() -> None:
    _origins.sweep()
