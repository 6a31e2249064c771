"""The text of a file, in whichever encoding a shell, an editor or a spreadsheet left it."""

import math
from pathlib import Path

import charset_normalizer

from .schema import Unreadable
from .writing import StrPath

_CODE_PAGES = ("cp1252", "latin_1")
_WIDE = [f"utf_{bits}{end}" for bits in (16, 32) for end in ("", "_le", "_be")]
_ENCODINGS = ["utf_8", *_WIDE, *_CODE_PAGES]
_CONTAINERS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive.",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV.",
    b"\x1f\x8b": "compressed. Unpack it with gunzip.",
}


def read_text(file: StrPath, max_bytes: int) -> tuple[str, bool]:
    """The text, and whether it was read in a code page, which is a guess."""
    path = Path(file).expanduser()
    with path.open("rb") as stream:
        size = path.stat().st_size  # 0 for a pipe
        data = b"" if size > max_bytes else stream.read((size or max_bytes) + 1)
    if max(size, len(data)) > max_bytes:
        raise Unreadable(f"it is larger than the limit of {max_bytes / 2**20:g} MiB.")
    for start, what in _CONTAINERS.items():
        if data.startswith(start):
            raise Unreadable(f"it is {what}")
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # The ranking is statistical, and odd names can put a code page above the UTF-8 that we wrote.
    wide = data.count(0) > len(data) / 4  # UTF-16 and -32 of ASCII are valid UTF-8 too.
    match = min(matches, key=lambda m: m.encoding != "utf_8" or wide)
    return str(match).lstrip("\ufeff"), match.encoding in _CODE_PAGES
