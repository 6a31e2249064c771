"""Roofs as JSON: the full form that we write, and the short one that people type."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, TypeAdapter, model_validator

from ...core.roofs import LEVELS, AccessKind, ComputeRoof, Level, MemoryRoof, Roofs, Source
from ...core.schema import (
    VERSION_KEY,
    Count,
    Unreadable,
    check_version,
    parse_json,
    show,
    validated,
)
from ...core.text import read_text
from ...core.words import shorten
from ...core.writing import StrPath, write_text

MACHINE_FORMAT = "tvm-roofline-machine"
MACHINE_VERSION = 1
_MAX_BYTES = 1 << 20

_EXAMPLE = '{"peak_gflop_per_s": {"float32": 90}, "peak_gbyte_per_s": {"DRAM": 20}}'
_DTYPE = r"(u?int(1|2|4|8|16|32|64)|float(16|32|64)|bfloat16|float[468]_e\dm\d[a-z0-9]*)"
_ROOF_NAME = re.compile(f"{_DTYPE}( tensor(, {_DTYPE} sum)?)?")
_SPELLINGS = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}

_Rate = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=0, lt=1e300)]
_Size = Annotated[Count, Field(gt=0, lt=2**63)]
_Flag = Annotated[bool, Field(strict=True)]
_LOWER = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
_UPPER = BeforeValidator(lambda v: v.strip().upper() if isinstance(v, str) else v)


def _table(usual: str) -> BeforeValidator:
    """A bare number stands for the usual entry."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {usual: value})


class _Strict(BaseModel, extra="forbid"):
    """A misspelt field is refused, and a null counts as an absent field."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class _SavedCompute(_Strict):
    name: str
    dtype: str
    gflop_per_s: _Rate
    tensor: _Flag = False
    ceiling: _Flag = False


class _SavedMemory(_Strict):
    level: Annotated[Level, _UPPER]
    access: Annotated[AccessKind, _LOWER]
    gbyte_per_s: _Rate
    capacity_bytes: _Size | None = None


class _EitherForm(_Strict):
    format: Literal["tvm-roofline-machine"] = "tvm-roofline-machine"
    format_version: _Size = MACHINE_VERSION
    kind: Annotated[Literal["cpu", "gpu"], _LOWER] = "cpu"
    threads: _Size | None = None
    target: str | dict[str, JsonValue] | None = None
    notes: list[str] = []

    def roofs(self, name: str, compute: Any, memory: Any, **more: Any) -> Roofs:
        target = json.dumps(self.target) if isinstance(self.target, dict) else self.target
        more |= {"kind": self.kind, "target": target, "notes": tuple(self.notes)}
        return Roofs(name, self.threads, tuple(compute), tuple(memory), **more)


class _FullForm(_EitherForm):
    name: str
    source: Annotated[Source, _LOWER] = "given"
    cores: _Size | None = None
    vector_bits: _Size | None = None
    compute: list[_SavedCompute] = []
    memory: list[_SavedMemory] = []


class _ShortForm(_EitherForm):
    name: str = ""
    peak_gflop_per_s: Annotated[dict[str, _Rate], _table("float32")]
    peak_gbyte_per_s: Annotated[dict[str, _Rate], _table("DRAM")]
    capacity_bytes: dict[str, _Size | None] = {}


_FULL_FORM, _SHORT_FORM = TypeAdapter(_FullForm), TypeAdapter(_ShortForm)
_FULL_KEYS = {**_FullForm.model_fields, **_SavedCompute.model_fields, **_SavedMemory.model_fields}


def machine_to_dict(machine: Roofs) -> dict[str, Any]:
    """Plain JSON data from which `machine_from_dict` makes equal roofs."""
    keys = ("name", "source", "kind", "threads", "cores", "vector_bits", "target")
    return {
        "format": MACHINE_FORMAT,
        "format_version": MACHINE_VERSION,
        **{key: getattr(machine, key) for key in keys},
        "compute": [asdict(roof) for roof in machine.compute],
        "memory": [asdict(roof) for roof in machine.memory],
        "notes": list(machine.notes),
    }


def save_machine(machine: Roofs, file: StrPath) -> None:
    write_text(file, json.dumps(machine_to_dict(machine), indent=2) + "\n")


def read_machine(file: StrPath) -> Roofs:
    """From a file in either form. An error in opening it is left to the caller."""
    text, _ = read_text(file, _MAX_BYTES)
    if not text.strip():
        raise Unreadable(f"it is empty. The shortest machine file is {_EXAMPLE}.")
    remedy = f"JSON has no comments and no comma after a last item, as in {_EXAMPLE}."
    data = parse_json(text, remedy, object_pairs_hook=_unique_keys)
    if not isinstance(data, dict):
        raise Unreadable(f"it must be a JSON object, not {show(data)}.")
    if "rows" in data and "machine" in data:
        raise Unreadable("it is a saved report. Pass load(file).machine, or save that.")
    if "compute" in data or "memory" in data:
        return machine_from_dict(data)
    return machine_from_short_dict(data, Path(file).stem)


def machine_from_dict(data: dict[str, Any]) -> Roofs:
    check_version(data.get(VERSION_KEY), MACHINE_VERSION)
    saved = validated(_FULL_FORM, data, known=list(_FULL_KEYS))
    compute = (ComputeRoof(**dict(roof)) for roof in saved.compute)
    memory = (MemoryRoof(**dict(roof)) for roof in saved.memory)
    facts = saved.model_dump(include={"source", "cores", "vector_bits"})
    return saved.roofs(saved.name, compute, memory, **facts)


def machine_from_short_dict(data: dict[str, Any], default_name: str) -> Roofs:
    """From the peaks alone, as in `{"peak_gflop_per_s": 90, "peak_gbyte_per_s": 20}`."""
    check_version(data.get(VERSION_KEY), MACHINE_VERSION)
    typed = validated(_SHORT_FORM, data, known=list(_ShortForm.model_fields))
    peaks = _by_level("peak_gbyte_per_s", typed.peak_gbyte_per_s)
    sizes = {"DRAM": None} | _by_level("capacity_bytes", typed.capacity_bytes)
    if "DRAM" not in peaks:
        raise Unreadable(
            "`peak_gbyte_per_s.DRAM` is missing: every kernel needs a level to fit in."
        )
    if unsized := [level for level in peaks if level != "DRAM" and not sizes.get(level)]:
        raise Unreadable(f"`capacity_bytes.{unsized[0]}` is missing: give that cache's size.")
    memory = (
        MemoryRoof(level, access, peaks[level], sizes[level])
        for level in LEVELS
        if level in peaks
        for access in get_args(AccessKind)
    )
    compute = _typed_compute(typed.peak_gflop_per_s)
    return typed.roofs(typed.name or default_name, compute, memory, source="given")


def _typed_compute(peaks: dict[str, float]) -> Iterable[ComputeRoof]:
    if not peaks:
        raise Unreadable('`peak_gflop_per_s` is empty: give at least {"float32": NUMBER}.')
    roofs: dict[str, ComputeRoof] = {}
    for key, peak in peaks.items():
        words = (_SPELLINGS.get(word, word) for word in key.lower().replace(",", " ").split())
        name = " ".join(words).replace(" tensor ", " tensor, ")
        if not _ROOF_NAME.fullmatch(name) or name in roofs:
            raise Unreadable(
                f"`peak_gflop_per_s.{shorten(key, 40)}` must name a type, once, such as "
                '"float32", "int8", "float16 tensor" or "float16 tensor, float32 sum".'
            )
        roofs[name] = ComputeRoof.named(name, peak)
    return roofs.values()


def _by_level(field: str, table: dict[str, Any]) -> dict[str, Any]:
    levels = {key.strip().upper(): value for key, value in table.items()}
    if unknown := [shorten(level, 40) for level in levels if level not in LEVELS]:
        raise Unreadable(f"`{field}.{unknown[0]}` is unknown. Known: {', '.join(LEVELS)}.")
    if len(levels) < len(table):
        raise Unreadable(f"`{field}` names a level twice.")
    return levels


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise Unreadable(f"`{shorten(key, 40)}` is given twice. Keep one.")
    return found
