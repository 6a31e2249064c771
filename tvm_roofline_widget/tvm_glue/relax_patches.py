"""Patches that spare time and memory while TVM lowers a Relax module."""

import contextlib
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import tvm

from ..core.errors import RooflineError
from .placeholders import HeldTranspositions, make_placeholder, operation_of

LARGE_BYTES = 1 << 20
"""The contents of a constant of this size may be junk."""

_BUILD = "tirx.build"
_FOLDED = "tir_function"  # what FoldConstant calls each function that it builds and runs
_SKIP_FOLD = "tvm_roofline_widget.skip_fold"
_one_at_a_time = threading.RLock()

_WITHOUT_A_FILE = ["<ast>", *(f"<frozen importlib._bootstrap{end}>" for end in ("", "_external"))]


def without_large_folds(
    module: Any, lower: Callable[[], Any], output_bytes: Callable[[Any], dict[int, int]]
) -> Any:
    """The result of `lower` for `module`, in which each large folded constant is a placeholder.

    A small constant may become a shape, a condition or part of a kernel. So if one is made from a
    large one, whose contents may be junk, everything is folded again for real.
    `output_bytes` gives the sizes of the outputs of a PrimFunc that has a large argument, by
    their position.
    """
    thread = threading.get_ident()
    contents_matter, held = False, HeldTranspositions(module)
    skipped: list[tuple[Hashable, list[int]]] = []

    def skip_fold(number: int, *tensors: Any) -> None:
        operation, outputs = skipped[number]
        inputs = [tensor for at, tensor in enumerate(tensors) if at not in outputs]
        for place, at in enumerate(outputs):
            if not held.computed(operation, inputs, tensors[at]):
                make_placeholder(tensors[at], (operation, place), inputs)

    def build(func: Any, *arguments: Any) -> Any:
        nonlocal contents_matter
        if threading.get_ident() == thread and func.attrs.get("global_symbol") == _FOLDED:
            outputs = output_bytes(func)
            contents_matter |= min(outputs.values(), default=LARGE_BYTES) < LARGE_BYTES
            if contents_matter:
                raise RuntimeError("FoldConstant leaves alone what it cannot build")
            if outputs:
                skip = tvm.tirx.call_packed(_SKIP_FOLD, len(skipped), *func.params)
                skipped.append((operation_of(func), list(outputs)))
                func = func.with_body(tvm.tirx.Evaluate(skip))
        return real(func, *arguments)

    with _one_at_a_time:
        real = tvm.get_global_func(_BUILD)
        tvm.register_global_func(_BUILD, build, override=True)
        tvm.register_global_func(_SKIP_FOLD, skip_fold, override=True)
        try:
            lowered = lower()
        except RooflineError:
            if not contents_matter:
                raise
        finally:
            tvm.register_global_func(_BUILD, real, override=True)
    return lower() if contents_matter else lowered


@contextlib.contextmanager
def quick_tvmscript() -> Iterator[None]:
    """Tell `inspect` in advance which frames belong to no module.

    dlight imports hundreds of intrinsics, and `T.prim_func` calls `inspect.stack()` for each. For
    every frame with no file, that goes through all loaded modules, finds none, and forgets.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    files = ((frame.f_code.co_filename, frame.f_globals.get("__file__")) for frame in frames)
    ours = [of_code for of_code, of_module in files if of_code != of_module]
    known = getattr(inspect, "modulesbyfile", {})
    added = {name: "" for name in (*_WITHOUT_A_FILE, *ours) if name not in known}
    known.update(added)
    try:
        yield
    finally:
        for name in added:
            known.pop(name, None)
