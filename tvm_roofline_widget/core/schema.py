"""What our files may hold, as pydantic types, and how a file that does not is refused."""

import json
import math
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from .rows import COLUMNS, Column
from .words import did_you_mean, shorten

VERSION_KEY = "format_version"

MAX_BYTES = 256 * 2**20
MAX_NUMBER = 1e100
"""Far above any count or time, and low enough that no sum or product of them overflows."""


DAMAGED = "The file is damaged: restore it, or save the report again."

_T = TypeVar("_T")


class Unreadable(Exception):
    """Why a file is refused, as a sentence that goes after the file's name."""


def encodable(value: Any) -> Any:
    """Spell out half a surrogate pair, which is legal JSON, but cannot be printed or drawn."""
    return value.encode("utf-8", "backslashreplace").decode() if type(value) is str else value


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() else value


Text = Annotated[str, BeforeValidator(encodable)]
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=0, le=MAX_NUMBER)]
Count = Annotated[int, Field(strict=True, ge=0, le=int(MAX_NUMBER)), BeforeValidator(_whole)]


def _cell_type(column: Column) -> Any:
    plain = {str: Text, float: Number, int: Count}[column.type]
    checked: Any = Literal[column.choices] if column.choices else plain
    return checked | None if column.optional else checked


_NAMES = list(COLUMNS)
ADDED_COLUMNS = tuple(_NAMES[_NAMES.index("advice") + 1 :])
"""Those that came after format 1. A file from before one of them has none, and it loads as NA."""
CELL_TYPES = {name: _cell_type(column) for name, column in COLUMNS.items()}
CELLS: TypeAdapter[dict[str, Any]] = TypeAdapter(TypedDict("Cells", CELL_TYPES))  # type: ignore[operator]


def validated(
    adapter: TypeAdapter[_T], value: Any, remedy: str = "", known: Sequence[str] = (), at: str = ""
) -> _T:
    """`value`, found `at` a path, in the adapter's type. A refusal names the first wrong field."""
    try:
        return adapter.validate_python(value)
    except ValidationError as invalid:
        # A misspelt key also makes the right one missing, so it comes first.
        error = min(invalid.errors(), key=lambda e: e["type"] != "extra_forbidden")
    keys = [key for key in (at, *error["loc"]) if key not in ("", "[key]")]
    path = "".join(f"[{k}]" if isinstance(k, int) else f".{k[:60]}" for k in keys).lstrip(".")
    if error["type"] == "extra_forbidden":
        hint = did_you_mean(str(keys[-1]), known) or f"Known: {', '.join(known)}."
        raise Unreadable(f"`{path}` is unknown. {hint}".strip())
    if error["type"] == "missing":
        raise Unreadable(f"`{path}` is missing. {remedy}".strip())
    rule = re.sub(r"^(Input should|Value error, must)", "must", error["msg"])
    rule = re.sub(r"a valid dictionary.*", "an object", rule)
    rule = re.sub(r"\d{20,}", lambda limit: f"{float(limit[0]):g}", rule)
    raise wrong(path, error["input"], rule, remedy)


def wrong(path: str, value: Any, rule: str, remedy: str = DAMAGED) -> Unreadable:
    return Unreadable(f"`{path}` is {show(value)}, but {rule}. {remedy}".strip())


def show(value: object) -> str:
    """`value` for a message, cut short."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return "null" if value is None else shorten(repr(value), 60)


def parse_json(text: str, remedy: str, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise Unreadable(f"its JSON is nested too deeply to be read. {remedy}") from None
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or not re.search(r"[]}]", text[error.pos :]):
            remedy = f"It may be truncated. {remedy}"
        where = f"line {error.lineno}, column {error.colno}"
        raise Unreadable(f"it is not valid JSON at {where} ({error.msg}). {remedy}") from None
    except ValueError:
        raise Unreadable(f"it holds a number of thousands of digits. {remedy}") from None


def check_version(found: Any, known: int) -> None:
    """Refuse a file from a later release, before any field that it may have changed."""
    if type(found) in (int, float) and known < found < math.inf:
        raise Unreadable(
            f"it has {VERSION_KEY} {show(found)}, and this release reads up to {known}. "
            "Upgrade with `pip install --upgrade tvm-roofline-widget`."
        )
