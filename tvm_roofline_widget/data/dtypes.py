"""What the name of a TVM data type says about it."""

import functools
import re


def is_float(dtype: str) -> bool:
    return "float" in dtype


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


@functools.cache
def bits_of(dtype: str) -> int:
    """The bits that one lane takes in memory."""
    width = re.search(r"\d+", dtype)
    if width:
        return int(width.group())
    return 8 if dtype == "bool" else 64
