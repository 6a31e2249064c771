"""Follows a sweep's heavy kernels along one symbol, and finds where their bound changes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.rows import ReportData, Row, computes, share_pct, total_weight_us
from ...core.sweep import SweepData, sizes_in_words
from ...core.words import listed, shorten
from ...report.sweep_lines import main_bound

_MAX_TRAILS = 6
_HEAVY_PCT = 2.0


class Track(NamedTuple):
    """The points that differ only in the symbol on the x axis."""

    name: str
    """The other symbol's size, if there is one: "batch=1"."""
    points: list[int]
    """Indices into the sweep's points, smallest size first."""


def x_axis(data: SweepData) -> int:
    """Which symbol: that with more sizes, or else the last."""
    counts = [len(set(sizes)) for sizes in zip(*(p.sizes for p in data.points), strict=True)]
    return max(reversed(range(len(counts))), key=counts.__getitem__)


def tracks(data: SweepData) -> list[Track]:
    axis, found = x_axis(data), defaultdict(list)
    others = data.symbols[:axis] + data.symbols[axis + 1 :]
    for index, point in sorted(enumerate(data.points), key=lambda item: item[1].sizes):
        found[point.sizes[:axis] + point.sizes[axis + 1 :]].append(index)
    return [Track(sizes_in_words(others, sizes), points) for sizes, points in found.items()]


def rows_of(report: ReportData, function: str) -> list[Row]:
    """A kernel has a row for each of its shapes, and two may fall together at some size."""
    return [row for row in report.rows if row.function == function]


def heavy_kernels(data: SweepData) -> list[str]:
    """By their largest share of any point's time."""
    shares: dict[str, float] = defaultdict(float)
    for report in data.reports:
        for function in dict.fromkeys(row.function for row in report.rows if computes(row.kind)):
            share = share_pct(total_weight_us(rows_of(report, function)), report.weight_us)
            shares[function] = max(shares[function], share or 0)
    heavy = (function for function, share in shares.items() if share >= _HEAVY_PCT)
    return sorted(heavy, key=lambda function: -shares[function])[:_MAX_TRAILS]


def bound_changes(data: SweepData) -> list[str]:
    """A sentence on the whole program and its heavy kernels, for each set of tracks that agree."""
    symbol, axis, heavy = data.symbols[x_axis(data)], x_axis(data), heavy_kernels(data)
    said: dict[str, list[str]] = defaultdict(list)
    for track in tracks(data):
        points = [data.points[index] for index in track.points]
        done = [(point.sizes[axis], point.report) for point in points if point.report]
        whole = [(size, bound) for size, report in done if (bound := main_bound(report.rows))]
        if len(whole) < 2:
            continue
        kernels = defaultdict(list)
        for function in heavy:
            bounds = ((size, main_bound(rows_of(report, function))) for size, report in done)
            for turn in _turns(symbol, [(size, bound) for size, bound in bounds if bound]):
                kernels[turn].append(shorten(function, 40))
        turns = " and ".join(_turns(symbol, whole))
        steady = f"is {whole[0][1]}-bound at every {symbol}"
        own = [f"the whole program {f'turns {turns}' if turns else steady}"]
        own += [
            f"{listed(names, _MAX_TRAILS)} turn{'' if names[1:] else 's'} {turn}"
            for turn, names in kernels.items()
        ]
        said["; ".join(own)].append(track.name)
    return [
        f"At {_joined(names)}, {text}." if any(names) else f"T{text[1:]}."
        for text, names in said.items()
    ]


def _joined(names: Sequence[str]) -> str:
    """Tracks, with their symbol named once: "batch=1, 8 and 64"."""
    *most, last = names[0], *(name.rpartition("=")[2] for name in names[1:])
    return f"{', '.join(most)} and {last}" if most else last


def _turns(symbol: str, bounds: Sequence[tuple[int, str]]) -> Iterator[str]:
    for (low, before), (high, after) in itertools.pairwise(bounds):
        if before != after:
            yield f"{after}-bound between {symbol}={low} and {high}"
