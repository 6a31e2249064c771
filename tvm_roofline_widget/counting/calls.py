"""Walks calls: math functions, pointers, dot products, tensor cores, and the opaque rest."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from ..core.work import bits_of
from ..tvm_glue.tir_nodes import Node, Step
from . import intrinsics
from .expressions import ExpressionWalker
from .intrinsics import DOT_PRODUCTS, MATRIX_CALLS, MatrixCall, long_type, row_of
from .program import Arithmetic, Computed, PendingOps, View
from .sets.algebra import apply, equal, multiply, truth
from .sets.terms import ONE, ZERO, Term, unknown_value


class CallWalker(ExpressionWalker):
    def call(
        self, node: Node, name: str, args: tuple[Node, ...], pending: PendingOps
    ) -> Step[Computed]:
        """Record a call to anything but a PrimFunc."""
        if name == "if_then_else":
            return (yield from self.branch(args[0], args[1:], pending))
        casts_pointer = name == "reinterpret" and node.dtype == args[0].dtype == "handle"
        if casts_pointer or intrinsics.POINTERS.fullmatch(name):
            view = yield from self._address(name, args)
            return Computed(unknown_value(), self.unique(), pointer=view)
        if (op := intrinsics.operator_of(name)) and all(arg.dtype != "handle" for arg in args):
            return (yield from self.operate(op, replace(node, args=args), pending))
        if name in intrinsics.TRANSPARENT:
            return (yield self.visit(args[0], pending))  # type: ignore[no-any-return]
        if name in ("masked_load", "masked_store") and args[0].op == "buffer":
            moved = args[1] if name == "masked_store" else node
            plain = Node(name.removeprefix("masked_"), args[:-1], True, moved.dtype, moved.lanes)
            return (yield self.visit(plain, pending))  # type: ignore[no-any-return]
        if intrinsics.SHUFFLES.fullmatch(name):
            return self.varying((yield from self.numbers(args, pending)))
        if name == "atomic_add":
            return (yield from self._atomic_add(*args[:2]))
        if dot := row_of(name, DOT_PRODUCTS):
            factor = args[1] if dot.operations == 3 else node
            if factor.op == "broadcast" and factor.args[0].is_constant(1):  # It only adds up.
                dot = dot._replace(dtype="int8", operations=1)
            self.charge(pending, dot.operations * node.lanes, Arithmetic(dot.dtype, True))
            return self.varying((yield from self.numbers(args, pending)))
        if name in intrinsics.JUMPS:
            self.program.jumps.append(self.scope)
        elif matrix := row_of(name, MATRIX_CALLS):
            yield from self._matrix_call(matrix, name, args)
        elif not intrinsics.does_no_work(name):
            if "packed" in name and args and args[0].op == "string":
                name = args[0].tag
            if intrinsics.SORTS.fullmatch(name):
                return (yield from self._sort(name, args[1:]))
            return (yield from self.opaque(name, args, pure=node.tag in intrinsics.PURE))
        return self.varying([])

    def opaque(self, name: str, args: Sequence[Node], *, pure: bool = False) -> Step[Computed]:
        self.give_up(f"it calls {name}, which cannot be seen into")
        self.program.opaque |= not pure
        return self.varying((yield from self.numbers(args, self.results)))

    def _sort(self, name: str, args: Sequence[Node]) -> Step[Computed]:
        """Its work is unknown, but it only reads its first tensor and writes the others."""
        self.give_up(f"it calls {name}, which cannot be seen into")
        tensors = [arg for arg in args if arg.op == "call" and arg.tag == "tvm_stack_make_array"]
        self.program.opaque |= not tensors
        for at, tensor in enumerate(tensors):
            view = yield from self.pointer(tensor.args[0])
            anywhere = View(view.storage, view.base + unknown_value(), view.bits, dtype=view.dtype)
            self.access(anywhere, (), view.bits, writes=at > 0)
        return self.varying([])

    def store_across_threads(self, target: Node, own: Node) -> Step[None]:
        """Give the element that `target` loads a value made of this thread's `own` and others'."""
        mixed = Node("call", (own,), "tvm_warp_shuffle", own.dtype, own.lanes)
        store = Node("store", (target.args[0], mixed, *target.indices), False, own.dtype)
        yield self.visit(store, self.results)

    def _address(self, name: str, args: Sequence[Node]) -> Step[View]:
        if name == "address_of" and args[0].op == "load":
            view = yield from self.pointer(args[0].args[0])
            index = yield from self.terms(args[0].indices)
            return View(view.storage, view.address(index), view.bits, dtype=view.dtype)
        if name == "tvm_access_ptr":
            view, bits = (yield from self.pointer(args[1])), bits_of(args[0].dtype) * args[0].lanes
            (offset,) = yield from self.terms(args[2:3])
            return View(view.storage, view.base + offset * bits, bits, dtype=args[0].dtype)
        view = yield from self.pointer(args[0])
        (offset,) = (yield from self.terms(args[1:2])) or (ZERO,)
        start = view.offset * view.bits if name == "address_of" else offset * 8
        return View(view.storage, view.base + start, view.bits, dtype=view.dtype)

    def _atomic_add(self, address: Node, value: Node) -> Step[Computed]:
        pointer = yield from self.pointer(address)
        yield from self.numbers([value], self.results)
        bits = bits_of(value.dtype) * value.lanes
        self.charge(self.results, value.lanes, Arithmetic(value.dtype))
        for writes in (False, True):
            self.access(View(pointer.storage, pointer.base, bits), (), bits, writes=writes)
        return self.varying([Computed(ZERO, self.unique(), frozenset([pointer.storage]))])

    def _matrix_call(self, call: MatrixCall, name: str, args: Sequence[Node]) -> Step[None]:
        """Record a call that a warp, or a warpgroup, shares: it counts for the first thread."""
        outer = self.scope
        threads = {s.kind: s for s in outer.loops if s.kind.startswith("threadIdx")}
        if "threadIdx.x" in threads:
            number = ZERO
            for _, scope in sorted(threads.items(), reverse=True):
                number = multiply(number, scope.trips) + scope.position
            lane = apply("floormod", [number, Term(call.threads)], {})
            self.scope = self.guard(truth(equal(lane, ZERO, {})))
        record = self._multiply_tiles if call.action == "multiply" else self._move_tile
        understood = yield from record(call, name, args)
        self.scope = outer
        if not understood:
            yield from self.opaque(name, args)
        elif name == "wgmma":  # Every thread holds operands, and gets its part of the sums.
            yield from self.numbers(args[4:], self.indices)
            for register in args[3].args:
                yield from self.store_across_threads(register, register)

    def _multiply_tiles(self, call: MatrixCall, name: str, args: Sequence[Node]) -> Step[bool]:
        if call.form:
            text = " ".join([name, *(arg.tag for arg in args if arg.op == "string")])
            if not (form := re.match(call.form, text)):
                return False
            shape: Sequence[int] = [int(form[size]) for size in "mnk"]
            inputs, sums = long_type(form["inputs"]), long_type(form["sums"])
        else:
            left = yield from self.pointer(args[2])
            if not (shape := call.shape or left.storage.fragment):
                return False
            inputs, sums = left.dtype, (yield from self.pointer(args[0])).dtype
        self.program.reduces = True
        self.charge(self.results, 2 * math.prod(shape), Arithmetic(inputs, True, sums or None))
        return True

    def _move_tile(self, call: MatrixCall, _name: str, args: Sequence[Node]) -> Step[bool]:
        tile = tuple(args[at].tag for at in call.sizes)
        if len(tile) == 3:
            fragment = (yield from self.pointer(args[0])).storage
            m, n, k = fragment.fragment = tile
            tile = {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(fragment.scope, (m, n))
        if call.action == "fill":
            return True
        pointer = yield from self.pointer(args[call.address])
        if call.stride is None:
            return not pointer.storage.is_global
        tile = tile[::-1] if args[-1].tag == "col_major" else tile
        strides = (*(yield from self.terms([args[call.stride]])), ONE)
        view = replace(pointer, shape=tuple(map(Term, tile)), strides=strides, offset=ZERO)
        rows = self.loop("row", view.shape[0], "lanes")
        columns = self.loop("column", view.shape[1], "lanes", rows)
        index, bits = (rows.position, columns.position), math.prod(tile) * view.bits
        self.access(view, index, bits, writes=call.action == "store", tile=columns)
        return True
