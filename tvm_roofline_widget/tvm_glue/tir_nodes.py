"""A plain copy of TIR that does not change when TVM renames its classes."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

Step = Generator[Any, Any, T]
"""A recursive function written as a generator: it yields a call, and is sent the result."""


def run(step: Step[T]) -> T:
    """Runs a recursive `Step` on a stack of our own, which no depth of nesting overflows."""
    stack: list[Step[Any]] = [step]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """An expression, statement, variable or buffer. Variables and buffers compare by identity.

    | op | args | tag |
    |---|---|---|
    | const, string | | the value |
    | var, pointer | | the name |
    | buffer | | a `Layout` |
    | load | buffer, *indices | whether it has a lane mask |
    | store | buffer, value, *indices | whether it has a lane mask |
    | call, invoke | the arguments | the intrinsic's name; the PrimFunc's |
    | for | variable, start, extent, step, body | a `Loop` |
    | while | condition, body | a `Loop` |
    | if | condition, then, else | |
    | bind; let | variable, value; and the body | |
    | allocate; declare | buffer; and its pointer | |
    | reducer | body, *the combining expressions | the variables that those combine |
    | unknown | | what TVM calls it |

    Operators (add, lt, select, cast, ramp...), seq, evaluate, jump and return hold their operands.
    """

    op: str
    args: tuple[Node, ...] = ()
    tag: Any = None
    dtype: str = ""
    """The type of one lane."""
    lanes: int = 1

    def is_constant(self, value: int) -> bool:
        return self.op == "const" and self.tag == value

    @property
    def indices(self) -> tuple[Node, ...]:
        """The indices of a load or a store."""
        return self.args[2:] if self.op == "store" else self.args[1:]


@dataclass(frozen=True)
class Layout:
    """Where a buffer's elements lie."""

    name: str
    scope: str
    shape: tuple[Node, ...]
    strides: tuple[Node, ...]
    offset: Node


@dataclass(frozen=True)
class Loop:
    """How a loop runs, and what it may change."""

    kind: str
    """serial, parallel, vectorized, unrolled, or a thread's tag such as threadIdx.x."""
    changes: frozenset[Node]
    """The buffers and pointers that its body stores to or takes the address of."""


@dataclass(frozen=True)
class Function:
    """A PrimFunc."""

    parameters: tuple[Node, ...]
    body: Node


def descendants(root: Node, bound: dict[Node, Node] | None = None) -> Iterator[Node]:
    """A node and all under it, looking through the variables in `bound`."""
    stack, seen = [root], set()
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack.extend((bound[node],) if bound and node in bound else node.args)


def find(op: str, root: Node, bound: dict[Node, Node] | None = None) -> list[Node]:
    """The `descendants` of one kind."""
    return [node for node in descendants(root, bound) if node.op == op]


def operands_of(op: str, root: Node) -> list[Node]:
    """The operands of a chain of one operator: a, b and c for `a and b and c`."""
    parts = [root]
    for part in parts:
        parts += part.args if part.op == op else ()
    return [part for part in parts if part.op != op]


def spelling(*roots: Node) -> Hashable:
    """A key that is equal for expressions that are written alike."""
    nodes = list(roots)
    for node in nodes:
        nodes += node.args
    named = ("var", "buffer", "pointer")
    return tuple(n if n.op in named else (n.op, n.tag, len(n.args)) for n in nodes)
