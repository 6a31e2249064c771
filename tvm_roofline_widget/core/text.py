"""The text of a file, in the encoding that a shell, an editor or a spreadsheet left."""

import json
import math
from pathlib import Path

import charset_normalizer

from .schema import Unreadable
from .writing import StrPath

CODE_PAGES = ["cp1252", "latin_1"]


_CONTAINERS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the sheet as CSV, or unpack the archive.",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV.",
    b"\x1f\x8b": "compressed. Unpack it with gunzip.",
}


def read_text(file: StrPath, max_bytes: int) -> tuple[str, str]:
    """Return a file's text, and the encoding that it was read in."""
    path = Path(file).expanduser()
    with path.open("rb") as stream:
        size = path.stat().st_size  # 0 for a pipe
        data = b"" if size > max_bytes else stream.read((size or max_bytes) + 1)
    if max(size, len(data)) > max_bytes:
        raise Unreadable(f"it is larger than the limit of {max_bytes / 2**20:g} MiB.")
    for start, what in _CONTAINERS.items():
        if data.startswith(start):
            raise Unreadable(f"it is {what}")
    # The first of these that fits. Judged on more than a byte, an odd name could mislead it.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), *CODE_PAGES]
    best = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=1,
        cp_isolation=encodings,
        preemptive_behaviour=False,
        threshold=math.inf,
    )[0]
    return str(best).lstrip("\ufeff"), best.encoding
