"""Converters for RNN, GRU and LSTM.

The inputs of all steps are multiplied at once. One kernel for each direction then runs the steps,
for any number of them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from ...builder.broadcasting import common_size
from ...builder.loops import independent, loop_kernel, only_if, steps, store
from ...builder.refusals import UnsupportedError
from ...builder.sizes import select, smaller
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import fixed, in_float32, like, one_of, transpose

_GateFunction = Callable[[Any], Any]
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(node: OnnxNode, count: int) -> Iterator[_GateFunction]:
    """Each function takes the next alpha and the next beta, if it has such a parameter."""
    alphas, betas = (iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for name in node.attrs.get("activations") or _DEFAULT_ACTIVATIONS[node.op_type] * count:
        if name.lower() in ("sigmoid", "tanh"):
            yield getattr(tirx, name.lower())
        elif name.lower() == "relu":
            yield lambda x: tirx.max(like(0, x), x)
        elif name.lower() == "hardsigmoid":
            yield _hard_sigmoid(next(alphas, 0.2), next(betas, 0.5))
        else:
            raise UnsupportedError(f"its activation {name!r} is not supported")


def _hard_sigmoid(alpha: float, beta: float) -> _GateFunction:
    return lambda x: tirx.min(like(1, x), tirx.max(like(0, x), like(alpha, x) * x + like(beta, x)))


@dataclass(frozen=True)
class RecurrentCell:
    """The arithmetic of one step, in one direction."""

    kind: str
    size: int
    functions: Sequence[_GateFunction]
    clip: float | None
    resets_last: bool
    couples_gates: bool

    def activated(self, which: int, x: Any) -> Any:
        if self.clip is not None:
            x = tirx.min(like(self.clip, x), tirx.max(like(-self.clip, x), x))
        return self.functions[which](x)

    def step(
        self,
        row: Any,
        given: _GateFunction,
        weights: Any,
        bias: Any,
        peepholes: Any,
        outputs: Sequence[Any],
    ) -> None:
        """Advance one row of the batch. `given(column)` is the input's share of a gate."""
        hidden, cell, sums = outputs
        size, width = self.size, int(weights.shape[1])

        def multiply(source: Any, start: int, count: int) -> None:
            with steps(count) as (n,):
                store(sums, bias[start + n], [row, start + n])
            with steps(size, count) as (k, n):
                store(
                    sums,
                    sums[row, start + n] + source[row, k] * weights[k, start + n],
                    [row, start + n],
                )

        def gate(which: int, n: Any) -> Any:
            return given(which * size + n) + sums[row, which * size + n]

        resets_first = self.kind == "GRU" and not self.resets_last
        multiply(hidden, 0, 2 * size if resets_first else width)
        if resets_first:
            with steps(size) as (n,):
                store(cell, self.activated(0, gate(1, n)) * hidden[row, n], [row, n])
            multiply(cell, 2 * size, size)
        with steps(size) as (n,):
            one = like(1, hidden[row, n])
            if self.kind == "RNN":
                new = self.activated(0, gate(0, n))
            elif self.kind == "GRU":
                update, reset = (self.activated(0, gate(which, n)) for which in (0, 1))
                last = given(2 * size + n) + reset * sums[row, 2 * size + n]
                new = (one - update) * self.activated(
                    1, gate(2, n) if resets_first else last
                ) + update * hidden[row, n]
            else:

                def looking(which: int) -> Any:
                    seen = gate(which, n)
                    return self.activated(
                        0,
                        seen
                        if peepholes is None
                        else seen + peepholes[which * size + n] * cell[row, n],
                    )

                forget = one - looking(0) if self.couples_gates else looking(2)
                store(
                    cell,
                    forget * cell[row, n] + looking(0) * self.activated(1, gate(3, n)),
                    [row, n],
                )
                new = looking(1) * self.functions[2](cell[row, n])
            store(hidden, new, [row, n])


def _run(
    graph: Graph, name: str, cell: RecurrentCell, backwards: bool, *operands: Any
) -> list[Any]:
    """The hidden state at every step, and the last hidden state and cell state."""

    def write(
        outputs: list[Any],
        x: Any,
        weights: Any,
        bias: Any,
        peepholes: Any,
        lengths: Any,
        *first: Any,
    ) -> None:
        every, *state = outputs
        total, zero = x.shape[0], tirx.const(0, dtype)
        with independent(name, x.shape[1]) as (row,):
            length = total if lengths is None else smaller(lengths[row].astype("int64"), total)
            for buffer, start in zip(state, first, strict=False):
                with steps(cell.size) as (n,):
                    store(
                        buffer,
                        zero if start is None else select(length > 0, start[row, n], zero),
                        [row, n],
                    )
            with steps(total) as (step,):
                time = select(step < length, length - 1 - step, step) if backwards else step
                with only_if(step < length):
                    cell.step(
                        row, lambda column: x[time, row, column], weights, bias, peepholes, state
                    )
                with steps(cell.size) as (n,):
                    store(every, select(step < length, state[0][row, n], zero), [time, row, n])

    (total, batch, width), dtype = graph.shape(operands[0]), graph.dtype(operands[0])
    shapes = [total, batch, cell.size], [batch, cell.size], [batch, cell.size], [batch, width]
    return loop_kernel(graph, name, [(shape, dtype) for shape in shapes], write, *operands)[:3]


def _recurrent(graph: Graph, node: OnnxNode) -> Any:
    x, inputs, weights, biases, lengths, hidden, state, peepholes = node.padded(8)
    directions = _DIRECTIONS[one_of(node, "direction", _DIRECTIONS)]
    if batch_first := node.attrs.get("layout"):
        x, hidden, state = (
            t if t is None else transpose(graph, t, 1, 0, 2) for t in (x, hidden, state)
        )
    _, width, size = (fixed(n, "the size of its weights") for n in graph.shape(weights))
    functions, batch = _activations(node, len(directions)), graph.shape(x)[1]
    for tensor, shape in (
        (lengths, [batch]),
        (hidden, [len(directions), batch, size]),
        (state, [len(directions), batch, size]),
    ):
        for given, needed in zip(
            shape if tensor is None else graph.shape(tensor), shape, strict=True
        ):
            common_size(graph, given, needed)
    if biases is None:
        biases = np.zeros((len(directions), 2 * width), graph.dtype(x))
    results = []
    for at, backwards in enumerate(directions):
        w, r, b, p, h, c = (
            t if t is None else graph.op("Gather", t, at)
            for t in (inputs, weights, biases, peepholes, hidden, state)
        )
        own = [next(functions) for _ in _DEFAULT_ACTIVATIONS[node.op_type]]
        flags = (bool(node.attrs.get(name)) for name in ("linear_before_reset", "input_forget"))
        cell = RecurrentCell(node.op_type, size, own, node.attrs.get("clip"), *flags)
        first, second = graph.op("Split", b, [width, width], outputs=2)
        shares = graph.op("Add", graph.op("MatMul", x, transpose(graph, w, 1, 0)), first)
        results.append(
            _run(
                graph,
                node.op_type.lower(),
                cell,
                backwards,
                shares,
                transpose(graph, r, 1, 0),
                second,
                p,
                lengths,
                h,
                c,
            )
        )
    axes = (1, 0, 0)
    joined = [
        graph.op("Concat", *(graph.op("Unsqueeze", each, [axis]) for each in parts), axis=axis)
        for axis, *parts in zip(axes, *results, strict=True)
    ]
    if not batch_first:
        return joined
    return [
        transpose(graph, joined[0], 2, 0, 1, 3),
        *(transpose(graph, each, 1, 0, 2) for each in joined[1:]),
    ]


RECURRENT = dict.fromkeys(
    _DEFAULT_ACTIVATIONS,
    Operator(in_float32(_recurrent), ignores=("hidden_size", "output_sequence")),
)
