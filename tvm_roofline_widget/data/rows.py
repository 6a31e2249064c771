"""The contents of a report and of a comparison, which views draw and files hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from .roofs import Roofs
from .work import Quality

Kind = Literal["kernel", "extern", "alloc", "copy", "vm"]
Timing = Literal["in_model", "observed", "isolated", "none"]

IMPLAUSIBLE_PCT = 110
"""Above this share of its roof, a kernel's count or its roof must be wrong."""


def computes(kind: Kind) -> bool:
    """Whether calls of this kind do the model's work, unlike allocations, copies and the VM's."""
    return kind in ("kernel", "extern")


@dataclass(frozen=True)
class Detail:
    """What a row knows beyond the table's columns."""

    script: str | None = None
    """The kernel's TVMScript."""
    count_reason: str | None = None
    """Why its count is not exact."""
    operators: tuple[str, ...] = ()
    """A signature for each computation in the kernel, which survives fusion and renaming."""


@dataclass(frozen=True)
class Row:
    """One line of the table; docs/columns.md defines the fields. Unknown is None, never 0."""

    name: str
    function: str
    shapes: str
    calls: int
    kind: Kind
    time_us: float | None = None
    time_iqr_us: float | None = None
    samples: int | None = None
    total_time_us: float | None = None
    time_pct: float | None = None
    timing: Timing = "none"
    flops: int | None = None
    special_ops: int | None = None
    int_ops: int | None = None
    bytes: int | None = None
    scratch_bytes: int | None = None
    accessed_bytes: int | None = None
    count_quality: Quality = "unknown"
    dtype: str | None = None
    intensity: float | None = None
    gflop_per_s: float | None = None
    gbyte_per_s: float | None = None
    compute_roof: str | None = None
    peak_gflop_per_s: float | None = None
    memory_roof: str | None = None
    peak_gbyte_per_s: float | None = None
    bound: Literal["compute", "memory"] | None = None
    roof_time_us: float | None = None
    efficiency_pct: float | None = None
    recoverable_us: float | None = None
    advice: str | None = None
    detail: Detail = Detail()

    @property
    def operations(self) -> int | None:
        # Reports of TVM's removed profiler count no integer operations.
        return None if self.flops is None else self.flops + (self.int_ops or 0)

    @property
    def measured_us(self) -> float | None:
        """Its total time, also where a file has lost that column."""
        return None if self.timing == "none" else self.weight_us

    @property
    def weight_us(self) -> float | None:
        """Its total time; if it was not measured, its total time at the roof."""
        each = self.roof_time_us if self.timing == "none" else self.time_us
        total = None if self.timing == "none" else self.total_time_us
        if total is None and each is not None:
            total = self.calls * each
        return total if total is not None and 0 <= total < math.inf else None


class Column(NamedTuple):
    """The values that one column may take."""

    type: type
    optional: bool = False
    choices: tuple[str, ...] = ()

    @classmethod
    def of(cls, hint: Any) -> Column:
        optional = NoneType in get_args(hint)
        hint = get_args(hint)[0] if optional else hint
        literal = get_origin(hint) is Literal
        return cls(str, optional, get_args(hint)) if literal else cls(hint, optional)


COLUMNS = {name: Column.of(hint) for name, hint in get_type_hints(Row).items() if name != "detail"}


@dataclass(frozen=True)
class ReportData:
    """Everything that a report shows and saves."""

    rows: tuple[Row, ...]
    """Longest total time first."""
    machine: Roofs
    label: str | None = None
    wall_time_us: float | None = None
    warnings: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    """Versions, targets and the date, as text."""
    sequence: tuple[int, ...] = ()
    """Indices into `rows`: the kernel and extern calls of one run of each entry, in order."""

    @property
    def is_estimate(self) -> bool:
        return bool(self.rows) and all(row.timing == "none" for row in self.rows)

    @property
    def weight_us(self) -> float | None:
        return total_weight_us(self.rows)


@dataclass(frozen=True)
class Change:
    """One group of a comparison: the rows that do the same job before and after."""

    before: tuple[str, ...]
    """Row names; empty if the group is only in the other report."""
    after: tuple[str, ...]
    before_us: float | None
    after_us: float | None
    speedup: float | None
    significant: bool | None


@dataclass(frozen=True)
class ComparisonData:
    """Everything that a comparison shows."""

    before: ReportData
    after: ReportData
    changes: tuple[Change, ...]
    speedup: float | None
    significant: bool | None
    warnings: tuple[str, ...] = ()


ViewData = ReportData | ComparisonData


def heaviest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -(row.weight_us or 0))


def total_weight_us(rows: Iterable[Row]) -> float | None:
    known = [weight for row in rows if (weight := row.weight_us) is not None]
    return math.fsum(known) if known else None


def share_pct(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if whole and part is not None else None


def finite(value: Any) -> Any:
    """`value`, or None for NaN and infinity, which say that a number is not known."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
