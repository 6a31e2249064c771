"""Sums a report's calls by layer, operator, entry or run. docs/rollups.md defines the sums."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from ..core.findings import RunCalls
from ..core.layers import enclosing_layers
from ..core.rows import Amounts, Part, Row, Runs, Total, computes, share_pct

OTHER = "(other)"
_NEGLIGIBLE = 0.01
"""Of a line's time."""


class Share(NamedTuple):
    """Some of a row's calls, and their time."""

    row: Row
    calls: int
    time_us: float | None
    amounts: Amounts | None = None

    @classmethod
    def of(cls, row: Row, part: Part) -> "Share":
        return cls(row, part.calls, part.time_us, part.amounts)

    @property
    def flops(self) -> int | None:
        return self.amounts.flops if self.amounts else _times(self.calls, self.row.flops)

    @property
    def bytes(self) -> int | None:
        return self.amounts.bytes if self.amounts else _times(self.calls, self.row.bytes)

    @property
    def roof_time_us(self) -> float | None:
        """Calls that differ from the row's mean are held to the roof that binds the row."""
        row, calls = self.row, float(self.calls)
        if row.operations == row.bytes == 0:
            return 0.0
        if self.amounts and row.operations and row.roof_time_us == row.compute_time_us:
            calls = self.amounts.operations / row.operations
        elif self.amounts and row.bytes:
            calls = self.amounts.bytes / row.bytes
        return None if row.roof_time_us is None else calls * row.roof_time_us


def _times(calls: int, each: int | None) -> int | None:
    return None if each is None else calls * each


def total_of(shares: Iterable[Share]) -> Total:
    shares = list(shares)
    times = [share.time_us for share in shares if share.time_us is not None]
    time_us = math.fsum(times) if times else None
    # An allocation's bytes are its size: it moves none.
    working = [share for share in shares if share.row.kind not in ("alloc", "vm")]

    def summed(figure: str) -> Any:
        """None where the calls that lack the figure may matter."""
        known, lacking = [], []
        for share in working:
            if (amount := getattr(share, figure)) is not None:
                known.append(amount)
            elif computes(share.row.kind):
                lacking.append(math.inf if share.time_us is None else share.time_us)
        return sum(known) if known and sum(lacking) <= _NEGLIGIBLE * (time_us or 0) else None

    roof_us = summed("roof_time_us")
    all_timed = all(s.time_us is not None for s in working if s.row.roof_time_us)
    return Total(
        sum(share.calls for share in shares),
        time_us,
        summed("flops"),
        summed("bytes"),
        roof_us,
        share_pct(roof_us, time_us) if all_timed else None,
    )


def runs_of(calls: RunCalls, rows: Sequence[Row]) -> Runs:
    shares = (Share(rows[line[0]], *line[1:]) for line in calls.rows)
    return Runs(calls.entry, calls.number, total_of(shares), calls.tokens)


def roll_up(
    rows: Iterable[Row], by: Literal["layer", "operator", "entry"], depth: int | None = None
) -> dict[str, Total]:
    """Heaviest first: by time, or in an estimate by time at the roofs."""
    lines: dict[str, list[Share]] = defaultdict(list)
    for row in rows:
        for part in row.parts:
            name = _cut(row, part, depth) if by == "layer" else getattr(part, by)
            lines[name or OTHER].append(Share.of(row, part))
    totals = {name: total_of(shares) for name, shares in lines.items()}
    return dict(sorted(totals.items(), key=lambda line: -weight_us(line[1])))


def weight_us(total: Total) -> float:
    return (total.roof_time_us or 0) if total.time_us is None else total.time_us


def _cut(row: Row, part: Part, depth: int | None) -> str | None:
    if part.layer is None or depth is None:
        return part.layer
    layers = [part.layer] if row.detail.parts else part.layer.split(", ")
    return ", ".join(dict.fromkeys(enclosing_layers(layer)[:depth][-1] for layer in layers))
