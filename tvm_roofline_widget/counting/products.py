"""Recognises matrix products in plain arithmetic: the work that tensor cores could do."""

from collections import Counter
from collections.abc import Mapping

from ..core.work import bits_of
from ..tvm_glue.tir_nodes import Node, descendants, find
from .execution import Execution, operations
from .program import Index, OpCounts, Product, Scope, Storage
from .sets.terms import Atom

_ADDS_UP = ("serial", "unrolled", "vectorized")
_LEAST_SHARE = 1 / 4
"""Of a kernel's operations. Attention has two products, and may multiply one in a wider type."""


def product_in(
    store: Node,
    scope: Scope,
    storage: Storage,
    indices: Mapping[Node, Index],
    values: dict[Node, Node],
) -> Product | None:
    """What a store adds to its own buffer, if that is a product of two loaded values.

    `indices` has the index of each load and store, and `values` the value of each variable.
    """
    buffer, value = store.args[:2]
    if value.op == "add":
        total, term = sorted(value.args, key=lambda side: not _is_load_of(buffer, side))
        factors = _factors(term, values) if _is_load_of(buffer, total) else []
    elif value.op == "call" and value.tag == "fma" and _is_load_of(buffer, value.args[2]):
        factors = list(value.args[:2])
    else:
        return None
    if not factors or not (shared := _types(factors[0]) & _types(factors[1])):
        return None
    left, right = (
        tuple(term for node in descendants(factor, values) for term in indices.get(node, ()))
        for factor in factors
    )
    moving = {variable for term in indices[store] for variable in term.free}
    loops = (loop for loop in scope.loops[storage.level :] if loop.kind in _ADDS_UP)
    summed = frozenset(loop.counter for loop in loops if loop.counter) - moving
    dtype = min(sorted(shared), key=bits_of)
    return Product(scope, left, right, summed, dtype, value.dtype, value.lanes)


def matrix_types(execution: Execution, total: OpCounts) -> tuple[str, str] | None:
    """The types of the operands and of the sums, if matrix products are much of a call's work."""
    amounts: Counter[tuple[str, str]] = Counter()
    for product in execution.program.products:
        if product.scope in execution.places and _is_matrix_product(execution, product):
            runs = execution.runs(product.scope)
            amounts[product.dtype, product.sum_dtype] += 2 * product.lanes * runs
    large = [key for key, n in amounts.items() if n and n >= _LEAST_SHARE * operations(total)]
    return min(large, key=lambda types: bits_of(types[0]), default=None)


def _is_matrix_product(execution: Execution, product: Product) -> bool:
    """Whether each operand has an axis that the other lacks. A depthwise filter has none."""
    place = execution.places[product.scope]

    def axes(index: Index) -> set[Atom]:
        atoms = (atom for term in index for atom in place.resolve(term).parts)
        return {atom for atom in atoms if atom.free and atom.free.isdisjoint(product.summed)}

    left, right = axes(product.left), axes(product.right)
    return bool(product.summed and left - right and right - left)


def _is_load_of(buffer: Node, node: Node) -> bool:
    return node.op == "load" and node.args[0] is buffer


def _factors(term: Node, values: dict[Node, Node]) -> list[Node]:
    """The two operands of a product, without a factor such as the scale in `q * k * scale`."""

    def loads(factor: Node) -> bool:
        return bool(find("load", factor, values))

    while term.op == "cast" or (term.op == "mul" and not all(map(loads, term.args))):
        term = max(term.args, key=loads)
    return list(term.args) if term.op == "mul" else []


def _types(operand: Node) -> set[str]:
    """The types that an operand is cast from and to. A matrix unit takes unsigned ones as well."""
    found = {operand.dtype}
    while operand.op in ("cast", "broadcast"):
        operand = operand.args[0]
        found.add(operand.dtype)
    return {dtype.removeprefix("u") for dtype in found} - {"bool"}
