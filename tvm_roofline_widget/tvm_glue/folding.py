"""Lets TVM fold large constants without computing them, since an estimate needs only shapes."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import tvm

from ..base.errors import RooflineError

LARGE_BYTES = 1 << 20
"""The contents of a constant of this size may be junk."""

_BUILD = "tirx.build"
_FOLDED = "tir_function"  # what FoldConstant calls each function that it builds and runs
_one_at_a_time = threading.RLock()


def without_large_folds(lower: Callable[[], Any], output_bytes: Callable[[Any], list[int]]) -> Any:
    """The result of `lower`, in which each large folded constant is memory that is never touched.

    A small constant may become a shape, a condition or part of a kernel. So if one is made from a
    large one, whose contents may be junk, everything is folded again for real.
    `output_bytes` gives the sizes of the outputs of a PrimFunc that has a large argument.
    """
    thread = threading.get_ident()
    contents_matter = False

    def build(func: Any, *arguments: Any) -> Any:
        nonlocal contents_matter
        if threading.get_ident() == thread and func.attrs.get("global_symbol") == _FOLDED:
            outputs = output_bytes(func)
            contents_matter |= min(outputs, default=LARGE_BYTES) < LARGE_BYTES
            if contents_matter:
                raise RuntimeError("FoldConstant leaves alone what it cannot build")
            if outputs:
                func = func.with_body(tvm.tirx.Evaluate(0))
        return real(func, *arguments)

    with _one_at_a_time:
        real = tvm.get_global_func(_BUILD)
        tvm.register_global_func(_BUILD, build, override=True)
        try:
            lowered = lower()
        except RooflineError:
            if not contents_matter:
                raise
        finally:
            tvm.register_global_func(_BUILD, real, override=True)
    return lower() if contents_matter else lowered
