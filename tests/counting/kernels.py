"""Ways to write test kernels: TVMScript as text, and seeded random ones."""

import contextlib
import re
import textwrap
from unittest import mock

import numpy as np
import pytest
import tvm
from tvm import te, topi
from tvm.script import ir as I
from tvm.script import tirx as T

from tests.counting.oracle import before_flattening
from tvm_roofline_widget.core.work import TensorSpec
from tvm_roofline_widget.counting.analysis import KernelAnalysis
from tvm_roofline_widget.counting.signature import bind_arguments


def parse(source):
    # `T.prim_func` reads the source of every frame on the stack, and for text needs none of it.
    with mock.patch("inspect.stack", return_value=[]):
        return tvm.script.from_source(textwrap.dedent(source), {"T": T, "I": I})


def kernel(body, **parameters):
    """A PrimFunc. A parameter is a float32 shape, a (shape, dtype) pair, or a scalar's dtype.

    The sizes "n" and "m" are symbolic.
    """
    head, lines, declared = [], [], set()
    for name, kind in parameters.items():
        if isinstance(kind, str):
            head.append(f"{name}: T.{kind}")
            continue
        shape, dtype = kind if kind and isinstance(kind[0], tuple) else (kind, "float32")
        sizes = "".join(f"{size}, " for size in shape)
        declared |= {symbol for symbol in "nm" if symbol in sizes and symbol not in parameters}
        head.append(f"{name}_: T.handle")
        lines.append(f'{name} = T.match_buffer({name}_, ({sizes}), "{dtype}")')
    lines = [*(f"{symbol} = T.int32()" for symbol in sorted(declared)), *lines]
    text = textwrap.indent("\n".join([*lines, textwrap.dedent(body)]), "    ")
    return parse(f"@T.prim_func(s_tir=True)\ndef main({', '.join(head)}):\n{text}\n")


def analyse(func, **sizes):
    """The work and the traits of one call, by the route that a profile takes."""
    functions = before_flattening(func)
    main = functions["main"]
    return KernelAnalysis(main, functions).evaluate(bind_arguments(main, **sizes))


def count_with_tables(func, given):
    """The work of a call on these arrays and numbers, whose small integer tensors are read."""
    functions = before_flattening(func)
    analysis = KernelAnalysis(functions["main"], functions)
    specs = [TensorSpec(str(v.dtype), v.shape) if isinstance(v, np.ndarray) else v for v in given]
    tables = tuple((at, given[at].tobytes()) for at in sorted(analysis.tables))
    return analysis.evaluate(specs, tables).work


def matmul(n, m=None, k=None, dtype="float32", out=None):
    sizes = [n if size is None else size for size in (n, m, k)]
    # TVM lets the extent of a fused int32 loop overflow.
    n, m, k = (T.int64(size) if isinstance(size, int) else size for size in sizes)
    out = out or dtype
    a, b = te.placeholder((n, k), dtype, "A"), te.placeholder((k, m), dtype, "B")
    r = te.reduce_axis((0, k), "k")
    c = te.compute((n, m), lambda i, j: te.sum(a[i, r].astype(out) * b[r, j].astype(out), r), "C")
    return te.create_prim_func([a, b, c])


def _over_a_window(length, statement):
    a, b = (tvm.tirx.decl_buffer((n,), "float32") for n in (length + 8, 8))
    i = tvm.tirx.Var("i", "int32")
    body = statement(b, i, [a[i + k] for k in range(length)])
    return tvm.tirx.PrimFunc([a, b], tvm.tirx.For(i, 0, 8, tvm.tirx.ForKind.SERIAL, body))


def long_sum(length):
    """B[i] = A[i] + A[i + 1] + ..., for 8 values of i."""
    return _over_a_window(length, lambda b, i, xs: tvm.tirx.BufferStore(b, sum(xs[1:], xs[0]), [i]))


def long_body(length):
    """B[i] += A[i]; B[i] += A[i + 1]; ..., for 8 values of i."""

    def unrolled(b, i, loads):
        return tvm.tirx.SeqStmt([tvm.tirx.BufferStore(b, b[i] + x, [i]) for x in loads])

    return _over_a_window(length, unrolled)


def from_tensor(result):
    """The PrimFunc that computes a tensor from its placeholders."""
    results = list(result) if isinstance(result, list | tuple) else [result]
    inputs, queue = [], list(results)
    for tensor in queue:
        if not isinstance(tensor.op, te.PlaceholderOp):
            queue.extend(tensor.op.input_tensors)
        elif not any(tensor.same_as(seen) for seen in inputs):
            inputs.append(tensor)
    return te.create_prim_func([*inputs, *results])


def seeds(count):
    """For a long sweep, of which the first few show the same on an older TVM."""
    return [pytest.param(n, marks=[pytest.mark.latest_only] * (n >= 6)) for n in range(count)]


def random_operator(random):
    def size(most=7):
        return random.randint(2, most)

    def data(*shape, dtype="float32"):
        return te.placeholder(shape, dtype)

    a, b, c = size(), size(), size()
    stride, pad = random.randint(1, 3), random.randint(0, 1)
    image, pair = data(1, 2, a + 2, b + 2), (stride, stride)
    choices = [
        lambda: topi.matmul(data(a, b), data(b, c)),
        lambda: topi.nn.relu(topi.matmul(data(a, b), data(b, c)) + data(c)),
        lambda: topi.matmul(data(a, b, dtype="int32"), data(b, c, dtype="int32")),
        lambda: topi.nn.conv2d(image, data(2, 2, size(3), 2), stride, pad, 1),
        lambda: topi.nn.pool2d(image, (2, 3), pair, (1, 1), (pad,) * 4, "max", True),
        lambda: topi.nn.pool2d(image, (2, 2), pair, (1, 1), (pad,) * 4, "avg"),
        lambda: topi.nn.softmax(data(a, b)),
        lambda: topi.nn.layer_norm(data(a, b), data(b), data(b), [1]),
        lambda: topi.sum(topi.tanh(data(a, b, c)), random.choice([0, 1, (0, 2), None])),
        lambda: topi.argmax(data(a, b), 1),
        lambda: topi.exp(topi.reshape(topi.transpose(data(a, b * c)), (b, c * a))),
        lambda: topi.strided_slice(topi.reshape(data(a * b, 6), (6, b * a)), [1, 1], [5, a], pair),
        lambda: topi.concatenate([data(a, b), data(a, c), topi.exp(data(a, 1))], 1),
        lambda: topi.flip(data(a, b), 1) * data(a, 1),
        lambda: topi.tile(data(a, b), (2, 3)) + 1.0,
        lambda: topi.nn.mirror_pad(data(a + 1, b + 1), [1, 2], [2, 1], "REFLECT"),
        lambda: topi.nn.upsampling(image, 1.5, 0.5),
        lambda: topi.take(data(4 + a, b), data(c, dtype="int32"), 0, mode="clip") * 2.0,
        lambda: topi.where(topi.greater(data(a, b), 0.0), data(a, b), data(b)),
    ]
    return from_tensor(random.choice(choices)())


def random_schedule(func, random, steps=8):
    """Applies primitives at random, passing over those that TVM refuses."""
    sch = tvm.s_tir.Schedule(func, error_render_level="none")
    for _ in range(steps):
        block = random.choice(list(sch.get_child_blocks(sch.get_sblock("root"))))
        loops = list(sch.get_loops(block))
        if loops:
            with contextlib.suppress(tvm.s_tir.ScheduleError, RuntimeError, IndexError, ValueError):
                random.choice(_primitives(sch, block, loops, random))()
    try:
        before_flattening(sch.mod)
    except (ValueError, RuntimeError):  # TVM accepts a few schedules that it cannot lower
        return random_schedule(func, random, steps)
    return sch.mod["main"]


def _primitives(sch, block, loops, random):
    at = random.randrange(len(loops))
    loop, scope = loops[at], random.choice(["global", "local"])

    def cache_read():
        stage = sch.cache_read(block, random.randrange(len(sch.get(block).reads)), scope)
        sch.compute_at(stage, loop)

    return [
        *[lambda: sch.split(loop, random.sample([None, random.randint(2, 5)], 2))] * 4,
        *[lambda: sch.fuse(loop, loops[at + 1])] * 3,
        *[lambda: sch.reorder(*random.sample(loops, len(loops)))] * 2,
        lambda: random.choice([sch.parallel, sch.vectorize, sch.unroll])(loop),
        cache_read,
        lambda: sch.reverse_compute_at(sch.cache_write(block, 0, scope), loop),
        lambda: sch.compute_at(random.choice(list(sch.get_producers(block))), loop),
        lambda: sch.compute_inline(block),
        lambda: sch.decompose_reduction(block, loop),
        lambda: sch.rfactor(loop, 0),
    ]


class RandomNest:
    """Loops, guards and overlapping in-place accesses, as someone might write them by hand.

    With `repetitive`, it also reads a buffer that nothing writes, says some things again, and
    starts some loops at an outer one's value.
    """

    def __init__(self, random, *, on_data, repetitive=False):
        self.random, self.on_data, self.repetitive = random, on_data, repetitive
        self.loops = 0
        self.said = []

    def build(self):
        body = "\n".join(self.block([], depth=3))
        return kernel(body, A=(60,), B=(12, 12), C=(12, 12), N=((12,), "int32"), R=(12,))

    def block(self, names, depth):
        count = self.random.choice([1, 1, 2, 3])
        return [line for _ in range(count) for line in self.statement(names, depth)]

    def statement(self, names, depth):
        def nested(inner_names, inner_depth):
            return ["    " + line for line in self.block(inner_names, inner_depth)]

        roll = self.random.random()
        if depth > 0 and (not names or roll < 0.4):
            self.loops += 1
            name, extent = f"i{self.loops}", str(self.random.randint(1, 6))
            if names and roll < 0.15:
                extent = self.random.choice(["{} + 1", "{} // 2 + 2", "T.min({}, 3)", "7 - {}"])
                extent = extent.format(self.random.choice(names))
            elif names and self.repetitive and roll < 0.25:
                extent = "{0}, {0} + {1}".format(f"{self.random.choice(names)} % 3", extent)
            return [f"for {name} in range({extent}):", *nested([*names, name], depth - 1)]
        if depth > 0 and roll < 0.65:
            lines = [f"if {self.condition(names)}:", *nested(names, depth - 1)]
            return [*lines, "else:", *nested(names, depth - 1)] if roll < 0.52 else lines
        return [f"{self.element(names)} = {self.value(names, 2)}"]

    def linear(self, names):
        chosen = self.random.sample(names, min(len(names), self.random.randint(1, 2)))
        terms = [f"{name} * {self.random.choice([1, 1, 1, 2, 3, 4, -1])}" for name in chosen]
        return " + ".join([*terms, str(self.random.randint(0, 3))])

    def integer(self, names):
        form = self.random.choice(["{0}"] * 4 + ["({0}) // {2}", "({0}) % {2}", "T.max({0}, {1})"])
        form = self.random.choice([form] * 9 + ["({0}) * ({1})"])
        return form.format(self.linear(names), self.linear(names), self.random.randint(2, 5))

    def index(self, names, size):
        roll = self.random.random()
        if self.on_data and roll < 0.1:
            return f"N[{self.index(names, 12)}] + {self.random.choice(names)} % 8"
        if roll < 0.6:
            return f"{self.random.choice(names)} + {self.random.randint(0, 2)}"
        form = self.random.choice(["({}) % {}", "T.max(T.min({}, {} - 1), 0)"])
        return form.format(self.integer(names), size)

    def element(self, names):
        if self.random.random() < 0.4:
            return f"A[{self.index(names, 60)}]"
        return f"{self.random.choice('BBC')}[{self.index(names, 12)}, {self.index(names, 12)}]"

    def condition(self, names):
        roll = self.random.random()
        if roll < 0.25:
            word = self.random.choice(["and", "or"])
            return f"({self.condition(names)} {word} {self.condition(names)})"
        if self.on_data and roll < 0.6:
            return f"{self.element(names)} > T.float32(0)"
        sign = self.random.choice(["<", "<=", ">", "==", "!="])
        right = self.random.choice([self.linear(names), self.random.randint(0, 6)])
        return f"{self.integer(names)} {sign} {right}"

    def value(self, names, depth):
        if not self.repetitive:
            return self.new_value(names, depth)
        roll = self.random.random()
        if roll < 0.3 and (usable := [text for text, used in self.said if used <= set(names)]):
            return self.random.choice(usable)
        some = self.random.sample(names, self.random.randint(1, len(names)))
        if roll < 0.7 and depth == 0:
            return f"R[{self.index(some, 12)}]"
        text = self.new_value(some, depth)
        self.said.append((text, set(re.findall(r"i\d+", text))))
        return text

    def new_value(self, names, depth):
        if depth == 0:
            return self.random.choice([self.element(names)] * 3 + ["T.float32(0.5)"])
        a, b = self.value(names, depth - 1), self.value(names, self.random.randrange(depth))
        forms = [a, f"({a} + {b})", f"({a} * {b})", f"T.tanh({a})", f"T.max({a}, {b})"]
        forms += [
            f"T.{how}({self.condition(names)}, {a}, {b})" for how in ("if_then_else", "Select")
        ]
        forms.append(f'({a} + T.Cast("float32", N[{self.index(names, 12)}] * 3 >> 1))')
        return self.random.choice(forms)
