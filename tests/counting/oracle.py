"""A plain interpreter that executes small TIR and counts every operation and address.

It shares no code with the package: it takes the function from TVM's own pipeline, and runs it on
real values, one operation at a time.
"""

import functools
import math
import operator
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import tvm
import tvm_ffi

ARITHMETIC = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: a / b if isinstance(a, float) else math.trunc(a / b),
    "Mod": lambda a, b: int(math.fmod(a, b)),
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Min": min,
    "Max": max,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
}
FREE = {name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
FREE |= {"And": lambda a, b: a and b, "Or": lambda a, b: a or b}
MATH = {"exp": np.exp, "tanh": np.tanh, "sqrt": np.sqrt, "log": np.log, "erf": math.erf}
MATH |= {"exp2": np.exp2, "log2": np.log2, "sin": np.sin, "cos": np.cos, "pow": np.power}
MATH |= {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "rsqrt": lambda x: 1 / np.sqrt(x)}
PLAIN_CALLS = {"fabs": abs, "floor": np.floor, "ceil": np.ceil, "round": np.rint}
PLAIN_CALLS |= {"nearbyint": np.rint, "bitwise_and": operator.and_, "bitwise_or": operator.or_}
PLAIN_CALLS |= {"bitwise_xor": operator.xor}
PLAIN_CALLS |= {"shift_left": operator.lshift, "shift_right": operator.rshift}


def before_flattening(module, target="llvm"):
    """The functions of a module as a real build has them just before buffers are flattened."""
    found = {}

    @tvm.instrument.pass_instrument
    class Grab:
        def should_run(self, current, info):
            if info.name == "tirx.FlattenBuffer" and not found:
                found.update({name.name_hint: f for name, f in current.functions.items()})
            return not found

    if not isinstance(module, tvm.IRModule):
        module = tvm.IRModule({"main": module})
    module = tvm.tirx.transform.BindTarget(tvm.target.Target(target, host="llvm"))(module)
    with tvm.transform.PassContext(instruments=[Grab()]):
        tvm.tirx.get_tir_pipeline("default")[0](module)
    return found


class Cached:
    """One of TVM's nodes, whose fields are each fetched once: a fetch through the FFI is slow."""

    def __init__(self, node, known):
        self.class_name, self._node, self._known = type(node).__name__, node, known

    def __getattr__(self, name):
        setattr(self, name, cached(getattr(self._node, name, None), self._known))
        return getattr(self, name)

    def __str__(self):
        return str(self._node)


def cached(value, known):
    if isinstance(value, tvm_ffi.Array):
        return [cached(item, known) for item in value]
    if not isinstance(value, tvm_ffi.Object) or isinstance(value, str):
        return value
    if type(value).__name__ != "Var":
        return Cached(value, known)
    return known.setdefault(value, Cached(value, known))


@functools.lru_cache(1)
def lowered(func):
    return cached(before_flattening(func)["main"], {})


@dataclass
class Memory:
    shape: list
    bits: int
    is_global: bool
    cells: dict = field(default_factory=dict)
    read_first: set = field(default_factory=set)
    written: set = field(default_factory=set)


def statements_in(stmt):
    return stmt.seq or [stmt.body, stmt.then_case, stmt.else_case]


def stores_in(stmt, path=()):
    """Each store's buffer, and its path: the numbers of the statements that lead to it."""
    if stmt.class_name == "BufferStore":
        yield path, stmt.buffer
    for number, part in enumerate(statements_in(stmt)):
        if part is not None:
            yield from stores_in(part, (*path, number))


class Repeats:
    """Tells which evaluations are the same: one text, at the same values of the same loops."""

    def __init__(self, body):
        self.stores = list(stores_in(body))
        self.written_under = functools.cache(self.written_under)
        self.path = ()
        self.loops = {}
        """The value of each running loop, by its path."""
        self.meanings = {}
        """The form of each variable, and of each one-element buffer that stands for one."""
        self.seen, self.forms, self.texts = set(), {}, {}

    def written_under(self, path):
        return {buffer for at, buffer in self.stores if at[: len(path)] == path}

    def forget_what_is_written_here(self):
        for buffer in self.written_under(self.path):
            self.meanings.pop(buffer, None)

    def evaluate(self, expr):
        text, loops = self.form(expr)
        self.seen.add((text, frozenset((loop, self.loops[loop]) for loop in loops)))

    def form(self, expr):
        """A number for the text of an expression, and the loops that it depends on."""
        if (self.path, expr) not in self.forms:
            self.forms[self.path, expr] = self.read(expr)
        return self.forms[self.path, expr]

    def read(self, expr):
        kind, loops = expr.class_name, set()
        if kind == "Var":
            return self.meanings[expr]
        if kind == "Let":
            self.meanings[expr.var] = self.form(expr.value)
            return self.form(expr.body)
        if kind in ("IntImm", "FloatImm"):
            head, operands = expr.value, ()
        elif kind in ("BufferLoad", "TensorLoad"):
            buffer = expr.source if kind == "TensorLoad" else expr.buffer
            if buffer in self.meanings:
                return self.meanings[buffer]
            loops = {loop for loop in self.loops if buffer in self.written_under(loop)}
            before = sum(at < self.path and other is buffer for at, other in self.stores)
            head, operands = (hash(buffer), before, *sorted(loops)), expr.indices
        else:
            head = expr.op.name if kind == "Call" else kind
            operands = expr.args if kind == "Call" else Oracle.operation(kind, expr)[1]
        parts = [self.form(operand) for operand in operands]
        text = (head, str(expr.ty.dtype), *(number for number, _ in parts))
        return self.texts.setdefault(text, len(self.texts)), loops.union(*(on for _, on in parts))


class Oracle:
    """Runs a function with static shapes on seeded data: integers from 0 to 3, floats about 0.

    Or else runs any function on the `given` arrays and numbers.
    """

    def __init__(self, func, seed=0, given=None):
        func = lowered(func)
        self.stats, self.names, self.allocations = Counter(), {}, {}
        self.repeats, self.variables = Repeats(func.body), set()
        random = np.random.default_rng(seed)
        tensors = self.bind(func.params, given) if given else dict.fromkeys(func.params)
        self.arguments = [self.allocate(parameter) for parameter in tensors]
        for (parameter, data), memory in zip(tensors.items(), self.arguments, strict=True):
            size, floats = math.prod(memory.shape), "float" in str(parameter.ty.dtype)
            if data is None:
                data = random.uniform(-1, 1, size) if floats else random.integers(0, 4, size)
            memory.cells = dict(enumerate(data.ravel().tolist()))
        self.inputs = self.arrays()
        self.allocations = {}
        with np.errstate(all="ignore"):
            self.execute(func.body)

    def bind(self, params, given):
        """Gives the scalars and the sizes their values, and returns the tensors."""
        tensors = {p: v for p, v in zip(params, given, strict=True) if isinstance(v, np.ndarray)}
        for parameter, value in zip(params, given, strict=True):
            pairs = [(parameter, value)]
            if parameter in tensors:
                pairs = zip(parameter.ty.shape, value.shape, strict=True)
            for variable, number in pairs:
                if variable.class_name == "Var":
                    self.names[variable] = (number, False)
                    self.repeats.meanings[variable] = (hash(variable), set())
                elif variable.class_name == "Add" and variable.a not in self.names:
                    self.names[variable.a] = (number - variable.b.value, False)
                    self.repeats.meanings[variable.a] = (hash(variable.a), set())
        return tensors

    def arrays(self):
        return [np.array(list(m.cells.values())).reshape(m.shape) for m in self.arguments]

    def counts(self):
        sides = [(len(s), m.bits) for m in self.arguments for s in (m.read_first, m.written)]
        return {
            **{name: self.stats[name] for name in ("flops", "special_ops", "int_ops")},
            "useful_ops": len(self.repeats.seen),
            "bytes": sum(math.ceil(elements * bits / 8) for elements, bits in sides),
            "scratch_bytes": sum(self.allocations.values()),
            "accessed_bytes": math.ceil(self.stats["bits"] / 8),
        }

    def allocate(self, buffer):
        shape = [self.index(extent) for extent in buffer.ty.shape]
        width = re.search(r"\d+", str(buffer.ty.dtype))
        memory = Memory(shape, int(width[0]) if width else 8, buffer.ty.storage_scope == "global")
        if memory.is_global:
            size = math.ceil(math.prod(shape) * memory.bits / 8)
            self.allocations[buffer] = max(size, self.allocations.get(buffer, 0))
        self.names[buffer] = memory
        return memory

    def execute(self, stmt):
        kind, repeats = stmt.class_name, self.repeats
        if kind == "SeqStmt":
            for number in range(len(stmt.seq)):
                self.enter(stmt, number)
        elif kind == "For":
            start = self.index(stmt.min)
            self.repeat(stmt.loop_var, range(start, start + self.index(stmt.extent)), stmt)
        elif kind == "AttrStmt" and stmt.attr_key in ("thread_extent", "virtual_thread"):
            self.repeat(stmt.node.var, range(self.index(stmt.value)), stmt)
        elif kind == "AttrStmt":
            self.enter(stmt, 0)
        elif kind == "IfThenElse":
            self.enter(stmt, 1 if self.value(stmt.condition)[0] else 2)
            repeats.forget_what_is_written_here()
        elif kind == "BufferStore":
            value = self.value(stmt.value)[0]
            memory, address = self.locate(stmt.buffer, stmt.indices)
            memory.cells[address] = value
            memory.written.add(address)
            if stmt.buffer in self.variables:
                repeats.meanings[stmt.buffer] = repeats.form(stmt.value)
        elif kind == "AllocBuffer":
            shape = self.allocate(stmt.buffer).shape
            if math.prod(shape) == 1 and "shared" not in stmt.buffer.ty.storage_scope:
                self.variables.add(stmt.buffer)
        elif kind == "Bind":
            self.names[stmt.var] = self.value(stmt.value)
            repeats.meanings[stmt.var] = repeats.form(stmt.value)
        else:
            assert kind == "Evaluate", kind
            self.value(stmt.value)

    def enter(self, stmt, number):
        path = self.repeats.path
        if (part := statements_in(stmt)[number]) is not None:
            self.repeats.path = (*path, number)
            self.execute(part)
            self.repeats.path = path

    def repeat(self, variable, values, loop):
        repeats, path = self.repeats, self.repeats.path
        for value in values:
            self.names[variable] = (value, False)
            repeats.loops[path], repeats.meanings[variable] = value, (path, {path})
            repeats.forget_what_is_written_here()
            self.enter(loop, 0)
        repeats.forget_what_is_written_here()
        repeats.loops.pop(path, None)

    def locate(self, buffer, indices):
        memory, address = self.names[buffer], 0
        for index, extent in zip(indices, memory.shape, strict=True):
            address = address * extent + self.index(index)
        self.stats["bits"] += memory.bits * memory.is_global
        return memory, address

    def index(self, expr):
        return self.value(expr, counted=False)[0]

    def value(self, expr, counted=True):
        """The value, and whether it comes from memory."""
        kind = expr.class_name
        if kind in ("IntImm", "FloatImm"):
            return expr.value, False
        if kind == "Var":
            return self.names[expr]
        if kind in ("BufferLoad", "TensorLoad"):
            buffer = expr.source if kind == "TensorLoad" else expr.buffer
            memory, address = self.locate(buffer, expr.indices)
            if address not in memory.written and 0 <= address < math.prod(memory.shape):
                memory.read_first.add(address)
            return memory.cells.get(address, 0), True
        if kind == "Let":
            self.names[expr.var] = self.value(expr.value, counted)
            self.repeats.form(expr)
            return self.value(expr.body, counted)
        name = expr.op.name.split(".")[-1] if kind == "Call" else kind
        if name == "if_then_else":
            condition, loaded = self.value(expr.args[0], counted)
            value, arm_loaded = self.value(expr.args[1 if condition else 2], counted)
            return value, loaded or arm_loaded
        function, operands = self.operation(name, expr)
        values, loaded = zip(*(self.value(operand, counted) for operand in operands), strict=True)
        dtype = str(expr.ty.dtype)
        if counted and any(name in table for table in (ARITHMETIC, MATH, PLAIN_CALLS)):
            self.stats["flops"] += "float" in dtype
            self.stats["special_ops"] += name in MATH
            self.stats["int_ops"] += "int" in dtype and any(loaded)
            if "float" in dtype or ("int" in dtype and any(loaded)):
                self.repeats.evaluate(expr)
        if "float" not in dtype:
            return int(function(*values)), any(loaded)
        result = function(*(np.float64(v) for v in values))
        return float(np.float32(result)), any(loaded)

    @staticmethod
    def operation(name, expr):
        if name == "Select":
            return (lambda c, a, b: a if c else b), (
                expr.condition,
                expr.true_value,
                expr.false_value,
            )
        if name == "Cast":
            return (bool if str(expr.ty.dtype) == "bool" else lambda x: x), (expr.value,)
        if name == "Not":
            return operator.not_, (expr.a,)
        if name in ARITHMETIC or name in FREE:
            return ARITHMETIC.get(name) or FREE[name], (expr.a, expr.b)
        return MATH.get(name) or PLAIN_CALLS[name], expr.args


def assert_agrees(work, func, seeds=(0,)):
    """An exact count equals the oracle's, and a bound is not under it. Returns the last oracle."""
    assert work.quality != "unknown", work.reason
    for seed in seeds:
        oracle = Oracle(func, seed)
        expected = oracle.counts()
        found = {name: getattr(work, name) for name in expected}
        if work.quality == "exact":
            assert found == expected, f"{found} != {expected}\n{func.script()}"
        else:
            under = {name for name in expected if found[name] < expected[name]}
            assert not under, f"{found} < {expected}\n{func.script()}"
    return oracle
