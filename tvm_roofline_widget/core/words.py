"""Numbers, lists and users' names as short, safe text."""

import difflib
import math
import unicodedata
from collections.abc import Collection, Iterable

UNKNOWN = "n/a"

# Control and formatting characters, surrogates, and line and paragraph separators.
_INVISIBLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def number(value: float | None) -> str:
    """Three significant digits, or all the digits before the point."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def duration(us: float | None) -> str:
    if us is None or not math.isfinite(us):
        return UNKNOWN
    for unit, size in (("s", 1e6), ("ms", 1e3), ("µs", 1.0)):
        if us >= 0.9995 * size:
            return f"{number(us / size)} {unit}"
    return f"{number(us * 1e3)} ns"


def percent(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if 0 < value < 0.1:
        return "<0.1%"
    return f"{value:.1f}%" if value < 99.95 else f"{value:.0f}%"


def ratio(speedup: float | None) -> str:
    if not speedup or not math.isfinite(speedup):
        return UNKNOWN
    factor = max(speedup, 1 / speedup)
    digits = f"{factor:.3f}" if number(factor) == "1" else number(factor)
    if digits == "1.000":
        return "the same"
    return f"{digits}\N{MULTIPLICATION SIGN} {'faster' if speedup > 1 else 'slower'}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Spell out characters that would move a terminal's cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _INVISIBLE else char for char in text
    )


def shorten(text: str, width: int) -> str:
    """Shorten text by cutting the middle out, since TVM's names differ at their ends."""
    text = printable(text)
    if len(text) <= width:
        return text
    tail = (width - 1) // 3
    return f"{text[: width - 1 - tail]}…{text[-tail:]}"


def byte_size(nbytes: int | None) -> str:
    if nbytes is None:
        return UNKNOWN
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= size:
            return f"{number(nbytes / size)} {unit}"
    return f"{nbytes} bytes"


def listed(items: Iterable[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    names = list(map(str, items))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def did_you_mean(typed: str, known: Collection[str]) -> str:
    """A question that offers the nearest known names, and a space; nothing if none is near."""
    typed = typed.strip()[:200]
    # Tables shorten long names in the middle, and fusion puts an operator's name inside another.
    parts = typed.lower().split("…")
    near = sorted((n for n in known if typed and all(p in n.lower() for p in parts)), key=len)
    near += difflib.get_close_matches(typed, known)
    shown = " or ".join(map(repr, list(dict.fromkeys(near))[:3]))
    return f"Did you mean {shown}? " if near else ""
