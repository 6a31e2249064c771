"""Decides which runs may be repeated."""

from ..capture.run import PURE_EXTERNS, Entry


def why_not_repeatable(entry: Entry) -> str | None:
    """Why a repeat of this entry might change the user's state; None if it cannot."""
    if entry.unsafe_reason:
        return entry.unsafe_reason
    for tally in entry.calls:
        if tally.kind == "extern" and tally.function not in PURE_EXTERNS:
            return f"it calls {tally.function}, whose effects are unknown"
        if tally.traits.opaque:
            return f"{tally.function} makes a call whose effects are unknown"
    for tally, position in sorted(entry.outside, key=lambda use: (use[0].function, use[1])):
        if tally.kind == "kernel" and tally.traits.may_write(position):
            return f"{tally.function} writes in place to one of its inputs"
    return None
