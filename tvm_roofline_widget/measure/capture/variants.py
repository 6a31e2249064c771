"""The calls of one row that differ in the contents of small integer tensors, and their counts."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.rows import Amounts
from ...core.work import Argument, Counted, Quality, RealCall, Tables, TensorSpec, Use, unknown_work
from ...counting.analysis import KernelAnalysis

MOST_VARIANTS = 8192
"""Of one row. Further calls are counted from their shapes alone."""
_MOST_KEPT, _SAMPLE = 64, 4
_WORK = ("useful_ops", "flops", "bytes", "special_ops", "int_ops", "accessed_bytes")
_TRAITS = ("varying_special_ops", "recomputed_ops", "recomputed_special_ops", "scheduling_ops")
_WORST_FIRST = ("unknown", "upper_bound", "exact")


@dataclass(eq=False, slots=True)
class Variant:
    """Calls with the same arguments and tables."""

    figures: Any
    """Those that are averaged, as one array. NaN is unknown."""
    scratch_bytes: int
    quality: Quality
    reason: str | None
    unread: bool
    """A table that was small enough was not read, because too many had been."""
    calls: int = 0

    def amounts(self, calls: int) -> Amounts:
        if self.quality == "unknown":
            return Amounts()
        return Amounts(*(calls * int(figure) for figure in self.figures[:3]))


class Variants:
    """Each is counted when it is first met. The heaviest one's tables are kept, and with
    `keeps_sample` those of others that are evenly spread among them."""

    def __init__(self, analysis: KernelAnalysis, *, keeps_sample: bool = False) -> None:
        self.heaviest: RealCall | None = None
        self._analysis, self._keeps_sample = analysis, keeps_sample
        self._known: dict[bytes, Variant] = {}
        self._kept: list[tuple[RealCall, Variant]] = []
        self._stride = 1

    def of(self, arguments: tuple[Argument, ...], tables: Tables) -> Variant:
        if not self._keeps_sample:
            tables = self._analysis.needed_of(tables)
        if (key := _digest(arguments, tables)) not in self._known:
            if len(self._known) >= MOST_VARIANTS:
                counted = self._analysis.counted_scalars
                kept = (is_sized(a) or at in counted for at, a in enumerate(arguments))
                arguments = tuple(
                    a if keep else None for a, keep in zip(arguments, kept, strict=True)
                )
                key, tables = _digest(arguments, ()), ()
            if key not in self._known:
                self._known[key] = self._count(arguments, tables)
        return self._known[key]

    def sample(self) -> list[tuple[RealCall, int]]:
        """A few calls and their weights: the middle one of each quarter of all calls, in order.
        There are none if some calls' tables were not read."""
        kept = [(call, variant.calls) for call, variant in self._kept if variant.calls]
        if any(variant.unread for variant in self.called):
            return []
        if len(kept) <= _SAMPLE:
            return kept
        ends = np.cumsum([calls for _, calls in kept])
        middles = np.searchsorted(ends, (np.arange(_SAMPLE) + 0.5) * ends[-1] / _SAMPLE)
        return [(kept[at][0], weight) for at, weight in Counter(middles.tolist()).items()]

    @property
    def called(self) -> list[Variant]:
        return [variant for variant in self._known.values() if variant.calls]

    def mean(self) -> Counted | None:
        """The counts of an average call, with the most scratch; None if no table was read."""
        called = self.called
        if not called or self.heaviest is None:
            return None
        worst = min(called, key=lambda variant: _WORST_FIRST.index(variant.quality))
        weights = [variant.calls for variant in called]
        means = np.average([variant.figures for variant in called], axis=0, weights=weights)
        figures = iter([None if math.isnan(mean) else round(mean) for mean in means.tolist()])
        work: dict[str, Any] = dict(zip(_WORK, figures, strict=False))
        traits: dict[str, Any] = dict(zip(_TRAITS, figures, strict=False))
        traits["uses"] = tuple(Use(*pair) for pair in zip(figures, figures, strict=True))
        work |= {"quality": worst.quality, "reason": worst.reason}
        work["scratch_bytes"] = max(variant.scratch_bytes for variant in called)
        counted = self.heaviest.counted
        known = replace(counted.work, **work)
        return Counted(
            unknown_work(worst.reason or "") if worst.quality == "unknown" else known,
            replace(counted.traits, **traits),
        )

    def _count(self, arguments: tuple[Argument, ...], tables: Tables) -> Variant:
        counted = self._analysis.evaluate(arguments, needed := self._analysis.needed_of(tables))
        work, traits = counted.work, counted.traits
        if needed and (self.heaviest is None or _weight(counted) > _weight(self.heaviest.counted)):
            self.heaviest = RealCall(arguments, needed, counted)
        uses = map(traits.use, range(len(arguments)))
        figures = [
            *(getattr(work, name) for name in _WORK),
            *(getattr(traits, name) for name in _TRAITS),
            *(size for use in uses for size in (use.read_bytes, use.written_bytes)),
        ]
        wanted = small_integers(arguments)
        unread = len(tables) < len(wanted if self._keeps_sample else wanted & self._analysis.tables)
        variant = Variant(
            np.array(figures, float), work.scratch_bytes or 0, work.quality, work.reason, unread
        )
        if self._keeps_sample and len(self._known) % self._stride == 0:
            self._kept.append((RealCall(arguments, tables, counted), variant))
            if len(self._kept) > _MOST_KEPT:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        return variant


def is_sized(argument: Argument) -> bool:
    return isinstance(argument, TensorSpec)


def small_integers(arguments: Sequence[Argument]) -> set[int]:
    """The positions of the tensors that are small enough to be read."""
    return {at for at, a in enumerate(arguments) if isinstance(a, TensorSpec) and a.is_table}


def _weight(counted: Counted) -> tuple[int, int]:
    return counted.work.useful_ops or 0, counted.work.bytes or 0


def _digest(arguments: tuple[Argument, ...], tables: Tables) -> bytes:
    return hashlib.blake2b(repr((arguments, tables)).encode(), digest_size=16).digest()
