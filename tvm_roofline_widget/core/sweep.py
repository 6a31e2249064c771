"""The contents of a sweep: one model's reports at several sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .rows import ReportData

THREADS = "threads"
INTERRUPTED = "The sweep was interrupted before this point was done."


class SweepPoint(NamedTuple):
    """One size for each symbol, with its report or the reason why it has none."""

    sizes: tuple[int, ...]
    report: ReportData | None
    error: str | None = None
    limits: Mapping[str, str] = {}
    """For the kernels that were looked inside, what keeps them from using more threads."""


@dataclass(frozen=True)
class SweepData:
    symbols: tuple[str, ...]
    """One or two."""
    points: tuple[SweepPoint, ...]
    """In the order given; the last symbol changes fastest."""
    is_estimate: bool
    item_symbols: tuple[str, ...] = ()
    """Those that size the first input, as a batch does and a cache's length does not."""
    label: str | None = None
    machine: str = "this machine"
    """Its name, for where no point has a report."""
    over_threads: bool = False
    """The symbol `THREADS` is the size of TVM's thread pool, and none of the model's own."""

    @property
    def reports(self) -> list[ReportData]:
        return [point.report for point in self.points if point.report]

    @cached_property
    def has_tokens(self) -> bool:
        """Whether each run puts tokens through a paged KV cache. They are then the items."""
        runs = [runs for report in self.reports for runs in report.runs]
        return bool(runs) and all(own.tokens for own in runs)

    @property
    def interrupted(self) -> bool:
        return any(point.error == INTERRUPTED for point in self.points)


def sizes_in_words(symbols: Sequence[str], sizes: Sequence[int]) -> str:
    return ", ".join(f"{symbol}={size}" for symbol, size in zip(symbols, sizes, strict=True))
