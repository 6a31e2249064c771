"""The values that our files may hold, as pydantic types, and the refusal of any others."""

import json
import math
import numbers
import re
from collections.abc import Sequence
from types import GenericAlias
from typing import Annotated, Any, TypeVar, get_type_hints

from annotated_types import Ge, Gt, Le, Lt
from pydantic import (
    AllowInfNan,
    BeforeValidator,
    PlainSerializer,
    SerializationInfo,
    Strict,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from .words import did_you_mean, shorten

REPORT_FORMAT = "tvm-roofline-report"
MACHINE_FORMAT = "tvm-roofline-machine"
TIR_FORMAT = "tvm-roofline-tir"
VERSION_KEY = "format_version"
MAX_BYTES = 256 * 2**20
MAX_NUMBER = 1e100
"""Far above any count or time, and low enough that no sum or product of them overflows."""
DAMAGED = "The file is damaged: restore it, or save the report again."

_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_RULES = {
    **dict.fromkeys(("dict_type", "model_type", "dataclass_type"), "must be an object"),
    **dict.fromkeys(("tuple_type", "named_tuple_type", "arguments_type"), "must be a valid list"),
}
"""In place of those of pydantic's messages that speak of Python's types."""
_T = TypeVar("_T")


class Unreadable(Exception):
    """Why a file is refused, as a sentence that goes after the file's name."""


def finite(value: Any) -> Any:
    """Return `value`, or None for NaN and infinity, which say that a number is not known."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encodable(value: Any) -> Any:
    """Spell out half a surrogate pair, which is legal JSON, but cannot be printed or drawn."""
    return value.encode("utf-8", "backslashreplace").decode() if type(value) is str else value


def _whole(value: Any) -> Any:
    return int(value) if type(value) is float and value.is_integer() else value


def _plain(number: Any) -> Any:
    """Convert a number to one that strict JSON has: no NumPy scalar, NaN or infinity."""
    return int(number) if isinstance(number, int | numbers.Integral) else finite(float(number))


def _look_up(index: Any, info: ValidationInfo) -> Any:
    key, texts = info.context or ("", ())
    if type(index := _whole(index)) is not int or not 0 <= index < len(texts):
        raise ValueError(f"must be an index into {key}, of which there are {len(texts)}")
    return texts[index]


def _index_of(text: str, info: SerializationInfo) -> Any:
    indices: Any = info.context
    return indices.setdefault(text, len(indices))


# With `Field` in these, an older pydantic would pass one field's default on to others.
_PLAIN = PlainSerializer(_plain)
Text = Annotated[str, BeforeValidator(_encodable)]
Flag = Annotated[bool, Strict()]
Number = Annotated[float, Strict(), AllowInfNan(False), Ge(0), Le(MAX_NUMBER), _PLAIN]
Count = Annotated[int, Strict(), Ge(0), Le(int(MAX_NUMBER)), BeforeValidator(_whole), _PLAIN]
Positive = Annotated[Count, Gt(0), Lt(2**63)]
Rate = Annotated[float, Strict(), AllowInfNan(False), Gt(0), Lt(1e300)]
SharedText = Annotated[str, BeforeValidator(_look_up), PlainSerializer(_index_of)]
"""Text that a file holds once, in a list, and gives by its index there.

To read it, pydantic's context is that list's key and the list. To write it, a dict to be filled.
"""
LOWER_CASE = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
UPPER_CASE = BeforeValidator(lambda v: v.strip().upper() if isinstance(v, str) else v)


def by_field(record: type) -> PlainSerializer:
    """Have a NamedTuple written as its fields' annotations say, which pydantic 2.12 does not do."""
    hints = get_type_hints(record, include_extras=True).values()
    same_fields: Any = GenericAlias(tuple, tuple(hints))
    return PlainSerializer(tuple, return_type=same_fields)


def without_nulls(saved: Any) -> Any:
    """Drop an object's nulls, so that they count as absent fields."""
    return {k: v for k, v in saved.items() if v is not None} if isinstance(saved, dict) else saved


def validated(
    adapter: TypeAdapter[_T],
    value: Any,
    remedy: str = "",
    known: Sequence[str] = (),
    at: str = "",
    context: Any = None,
) -> _T:
    """Convert `value`, found `at` a path, to the adapter's type, or name the first wrong field."""
    try:
        return adapter.validate_python(value, context=context)
    except ValidationError as invalid:
        # A misspelt key also makes the right one missing, so it comes first.
        error = min(invalid.errors(), key=lambda e: e["type"] not in _UNKNOWN_KEY)
    keys = [key for key in (at, *error["loc"]) if key not in ("", "[key]")]
    path = "".join(f"[{k}]" if isinstance(k, int) else f".{k[:60]}" for k in keys).lstrip(".")
    if error["type"] in _UNKNOWN_KEY:
        hint = did_you_mean(str(keys[-1]), known) or f"Known: {', '.join(known)}."
        raise Unreadable(f"`{path}` is unknown. {hint}".strip())
    if error["type"].startswith("missing"):
        raise Unreadable(f"`{path}` is missing. {remedy}".strip())
    rule = re.sub(r"^(Input should|Value error, must)", "must", error["msg"])
    rule = re.sub(r"\d{20,}", lambda limit: f"{float(limit[0]):g}", rule)
    raise wrong(path, error["input"], _RULES.get(error["type"], rule), remedy)


def wrong(path: str, value: Any, rule: str, remedy: str = DAMAGED) -> Unreadable:
    return Unreadable(f"`{path}` is {show(value)}, but {rule}. {remedy}".strip())


def show(value: object) -> str:
    """Spell `value` for a message, cut short."""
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
