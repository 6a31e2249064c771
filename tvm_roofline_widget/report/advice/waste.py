"""Rules about operations that a kernel could do without. They rest on its counts."""

from ...core.rows import Row
from ...core.words import number
from ...core.work import Traits

_WORTH_SAYING = 1.1


def performed_ops(row: Row, traits: Traits) -> int:
    """The operations that are left once a compiler has merged and hoisted what it can."""
    return (row.useful_ops or 0) + traits.recomputed_ops + traits.scheduling_ops


def slowdown(row: Row, traits: Traits) -> float:
    """By how much the operations that it performs lengthen its least time."""
    if not row.peak_gflop_per_s or not row.roof_time_us:
        return 1.0
    return max(performed_ops(row, traits) / row.peak_gflop_per_s / 1e3 / row.roof_time_us, 1.0)


def inserted_zeros(traits: Traits) -> str | None:
    if traits.dilation == 1:
        return None
    return (
        f"About {100 - 100 / traits.dilation:.0f}% of its work is on inserted zeros, as in a "
        "strided transposed convolution, and its roof counts that work too: sum only the taps "
        f"that meet real input, as {traits.dilation} smaller convolutions with interleaved outputs."
    )


def needless_operations(row: Row, traits: Traits) -> str | None:
    """Nothing where they hide behind the time that its bytes take."""
    if slowdown(row, traits) <= _WORTH_SAYING:
        return None
    if traits.recomputed_ops > traits.scheduling_ops:
        return recomputed(traits.recomputed_ops, performed_ops(row, traits), "operations")
    return (
        f"Its schedule takes {performed_ops(row, traits):,} operations where {row.useful_ops:,} "
        "would do, by padding or by computing a stage again: choose tiles that divide its sizes, "
        "and `sch.compute_at` an outer loop."
    )


def recomputed(repeats: int, total: int, what: str) -> str:
    return (
        f"{repeats:,} of its {total:,} {what} repeat a result, in an outer loop that they do not "
        "depend on: compute them once, into a table with a `te.compute` of its own."
    )


def harmless_repeats(row: Row, traits: Traits) -> str | None:
    if row.excess is None or performed_ops(row, traits) > _WORTH_SAYING * (row.useful_ops or 0):
        return None
    return (
        f"Its TIR spells out {number(row.excess)} times its useful operations, but the compiler "
        "merges or hoists those repeats: they are not the cause of its gap."
    )
