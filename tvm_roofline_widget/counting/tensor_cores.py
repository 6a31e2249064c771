"""Tensor-core calls: wmma, mma, Metal's simdgroup matrices and AMD's mfma."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..tvm_glue.tir_nodes import Node, Step
from .sets.algebra import apply, equal, multiply, truth
from .sets.terms import ONE, ZERO, Term

if TYPE_CHECKING:
    from .walk import Walker

_MATRIX_CALLS = re.compile(
    r"tvm_(fill_fragment|(load_matrix|store_matrix|b?mma)_sync)|mma(_store)?|ldmatrix"
    r"|simdgroup_(load|store|multiply_accumulate)|llvm\.amdgcn\.mfma\..*"
)
_MATRIX_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)|llvm\.amdgcn\.mfma\.\w+\.(\d+)x(\d+)x(\d+)\.?(\w+)")
_SHORT_TYPES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "s": "int", "u": "uint"}


def is_matrix_call(name: str) -> bool:
    return _MATRIX_CALLS.fullmatch(name) is not None


def matrix_call(walker: Walker, name: str, args: Sequence[Node]) -> Step[bool]:
    """Records the call. False if its form is not one that we know."""
    # The threads of a warp share one such call, so it counts for the first of them alone.
    outer = walker.scope
    threads = {s.kind: s for s in outer.loops if s.kind.startswith("threadIdx")}
    if "threadIdx.x" in threads:
        number = ZERO
        for _, scope in sorted(threads.items(), reverse=True):
            number = multiply(number, scope.trips) + (scope.counter.term if scope.counter else 0)
        lane = apply("floormod", [number, Term(64 if "mfma" in name else 32)], {})
        walker.scope = walker.guard(truth(equal(lane, ZERO, {})))
    understood = yield from _warp_work(walker, name, args)
    walker.scope = outer
    return understood


def _warp_work(walker: Walker, name: str, args: Sequence[Node]) -> Step[bool]:
    if name in ("tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_store_matrix_sync"):
        fragment = (yield from walker.pointer(args[0])).storage
        m, n, k = walker.fragments[fragment] = tuple(arg.tag for arg in args[1:4])
        if name != "tvm_fill_fragment":
            tile = {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(fragment.scope, (m, n))
            tile = tile[::-1] if args[7].tag == "col_major" else tile
            yield from _move_tile(walker, args[5], tile, args[6], writes="store" in name)
    elif name == "mma_store":
        yield from _move_tile(walker, args[2], (args[0].tag, args[1].tag), args[5], writes=True)
    elif name in ("simdgroup_load", "simdgroup_store"):
        tile = (args[5].tag, args[4].tag)
        yield from _move_tile(walker, args[2], tile, args[3], writes="store" in name)
    elif name == "ldmatrix":
        return not (yield from walker.pointer(args[5])).storage.is_global
    elif name == "mma" or "mfma" in name:
        match = _MATRIX_SHAPE.fullmatch(str(args[0].tag) if name == "mma" else name)
        if match is None:
            return False
        groups = [group for group in match.groups() if group]
        inputs = groups[3] if len(groups) > 3 else args[3].tag
        _multiply(walker, tuple(map(int, groups[:3])), _long_type(inputs))
    else:
        left = yield from walker.pointer(args[2])
        shape = (8, 8, 8) if "simdgroup" in name else walker.fragments.get(left.storage)
        if shape is None:
            return False
        _multiply(walker, shape, left.dtype)
    return True


def _multiply(walker: Walker, shape: tuple[int, ...], dtype: str) -> None:
    walker.program.reduces = True
    walker.charge(walker.results, 2 * math.prod(shape), dtype, tensor_unit=True)


def _long_type(short: str) -> str:
    if short in ("e4m3", "e5m2"):
        return "float8_e4m3fn" if short == "e4m3" else "float8_e5m2"
    kind = short.rstrip("0123456789")
    return {"tf32": "float32", "b1": "int1"}.get(
        short, _SHORT_TYPES.get(kind, kind) + short[len(kind) :]
    )


def _move_tile(
    walker: Walker, address: Node, shape: tuple[int, ...], stride: Node, *, writes: bool
) -> Step[None]:
    pointer = yield from walker.pointer(address)
    strides = (*(yield from walker.terms([stride])), ONE)
    view = replace(pointer, shape=tuple(map(Term, shape)), strides=strides, offset=ZERO)
    rows = walker.loop("row", view.shape[0], "lanes")
    columns = walker.loop("column", view.shape[1], "lanes", rows)
    index = tuple(scope.counter.term for scope in (rows, columns) if scope.counter)
    walker.access(view, index, math.prod(shape) * view.bits, writes=writes, tile=columns)
