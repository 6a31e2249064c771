"""What calls do: math functions, pointers, dot products, and the opaque rest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..data.dtypes import bits_of
from ..tvm_glue.tir_nodes import Node, Step
from .arithmetic import COSTS
from .program import PendingOps, Value, View
from .sets.terms import ZERO, unknown_value
from .tensor_cores import is_matrix_call, matrix_call

if TYPE_CHECKING:
    from .walk import Walker

_PURE = ("call_pure_extern", "vscale", "get_active_lane_mask")
_TRANSPARENT = ("likely", "tvm_thread_invariant", "ignore_loop_partition")
_NO_WORK = re.compile(
    r"assume|prefetch|type_annotation|tvm_storage_sync|tvm_warp_activemask|isnullptr|mma_fill"
    r"|make_filled_simdgroup_matrix|(start|end)_profile_intrinsic|cuda\.(cta|warp)_sync"
    r"|ptx\.cp_async_(commit|wait)_group|llvm\.(prefetch|assume).*"
)
_SHUFFLES = re.compile(
    r"tvm_warp_shuffle.*|cuda\.__shfl.*|(metal\.simd|webgpu\.subgroup)_shuffle.*"
)
_JUMPS = ("break_loop", "continue_loop", "thread_return", "ret", "tvm_throw_last_error")
_POINTERS = (
    "buffer_data",
    "address_of",
    "tvm_access_ptr",
    "handle_add_byte_offset",
    "ptr_byte_offset",
)
_ALIASES = {"fmuladd": "fma", "minnum": "min", "maxnum": "max", "fmin": "min", "fmax": "max"}
_ALIASES |= {"smin": "min", "smax": "max", "umin": "min", "umax": "max", "abs": "fabs"}
# Integer operations for each lane of the result, and the type that goes in.
_DOT_PRODUCTS = [
    (re.compile(r".*dp4a|llvm\.x86\..*vpdpbusd.*|llvm\..*\.[su]+dot4?(\..*)?"), 8, "int8"),
    (re.compile(r"llvm\.x86\..*vpdpwssd.*"), 4, "int16"),
    (re.compile(r"llvm\.x86\..*pmadd\.?ub.*"), 3, "int8"),
    (re.compile(r"llvm\.x86\..*pmadd\.?w.*"), 3, "int16"),
    (re.compile(r"llvm\.aarch64\.neon\.([su]mull|[su]addlp|addp).*"), 1, "int8"),
]


def call(walker: Walker, node: Node, pending: PendingOps) -> Step[Value]:
    name, args = node.tag, node.args
    if name in ("call_extern", "call_pure_extern") and args[0].op == "string":
        name, args = args[0].tag, args[1:]
        if walker.sibling(name) is not None:
            return (yield from walker.invoke(name, args))
    if name == "if_then_else":
        return (yield from walker.branch(args[0], args[1:], pending))
    if name in _POINTERS or (name == "reinterpret" and node.dtype == args[0].dtype == "handle"):
        return Value(unknown_value(), pointer=(yield from _pointer(walker, name, args)))
    if (op := _operator(name)) is not None and all(arg.dtype != "handle" for arg in args):
        return (yield from walker.operate(op, replace(node, args=args), pending))
    if name in _TRANSPARENT:
        return (yield walker.visit(args[0], pending))  # type: ignore[no-any-return]
    if name in _JUMPS:
        walker.program.jumps.append(walker.scope)
    elif _SHUFFLES.fullmatch(name):
        return walker.varying((yield from walker.numbers(args, pending)))
    elif name == "atomic_add":
        return (yield from _atomic_add(walker, args))
    elif name in ("masked_load", "masked_store") and args[0].op == "buffer":
        plain = Node(name.removeprefix("masked_"), args[:-1], True, node.dtype, node.lanes)
        if name == "masked_store":
            plain.dtype, plain.lanes = args[1].dtype, args[1].lanes
        return (yield walker.visit(plain, pending))  # type: ignore[no-any-return]
    elif name == "tvm_thread_allreduce" and walker.reducers:
        yield from _reduce_across_threads(walker, args)
    elif is_matrix_call(name):
        if not (yield from matrix_call(walker, name, args)):
            yield from opaque(walker, name, args)
    elif not _NO_WORK.fullmatch(name):
        for pattern, operations, dtype in _DOT_PRODUCTS:
            if pattern.fullmatch(name):
                if operations == 3 and _is_all_ones(args[1]):  # it only adds up neighbours
                    operations, dtype = 1, "int8"
                walker.charge(pending, operations * node.lanes, dtype, tensor_unit=True)
                return walker.varying((yield from walker.numbers(args, pending)))
        if "packed" in name and args and args[0].op == "string":
            name = args[0].tag
        return (yield from opaque(walker, name, args, pure=node.tag in _PURE))
    return walker.varying([])


def opaque(walker: Walker, name: str, args: Sequence[Node], *, pure: bool = False) -> Step[Value]:
    reason = f"it calls {name}, which cannot be seen into"
    walker.give_up(reason)
    walker.program.opaque |= not pure
    return walker.varying((yield from walker.numbers(args, walker.results)))


def _operator(name: str) -> str | None:
    """The operator behind an intrinsic, an LLVM intrinsic, or a C function such as expf."""
    stem = name.split(".")[1] if name.startswith("llvm.") else name.removeprefix("__")
    for spelling in (stem, stem.removesuffix("f")):
        op = _ALIASES.get(spelling, spelling)
        if op in COSTS and op not in ("add", "sub", "mul", "div", "mod", "select", "cast"):
            return op
    return None


def _is_all_ones(node: Node) -> bool:
    return node.op == "broadcast" and (node.args[0].op, node.args[0].tag) == ("const", 1)


def _pointer(walker: Walker, name: str, args: Sequence[Node]) -> Step[View]:
    if name == "address_of" and args[0].op == "load":
        view = yield from walker.pointer(args[0].args[0])
        index = yield from walker.terms(args[0].args[1:])
        return View(view.storage, view.address(index), view.bits, dtype=view.dtype)
    if name == "tvm_access_ptr":
        view, bits = (yield from walker.pointer(args[1])), bits_of(args[0].dtype) * args[0].lanes
        (offset,) = yield from walker.terms(args[2:3])
        return View(view.storage, view.base + offset * bits, bits, dtype=args[0].dtype)
    view = yield from walker.pointer(args[0])
    (offset,) = (yield from walker.terms(args[1:2])) or (ZERO,)
    start = view.offset * view.bits if name == "address_of" else offset * 8
    return View(view.storage, view.base + start, view.bits, dtype=view.dtype)


def _atomic_add(walker: Walker, args: Sequence[Node]) -> Step[Value]:
    pointer = yield from walker.pointer(args[0])
    yield from walker.numbers(args[1:2], walker.results)
    bits = bits_of(args[1].dtype) * args[1].lanes
    walker.charge(walker.results, args[1].lanes, args[1].dtype)
    for writes in (False, True):
        walker.access(View(pointer.storage, pointer.base, bits), (), bits, writes=writes)
    return walker.varying([Value(ZERO, frozenset([pointer.storage]))])


def _reduce_across_threads(walker: Walker, args: Sequence[Node]) -> Step[None]:
    """Each thread combines its value once, as each trip of a serial reduction does."""
    reducer, size = walker.reducers[-1], args[0].tag
    # The combiner's left operands stand for this thread's values, and its right ones for those.
    for variable, value in zip(reducer.tag, (*args[1 : size + 1], *reducer.tag), strict=False):
        yield walker.visit(Node("bind", (variable, value)), walker.results)
    walker.program.reduces = True
    for combined, target in zip(reducer.args[1:], args[size + 2 :], strict=False):
        mixed = Node("call", (combined,), "tvm_warp_shuffle", combined.dtype, combined.lanes)
        store = Node("store", (target.args[0], mixed, *target.args[1:]), False, combined.dtype)
        yield walker.visit(store, walker.results)
