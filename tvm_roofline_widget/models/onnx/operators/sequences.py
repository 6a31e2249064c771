"""Converters for sequences of tensors, and for the loops that can be unrolled."""

from collections.abc import Sequence
from typing import Any

from tvm import relax

from ...builder.refusals import UnsupportedError
from ...builder.sizes import is_symbolic
from ..graph import Graph
from ..node import OnnxNode, Operator
from .common import fixed, sizes_of

_MOST_STEPS = 1024
"""A loop is unrolled, so each step adds its kernels to the module."""


def _split_to_sequence(graph: Graph, node: OnnxNode) -> Any:
    (x, split), axis, keeps = node.padded(2), node.attrs["axis"], node.attrs["keepdims"]
    if split is None or not graph.shape(split):
        total = fixed(graph.shape(x)[axis], "the size of its axis")
        (each,) = [1] if split is None else graph.numbers(split, "split")
        sizes = [min(each, total - start) for start in range(0, total, each)]
    else:
        sizes = sizes_of(graph, split)
    parts = graph.op("Split", x, sizes, axis=axis, outputs=len(sizes)) if sizes[1:] else [x]
    return [
        relax.Tuple(
            [p if keeps or split is not None else graph.op("Squeeze", p, [axis]) for p in parts]
        )
    ]


def _sequence_insert(graph: Graph, node: OnnxNode) -> Any:
    sequence, tensor, position = node.padded(3)
    parts = list(sequence.fields)
    (at,) = [len(parts)] if position is None else graph.numbers(position, "position")
    if abs(at) > len(parts):
        raise UnsupportedError(f"it inserts at {at}, in a sequence of {len(parts)}")
    return [relax.Tuple([*parts[:at], tensor, *parts[at:]])]


def _stacked(graph: Graph, tensors: Sequence[Any], axis: int) -> Any:
    if not tensors:
        raise UnsupportedError("it makes no step")
    return graph.op("Concat", *(graph.op("Unsqueeze", x, [axis]) for x in tensors), axis=axis)


def _require_few(steps: int) -> None:
    if steps > _MOST_STEPS:
        raise UnsupportedError(f"it makes more than {_MOST_STEPS} steps, too many to unroll")


def _scan(graph: Graph, node: OnnxNode) -> Any:
    if node.opset < 9:
        raise UnsupportedError("its form in opset 8 is not supported")
    body, count = node.attrs["body"], node.attrs["num_scan_inputs"]
    state, scanned = node.inputs[:-count], node.inputs[-count:]
    made: list[list[Any]] = [[] for _ in body.output[len(state) :]]

    def settings(side: str, tensors: Sequence[Any]) -> list[tuple[Any, int, int]]:
        given = (node.attrs.get(f"scan_{side}_{name}") for name in ("axes", "directions"))
        axes, directions = (each or [0] * len(tensors) for each in given)
        return list(zip(tensors, axes, directions, strict=True))

    inputs = settings("input", scanned)
    _require_few(steps := fixed(graph.shape(scanned[0])[inputs[0][1]], "the number of its steps"))
    for step in range(steps):
        slices = [
            graph.op("Gather", x, steps - 1 - step if back else step, axis=axis)
            for x, axis, back in inputs
        ]
        results = graph.subgraph(body, [*state, *slices])
        state = results[: len(state)]
        for earlier, result in zip(made, results[len(state) :], strict=True):
            earlier.append(result)
    return [
        *state,
        *(
            _stacked(graph, xs[:: -1 if back else 1], axis)
            for xs, axis, back in settings("output", made)
        ),
    ]


def _loop(graph: Graph, node: OnnxNode) -> Any:
    (most, goes_on), state, body = node.padded(2), node.inputs[2:], node.attrs["body"]
    made: list[list[Any]] = [[] for _ in body.output[1 + len(state) :]]

    def known(value: Any) -> Any:
        if (found := graph.sizes(value)) is None or is_symbolic(found[0]):
            raise UnsupportedError("the number of its steps is known only at run time")
        return found[0]

    step, condition = 0, graph.const(True) if goes_on is None else goes_on
    while (most is None or step < known(most)) and (goes_on is None or known(condition)):
        _require_few(step + 1)
        condition, *results = graph.subgraph(body, [graph.const(step, "int64"), condition, *state])
        step, state = step + 1, results[: len(state)]
        for earlier, result in zip(made, results[len(state) :], strict=True):
            earlier.append(result)
    return [*state, *(_stacked(graph, xs, 0) for xs in made)]


SEQUENCES = {
    "Loop": Operator(_loop, sizes=(0, 1)),
    "Scan": Operator(_scan),
    "SequenceEmpty": Operator(ignores=("dtype",)),
    "SequenceInsert": Operator(_sequence_insert),
    "SplitToSequence": Operator(_split_to_sequence, sizes=(1,)),
}
