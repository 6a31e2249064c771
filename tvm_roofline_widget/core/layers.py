"""Where the calls of a compiled model come from, in the user's own names."""

import re
from collections.abc import Mapping
from typing import NamedTuple

LAYOUT = "(layout)"
"""The layer of a change of layout that a runtime or a rewrite has put into a model."""


class Value(NamedTuple):
    """What one argument of a call is in the model."""

    name: str | None = None
    is_weight: bool = False
    """It is a constant, a parameter past `num_input`, or a view or a field of those."""
    from_weights: bool = False
    """It is a weight, or is computed from weights alone."""
    fits_8_bits: bool = False
    """It is an int32 constant, with values that an 8-bit one less its zero point could have."""


class CallSite(NamedTuple):
    """One place where a lowered Relax function calls a kernel or an extern."""

    callee: str
    """As the VM names it."""
    layer: str | None = None
    """That of its heaviest operator."""
    operator: str | None = None
    """The kind of its heaviest operator, such as "conv2d"."""
    arguments: tuple[Value, ...] = ()
    """In the order of the call, outputs too; empty if none is known."""
    fused: tuple[str, ...] = ()
    """The other layers that its kernel computes."""


CallSites = Mapping[str, tuple[CallSite, ...]]
"""For each Relax function, by the VM's name for it: its sites, in the order of its bytecode."""


def enclosing_layers(layer: str) -> list[str]:
    """The name cut to one part, to two, and so on, ending in the whole.

    Slashes divide it if it has any, as ONNX's names do, and else dots.
    """
    parts = re.finditer(r"[^/]+" if "/" in layer else r"[^.]+", layer)
    return [*[layer[: part.end()] for part in parts][:-1], layer]
