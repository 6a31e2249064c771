"""A language model's phases: the entries that put tokens through a paged KV cache."""

from typing import NamedTuple

from ..core.rows import ReportData, Total, computes
from .rollups import roll_up


class TokenPhase(NamedTuple):
    """All the runs of one entry, such as `prefill` or `decode`."""

    runs: int
    tokens: int
    total: Total
    timed: bool

    @property
    def tokens_per_s(self) -> float | None:
        return per_second(self.tokens, self.total.time_us) if self.timed else None

    @property
    def roof_tokens_per_s(self) -> float | None:
        return per_second(self.tokens, self.total.roof_time_us)


def per_second(count: int | None, time_us: float | None) -> float | None:
    return 1e6 * count / time_us if count and time_us else None


def is_timed(data: ReportData, entry: str) -> bool:
    """Whether all of its work has a time. A rate from a part of it would be too high."""
    untimed = (row for row in data.rows if computes(row.kind) and row.time_us is None)
    return not any(part.entry == entry for row in untimed for part in row.parts)


def has_tokens(data: ReportData) -> bool:
    return any(runs.tokens for runs in data.runs)


def phases_of(data: ReportData) -> dict[str, TokenPhase]:
    """By entry, in order of first run. One with a run whose tokens are not known is left out."""
    totals = roll_up(data.rows, "entry") if has_tokens(data) else {}
    found = {}
    for entry in dict.fromkeys(runs.entry for runs in data.runs if runs.entry in totals):
        own = [runs for runs in data.runs if runs.entry == entry]
        if len(tokens := [runs.tokens.number for runs in own if runs.tokens]) == len(own):
            number = sum(runs.number for runs in own)
            found[entry] = TokenPhase(number, sum(tokens), totals[entry], is_timed(data, entry))
    return found
