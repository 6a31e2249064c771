"""What calls do: math functions, pointers, dot products, tensor cores, and the opaque rest."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..core.work import bits_of
from ..tvm_glue.tir_nodes import Node, Step
from .arithmetic import COSTS
from .builder import Computed, PendingOps
from .program import Arithmetic, View
from .sets.algebra import apply, equal, multiply, truth
from .sets.terms import ONE, ZERO, Term, unknown_value

if TYPE_CHECKING:
    from .walk import Walker

_PURE = ("call_pure_extern", "vscale", "get_active_lane_mask")
_TRANSPARENT = ("likely", "tvm_thread_invariant", "ignore_loop_partition")
_NO_WORK = re.compile(
    r"assume|prefetch|type_annotation|tvm_storage_sync|tvm_warp_activemask|isnullptr|mma_fill"
    r"|make_filled_simdgroup_matrix|(start|end)_profile_intrinsic|cuda\.(cta|warp)_sync"
    r"|ptx\.cp_async_(commit|wait)_group|llvm\.(prefetch|assume).*"
    r"|(ptx|cuda)\.wgmma_(fence|(commit|wait)_group|noop_barrier|encode_matrix_descriptor)"
    r"|ptx\.(fence(_proxy(_async)?)?|bar_sync|setmaxnreg)|cuda\.(warpgroup_sync|thread_fence)"
)
_SHUFFLES = re.compile(
    r"tvm_warp_shuffle.*|cuda\.__shfl.*|(metal\.simd|webgpu\.subgroup)_shuffle.*"
)
_JUMPS = ("break_loop", "continue_loop", "thread_return", "ret", "tvm_throw_last_error")
_POINTERS = re.compile(r"buffer_data|address_of|tvm_access_ptr|(handle_add|ptr)_byte_offset")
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

_MATRIX_CALLS = re.compile(
    r"tvm_(fill_fragment|(load_matrix|store_matrix|b?mma)_sync)|mma(_store)?|wgmma|ldmatrix"
    r"|simdgroup_(load|store|multiply_accumulate)|llvm\.amdgcn\.mfma\..*"
)
_MATRIX_SHAPE = re.compile(
    r"m(\d+)n(\d+)k(\d+)|llvm\.amdgcn\.mfma\.(\w+)\.(\d+)x(\d+)x(\d+)\.?(\w+)"
)
_SHORT_TYPES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "s": "int", "u": "uint"}


def call(walker: Walker, node: Node, pending: PendingOps) -> Step[Computed]:
    name, args = node.tag, node.args
    if name in ("call_extern", "call_pure_extern") and args[0].op == "string":
        name, args = args[0].tag, args[1:]
        if walker.sibling(name) is not None:
            return (yield from walker.invoke(name, args))
    if name == "if_then_else":
        return (yield from walker.branch(args[0], args[1:], pending))
    casts_pointer = name == "reinterpret" and node.dtype == args[0].dtype == "handle"
    if casts_pointer or _POINTERS.fullmatch(name):
        view = yield from _pointer(walker, name, args)
        return Computed(unknown_value(), walker.unique(), pointer=view)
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
    elif _MATRIX_CALLS.fullmatch(name):
        if not (yield from _matrix_call(walker, name, args)):
            yield from opaque(walker, name, args)
    elif not _NO_WORK.fullmatch(name):
        for pattern, operations, dtype in _DOT_PRODUCTS:
            if pattern.fullmatch(name):
                if operations == 3 and _is_all_ones(args[1]):  # it only adds up neighbours
                    operations, dtype = 1, "int8"
                walker.charge(pending, operations * node.lanes, Arithmetic(dtype, tensor_unit=True))
                return walker.varying((yield from walker.numbers(args, pending)))
        if "packed" in name and args and args[0].op == "string":
            name = args[0].tag
        return (yield from opaque(walker, name, args, pure=node.tag in _PURE))
    return walker.varying([])


def is_dot_product(name: str) -> bool:
    """Whether it is an intrinsic that adds up products, and takes two operations for each."""
    found = (operations for pattern, operations, _ in _DOT_PRODUCTS if pattern.fullmatch(name))
    return next(found, 1) % 2 == 0


def opaque(
    walker: Walker, name: str, args: Sequence[Node], *, pure: bool = False
) -> Step[Computed]:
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


def _atomic_add(walker: Walker, args: Sequence[Node]) -> Step[Computed]:
    pointer = yield from walker.pointer(args[0])
    yield from walker.numbers(args[1:2], walker.results)
    bits = bits_of(args[1].dtype) * args[1].lanes
    walker.charge(walker.results, args[1].lanes, Arithmetic(args[1].dtype))
    for writes in (False, True):
        walker.access(View(pointer.storage, pointer.base, bits), (), bits, writes=writes)
    return walker.varying([Computed(ZERO, walker.unique(), frozenset([pointer.storage]))])


def _reduce_across_threads(walker: Walker, args: Sequence[Node]) -> Step[None]:
    """Each thread combines its value once, as each trip of a serial reduction does."""
    reducer, size = walker.reducers[-1], args[0].tag
    # The combiner's left operands stand for this thread's values, and its right ones for those.
    for variable, value in zip(reducer.tag, (*args[1 : size + 1], *reducer.tag), strict=False):
        yield walker.visit(Node("bind", (variable, value)), walker.results)
    walker.program.reduces = True
    for combined, target in zip(reducer.args[1:], args[size + 2 :], strict=False):
        yield from _store_shared_result(walker, target, combined)


def _store_shared_result(walker: Walker, target: Node, own: Node) -> Step[None]:
    """The element that `target` loads gets a value made of this thread's `own` and of others'."""
    mixed = Node("call", (own,), "tvm_warp_shuffle", own.dtype, own.lanes)
    store = Node("store", (target.args[0], mixed, *target.args[1:]), False, own.dtype)
    yield walker.visit(store, walker.results)


def _matrix_call(walker: Walker, name: str, args: Sequence[Node]) -> Step[bool]:
    """Records the call. False if its form is not one that we know."""
    # A warp, or a warpgroup, shares one such call, so it counts for the first thread alone.
    outer = walker.scope
    threads = {s.kind: s for s in outer.loops if s.kind.startswith("threadIdx")}
    if "threadIdx.x" in threads:
        number = ZERO
        for _, scope in sorted(threads.items(), reverse=True):
            number = multiply(number, scope.trips) + (scope.counter.term if scope.counter else 0)
        sharing = 128 if name == "wgmma" else 64 if "mfma" in name else 32
        lane = apply("floormod", [number, Term(sharing)], {})
        walker.scope = walker.guard(truth(equal(lane, ZERO, {})))
    understood = yield from _warp_work(walker, name, args)
    walker.scope = outer
    if name == "wgmma":  # Every thread holds operands, and gets its part of the sums.
        yield from walker.numbers(args[4:], walker.indices)
        for register in args[3].args:
            yield from _store_shared_result(walker, register, register)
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
    elif name == "wgmma":
        sizes, sums, inputs = re.findall(r"\d+", args[0].tag), args[1].tag, args[2].tag
        _multiply(walker, tuple(map(int, sizes)), _long_type(inputs), _long_type(sums))
    elif name == "mma" or "mfma" in name:
        match = _MATRIX_SHAPE.fullmatch(str(args[0].tag) if name == "mma" else name)
        if match is None:
            return False
        groups = [group for group in match.groups() if group]
        sums, *sizes, inputs = (args[5].tag, *groups, args[3].tag) if name == "mma" else groups
        _multiply(walker, tuple(map(int, sizes)), _long_type(inputs), _long_type(sums))
    else:
        left = yield from walker.pointer(args[2])
        shape = (8, 8, 8) if "simdgroup" in name else walker.fragments.get(left.storage)
        if shape is None:
            return False
        _multiply(walker, shape, left.dtype, (yield from walker.pointer(args[0])).dtype)
    return True


def _multiply(walker: Walker, shape: tuple[int, ...], dtype: str, sum_dtype: str) -> None:
    walker.program.reduces = True
    walker.charge(walker.results, 2 * math.prod(shape), Arithmetic(dtype, True, sum_dtype or None))


def _long_type(short: str) -> str:
    special = {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "tf32": "float32", "b1": "int1"}
    kind = short.rstrip("0123456789")
    return special.get(short, _SHORT_TYPES.get(kind, kind) + short[len(kind) :])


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
