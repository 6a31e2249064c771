"""The graph's rewrites: their names, and the order in which they are made."""

from collections.abc import Callable, Iterable
from typing import Any

from ...core.errors import RooflineError
from ...core.words import did_you_mean
from .constants import fold_constants
from .fast_math import use_fast_math
from .fusion import fuse
from .layouts import put_channels_last
from .narrowing import narrow_weights
from .scales import fold_scales
from .sharing import share_weights
from .stacks import unstack_sums
from .transposes import drop_transposes

Rewrite = Callable[[Any], Any]
"""It takes an IRModule, and gives a new one."""

FAST_MATH = "fast_math"
REWRITES: dict[str, Rewrite] = {
    "share_weights": share_weights,
    "fold_constants": fold_constants,
    "fold_scales": fold_scales,
    "unstack_sums": unstack_sums,
    "channels_last": put_channels_last,
    "narrow_weights": narrow_weights,
    "drop_transposes": drop_transposes,
    FAST_MATH: use_fast_math,
    "fuse": fuse,
}
PACK_WEIGHTS = "pack_weights"
"""It comes last, where a kernel's schedule asks for it."""
FOR_A_CPU = ("channels_last", FAST_MATH, PACK_WEIGHTS)


def checked_skip(skip: object) -> frozenset[str]:
    """The names in a user's `skip=`. One name may stand alone."""
    known = [*REWRITES, PACK_WEIGHTS]
    names = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise RooflineError(
                f"There is no rewrite {name!r} to skip. {did_you_mean(str(name), known)}"
                f"The rewrites are {', '.join(known)}."
            )
    return frozenset(map(str, names))
