"""What the views say of one row, beyond its columns."""

from collections.abc import Sequence

from ..core.rows import Kind, Row

_OVERHEAD_ADVICE: dict[Kind, str] = {
    "alloc": (
        "This is the VM finding room for tensors. Keep its default `memory_cfg`, which pools "
        "storage; bound symbolic sizes with the `tir_var_upper_bound` attribute, so that storage "
        'is planned and reused; and fuse with `relax.get_pipeline("zero")`, for fewer tensors.'
    ),
    "copy": (
        "This copies a tensor: put the inputs on the VM's device once, before the calls, and "
        "leave results there until they are read."
    ),
    "vm": (
        'This is the VM\'s own work between kernels: fuse with `relax.get_pipeline("zero")`, for '
        "fewer calls, or give each run a larger batch."
    ),
}


def advice(row: Row) -> str | None:
    """A kernel's own advice; for the VM's calls, which no rule looks into, that of their kind."""
    return row.advice or _OVERHEAD_ADVICE.get(row.kind)


def fix_call(row: Row) -> str | None:
    """The Python that tries the row's fix. Only a kernel that was timed has a time to beat."""
    if row.kind != "kernel" or row.timing == "none":
        return None
    if row.detail.only_weights:
        return "rl.optimize(mod)"
    return f"report.kernel({row.name!r}).suggest()"


def roof_sign(rows: Sequence[Row], short: bool = False) -> str:
    """How the rows' time at their roofs, and their percent of those, stand to the true values.

    A count that is an upper bound makes both too large, and a missing roof too small.
    `short` says that the sum leaves out some kernels.
    """
    long = any(row.count_quality == "upper_bound" for row in rows)
    short = short or any(row.missing_roof for row in rows)
    return "~" if long and short else "≤" if long else "≥" if short else ""


def notes(row: Row) -> list[str]:
    """Why its numbers are missing, or only bounds."""
    found, reason = [], row.detail.count_reason
    if row.count_quality == "upper_bound":
        found.append(": ".join(filter(None, ("Counts are upper bounds", reason))))
    elif reason:
        found.append(f"{'Not counted' if row.flops is None else 'Counts are not exact'}: {reason}")
    if missing := row.missing_roof:
        what = f"compute roof for {row.dtype}" if missing == "compute" else "memory roof"
        other = "memory" if missing == "compute" else "compute"
        found.append(
            f"The machine has no {what}, so the time at the roof is the {other} time alone, and "
            "the true limit may be slower."
        )
    return found
