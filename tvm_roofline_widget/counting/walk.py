"""Walks a kernel once, with its shapes symbolic, and records what it executes."""

from collections.abc import Callable, Sequence

from ..core.work import is_float
from ..tvm_glue.tir_nodes import Function, Layout, Node, Step, run
from .calls import CallWalker
from .expressions import NOTHING
from .products import product_in
from .program import Computed, PendingOps, Program, Storage, View, compact_strides
from .sets.algebra import apply, multiply
from .sets.terms import ONE, ZERO, Term, unknown_value


class Walker(CallWalker):
    """Reads a function's parameters when made, and its body in `walk`."""

    def __init__(
        self, function: Function, sibling: Callable[[str], Function | None] = lambda name: None
    ) -> None:
        super().__init__()
        self.function, self._sibling = function, sibling
        self._reducers: list[Node] = []
        self._calling: list[str] = []
        views = (self._parameter(node, at) for at, node in enumerate(function.parameters))
        self.parameter_views = {at: view for at, view in enumerate(views) if view}
        """Those of the parameters that are no scalars, by position."""

    def walk(self) -> Program:
        run(self._body(self.function.body))
        return self.finish()

    def _parameter(self, node: Node, number: int) -> View | None:
        if node.op == "var":
            self.term(node)
            return None
        if node.op == "pointer":
            view = View(Storage(node.tag, "global", number))
        else:
            layout: Layout = node.tag
            shape = tuple(map(self.term, layout.shape))
            # The tensors that we are told of are compact, and start at their pointers.
            implied = zip(
                (layout.offset, *layout.strides), (ZERO, *compact_strides(shape)), strict=False
            )
            for symbol, term in implied:
                known = (*self.symbols, *self._variables, *self.function.parameters)
                if symbol.op == "var" and symbol not in known:
                    self.define(symbol, term)
            view = run(self._view(node, View(Storage(layout.name, layout.scope, number))))
            if view.strides == compact_strides(shape) and view.offset == ZERO:
                view.storage.bits = _size(view)
        self._views[node] = view
        return view

    def execute(self, node: Node, pending: PendingOps) -> Step[Computed]:
        op, args = node.op, node.args
        if op in ("call", "invoke"):
            return (yield from self._call(node, pending))
        if op == "store":
            yield from self._store(node)
        elif op in ("for", "while"):
            yield from self._loop(node)
        elif op == "if":
            yield from self.branch(args[0], args[1:], self.results)
        elif op == "allocate":
            yield from self._allocate(node)
        elif op == "declare":
            yield from self._bind(*args)
        elif op == "reducer":
            self._reducers.append(node)
            yield self.visit(args[0], self.results)
            self._reducers.pop()
        elif op in ("seq", "evaluate", "jump", "return", "string"):
            for part in args:
                yield self.visit(part, self.results)
            if op in ("jump", "return"):
                self.program.jumps.append(self.scope)
        else:
            self.program.opaque = self.program.unreadable = True
            self.give_up(f"it holds a node that is not understood: {node.tag}")
            return self.varying([])
        return NOTHING

    def _store(self, node: Node) -> Step[None]:
        view = self.view_of(node.args[0])
        storage = view.storage
        (value,) = yield from self.numbers(node.args[1:2], self._scalars.get(storage, self.results))
        index = yield from self.terms(node.args[2:])
        if storage in value.sources and storage.version:  # it builds on what it stored before
            inner = self.scope.loops[storage.level :]
            self.program.reduces |= any(loop.trips != ONE for loop in inner)
        self._move(node, view, index)
        if storage.parameter is None and not is_float(view.dtype):
            self.program.integer_stores.append((self.scope, storage, value.term))
        if product := product_in(node, self.scope, storage, self._indices, self._values):
            self.program.products.append(product)
        if storage in self._scalars:
            self._held[storage], self._values[node.args[0]] = value, node.args[1]

    def _allocate(self, node: Node) -> Step[None]:
        (buffer,) = node.args
        storage = Storage(buffer.tag.name, buffer.tag.scope, level=len(self.scope.loops))
        view = self._views[buffer] = yield from self._view(buffer, View(storage))
        if storage.is_global:
            self.program.scratch[node] = (self.scope, _size(view))
        is_scalar = buffer.lanes == 1 and set(view.shape) <= {ONE}
        if is_scalar and not storage.scope.startswith("shared"):
            self._scalars[storage] = self.new_pending()
            self._dtypes[storage] = buffer.dtype

    def _loop(self, node: Node) -> Step[None]:
        outer = self.scope
        changes = frozenset(self._views[n].storage for n in node.tag.changes if n in self._views)
        if node.op == "while":
            self.give_up("it has a while loop, whose number of trips is not known")
            self.scope = self.loop("while", unknown_value(), "serial")
        else:
            start, extent, step = yield from self.terms(node.args[1:4])
            trips = apply("floordiv", [extent + step - 1, step], {})
            self.scope = self.loop(node.args[0].tag, trips, node.tag.kind)
            self.define(node.args[0], start + multiply(self.scope.position, step))
        self.scope.changes = changes
        kept = {storage: value for storage, value in self._held.items() if storage not in changes}
        self._held = dict(kept)
        for part in node.args if node.op == "while" else node.args[4:]:
            yield self.visit(part, self.results)
        self.scope, self._held = outer, kept

    def _call(self, node: Node, pending: PendingOps) -> Step[Computed]:
        name, args = node.tag, node.args
        is_extern = name in ("call_extern", "call_pure_extern") and args[0].op == "string"
        if is_extern:
            name, args = args[0].tag, args[1:]
        if node.op == "invoke" or (is_extern and self._sibling(name)):
            return (yield from self._invoke(name, args))
        if name != "tvm_thread_allreduce" or not self._reducers:
            return (yield from self.call(node, name, args, pending))
        # Each thread combines its value once, as each trip of a serial reduction does.
        reducer, size = self._reducers[-1], args[0].tag
        # The combiner's left operands stand for this thread's values, and its right ones for those.
        for variable, value in zip(reducer.tag, (*args[1 : size + 1], *reducer.tag), strict=False):
            yield from self._bind(variable, value)
        self.program.reduces = True
        for combined, target in zip(reducer.args[1:], args[size + 2 :], strict=False):
            yield from self.store_across_threads(target, combined)
        return self.varying([])

    def _invoke(self, name: str, arguments: Sequence[Node]) -> Step[Computed]:
        """Walk another PrimFunc as if its body stood here."""
        callee = self._sibling(name)
        if callee is None or name in self._calling or len(callee.parameters) != len(arguments):
            return (yield from self.opaque(name, arguments))
        for parameter, argument in zip(callee.parameters, arguments, strict=True):
            yield from self._bind(parameter, argument)
        self._calling.append(name)
        value: Computed = yield self._body(callee.body)
        self._calling.pop()
        return value

    def _body(self, body: Node) -> Step[Computed]:
        """Walk a function's body. A return among its outermost statements ends it."""
        for statement in body.args if body.op == "seq" else [body]:
            if statement.op == "return":
                (value,) = yield from self.numbers(statement.args, self.results)
                return self.varying([value]) if self.program.jumps else value
            yield self.visit(statement, self.results)
        return self.varying([])


def _size(view: View) -> Term:
    """The bits from a buffer's first element to its last, or to the end of the padding after it."""
    if not view.shape:
        return Term(view.bits)
    return multiply(view.shape[0], view.strides[0]) * view.bits
