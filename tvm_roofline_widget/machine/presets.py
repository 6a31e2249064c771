"""Accelerators by their data sheets: dense peaks in GFLOP/s or GOP/s, and GB/s."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from typing import Any

from ..base.errors import RooflineError
from ..base.words import did_you_mean
from ..base.writing import StrPath
from ..data.roofs import Roofs
from ..files.machine_file import machine_from_short_dict, read_machine
from ..files.schema import Unreadable

_SHEETS: dict[str, dict[str, Any]] = {
    "h100-sxm": {
        "name": "NVIDIA H100 SXM",
        "target": "nvidia/nvidia-h100",
        "peak_gbyte_per_s": 3350,
        "peak_gflop_per_s": {
            "float32": 66_900,
            "float64": 33_500,
            "float16": 133_800,
            "bfloat16": 133_800,
            "int32": 33_500,
            "float16 tensor": 989_400,
            "bfloat16 tensor": 989_400,
            "int8 tensor": 1_978_900,
        },
    },
    "a100-80gb-sxm": {
        "name": "NVIDIA A100 80 GB SXM",
        "target": "nvidia/nvidia-a100",
        "peak_gbyte_per_s": 2039,
        "peak_gflop_per_s": {
            "float32": 19_500,
            "float64": 9_700,
            "float16": 78_000,
            "bfloat16": 39_000,
            "int32": 19_500,
            "float16 tensor": 312_000,
            "bfloat16 tensor": 312_000,
            "int8 tensor": 624_000,
        },
    },
    "rtx-4090": {
        "name": "NVIDIA GeForce RTX 4090",
        "target": "nvidia/geforce-rtx-4090",
        "peak_gbyte_per_s": 1008,
        # Its float16 peak is the one for accumulating in float32.
        "peak_gflop_per_s": {"float32": 82_600, "float16 tensor": 165_200, "int8 tensor": 660_600},
    },
    "t4": {
        "name": "NVIDIA T4",
        "target": "nvidia/nvidia-t4",
        "peak_gbyte_per_s": 320,
        "peak_gflop_per_s": {"float32": 8_100, "float16 tensor": 65_000, "int8 tensor": 130_000},
    },
    "mi300x": {
        "name": "AMD Instinct MI300X",
        "target": {"kind": "rocm", "mcpu": "gfx942"},
        "peak_gbyte_per_s": 5300,
        "peak_gflop_per_s": {
            "float32": 163_400,
            "float16 tensor": 1_307_400,
            "int8 tensor": 2_614_900,
        },
    },
}

PRESETS: dict[str, Roofs] = {
    key: replace(
        machine_from_short_dict(sheet, key),
        name=f"{sheet['name']} (data sheet)",
        source="data sheet",
        kind="gpu",
    )
    for key, sheet in _SHEETS.items()
}


def preset_or_file(machine: StrPath) -> Roofs:
    presets = f"The presets are {', '.join(PRESETS)}"
    if not isinstance(machine, str | os.PathLike):
        raise RooflineError(
            f"A machine is a Machine, a preset's name or a file, not a {type(machine).__name__}. "
            f"{presets}."
        )
    given = os.fspath(machine)
    name = re.sub(r"[\s_]+", "-", given.strip().lower())
    if isinstance(machine, str) and name in PRESETS:
        return PRESETS[name]
    try:
        return read_machine(given)
    except Unreadable as error:
        raise RooflineError(f"Cannot use the machine file {given!r}: {error}") from None
    except (OSError, ValueError, RuntimeError) as error:  # the last two: no path at all
        if name and isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            cause = f"Cannot read the machine file {given[:200]!r}: {error.strerror or error}. "
        else:
            cause = f"{given[:200]!r} is neither a preset nor a file. {did_you_mean(name, PRESETS)}"
        raise RooflineError(f"{cause}{presets}; Machine.save writes a file.") from None
