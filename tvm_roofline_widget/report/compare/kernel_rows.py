"""What the rows of a report reveal about the job that each does."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fractions import Fraction

from ...core.rows import ReportData, Row, computes

_TENSOR = re.compile(r"\b\w+\[[^\[\]]*\]")
# What fusion, decompose_reduction, blockize and rfactor add to a block's name: T_add1, C_update_o.
_BLOCK_MARKS = re.compile(r"_?\d+|_(?:init|update|o|rf)(?![a-z])")
_SAME_WORK = 0.1


@dataclass(frozen=True, eq=False)
class KernelRow:
    """A kernel or extern row, with its evidence."""

    row: Row
    calls: Fraction
    """In as many runs as the first report has."""
    named: tuple[Stem, ...]
    """The operators that its name lists."""
    computed: tuple[str, ...]
    """The signatures of its computations; none in a report from a CSV."""
    tensors: frozenset[str]
    dimensions: frozenset[str]
    operations: int | None
    position: float | None
    """Of its first call, from 0 to 1."""
    layers: frozenset[str]
    """Empty unless both reports name their layers alike."""


def has_useful_ops(report: ReportData) -> bool:
    return all(row.useful_ops is not None for row in report.rows if row.flops is not None)


def _operations(report: ReportData, other: ReportData) -> list[int | None]:
    """Each row's operations, by a measure that both have. Useful ones survive a new schedule."""
    useful = has_useful_ops(report) and has_useful_ops(other)
    return [row.useful_ops if useful else row.executed_ops for row in report.rows]


def total_operations(report: ReportData, other: ReportData) -> int:
    each = zip(report.rows, _operations(report, other), strict=True)
    return sum(row.calls * (operations or 0) for row, operations in each)


def same_work(before: ReportData, after: ReportData) -> bool:
    """Whether both are known to do about as many operations."""
    old, new = total_operations(before, after), total_operations(after, before)
    return old > 0 and math.isclose(old, new, rel_tol=_SAME_WORK)


def run_ratio(before: ReportData, after: ReportData) -> Fraction:
    """How many runs `after` holds for each run in `before`."""
    if same_work(before, after):
        return Fraction(1)
    ordered = bool(before.sequence and after.sequence)
    old, new = _runs(before, ordered), _runs(after, ordered)
    return Fraction(new, old) if old and new else Fraction(1)


def _runs(report: ReportData, ordered: bool) -> int:
    if not ordered:
        return math.gcd(*(row.calls for row in report.rows if computes(row.kind)))
    each_run = Counter(report.sequence)
    return math.gcd(*(report.rows[i].calls // count for i, count in each_run.items()))


def kernels(
    report: ReportData, other: ReportData, runs: Fraction
) -> tuple[list[KernelRow], list[KernelRow]]:
    """The report's kernels in order of their names, and its calls in order of time."""
    named = operators_by_name(
        *([row.function for row in side.rows if computes(row.kind)] for side in (report, other))
    )
    first: dict[int, float] = {}
    for place, index in enumerate(report.sequence):
        first.setdefault(index, place / len(report.sequence))
    found, operations = {}, _operations(report, other)
    named_alike = not _layers(report.rows).isdisjoint(_layers(other.rows))
    for index, row in enumerate(report.rows):
        if computes(row.kind):
            tensors = frozenset(_TENSOR.findall(row.shapes.replace(" ", "")))
            found[index] = KernelRow(
                row=row,
                calls=max(row.calls, 1) / runs,
                named=named[row.function],
                computed=tuple(sorted(map(_signature, row.detail.operators))),
                tensors=tensors,
                dimensions=frozenset(re.findall(r"(?<=[\[,])\d+", "".join(tensors))),
                operations=operations[index],
                position=first.get(index),
                layers=_layers([row] if named_alike else []),
            )
    # `#2` and `#10` are in order of first call, and the order of rows changes with their times.
    listed = sorted(found.values(), key=lambda kernel: (len(kernel.row.name), kernel.row.name))
    return listed, [found[index] for index in report.sequence if index in found]


def _layers(rows: Iterable[Row]) -> frozenset[str]:
    return frozenset(layer for row in rows for layer in row.layers)


def _signature(operator: str) -> str:
    block, colon, buffer = operator.partition(":")
    return _BLOCK_MARKS.sub("", block) + colon + buffer.replace(" ", "")


Stem = tuple[str, ...]
"""The words of a name, without the numbers that each build hands out anew."""

_FILLERS = {"fused", "relax", "nn", "tir", "tirx", "tvmgen", "default", "vm", "mod", ""}
_LONGEST_OPERATOR = 6


def stem(function: str) -> Stem:
    # An extern is known by the end of its path: tvm.contrib.cblas.matmul.
    words = re.split(r"[\W_]+", function.rpartition(".")[2].lower())
    bare = (word.rstrip("0123456789") for word in words)
    return tuple(word for word in bare if word not in _FILLERS) or (function,)


def is_fused(function: str) -> bool:
    return "fused_" in function


def operators_by_name(own: Iterable[str], other: Iterable[str]) -> dict[str, tuple[Stem, ...]]:
    """The operators in each name of one report, spelt as the other report would spell them.

    Only the names of unfused kernels tell that `layer_norm_add` is two operators, not three.
    """
    stems = {function: stem(function) for function in own}
    others = {function: stem(function) for function in other}
    theirs = {words for function, words in others.items() if not is_fused(function)}
    known = theirs | {words for function, words in stems.items() if not is_fused(function)}
    mentioned = theirs | {part for words in others.values() for part in _split(words, known)}
    found = {}
    for function, words in stems.items():
        if is_fused(function):
            found[function] = _split(words, known)
        elif words not in mentioned and theirs.intersection(parts := _split(words, theirs)):
            found[function] = parts  # named by a person: matmul_add_relu, matmul_tuned
        else:
            found[function] = (words,)
    return found


def _split(words: Stem, known: Collection[Stem]) -> tuple[Stem, ...]:
    parts = []
    start = 0
    while start < len(words):
        lengths = range(min(_LONGEST_OPERATOR, len(words) - start), 1, -1)
        length = next((n for n in lengths if words[start : start + n] in known), 1)
        parts.append(words[start : start + length])
        start += length
    return tuple(parts)
