"""Walks expressions: what each is worth, and which operations and loads it takes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..core.work import bits_of, is_float
from ..tvm_glue.tir_nodes import Layout, Node, Step, operands_of, run
from .arithmetic import COSTS, DIVISIONS, MATH_FUNCTIONS, constant, result_of
from .program import (
    Arithmetic,
    Computed,
    Expression,
    Index,
    PendingOps,
    ProgramBuilder,
    Storage,
    View,
    compact_strides,
)
from .sets.algebra import multiply, negate, truth
from .sets.terms import ZERO, Term, Var, unknown_value

NOTHING = Computed(ZERO, Expression())


class ExpressionWalker(ProgramBuilder, ABC):
    def __init__(self) -> None:
        super().__init__()
        self.symbols: dict[Node, Var] = {}
        """Scalar parameters, and the variables in the parameters' shapes."""
        self._views: dict[Node, View] = {}
        self._variables: dict[Node, tuple[Computed, PendingOps]] = {}
        # TVMScript turns `x = ...` into a buffer of one element. We follow it like a variable.
        self._scalars: dict[Storage, PendingOps] = {}
        self._held: dict[Storage, Computed] = {}
        self._dtypes: dict[Storage, str] = {}
        self._indices: dict[Node, Index] = {}
        """Of each load and store."""
        self._values: dict[Node, Node] = {}
        """The latest of each variable, and of each buffer that is followed like one."""

    @abstractmethod
    def execute(self, node: Node, pending: PendingOps) -> Step[Computed]:
        """Records a call or a statement."""

    def term(self, node: Node) -> Term:
        return run(self.visit(node, self.indices)).term

    def terms(self, nodes: Sequence[Node]) -> Step[tuple[Term, ...]]:
        """The values of expressions that serve as indices."""
        return tuple(value.term for value in (yield from self.numbers(nodes, self.indices)))

    def numbers(self, nodes: Sequence[Node], pending: PendingOps) -> Step[list[Computed]]:
        values = []
        for node in nodes:
            value = yield self.visit(node, pending)
            if value.pointer is not None:
                value.pointer.storage.escapes = True
                value.pointer.storage.version += 1
                self.give_up("it computes with a pointer")
            values.append(value)
        return values

    def pointer(self, node: Node) -> Step[View]:
        value: Computed = yield self.visit(node, self.indices)
        if value.pointer is None:
            self.program.opaque = True
            self.give_up("it uses a pointer that cannot be traced to a buffer")
            return View(Storage("?", "unknown"))
        return value.pointer

    def visit(self, node: Node, pending: PendingOps) -> Step[Computed]:
        """Records an expression or a statement. Its operations go to `pending`."""
        op, args = node.op, node.args
        if node.lanes != 1:
            self.scope.lanes = max(self.scope.lanes, node.lanes)
            if node.lanes == 0:
                self.give_up("its vectors have a length that only the hardware knows")
        if op == "const":
            return Computed(constant(node.tag, node.dtype), self.expression((node.tag, node.dtype)))
        if op == "var":
            return self._variable(node, pending)
        if op in COSTS:
            return (yield from self.operate(op, node, pending))
        if op == "load":
            return (yield from self._load(node, pending))
        if op in ("buffer", "pointer"):
            view = self.view_of(node)
            self._held.pop(view.storage, None)
            if view.storage in self._scalars:
                self.results.feeds_on.add(self._scalars.pop(view.storage))
            return Computed(unknown_value(), self.unique(), pointer=view)
        if op in ("ramp", "broadcast"):
            base, *stride = yield from self.numbers(args, pending)
            if not stride:
                return base
            term = base.term + multiply(stride[0].term, self.lane(max(node.lanes, 1)))
            expression = self.expression((op, node.lanes), [base, *stride])
            return Computed(term, expression, base.sources | stride[0].sources)
        if op in ("let", "bind"):
            yield from self._bind(args[0], args[1])
            return (yield self.visit(args[2], pending)) if op == "let" else NOTHING
        return (yield from self.execute(node, pending))

    def _variable(self, node: Node, pending: PendingOps) -> Computed:
        if node in self._variables:
            value, own = self._variables[node]
            pending.feeds_on.add(own)
            return value
        if node not in self.symbols:
            self.symbols[node] = Var(node.tag)
        return Computed(self.symbols[node].term, self.expression(node))

    def define(self, variable: Node, term: Term) -> None:
        """Gives a value that takes no arithmetic to a size, or to a loop's variable."""
        loops = [loop for loop in self.scope.loops if loop.counter in term.free]
        value = Computed(term, self.expression((variable, term), loops=loops))
        self._variables[variable] = (value, self.new_pending())

    def _bind(self, variable: Node, expression: Node) -> Step[None]:
        if variable.op == "var":
            pending = self.new_pending()
            (value,) = yield from self.numbers([expression], pending)
            self._variables[variable], self._values[variable] = (value, pending), expression
            return
        pointer = yield from self.pointer(expression)
        if variable.op == "buffer":
            if expression.op == "buffer":  # a buffer passed whole brings its shape along
                for symbol, term in zip(variable.tag.shape, pointer.shape, strict=False):
                    if symbol.op == "var":
                        self.define(symbol, term)
            pointer = yield from self._view(variable, pointer)
        self._views[variable] = pointer

    def _view(self, buffer: Node, pointer: View) -> Step[View]:
        layout: Layout = buffer.tag
        shape = yield from self.terms(layout.shape)
        strides = (yield from self.terms(layout.strides)) or compact_strides(shape)
        (offset,) = yield from self.terms([layout.offset])
        bits = bits_of(buffer.dtype) * buffer.lanes
        return View(pointer.storage, pointer.base, bits, shape, strides, offset, buffer.dtype)

    def view_of(self, buffer: Node) -> View:
        if buffer not in self._views:
            self.program.unreadable = True
            self.give_up("it uses a buffer or pointer that it never declares")
            nowhere = View(Storage("?", "unknown"))
            self._views[buffer] = (
                run(self._view(buffer, nowhere)) if buffer.op == "buffer" else nowhere
            )
        return self._views[buffer]

    def operate(self, op: str, node: Node, pending: PendingOps) -> Step[Computed]:
        operands = yield from self.numbers(node.args, pending)
        sources = frozenset[Storage]().union(*(operand.sources for operand in operands))
        term = result_of(op, node, [operand.term for operand in operands])
        if op in DIVISIONS and not is_float(node.dtype) and operands[1].term.parts:
            self.program.divisors.append((self.scope, operands[1].term))
        # A shuffle's lane numbers are not among its operands.
        form = node if op == "shuffle" else (op, node.dtype, node.lanes)
        expression = self.expression(form, operands)
        if COSTS[op] and (sources or is_float(node.dtype)):
            is_math = op in MATH_FUNCTIONS and is_float(node.dtype)
            self.scope.math.update([op] if is_math else ())
            amount = COSTS[op] * node.lanes
            self.charge(pending, amount, Arithmetic(node.dtype), expression, is_math=is_math)
        return Computed(term, expression, sources)

    def _load(self, node: Node, pending: PendingOps) -> Step[Computed]:
        view = self.view_of(node.args[0])
        index = yield from self.numbers(node.args[1:], self.indices)
        self._move(node, view, tuple(value.term for value in index))
        if view.storage in self._scalars:
            pending.feeds_on.add(self._scalars[view.storage])
        return self._held.get(view.storage) or self.loaded(view, index)

    def _move(self, node: Node, view: View, index: tuple[Term, ...]) -> None:
        outer, self._indices[node] = self.scope, index
        if index and index[-1].data and (lanes := node.args[-1].lanes) > 1:
            index = (*index[:-1], index[-1] + unknown_value(self.lane(lanes)))
        if node.tag:  # some lanes are masked off
            self.scope = self.guard(truth(unknown_value()))
        self.access(view, index, bits_of(node.dtype) * node.lanes, writes=node.op == "store")
        self.scope = outer

    def branch(self, condition: Node, arms: Sequence[Node], pending: PendingOps) -> Step[Computed]:
        (test,) = yield from self.numbers([condition], pending)
        outer, before = self.scope, self._held
        values, held = [], []
        first = self.guard(truth(test.term))
        second = self.guard(negate(truth(test.term)), otherwise=first)
        for scope, arm in zip((first, second), arms, strict=True):
            self.scope, self._held = scope, dict(before)
            values += yield from self.numbers([arm], pending)
            held.append(self._held)
        self.scope = outer
        if arms[0].op == "load" and arms[1].is_constant(0) and not self.program.reduces:
            self.program.dilation = max(self.program.dilation, _period(condition))

        def either(a: Computed, b: Computed, dtype: str, expression: Expression) -> Computed:
            if (a.term, a.sources) == (b.term, b.sources):
                return a._replace(expression=expression)
            term = result_of("select", Node("select", dtype=dtype), [test.term, a.term, b.term])
            return Computed(term, expression, test.sources | a.sources | b.sources)

        self._held = {storage: a for storage, a in held[0].items() if storage in held[1]}
        for storage, a in self._held.items():
            if (b := held[1][storage]) is not a:
                self._held[storage] = either(a, b, self._dtypes[storage], self.unique())
        return either(values[0], values[1], arms[0].dtype, self.expression("if", [test, *values]))


def _period(condition: Node) -> int:
    """At one point in how many a condition holds: 6 for `i % 2 == 0 and j % 3 == 0`."""
    period = 1
    for part in operands_of("and", condition):
        if part.op == "eq" and part.args[0].op in ("mod", "floormod"):
            divisor, remainder = part.args[0].args[1], part.args[1]
            period *= abs(divisor.tag) if divisor.op == remainder.op == "const" else 1
    return period
